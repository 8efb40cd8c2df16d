"""What `clkern tune` tunes: stored calls, from files or from shapes on the command line."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from clkern.errors import InvalidProblemError
from clkern.resources import TUNING

FORMAT = "clkern-workloads"
VERSION = 1
_MAX_FILE_BYTES = 16 << 20

StoredCall = dict[str, Any]


def standard_calls() -> list[StoredCall]:
    return [call for path in sorted((TUNING / "workloads").glob("*.json")) for call in read_calls(path)]


def read_calls(path: Path) -> list[StoredCall]:
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise InvalidProblemError(f"{path} is larger than the limit of {_MAX_FILE_BYTES} bytes")
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InvalidProblemError(f"{path} is not JSON: {error}") from None
    if not isinstance(content, dict) or content.get("format") != FORMAT or not isinstance(content.get("calls"), list):
        raise InvalidProblemError(f"{path} is not a workload file; expected 'format': {FORMAT!r} and a list of 'calls'")
    if content.get("version") != VERSION:
        raise InvalidProblemError(f"{path} has version {content.get('version')!r}; this clkern reads version {VERSION}")
    for position, call in enumerate(content["calls"], 1):
        try:
            label(call)
        except (TypeError, ValueError, LookupError, AttributeError, RecursionError):
            raise InvalidProblemError(
                f"call {position} of {path} is malformed; expected an 'op' and its 'arguments'"
            ) from None
    return list(content["calls"])


def calls_for(op: str, shapes: Sequence[str], options: dict[str, Any]) -> list[StoredCall]:
    """`options` has the dtype of the activations, and the weight's format, group_size and activations."""
    if op not in _SHAPED:
        raise InvalidProblemError(f"--shape serves {', '.join(_SHAPED)}; for {op}, give a file with --workloads")
    names, arguments = _SHAPED[op]
    calls = []
    for shape in shapes:
        parts = re.split(r"[x,]", shape.lower())
        if len(parts) != names.count("x") + 1 or not all(re.fullmatch(r"[1-9][0-9]{0,9}", part) for part in parts):
            raise InvalidProblemError(f"--shape is {shape!r}; {op} takes {names}, all positive")
        calls.append({"op": op, "arguments": arguments(options, *map(int, parts))})
    return calls


def label(call: StoredCall) -> str:
    return " ".join([str(call["op"]), *_described(call["arguments"])])


def _described(arguments: dict[str, Any]) -> Iterator[str]:
    for value in arguments.values():
        if isinstance(value, dict):
            ((tag, content),) = value.items()
            if tag == "dict":
                yield from _described(content)
            else:
                shape = "x".join(f"{size:d}" for size in content["shape"])
                yield f"{content.get('dtype') or content.get('format')}[{shape}]"
        elif isinstance(value, str):
            yield value


def _array(options: dict[str, Any], *shape: int) -> dict[str, Any]:
    return {"array": {"dtype": options["dtype"], "shape": list(shape)}}


def _weight(options: dict[str, Any], n: int, k: int) -> dict[str, Any]:
    if options["format"] == "plain":
        return _array(options, n, k)
    return {"PackedWeight": {"shape": [n, k], "format": options["format"], "group_size": options["group_size"]}}


def _rows(options: dict[str, Any], rows: int, cols: int) -> dict[str, Any]:
    return {"x": _array(options, rows, cols)}


_SHAPED: dict[str, tuple[str, Callable[..., dict[str, Any]]]] = {
    "matmul": ("MxNxK", lambda o, m, n, k: {"a": _array(o, m, k), "b": _array(o, k, n)}),
    "linear": (
        "MxNxK",
        lambda o, m, n, k: {"x": _array(o, m, k), "weight": _weight(o, n, k), "activations": o["activations"]},
    ),
    "linear_backward_input": ("MxNxK", lambda o, m, n, k: {"dy": _array(o, m, n), "weight": _weight(o, n, k)}),
    "requantize": ("NxK", lambda o, n, k: {"latent": _array(o, n, k), "weight": _weight(o, n, k)}),
    "reduce": ("ROWSxCOLS", lambda o, *shape: {"op": "sum", **_rows(o, *shape), "axis": -1}),
    **dict.fromkeys(("copy", "softmax", "layer_norm", "rms_norm"), ("ROWSxCOLS", _rows)),
}
