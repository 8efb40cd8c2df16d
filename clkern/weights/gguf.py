"""`load_gguf`."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray
from pyopencl.array import Array

from clkern.dtypes import BY_TAG, FLOAT16
from clkern.errors import InvalidProblemError
from clkern.files import path_of
from clkern.formats.gguf_blocks import BLOCKS
from clkern.runtime.target import state_of
from clkern.runtime.transfer import to_device
from clkern.weights.exchange import _from_codes
from clkern.weights.files import loading
from clkern.weights.gguf_header import StoredTensor, read_header
from clkern.weights.gguf_widened import WIDENINGS, widened
from clkern.weights.layouts import LAYOUTS
from clkern.weights.weight import PackedWeight, layout_of

_PLAIN = {tag.upper(): BY_TAG[tag] for tag in ("f32", "f16", "bf16", "f64", "i8", "i16", "i32", "i64")}
_QUANTIZED = {layout.removeprefix("gguf_").upper(): layout for layout in BLOCKS}
_PART_NAME = re.compile(r"(.*)-\d{5}-of-\d{5}(\.gguf)", re.DOTALL | re.IGNORECASE)


def load_gguf(
    path: str | os.PathLike[str], queue: cl.CommandQueue, *, progress: Callable[[int, int], object] | None = None
) -> tuple[dict[str, PackedWeight | Array], dict[str, Any]]:
    """`(tensors, metadata)` of a GGUF file, under the file's own keys, on `queue`'s device.

    A quantized matrix or stack is a PackedWeight, and any other tensor an array; shapes are NumPy's. The metadata is
    plain Python. Any part of a split file stands for them all. `progress(bytes done, bytes in all)` is called after
    each tensor. It needs the extra clkern[gguf].
    """
    state_of(queue)
    metadata, tensors = _all_parts(path_of(path))
    for tensor in tensors:
        _require_readable(tensor)
    loaded, done, total = {}, 0, sum(tensor.nbytes for tensor in tensors)
    staging: dict[int, Array] = {}
    # A tensor is held twice while it is repacked, so taking the largest first keeps the peak of memory lowest.
    for tensor in sorted(tensors, key=lambda tensor: -tensor.nbytes):
        with loading(f"{tensor.path}: {tensor.label}"):
            loaded[tensor.name] = _load(tensor, queue, staging)
        done += tensor.nbytes
        if progress:
            progress(done, total)
    return {tensor.name: loaded[tensor.name] for tensor in tensors}, metadata


def _all_parts(path: Path) -> tuple[dict[str, Any], list[StoredTensor]]:
    """The first part's metadata, which is the model's, and every part's tensors."""
    parts = [read_header(path)]
    count = parts[0][0].get("split.count")
    if type(count) is int and count > 1:
        parts = [_part(path, number, count) for number in range(count)]
    tensors: dict[str, StoredTensor] = {}
    for tensor in (tensor for _, listed in parts for tensor in listed):
        if tensors.setdefault(tensor.name, tensor) is not tensor:
            raise InvalidProblemError(f"{tensor.path}: it is damaged: {tensor.label} comes twice")
    metadata = parts[0][0]
    if len(parts) > 1 and (expected := metadata.get("split.tensors.count", len(tensors))) != len(tensors):
        raise InvalidProblemError(f"{path}: its {count} parts hold {len(tensors)} tensors; expected {expected}")
    return metadata, [*tensors.values()]


def _part(given: Path, number: int, count: int) -> tuple[dict[str, Any], list[StoredTensor]]:
    if not (name := _PART_NAME.fullmatch(given.name)):
        raise InvalidProblemError(
            f"{given} is one of {count} parts, and the others are missing: "
            f"they are found by names such as NAME-00001-of-{count:05}.gguf"
        )
    path = given.with_name(f"{name[1]}-{number + 1:05}-of-{count:05}{name[2]}")
    if not path.exists():
        raise InvalidProblemError(f"{given} is one of {count} parts, and part {number + 1} is missing: {path}")
    metadata, tensors = read_header(path)
    if (metadata.get("split.no"), metadata.get("split.count")) != (number, count):
        raise InvalidProblemError(f"{path} is not part {number + 1} of {count}, by its metadata")
    return metadata, tensors


def _require_readable(tensor: StoredTensor) -> None:
    if tensor.type not in (known := [*_QUANTIZED, *WIDENINGS, *_PLAIN]):
        raise InvalidProblemError(
            f"{tensor.path}: the tensor {tensor.name!r} has the type {tensor.type}, which clkern lacks; "
            f"it reads {', '.join(known)}"
        )
    if tensor.type not in _PLAIN and len(tensor.shape) not in (2, 3):
        raise InvalidProblemError(
            f"{tensor.path}: {tensor.label} has shape {tensor.shape}; expected a matrix or a stack"
        )


def _load(tensor: StoredTensor, queue: cl.CommandQueue, staging: dict[int, Array]) -> PackedWeight | Array:
    """`staging` maps a size to the last upload buffer, for reuse: freeing each one would fragment a CPU's heap."""
    content = np.memmap(tensor.path, np.uint8, "r", tensor.start, tensor.nbytes) if tensor.nbytes else np.empty(0, "B")
    if tensor.type in _PLAIN:
        return to_device(content.view(_PLAIN[tensor.type].dtype).reshape(tensor.shape), queue)
    if tensor.type in WIDENINGS:
        return _finished(_load_widened(tensor, content, queue))
    name = _QUANTIZED[tensor.type]
    block, device = BLOCKS[name], state_of(queue).target.device
    layout = layout_of(device, tensor.shape, block.format, block.group_size, FLOAT16.name)
    if tensor.nbytes and tensor.nbytes in staging:
        buffer: Any = staging[tensor.nbytes].base_data
        cl.enqueue_copy(queue, buffer, content)  # `Array.set` would keep the file mapped
    else:
        staging.clear()
        staging[tensor.nbytes] = to_device(content, queue)
    data = staging[tensor.nbytes].reshape(*layout.stack, *LAYOUTS[name].data.shape(layout.n, layout.k))
    del content
    return _finished(_from_codes(data, None, layout, foreign=name))


def _load_widened(tensor: StoredTensor, content: NDArray[np.uint8], queue: cl.CommandQueue) -> PackedWeight:
    format, group_size, _, scale_type = WIDENINGS[tensor.type]
    layout = layout_of(state_of(queue).target.device, tensor.shape, format, group_size, scale_type.name)
    (codes, scales), rows = widened(np.asarray(content), tensor.type), tensor.shape[:-1]
    codes, scales = codes.reshape(*rows, layout.k // 2), scales.reshape(*rows, layout.k // group_size)
    return _from_codes(to_device(codes, queue), to_device(scales, queue), layout)


def _finished(weight: PackedWeight) -> PackedWeight:
    for event in [*weight.events]:
        event.wait()  # or the queue would hold the bytes of many tensors at once
    return weight
