"""Activations that are quantized on the device, group by group, straight into the pieces that the dot takes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from clkern.device import Device
from clkern.dtypes import FLOAT32, INT8, INT32, INT64, ScalarType
from clkern.expr.nodes import Input
from clkern.formats.panels import QUAD, Depth
from clkern.formats.table import Format
from clkern.kernels.elementwise import Elementwise
from clkern.kernels.fusion import Formula
from clkern.kernels.gemm.lhs import QUAD_DEFS, Lhs
from clkern.kernels.gemm.tile import Tile
from clkern.kernels.launch import Launch, Param, Pointer, sizes, workspace
from clkern.kernels.quantize import group_arguments, quantize_rows
from clkern.kernels.stream import Stream
from clkern.kernels.view import View
from clkern.layout import ceil_div, next_power_of_two, round_up

_LINE = 16  # 32-bit pieces in a cache line
_CPU_ELEMENTS_PER_ITEM = 8192
_SIZE_TO_REPAY_A_COPY = 16
_MAX_PRIVATE_K = 16384
_CHUNK_K, _CHUNK_BYTES = 4096, 12 << 10  # with more local memory, a compute unit holds too few work-groups
_LEAST_CHUNK = 32
_VECTORS_PER_MEMBER = 8
_GROUP_BYTES, _SHARE_BYTES = 16, 12  # a group's scale, sum and compensation; an item's shares of a peak and a sum


class PrivateRoom(NamedTuple):
    row_pieces: int
    groups: int


class LocalRoom(NamedTuple):
    row_pieces: int
    groups: int
    depth: int  # of a chunk


@dataclass(frozen=True)
class QuantizedLhs(Lhs):
    template = "/gemm/lhs/quantized.mako"
    defs = (*QUAD_DEFS, "chunk", "prepare", "scale", "sum", "compensation")
    inputs = ("direct",)
    has_steady_chunks = True

    view: View
    to: ScalarType
    weights: Format
    depth: Depth
    is_inside: bool = field(default=False, kw_only=True)  # whether the product quantizes its own rows

    @property
    def tag(self) -> str:
        return f"{self.view.type.tag}as{self.to.tag}"

    @property
    def kind(self) -> str:
        return f"quantized to {self.to}"

    @property
    def code(self) -> PrivateRoom | None:
        """Private arrays for the longest row that `inside` accepts, so that the source is the same for every K."""
        groups = _MAX_PRIVATE_K // (self.depth.padded_group or _MAX_PRIVATE_K) + 1
        return PrivateRoom(_MAX_PRIVATE_K + _LINE, groups) if self.is_inside else None

    @property
    def is_integer(self) -> bool:
        """False if either side is fp8. The rounded activations are then multiplied as floats."""
        return self.to is INT8 and self.weights.is_integer

    @property
    def element(self) -> ScalarType | None:
        return INT8 if self.is_integer else None

    def has_chunks(self, length: int) -> bool:
        return True

    def inside(self) -> Lhs | None:
        return replace(self, is_inside=True) if self.depth.padded(self._length) <= _MAX_PRIVATE_K else None

    def shared(self, tile: Tile, items: int, free_bytes: int) -> SharedLhs | None:
        """This loader with a work-group of `items` as its prologue, if a chunk of its rows fits in `free_bytes`."""
        group = self.depth.padded_group
        # Where a row has one scale, a team keeps it from chunk to chunk, so each row needs a team of its own.
        wanted = ceil_div(group, QUAD * _VECTORS_PER_MEMBER) if group else items // next_power_of_two(tile.rows)
        team = min(items, next_power_of_two(wanted))
        share_bytes = items * _SHARE_BYTES * (team > 1)

        def chunk_bytes(depth: int) -> int:
            pieces, groups = depth // QUAD * tile.dot.pieces, depth // (group or depth)
            return tile.rows * (pieces * tile.dot.piece.size + groups * _GROUP_BYTES)

        depth = group or _LEAST_CHUNK
        if not (self._length and wanted) or chunk_bytes(depth) + share_bytes > free_bytes:
            return None
        while 2 * depth <= _CHUNK_K and chunk_bytes(2 * depth) <= min(_CHUNK_BYTES, free_bytes - share_bytes):
            depth *= 2
        room = LocalRoom(depth // QUAD * tile.dot.pieces, depth // (group or depth), depth)
        local_bytes = chunk_bytes(depth) + share_bytes
        return SharedLhs(self.view, self.to, self.weights, self.depth, room, team, local_bytes, is_inside=True)

    def private_bytes(self, tile: Tile) -> int:
        room = self.code
        return tile.rows * (room.row_pieces * tile.dot.piece.size + 16 * room.groups) if room else 0

    def arguments(self, tile: Tile, device: Device) -> Mapping[str, Any]:
        before = {"space": "global", "unquantized": self.view.accessor}
        return {"room": self.code, **(self._quantizer(tile, device) if self.is_inside else before)}

    def params(self, tile: Tile, writes: bool = False) -> list[Param]:
        if self.is_inside:
            groups = sizes(INT32, group_size=self._group_size, padded_group=self.depth.padded_group or 0)
            return [*self.view.params(), *groups]
        rows, groups_in_row = self.view.size("row"), self.depth.groups(self._length)
        pieces = round_up(self.depth.padded(self._length), _LINE) // QUAD * tile.dot.pieces
        # An odd number of lines keeps a tile's rows off one cache set.
        row_step = round_up(pieces, 2 * _LINE) + _LINE
        group_step = round_up(rows, tile.rows)  # a tile at the edge reads rows and scales that it does not use
        tensors = {"x_pieces": workspace("pieces", tile.dot.piece, group_step, row_step)}
        if tile.dot.is_integer:
            tensors["x_scales"] = workspace("scales", FLOAT32, groups_in_row, group_step)
        if tile.needs_compensation:
            tensors["x_compensation"] = workspace("compensation", tile.exact.scalar, groups_in_row, group_step)
        if tile.dot.is_integer and tile.has_minimum:
            tensors["x_sums"] = workspace("sums", FLOAT32, groups_in_row, group_step)
        pointers = (Pointer(name, tensor, writes) for name, tensor in tensors.items())
        return [*pointers, *sizes(INT64, x_row_step=row_step, x_group_step=group_step)]

    def prologue(self, tile: Tile, device: Device) -> list[Launch]:
        if self.is_inside:
            return []
        if self.view.lookup:  # each row is quantized once, in its place, and the product looks it up
            return replace(self, view=replace(self.view, lookup=None)).prologue(tile, device)
        if self.view.accessor.is_unit("row") and min(self.view.size("row"), self._length) >= _SIZE_TO_REPAY_A_COPY:
            # Finding a group's largest value would read one element from each cache line, so the rows are transposed.
            x = self.view.tensor
            rows = workspace("rows", x.type, *x.shape)
            copy = Elementwise("copy", (Formula((Input(x.name, x.type),), (x,), (rows,)),))
            return copy.untuned(device) + replace(self, view=replace(self.view, tensor=rows)).prologue(tile, device)
        arguments = {**self._sink(tile), "sink_file": "to_pieces.mako"}
        params = [*self.params(tile, writes=True), *sizes(INT64, padded_group=self.depth.padded_group or 0)]
        stream = Stream.of_width(self._width(device), device, _CPU_ELEMENTS_PER_ITEM)
        return [quantize_rows(f"quantize_{self.tag}", self.view, self._group_size, stream, arguments, params)]

    def _quantizer(self, tile: Tile, device: Device) -> dict[str, Any]:
        return {**group_arguments(self.view, self._group_size, self._width(device), 1), **self._sink(tile)}

    def _sink(self, tile: Tile) -> dict[str, Any]:
        return {
            "t": tile.resized(1, 1, 1),
            "to": self.to,
            "truncates": False,
            "needs_sum": tile.needs_compensation or (tile.dot.is_integer and tile.has_minimum),
            "space": "private" if self.is_inside else "global",
            "place": "place" if self.is_inside else "row",
        }

    def _width(self, device: Device) -> int:
        """The widest vector that divides a group, as one that passed its end would overwrite the next."""
        return next(w for w in (16, 8, QUAD) if w <= device.vector_width and (self.depth.padded_group or w) % w == 0)

    @property
    def _length(self) -> int:
        return self.view.size("depth")

    @property
    def _group_size(self) -> int:
        return self.depth.group or max(1, self._length)


@dataclass(frozen=True)
class SharedLhs(QuantizedLhs):
    """Each work-group of a GEMV quantizes the rows again, into local memory. That saves a launch."""

    template = "/gemm/lhs/quantized_shared.mako"
    defs = (*QUAD_DEFS, "prepare", "each_chunk", "scale", "sum", "compensation")

    room: LocalRoom
    team: int  # work-items that share a quantization group
    local_bytes: int

    def private_bytes(self, tile: Tile) -> int:
        return 0

    def arguments(self, tile: Tile, device: Device) -> Mapping[str, Any]:
        quantizer = group_arguments(self.view, self._group_size, QUAD, self.team)
        return {"room": self.room, **quantizer, **self._sink(tile), "space": "local"}
