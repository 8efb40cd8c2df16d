"""Workload files: lists of stored calls, for `clkern tune`."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from clkern.calls.stored import WORKLOADS_FORMAT as FORMAT
from clkern.calls.stored import WORKLOADS_VERSION as VERSION
from clkern.calls.stored import StoredCall
from clkern.errors import InvalidProblemError
from clkern.files import read_bounded
from clkern.resources import TUNING

_MAX_FILE_BYTES = 16 << 20
# A misspelt key would tune another problem than the one that was meant.
_KEYS = {
    "array": ("dtype", "shape", "strides"),
    "PackedWeight": ("shape", "format", "group_size", "scale_dtype"),
    "PackedFilter": ("shape", "format", "groups", "channels_last"),
}


def standard_files() -> list[Path]:
    return sorted((TUNING / "workloads").glob("*.json"))


def standard_calls() -> list[StoredCall]:
    return [call for path in standard_files() for call in read_calls(path)]


def read_calls(path: Path) -> list[StoredCall]:
    try:
        content = json.loads(read_bounded(path, _MAX_FILE_BYTES))
    except (ValueError, RecursionError) as error:
        raise InvalidProblemError(f"{path} is not JSON: {error}") from None
    if not isinstance(content, dict) or content.get("format") != FORMAT or not isinstance(content.get("calls"), list):
        raise InvalidProblemError(f"{path} is not a workload file; expected 'format': {FORMAT!r} and a list of 'calls'")
    if content.get("version") != VERSION:
        raise InvalidProblemError(f"{path} has version {content.get('version')!r}; this clkern reads version {VERSION}")
    for position, call in enumerate(content["calls"], 1):
        try:
            label(call)
        except (InvalidProblemError, RecursionError) as error:
            raise InvalidProblemError(f"call {position} of {path} is malformed: {error}") from None
    return list(content["calls"])


def label(call: Any) -> str:
    if not isinstance(call, dict) or not isinstance(call.get("op"), str) or not isinstance(call.get("arguments"), dict):
        raise InvalidProblemError("expected an 'op' and its 'arguments'")
    return " ".join([call["op"], *_described(call["arguments"])])


def _described(arguments: dict[str, Any]) -> Iterator[str]:
    for name, value in arguments.items():
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict) and list(value) not in (["float"], ["integer"]):
            tag, content = next(iter(value.items()), (None, None))
            if len(value) != 1 or tag not in (*_KEYS, "dict") or not isinstance(content, dict):
                raise InvalidProblemError(f"{name} has the keys {list(value)}; expected one of {[*_KEYS, 'dict']}")
            yield from _described(content) if tag == "dict" else [_typed_shape(name, content, _KEYS[tag])]


def _typed_shape(name: str, content: dict[str, Any], keys: tuple[str, ...]) -> str:
    if unknown := [key for key in content if key not in keys]:
        raise InvalidProblemError(f"{name} has the key {unknown[0]!r}; expected only {', '.join(keys)}")
    shape = content.get("shape")
    if not isinstance(shape, list) or not all(type(size) is int and size >= 0 for size in shape):
        raise InvalidProblemError(f"the shape of {name} is {shape!r}; expected a list of integers, zero or more")
    return f"{content.get('dtype') or content.get('format')}[{'x'.join(map(str, shape))}]"
