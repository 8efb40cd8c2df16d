"""The im2col matrix, which is never stored: a row is an output pixel, and K runs over [*kernel, C / groups]."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from clkern.device import Device
from clkern.dtypes import INT64, ScalarType
from clkern.formats.panels import QUAD, Depth
from clkern.kernels.conv.window import Window, divisors
from clkern.kernels.gemm.lhs import QUAD_DEFS, ArrayLhs, steps_across_rows
from clkern.kernels.gemm.tile import Tile
from clkern.kernels.launch import Param, sizes


@dataclass(frozen=True)
class Im2colLhs(ArrayLhs):
    """`view` is along image, the spatial axes, batch and channel."""

    template = "/gemm/lhs/im2col.mako"
    defs = (*QUAD_DEFS, "stage", "chunk", "index", "locate_indexed", "indexed")
    inputs = ("copied", "indexed")

    window: Window
    bakes_taps: bool = True

    @property
    def tag(self) -> str:
        kernel = "x".join(str(axis.taps) for axis in self.window.axes) if self.bakes_taps else f"{self.window.rank}d"
        return f"{self.view.type.tag}_{kernel}"

    @property
    def kind(self) -> str:
        return f"{self.view.type} channels {'last' if self.view.accessor.is_unit('channel') else 'first'}"

    @property
    def has_adjacent_rows(self) -> bool:
        return not self.code.is_unit("channel")

    def has_chunks(self, length: int) -> bool:
        return self.code.is_unit("channel") and self.view.size("channel") % length == 0

    @property
    def joins_taps(self) -> bool:
        """Whether the taps along the last axis, with their channels, are one run in memory."""
        is_dense = self.view.tensor.strides[self.window.rank] == self.view.size("channel")
        return self.code.is_unit("channel") and is_dense and self.window.axes[-1].dilation == 1

    def arguments(self, tile: Tile, device: Device) -> Mapping[str, Any]:
        return {
            "axes": self.window.axes if self.bakes_taps else self.window.open_axes,
            "joins_taps": self.joins_taps,
            "has_whole_quads": self.view.size("channel") % QUAD == 0,  # whether no quad of K spans two taps
        }

    def params(self, tile: Tile) -> list[Param]:
        channels = self.view.size("channel")
        run = channels * (self.window.axes[-1].taps if self.joins_taps else 1)
        # A window whose corner lies in this range of offsets can be read whole, padding and all, inside the array.
        strides = self.view.tensor.strides
        reaches = [(axis.reach - 1) * step for axis, step in zip(self.window.axes, strides[1:], strict=False)]
        reaches.append((channels - 1) * strides[-1])
        low, high = self.view.tensor.span
        low, high = low - sum(min(0, reach) for reach in reaches), high - sum(max(0, reach) for reach in reaches)
        return [
            *self.window.params(self.view),
            *self.window.output_divisors(),
            *([] if self.bakes_taps else self.window.tap_params()),
            *divisors(channels=channels, run=run),
            *sizes(INT64, corner_low=low, corner_high=high),
        ]

    def best_inputs(self, accumulator: ScalarType, depth: Depth) -> str:
        return "indexed" if self.view.type is accumulator else "copied"

    def staged_steps(self, tile: Tile, depth: int) -> tuple[int, int]:
        if self.view.accessor.is_unit("w") and self.window.axes[-1].stride <= 2:
            return steps_across_rows(tile)
        return super().staged_steps(tile, depth)
