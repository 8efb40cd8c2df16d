"""Activations that a first launch quantizes, group by group, straight into the pieces that the dot takes."""

from __future__ import annotations

from dataclasses import dataclass

from clkern.device import Device
from clkern.dtypes import FLOAT32, INT8, INT64, ScalarType
from clkern.kernels.gemm.lhs import Lhs
from clkern.kernels.gemm.tile import Tile
from clkern.kernels.launch import Launch, Param, Pointer, sizes, workspace
from clkern.kernels.quantize import quantize_rows
from clkern.kernels.stream import Stream
from clkern.kernels.view import View
from clkern.layout import round_up
from clkern.packing import QUAD, Format

_LINE = 16  # 32-bit pieces in a cache line
_CPU_ELEMENTS_PER_ITEM = 8192


@dataclass(frozen=True)
class QuantizedLhs(Lhs):
    template = "/gemm/lhs/quantized.mako"
    is_direct = True

    view: View
    to: ScalarType
    weights: Format

    @property
    def tag(self) -> str:
        return f"{self.view.type.tag}as{self.to.tag}"

    @property
    def kind(self) -> str:
        return f"quantized to {self.to}"

    @property
    def code(self) -> None:
        return None

    @property
    def is_integer(self) -> bool:
        """Otherwise one side is fp8, and the rounded activations are multiplied as floats."""
        return self.to is INT8 and self.weights.is_integer

    def params(self, tile: Tile, writes: bool = False) -> list[Param]:
        rows, length = self.view.size("row"), self.view.size("depth")
        groups = tile.depth.groups(length)
        # An odd number of lines holds the last vector, and keeps a tile's rows off one cache set.
        row_step = round_up(round_up(tile.depth.padded(length), _LINE) // QUAD * tile.dot.pieces, 2 * _LINE) + _LINE
        tensors = {"x_pieces": workspace("pieces", tile.dot.piece, rows, row_step)}
        if tile.dot.is_integer:
            tensors["x_scales"] = workspace("scales", FLOAT32, rows, groups)
        if tile.dot.takes_codes:
            tensors["x_excess"] = workspace("excess", tile.exact.scalar, rows, groups)
        pointers = (Pointer(name, tensor, writes) for name, tensor in tensors.items())
        return [*pointers, *sizes(INT64, x_row_step=row_step, x_groups=groups)]

    def prologue(self, tile: Tile, device: Device) -> list[Launch]:
        group = tile.depth.padded_group
        # A vector that passed the end of its group would overwrite the next.
        width = next(w for w in (16, 8, QUAD) if w <= device.vector_width and (group or w) % w == 0)
        stream = (
            Stream(width, _CPU_ELEMENTS_PER_ITEM // width, 1)
            if device.is_cpu
            else Stream(width, 1, *device.fit_group(128))
        )
        arguments = {
            "sink_file": "to_pieces.mako",
            "to": self.to,
            "truncates": False,
            "dot": tile.dot,
            "offset": self.weights.offset,
            "needs_sum": tile.dot.takes_codes,
        }
        params = [*self.params(tile, writes=True), *sizes(INT64, padded_group=group or 0)]
        group_size = tile.depth.group or self.view.size("depth")
        return [quantize_rows(f"quantize_{self.tag}", self.view, group_size, stream, arguments, params)]
