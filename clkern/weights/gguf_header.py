"""The header of a GGUF file: its metadata and its list of tensors.

The `gguf` package says what the numbers in it mean. Its reader is not used, because that takes seconds over a
tokenizer's lists, and trusts a damaged file's counts.
"""

from __future__ import annotations

import math
import mmap
import struct
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from clkern.errors import InvalidProblemError, UnsupportedError
from clkern.files import require_mappable
from clkern.layout import Shape, round_up

_MAGIC = b"GGUF"
_VERSIONS = (2, 3)
_MAX_AXES = 4
_MAX_ELEMENTS = 1 << 48
_MAX_NESTING = 8
_U32, _U64 = struct.Struct("<I"), struct.Struct("<Q")


class StoredTensor(NamedTuple):
    path: Path
    name: str
    type: str  # such as "Q4_K"
    shape: Shape  # NumPy's
    start: int
    nbytes: int

    @property
    def label(self) -> str:
        return f"the tensor {self.name!r} of type {self.type}"


def read_header(path: Path) -> tuple[dict[str, Any], list[StoredTensor]]:
    """The metadata, and tensors that lie apart from one another inside the file."""
    gguf = gguf_package()
    require_mappable(path)
    with path.open("rb") as file:
        if (opening := file.read(len(_MAGIC))) != _MAGIC:
            raise InvalidProblemError(f"{path} is not a GGUF file: it starts with {opening!r}, not {_MAGIC!r}")
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            try:
                return _Header(path, content, gguf).read()
            except InvalidProblemError as error:
                raise InvalidProblemError(f"{path}: {error}") from None


def gguf_package() -> ModuleType:
    try:
        import gguf
    except ImportError:
        raise UnsupportedError(
            "load_gguf needs the gguf package, which the extra clkern[gguf] brings: "
            "run pip install '.[gguf]' in clkern's folder"
        ) from None
    module: ModuleType = gguf
    return module


class _Header:
    def __init__(self, path: Path, content: mmap.mmap, gguf: ModuleType) -> None:
        self.path, self.content, self.gguf = path, content, gguf
        self.position = len(_MAGIC)
        self.inside = "its header"

    def read(self) -> tuple[dict[str, Any], list[StoredTensor]]:
        self._require_version(self._number(_U32))
        tensor_count, key_count = self._count(), self._count()
        metadata = {}
        for _ in range(key_count):
            key = self._text()
            self.inside = f"the metadata {key!r}"
            if key in metadata:
                raise InvalidProblemError(f"it is damaged: {self.inside} comes twice")
            (metadata[key],) = self._values(self._number(_U32), 1)
        self.inside = "its list of tensors"
        tensors = [self._tensor() for _ in range(tensor_count)]
        alignment = metadata.get(self.gguf.Keys.General.ALIGNMENT, self.gguf.GGUF_DEFAULT_ALIGNMENT)
        if type(alignment) is not int or alignment < 1:
            raise InvalidProblemError(f"it is damaged: its alignment is {alignment!r}")
        tensors = [tensor._replace(start=tensor.start + round_up(self.position, alignment)) for tensor in tensors]
        end = 0
        for tensor in sorted((tensor for tensor in tensors if tensor.nbytes), key=lambda tensor: tensor.start):
            if tensor.start < end:  # else a small file could fill any device
                raise InvalidProblemError(f"it is damaged: {tensor.label} overlaps another")
            if (end := tensor.start + tensor.nbytes) > len(self.content):
                raise InvalidProblemError(f"it is cut off at byte {len(self.content)}; {tensor.label} ends at {end}")
        return metadata, tensors

    def _require_version(self, version: int) -> None:
        if int.from_bytes(_U32.pack(version), "big") in _VERSIONS:
            raise InvalidProblemError("it is a big-endian GGUF file; clkern reads little-endian ones")
        if version not in _VERSIONS:
            advice = "a newer file needs a newer clkern" if version > _VERSIONS[-1] else "convert the model again"
            raise InvalidProblemError(f"it has GGUF version {version}, and clkern reads versions 2 and 3; {advice}")

    def _tensor(self) -> StoredTensor:
        name = self._text()
        if (rank := self._number(_U32)) > _MAX_AXES:
            raise InvalidProblemError(f"it is damaged: the tensor {name!r} has {rank} axes")
        shape = tuple(self._number(_U64) for _ in range(rank))[::-1]
        number, start = self._number(_U32), self._number(_U64)
        if number not in self.gguf.GGML_QUANT_SIZES:
            raise InvalidProblemError(f"the tensor {name!r} has the type {number}, which is unknown")
        weights, nbytes = self.gguf.GGML_QUANT_SIZES[number]
        kind = self.gguf.GGMLQuantizationType(number).name
        tensor = StoredTensor(self.path, name, kind, shape, start, math.prod(shape) // weights * nbytes)
        if math.prod(filter(None, shape)) > _MAX_ELEMENTS:  # the file's length does not limit an empty tensor
            raise InvalidProblemError(f"it is damaged: {tensor.label} has shape {shape}")
        if math.prod(shape[-1:]) % weights:
            raise InvalidProblemError(f"{tensor.label} has shape {shape}; expected rows of whole blocks of {weights}")
        return tensor

    def _values(self, kind: int, count: int, nesting: int = 0) -> list[Any]:
        if kind == self.gguf.GGUFValueType.STRING:
            return [self._text() for _ in range(count)]
        if kind == self.gguf.GGUFValueType.ARRAY and nesting < _MAX_NESTING:
            return [self._values(self._number(_U32), self._count(), nesting + 1) for _ in range(count)]
        if kind not in self.gguf.GGUFReader.gguf_scalar_to_np:
            raise InvalidProblemError(f"it is damaged: {self.inside} has the type {kind}")
        dtype = np.dtype(self.gguf.GGUFReader.gguf_scalar_to_np[kind]).newbyteorder("<")
        return [*np.frombuffer(self._bytes(count * dtype.itemsize), dtype).tolist()]

    def _text(self) -> str:
        # Some tokenizers hold pieces of characters. Encoding with the same handler gives their bytes back.
        return self._bytes(self._number(_U64)).decode("utf-8", "surrogateescape")

    def _count(self) -> int:
        """A count of items. Each takes a byte or more, so a count past the file's length is damage."""
        self._require(count := self._number(_U64))
        return count

    def _number(self, form: struct.Struct) -> int:
        return int(form.unpack(self._bytes(form.size))[0])

    def _bytes(self, count: int) -> bytes:
        self._require(count)
        self.position += count
        return self.content[self.position - count : self.position]

    def _require(self, count: int) -> None:
        if count > len(self.content) - self.position:
            raise InvalidProblemError(
                f"it is cut off or damaged: it ends at byte {len(self.content)}, in {self.inside}"
            )
