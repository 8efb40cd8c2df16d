"""The left-hand loader of a filter's gradient: a row is a tap of a channel, and K runs over the output's pixels."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from clkern.device import Device
from clkern.kernels.conv.window import Window, divisors
from clkern.kernels.gemm.lhs import QUAD_DEFS, ArrayLhs, steps_across_rows
from clkern.kernels.gemm.tile import Tile
from clkern.kernels.launch import Param


@dataclass(frozen=True)
class TapsLhs(ArrayLhs):
    """`view` is along image, the spatial axes and channel. A group is a batch, or else a column."""

    template = "/gemm/lhs/taps.mako"
    defs = (*QUAD_DEFS, "stage")
    inputs = ("copied",)

    window: Window

    @property
    def tag(self) -> str:
        return f"{self.view.type.tag}_{'x'.join(str(axis.taps) for axis in self.window.axes)}"

    @property
    def kind(self) -> str:
        return f"{self.view.type} channels {'first' if self.code.is_unit('w') else 'last'}, taps {self.window.kind}"

    @property
    def has_adjacent_rows(self) -> bool:
        return self.has_channels_last

    @property
    def has_channels_last(self) -> bool:
        """Whether the rows count [*kernel, C], and so are mostly neighbours in memory. Else they count [C, *kernel]."""
        return self.code.is_unit("channel")

    def arguments(self, tile: Tile, device: Device) -> Mapping[str, Any]:
        return {"axes": self.window.axes, "taps": self.window.taps, "has_channels_last": self.has_channels_last}

    def params(self, tile: Tile) -> list[Param]:
        channels = divisors(channels=self.view.size("channel")) if self.has_channels_last else []
        return [*self.window.params(self.view), *self.window.output_divisors(), *channels]

    def staged_steps(self, tile: Tile, depth: int) -> tuple[int, int]:
        return steps_across_rows(tile) if self.has_channels_last else super().staged_steps(tile, depth)
