"""`load_gguf` and `GgufReader`."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import ArrayLike, NDArray
from pyopencl.array import Array

from clkern.dtypes import BY_TAG, FLOAT16
from clkern.errors import InvalidProblemError
from clkern.files import path_of
from clkern.formats.gguf_blocks import BLOCKS
from clkern.layout import Shape
from clkern.runtime.target import state_of
from clkern.runtime.transfer import to_device
from clkern.weights.exchange import _from_codes
from clkern.weights.files import loading
from clkern.weights.gguf_header import StoredTensor, read_header
from clkern.weights.gguf_widened import WIDENINGS, widened
from clkern.weights.layouts import LAYOUTS
from clkern.weights.staging import Staging, finished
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

    Tensors go to the device one at a time, so there is no second copy of the model. Bytes of a string that are not
    UTF-8 are kept with `surrogateescape`.

    Before anything is loaded, an InvalidProblemError names the file, the tensor and the type for a cut-off file,
    another version, a missing part, an unknown type, an absurd shape, tensors that overlap, or a quantized tensor that
    is not a matrix or a stack. If the device runs out of memory, it raises UnsupportedError, as `load_weights` does.
    """
    reader = GgufReader(path, queue)
    tensors = reader._tensors.values()
    loaded, done, total = {}, 0, sum(tensor.nbytes for tensor in tensors)
    # A tensor is held twice while it is repacked, so taking the largest first keeps the peak of memory lowest.
    for tensor in sorted(tensors, key=lambda tensor: -tensor.nbytes):
        stored = reader.read(tensor.name)
        with loading(f"{tensor.path}: {tensor.label}"):
            loaded[tensor.name] = stored if isinstance(stored, PackedWeight) else to_device(stored, queue)
        done += tensor.nbytes
        if progress:
            progress(done, total)
    return {tensor.name: loaded[tensor.name] for tensor in tensors}, reader.metadata


class GgufReader:
    """A GGUF file whose tensors are read one at a time.

    `metadata` is as from `load_gguf`. `shapes` and `types`, such as "Q4_K", are dicts by the tensors' names.
    """

    def __init__(self, path: str | os.PathLike[str], queue: cl.CommandQueue) -> None:
        """Reads and checks only the header. Quantized tensors will go to `queue`'s device."""
        state_of(queue)
        self.metadata, tensors = _all_parts(path_of(path))
        for tensor in tensors:
            _require_readable(tensor)
        self.shapes = {tensor.name: tensor.shape for tensor in tensors}
        self.types = {tensor.name: tensor.type for tensor in tensors}
        self._queue, self._tensors = queue, {tensor.name: tensor for tensor in tensors}
        self._staging = Staging(queue)

    def read(self, name: str, rows: ArrayLike | None = None) -> PackedWeight | NDArray[Any]:
        """A quantized tensor as a PackedWeight on the device, and any other as a read-only NumPy view of the file.

        `rows` are indices along N, which pick and order the rows of a matrix or of each matrix in a stack.
        """
        if name not in self._tensors:
            raise InvalidProblemError(f"name is {name!r}; the file has no such tensor")
        tensor = self._tensors[name]
        with loading(f"{tensor.path}: {tensor.label}"):
            content, shape = _content(tensor, rows)
            if tensor.type in _PLAIN:
                return content.view(_PLAIN[tensor.type].dtype).reshape(shape)
            if tensor.type in WIDENINGS:
                return finished(_load_widened(tensor.type, shape, content, self._queue))
            foreign = _QUANTIZED[tensor.type]
            block, device = BLOCKS[foreign], state_of(self._queue).target.device
            layout = layout_of(device, shape, block.format, block.group_size, FLOAT16.name)
            data = self._staging.upload(content).reshape(
                *layout.stack, *LAYOUTS[foreign].data.shape(layout.n, layout.k)
            )
            del content  # or the file's pages would count as a third copy
            return finished(_from_codes(data, None, layout, foreign=foreign))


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


def _content(tensor: StoredTensor, rows: ArrayLike | None) -> tuple[NDArray[np.uint8], Shape]:
    """The bytes of those rows of a tensor, and the shape that they make."""
    content = np.memmap(tensor.path, np.uint8, "r", tensor.start, tensor.nbytes) if tensor.nbytes else np.empty(0, "B")
    if rows is None:
        return np.asarray(content), tensor.shape
    rows, count = np.asarray(rows), tensor.shape[-2] if len(tensor.shape) > 1 and tensor.nbytes else 0
    if rows.ndim != 1 or rows.dtype.kind not in "iu" or not rows.size or rows.min() < 0 or rows.max() >= count:
        raise InvalidProblemError(f"rows is not a list of indices into its {count} rows")
    picked = np.asarray(content).reshape(*tensor.shape[:-1], -1).take(rows, axis=-2)
    return picked.ravel(), (*picked.shape[:-1], tensor.shape[-1])


def _load_widened(kind: str, shape: Shape, content: NDArray[np.uint8], queue: cl.CommandQueue) -> PackedWeight:
    format, group_size, _, scale_type = WIDENINGS[kind]
    layout = layout_of(state_of(queue).target.device, shape, format, group_size, scale_type.name)
    (codes, scales), rows = widened(content, kind), shape[:-1]
    codes, scales = codes.reshape(*rows, layout.k // 2), scales.reshape(*rows, layout.k // group_size)
    return _from_codes(to_device(codes, queue), to_device(scales, queue), layout)
