"""Right-hand loaders: where the K x N matrix of a product, usually the weights, comes from."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from clkern.dtypes import FLOAT32
from clkern.formats.panels import QUAD, PackedLayout, Panels
from clkern.formats.table import FORMATS, Format
from clkern.kernels.base import WIDTHS
from clkern.kernels.launch import Param
from clkern.kernels.pack.storage import storage_params
from clkern.kernels.view import Accessor, View
from clkern.layout import Tensor

# How the matrix lies in memory. "col_major" is any plain array whose columns are not adjacent.
MemoryOrder = Literal["row_major", "col_major", "panels", "gathered"]

QUAD_DEFS = ("functions", "locate", "fetch", "value")  # all that a schedule needs to load floats, a quad at a time
_PACKED_LOADERS = {2: "decoded", 4: "nibbles", 8: "bytes"}
_PREFETCH_BYTES, _SHORT_GROUP_BYTES = 4096, 1024


class Strip(NamedTuple):
    """The adjacent columns that one fetch gives. A tile is made of whole strips."""

    width: int | None = None  # the only vector width that works, if there is just one
    widest: int = WIDTHS[-1]
    vectors: int = 1
    bundle: int = QUAD  # values of k to unroll, so that each is unpacked with constant shifts

    def cols(self, usual_width: int) -> int:
        return self.vectors * (self.width or usual_width)

    def why_not(self, vectors: int, width: int) -> str | None:
        """Why a tile cannot take its vectors straight from the loader."""
        if self.width not in (None, width) or width > self.widest:
            return f"width is {width}; this weight is packed for {self.widest}"
        return f"vectors is {vectors}; expected a multiple of {self.vectors}" if vectors % self.vectors else None


class Rhs(ABC):
    """A schedule chooses its way from `memory_order`, `strip` and `defs`."""

    @property
    @abstractmethod
    def template(self) -> str: ...

    @property
    @abstractmethod
    def defs(self) -> tuple[str, ...]:
        """The defs of `template` that a schedule may call. templates/gemm/rhs/strided.mako says what each does."""

    @property
    @abstractmethod
    def memory_order(self) -> MemoryOrder: ...

    @property
    def strip(self) -> Strip:
        return Strip()

    @property
    @abstractmethod
    def format(self) -> Format:
        """The format of the values that it gives."""

    @property
    def group_size(self) -> int | None:
        """The values of k that share a scale."""
        return None

    @property
    @abstractmethod
    def kind(self) -> str:
        """Its format and layout class, for the tuning key."""

    @abstractmethod
    def code(self, is_ragged: bool) -> Hashable:
        """What the template sees as `w`. `is_ragged` says whether a tile may reach past the last column."""

    @abstractmethod
    def params(self) -> list[Param]: ...


def _format_defs(format: Format) -> tuple[str, ...]:
    return ("codes",) * format.is_integer + ("scale",) * format.is_quantized + ("minimum",) * format.has_minimum


class StridedCode(NamedTuple):
    values: Accessor
    scales: Accessor | None
    is_ragged: bool


@dataclass(frozen=True)
class StridedRhs(Rhs):
    """A plain array, seen along batch, depth and col. An 8-bit one has scales, along col and group."""

    template = "/gemm/rhs/strided.mako"

    view: View
    scales: View | None = None
    group_size: int | None = None

    @property
    def defs(self) -> tuple[str, ...]:
        is_row_major = self.memory_order == "row_major"
        has_chunks = not self.scales and is_row_major != self.view.accessor.is_unit("depth")
        has_one_stride = dict(self.view.accessor.runs).get("depth", 0) <= 1
        offered = {"chunk": has_chunks, "depth_stride": has_chunks and has_one_stride, "prefetch_rows": is_row_major}
        return (*QUAD_DEFS, *_format_defs(self.format), *filter(offered.get, offered))

    @property
    def memory_order(self) -> MemoryOrder:
        return "row_major" if self.view.accessor.is_unit("col") else "col_major"

    @property
    def format(self) -> Format:
        return FORMATS[self.view.type.name]

    @property
    def kind(self) -> str:
        return f"plain {self.format} along {'n' if self.memory_order == 'row_major' else 'k'}"

    def code(self, is_ragged: bool) -> StridedCode:
        return StridedCode(self.view.accessor, self.scales.accessor if self.scales else None, is_ragged)

    def params(self) -> list[Param]:
        return self.view.params() + (self.scales.params() if self.scales else [])


class PackedCode(NamedTuple):
    panels: Panels
    is_batched: bool

    @property
    def strip_vectors(self) -> int:
        return self.panels.strip // self.panels.lanes

    @property
    def float_table(self) -> tuple[float, ...]:
        """What its codes stand for, where floats are best looked up: one instruction does that for sixteen lanes."""
        format = self.panels.format
        if format.is_integer and self.panels.lanes < 16:
            return ()
        return tuple(range(-format.offset, 16 - format.offset)) if format.bits < 4 else format.values

    @property
    def has_short_groups(self) -> bool:
        """Whether a group of a panel is few enough cache lines to prefetch at once."""
        bundles, rest = divmod(self.panels.depth.padded_group or 0, self.panels.bundle)
        return not rest and 0 < bundles * self.panels.bundle_step * self.panels.stored.size <= _SHORT_GROUP_BYTES

    @property
    def prefetch_distance(self) -> int:
        """In values of k."""
        return _PREFETCH_BYTES // (self.panels.quad_step * self.panels.stored.size) * QUAD


@dataclass(frozen=True)
class PanelRhs(Rhs):
    """Reads a packed weight, one way or the other."""

    storage: Tensor
    layout: PackedLayout

    def params(self) -> list[Param]:
        return storage_params(self.storage, self.layout)


class PackedRhs(PanelRhs):
    memory_order = "panels"

    @property
    def template(self) -> str:
        loader = "decoded" if self.format.values else _PACKED_LOADERS.get(self.format.low_bits, "floats")
        return f"/gemm/rhs/packed_{loader}.mako"

    @property
    def defs(self) -> tuple[str, ...]:
        of_floats = () if self.format.is_quantized else ("chunk", "depth_stride", "prefetch_next_block")
        copies = ("async_copy",) * (self.format.element is FLOAT32)
        return (*QUAD_DEFS, *_format_defs(self.format), *of_floats, *copies, "prefetch")

    @property
    def strip(self) -> Strip:
        panels, is_quantized = self.layout.panels, self.format.is_quantized
        widest = panels.panel if self.format.bits == 16 else panels.lanes
        return Strip(panels.lanes if is_quantized else None, widest, panels.strip // panels.lanes, panels.bundle)

    @property
    def format(self) -> Format:
        return self.layout.format

    @property
    def group_size(self) -> int | None:
        return self.layout.group_size

    @property
    def kind(self) -> str:
        return f"packed {self.format}"

    def code(self, is_ragged: bool) -> PackedCode:
        return PackedCode(self.layout.panels, self.layout.batch > 1)


class TransposedRhs(PanelRhs):
    """A packed weight [N, K] read the other way, for dy @ weight. Its values come with their scales applied."""

    template = "/gemm/rhs/transposed.mako"
    defs = QUAD_DEFS
    memory_order = "gathered"

    @property
    def strip(self) -> Strip:
        width = max(QUAD, self.layout.lanes)
        return Strip(width, width)

    @property
    def format(self) -> Format:
        return FORMATS["float32"] if self.layout.format.is_quantized else self.layout.format

    @property
    def kind(self) -> str:
        return f"packed {self.layout.format} transposed"

    def code(self, is_ragged: bool) -> Panels:
        return self.layout.panels
