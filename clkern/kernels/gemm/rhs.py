"""Right-hand loaders: where the columns of a product, the weights, come from."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

from clkern.dtypes import FLOAT32
from clkern.formats.panels import QUAD, PackedLayout, Panels
from clkern.formats.table import FORMATS, Format
from clkern.kernels.base import WIDTHS
from clkern.kernels.launch import Param
from clkern.kernels.pack.storage import storage_params
from clkern.kernels.view import Accessor, View
from clkern.layout import Tensor

_PACKED_LOADERS = {4: "nibbles", 8: "bytes"}


class Rhs(ABC):
    """Its template has the defs that templates/gemm/rhs/strided.mako describes, and sees `code` as `w`."""

    @property
    @abstractmethod
    def template(self) -> str: ...

    @property
    @abstractmethod
    def format(self) -> Format:
        """Of the values that it gives."""

    @property
    @abstractmethod
    def kind(self) -> str:
        """Its format and layout class, for the tuning key."""

    @abstractmethod
    def code(self, is_ragged: bool) -> Hashable:
        """What the program bakes in. `is_ragged` says whether a tile may reach past the last column."""

    @abstractmethod
    def params(self) -> list[Param]: ...

    @property
    def group_size(self) -> int | None:
        return None

    @property
    def bundle(self) -> int:
        """How many values of k it would have unrolled, so as to unpack each with constants."""
        return QUAD

    @property
    def width(self) -> int | None:
        """The vector width that it must be read with, if it has one."""
        return None

    @property
    def widest(self) -> int:
        return self.width or WIDTHS[-1]

    @property
    def vector_multiple(self) -> int:
        """How many vectors it gives at a time."""
        return 1

    @property
    def is_direct(self) -> bool:
        """Whether the hot loop of a CPU reads it as fast as it would a private copy."""
        return False

    @property
    def copies_itself(self) -> bool:
        """Whether it serves only the registers schedule, whose private block its template fills with `stage(tile)`."""
        return False

    @property
    def is_contiguous(self) -> bool:
        """Whether each strip of columns follows the last in memory. Its template then has `prefetch(tile)`."""
        return False

    @property
    def runs_along_depth(self) -> bool:
        """Whether memory is best walked down a strip of columns, rather than across the rows."""
        return True

    @property
    def has_columns_apart(self) -> bool:
        """Whether neighbouring columns lie far apart, so that a GPU's items should share a column instead."""
        return False

    @property
    def chunk_axis(self) -> str | None:
        """The axis, depth or col, along which its floats are adjacent. Its template then has `chunk(span)`."""
        return None

    @property
    def copyable_cols(self) -> int:
        """How many adjacent float32 columns `async_work_group_copy` can take as they lie."""
        return 0


class StridedCode(NamedTuple):
    values: Accessor
    scales: Accessor | None
    is_ragged: bool


@dataclass(frozen=True)
class StridedRhs(Rhs):
    """A plain array, seen along batch, depth and col. An 8-bit one has scales, along col and group."""

    view: View
    scales: View | None = None
    scale_group: int | None = None

    @property
    def template(self) -> str:
        return "/gemm/rhs/strided.mako"

    @property
    def format(self) -> Format:
        return FORMATS[self.view.type.name]

    @property
    def kind(self) -> str:
        return f"plain {self.format} along {'k' if self.runs_along_depth else 'n'}"

    def code(self, is_ragged: bool) -> StridedCode:
        return StridedCode(self.view.accessor, self.scales.accessor if self.scales else None, is_ragged)

    def params(self) -> list[Param]:
        return self.view.params() + (self.scales.params() if self.scales else [])

    @property
    def group_size(self) -> int | None:
        return self.scale_group

    @property
    def runs_along_depth(self) -> bool:
        return not self.view.accessor.is_unit("col")

    @property
    def has_columns_apart(self) -> bool:
        return self.runs_along_depth

    @property
    def chunk_axis(self) -> str | None:
        return None if self.scales else next(filter(self.view.accessor.is_unit, ("depth", "col")), None)


class PackedCode(NamedTuple):
    panels: Panels
    is_batched: bool

    @property
    def strip_vectors(self) -> int:
        return self.panels.strip // self.panels.lanes


@dataclass(frozen=True)
class PackedRhs(Rhs):
    storage: Tensor
    layout: PackedLayout

    @property
    def template(self) -> str:
        return f"/gemm/rhs/packed_{_PACKED_LOADERS.get(self.format.low_bits, 'floats')}.mako"

    @property
    def format(self) -> Format:
        return self.layout.format

    @property
    def kind(self) -> str:
        return f"packed {self.format}"

    def code(self, is_ragged: bool) -> PackedCode:
        return PackedCode(self.layout.panels, self.layout.batch > 1)

    def params(self) -> list[Param]:
        return storage_params(self.storage, self.layout)

    @property
    def group_size(self) -> int | None:
        return self.layout.group_size

    @property
    def bundle(self) -> int:
        return self.layout.panels.bundle

    @property
    def width(self) -> int | None:
        return self.layout.lanes if self.format.is_quantized else None

    @property
    def widest(self) -> int:
        return self.width or (self.layout.panel if self.format.bits == 16 else self.layout.lanes)

    @property
    def vector_multiple(self) -> int:
        return self.layout.panels.strip // self.layout.lanes

    @property
    def is_direct(self) -> bool:
        return self.format.is_integer or not self.format.is_quantized

    @property
    def is_contiguous(self) -> bool:
        return True

    @property
    def chunk_axis(self) -> str | None:
        return None if self.format.is_quantized else "col"

    @property
    def copyable_cols(self) -> int:
        return self.layout.panel if self.format.element is FLOAT32 else 0


@dataclass(frozen=True)
class TransposedRhs(Rhs):
    """A packed weight [N, K] read the other way, for dy @ weight. Its values come with their scales applied."""

    storage: Tensor
    layout: PackedLayout

    @property
    def template(self) -> str:
        return "/gemm/rhs/transposed.mako"

    @property
    def format(self) -> Format:
        return FORMATS["float32"] if self.layout.format.is_quantized else self.layout.format

    @property
    def kind(self) -> str:
        return f"packed {self.layout.format} transposed"

    def code(self, is_ragged: bool) -> Panels:
        return self.layout.panels

    def params(self) -> list[Param]:
        return storage_params(self.storage, self.layout)

    @property
    def width(self) -> int:
        return max(4, self.layout.lanes)
