"""2-D Winograd, for 3 x 3 filters at stride 1."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from clkern.device import Device
from clkern.dtypes import FLOAT32, INT32
from clkern.kernels.base import option
from clkern.kernels.conv.layer import Layer, LayerProblem
from clkern.kernels.conv.window import divisors
from clkern.kernels.conv.winograd.base import Winograd, heights, panel_of
from clkern.kernels.launch import Launch, sizes
from clkern.layout import ceil_div, round_up

_SIDES = (2, 4)
_LINE = 16  # floats in a cache line
_TRANSFORM_REGISTERS = 8
# What it costs to transform one value, counted in multiplications.
_KEPT_TAP_COST, _FRESH_TAP_COST, _INPUT_COST, _OUTPUT_COST = 4, 1.4, 8, 10


class Scratch(NamedTuple):
    """The private arrays of a work-item, in vectors. A step is the distance from one point to the next."""

    input_step: int
    tap_step: int
    sum_step: int
    panels: int  # whose partial sums are kept from one block of channels to the next


@dataclass(frozen=True)
class Squares(Winograd):
    name = "winograd"

    side: int = option(*_SIDES)
    block_depth: int = option(16, 32, 64, 128)
    prefetch: bool = option(False, True)  # whether a panel asks for the next one's filter as it goes
    # Whether the transformed taps are stored for the block's patches, or made in registers for each `rows` of them.
    taps: str = option("kept", "fresh")

    @classmethod
    def applies(cls, layer: Layer, device: Device) -> bool:
        geometry = [(axis.taps, axis.stride, axis.dilation) for axis in layer.window.axes]
        return super().applies(layer, device) and geometry == [(3, 1, 1)] * 2

    @classmethod
    def choices(cls, layer: Layer, device: Device) -> Iterable[Squares]:
        for side in _SIDES:
            # Few channels are one block, so no partial sums are kept and the block may be as wide as the filter.
            blocks = (48, 512, 64) if layer.channels <= 64 else (32, 128, 32)
            # With few patches, reading and transforming the filter is most of the work.
            is_filter_bound = _patches(layer, side) <= 16 and layer.channels > 64
            if is_filter_bound:
                blocks = (16, 256, 16 if device.vector_width == 16 else 32)
            for sized in (blocks, (16, 64, 32)):
                yield from (cls(side, rows, *sized, is_filter_bound, "kept") for rows in heights(device))
            for rows in range((device.vector_registers - _TRANSFORM_REGISTERS) // (side + 2), 0, -1):
                yield cls(side, rows, 8, 256, 64, is_filter_bound, "fresh")

    @classmethod
    def candidates(cls, problem: LayerProblem, device: Device) -> Iterable[Squares]:
        ranked = sorted(cls.choices(problem.layer, device), key=lambda choice: choice.time(problem.layer, device))
        for best in {(choice.side, choice.taps): choice for choice in reversed(ranked)}.values():
            yield from best.varied(rows=[rows for rows in (best.rows, best.rows - 1, 4) if rows])
            yield from best.varied(block_depth=(16, 32), prefetch=(False, True))
            if best.taps == "kept":
                yield from best.varied(block_tiles=(16, 32, 48, 96), block_cols=(64, 256), block_depth=(32, 64, 128))

    def method(self, layer: Layer) -> str:
        return f"F({self.side}x{self.side}, 3x3)"

    def patches(self, layer: Layer) -> int:
        return _patches(layer, self.side)

    def private_bytes(self, layer: Layer, device: Device) -> int:
        scratch, span = self._scratch(layer, device), self._span
        vectors = span * (scratch.tap_step + span * (scratch.input_step + scratch.panels * scratch.sum_step))
        return vectors * device.vector_width * FLOAT32.size

    def cost(self, layer: Layer, device: Device, down: int, across: int) -> float:
        cols, depth = across * panel_of(device), round_up(layer.channels, device.vector_width)
        taps = _KEPT_TAP_COST if self.taps == "kept" else _FRESH_TAP_COST * down
        patch = _INPUT_COST * depth + _OUTPUT_COST * cols
        return self._span**2 * ((down * self.sweep_cost + taps) * cols * depth + down * self.rows * patch)

    def lower(self, problem: LayerProblem, device: Device) -> list[Launch]:
        layer = problem.layer
        down, across = (ceil_div(out, self.side) for out in layer.window.out)
        share = ceil_div(self.block_depth * panel_of(device), self._span**2)
        arguments = {
            "span": self._span,
            "is_deep": layer.channels > self.block_depth,
            "is_ragged": layer.channels % device.vector_width != 0,
            "scratch": self._scratch(layer, device),
            "prefetched": round_up(share, _LINE * FLOAT32.size // layer.filter.layout.type.size),
        }
        outputs = sizes(INT32, outputs_h=layer.window.out[0], outputs_w=layer.window.out[1], channels=layer.channels)
        return self.launches(
            layer, device, "squares", arguments, [*divisors(patches_h=down, patches_w=across), *outputs]
        )

    @property
    def _span(self) -> int:
        """The points along each axis."""
        return self.side + 2

    def _scratch(self, layer: Layer, device: Device) -> Scratch:
        patches, panel = round_up(self.block_tiles, self.rows), panel_of(device)
        # An odd number of cache lines from one point to the next keeps the points off one cache set.
        input_step, tap_step, sum_step = (
            (round_up(floats, 2 * _LINE) + _LINE) // device.vector_width
            for floats in (
                patches * self.block_depth,
                self.block_depth * panel * (self.taps == "kept"),
                patches * panel,
            )
        )
        return Scratch(input_step, tap_step, sum_step, self.most(device)[1] if layer.channels > self.block_depth else 1)


def _patches(layer: Layer, side: int) -> int:
    return layer.images * math.prod(ceil_div(out, side) for out in layer.window.out)
