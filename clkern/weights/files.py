"""`save_weights` and `load_weights`. docs/quantization.md describes the file."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyopencl as cl
import safetensors
import safetensors.numpy
from numpy.typing import NDArray
from pyopencl.array import Array

from clkern.calls.signature import not_an_array
from clkern.dtypes import ALL_TYPES, E4M3, E5M2, scalar_type
from clkern.errors import InvalidProblemError, UnsupportedError
from clkern.files import path_of, require_mappable, saving
from clkern.runtime.fork import use_opencl
from clkern.runtime.target import state_of
from clkern.runtime.transfer import to_device, to_host
from clkern.weights.exchange import _from_codes, _from_floats, _to_codes
from clkern.weights.layouts import file_layout
from clkern.weights.staging import Staging, finished
from clkern.weights.weight import PackedWeight, _weight_values, described_layout

FORMAT = "clkern-weights"
VERSION = 1
STACKS_VERSION = 2  # only a file that holds a packed stack has it, so older releases open all the others


def save_weights(path: str | os.PathLike[str], weights: Mapping[str, PackedWeight | Array]) -> None:
    """Writes PackedWeights and plain arrays to a safetensors file that any device can load.

    It waits for them to be ready. If it fails, a file that was at `path` is left whole. A pipe or a device
    is written through.
    """
    use_opencl()
    path = path_of(path)
    if not isinstance(weights, Mapping):
        raise InvalidProblemError(f"weights is a {type(weights).__name__}; expected a dict of weights by name")
    entries, tensors = {}, {}
    for name, weight in weights.items():
        if not isinstance(name, str):
            raise InvalidProblemError(f"weights has the key {name!r}; expected names as str")
        entries[name], parts = _taken_apart(f"weights[{name!r}]", weight)
        tensors.update({f"{part}/{name}": values for part, values in parts.items()})
    has_stacks = any(isinstance(weight, PackedWeight) and weight._layout.experts for weight in weights.values())
    version = STACKS_VERSION if has_stacks else VERSION
    metadata = {"format": FORMAT, "version": str(version), "entries": json.dumps(entries)}
    with saving(path) as temporary:
        try:
            safetensors.numpy.save_file(tensors, temporary, metadata)
        except safetensors.SafetensorError as error:
            raise OSError(f"cannot write {path}: {error}") from None


def load_weights(
    path: str | os.PathLike[str], queue: cl.CommandQueue, *, names: Iterable[str] | None = None
) -> dict[str, PackedWeight | Array]:
    """What `save_weights` wrote, by name, on `queue`'s device. With `names`, only those entries are read."""
    state_of(queue)
    require_mappable(path := path_of(path))
    try:
        with loading(str(path)), safetensors.safe_open(path, "numpy") as file:
            entries = _entries(file.metadata() or {})
            names = [*entries] if names is None else [*names]
            if missing := [name for name in names if name not in entries]:
                raise InvalidProblemError(f"it has no entry {missing[0]!r}")
            staging = Staging(queue)
            return {name: _put_together(name, entries[name], file, queue, staging) for name in names}
    except safetensors.SafetensorError as error:
        raise InvalidProblemError(f"{path} is cut off, damaged or not safetensors: {error}") from None


@contextmanager
def loading(place: str) -> Iterator[None]:
    """Names `place` in the errors of the block. A driver may report a lack of memory at any later use of a buffer."""
    try:
        yield
    except (InvalidProblemError, UnsupportedError) as error:
        raise type(error)(f"{place}: {error}") from None
    except cl.Error as error:
        raise UnsupportedError(f"{place}: the device could not take it, and may be out of memory: {error}") from error


def _taken_apart(label: str, weight: object) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    if isinstance(weight, PackedWeight):
        entry = {"kind": "packed", **weight._description()}
        if weight.group_size is None:
            return entry, {"values": to_host(_weight_values(weight, weight.format))}
        parts = zip(("codes", "scales", "zeros", "g_idx"), _to_codes(weight), strict=False)
        return entry, {part: to_host(array) for part, array in parts if array is not None}
    if not isinstance(weight, Array):
        raise not_an_array(label, weight)
    scalar = scalar_type(weight.dtype, f"the dtype of {label}", ALL_TYPES)
    values = to_host(weight)
    return {"kind": "array", "dtype": scalar.name}, {
        "values": values.view(np.uint8) if scalar in (E4M3, E5M2) else values
    }


def _entries(metadata: Mapping[str, str]) -> dict[str, Any]:
    if metadata.get("format") != FORMAT:
        raise InvalidProblemError(
            f"not written by save_weights: its format is {metadata.get('format')!r}, not {FORMAT!r}; "
            "read other files with the safetensors package and pack_weight"
        )
    if metadata.get("version") not in (str(VERSION), str(STACKS_VERSION)):
        raise InvalidProblemError(
            f"it has version {metadata.get('version')}, and this clkern reads up to version {STACKS_VERSION}; "
            "a newer file needs a newer clkern"
        )
    try:
        entries = json.loads(metadata.get("entries", ""))
    except (ValueError, RecursionError):
        entries = None
    if not isinstance(entries, dict) or not all(isinstance(entry, dict) for entry in entries.values()):
        raise InvalidProblemError("its list of entries is damaged")
    return entries


def _put_together(name: str, entry: Mapping[str, Any], file: Any, queue: cl.CommandQueue, staging: Staging) -> Any:
    def part(prefix: str) -> NDArray[Any]:
        try:
            values: NDArray[Any] = file.get_tensor(f"{prefix}/{name}")
        except (safetensors.SafetensorError, TypeError, ValueError, AttributeError) as error:
            raise InvalidProblemError(f"its {prefix} cannot be read: {error}") from None
        return values

    with loading(f"the entry {name!r}"):
        if entry.get("kind") == "array":
            scalar, values = scalar_type(entry.get("dtype"), "dtype", ALL_TYPES), part("values")
            if values.dtype != (np.uint8 if scalar in (E4M3, E5M2) else scalar.dtype):
                raise InvalidProblemError(f"its values are {values.dtype}; expected {scalar}")
            return to_device(values.view(scalar.dtype), queue)
        if entry.get("kind") != "packed":
            raise InvalidProblemError(f"kind is {entry.get('kind')!r}; expected 'array' or 'packed'")
        layout = described_layout(state_of(queue).target.device, entry)
        if layout.format.is_quantized:
            has_scales = file_layout(layout).scales is not None
            wanted = {"scales": has_scales, "zeros": layout.format.has_zeros, "g_idx": layout.is_shuffled}
            scales, zeros, g_idx = (to_device(part(prefix), queue) if has else None for prefix, has in wanted.items())
            return finished(_from_codes(staging.upload(part("codes")), scales, layout, zeros, g_idx))
        values = part("values")
        if (values.shape, values.dtype.name) != (layout.shape, layout.format.name):
            raise InvalidProblemError(f"its values are {values.dtype} {values.shape}; expected {layout}")
        return finished(_from_floats(to_device(values, queue), layout))
