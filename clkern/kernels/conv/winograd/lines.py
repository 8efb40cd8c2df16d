"""1-D Winograd, along the last axis alone: for wide filters, strides and any rank."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

from clkern.device import Device
from clkern.dtypes import FLOAT32, INT32
from clkern.kernels.conv.layer import Layer, LayerProblem
from clkern.kernels.conv.window import divisors
from clkern.kernels.conv.winograd.base import Winograd, heights, panel_of
from clkern.kernels.conv.winograd.matrices import MOST_POINTS, transforms
from clkern.kernels.launch import Launch, sizes
from clkern.layout import ceil_div, next_power_of_two

_MOST_SIDE = 6
# What it costs to transform one value, counted in multiplications.
_TAP_COST, _INPUT_COST, _OUTPUT_COST = 6, 8, 8
_LANES_IN_A_GATHER = 3  # a gather of so many lanes costs as much as a load of adjacent ones


@dataclass(frozen=True)
class Lines(Winograd):
    name = "winograd_lines"

    @classmethod
    def applies(cls, layer: Layer, device: Device) -> bool:
        return super().applies(layer, device) and 1 < _taps(layer) < MOST_POINTS and layer.window.axes[-1].dilation == 1

    @classmethod
    def choices(cls, layer: Layer, device: Device) -> Iterable[Lines]:
        # A short K is one block, so no partial sums are kept and the transformed taps serve many patches.
        blocks = next(((256, 128, depth) for depth in (48, 128) if _depth(layer) <= depth), (64, 128, 64))
        for side in _sides(layer):
            yield from (cls(side, rows, *blocks) for rows in heights(device))
            yield cls(side, heights(device)[0], 16, 32, 16)

    @classmethod
    def candidates(cls, problem: LayerProblem, device: Device) -> Iterable[Lines]:
        best = cls.default(problem, device)
        yield from best.varied(side=_sides(problem.layer), rows=(best.rows, heights(device)[0]))
        yield from best.varied(block_tiles=(32, 96, 256), block_cols=(64, 256), block_depth=(32, 64, 128))

    def why_not(self, problem: LayerProblem, device: Device) -> str | None:
        if self.side not in (sides := _sides(problem.layer)):
            return f"side is {self.side}; expected at most {sides[-1]} with this filter, or the rounding error grows"
        return None

    def method(self, layer: Layer) -> str:
        return f"F({self.side}, {_taps(layer)}) along the last axis"

    def patches(self, layer: Layer) -> int:
        *lines, outputs = layer.window.out
        return layer.images * math.prod(lines) * ceil_div(outputs, self.side)

    def private_bytes(self, layer: Layer, device: Device) -> int:
        inputs = self.rows * (self.block_depth + device.vector_width)
        taps, sums = self.most(device)[1] * self.block_depth, (self._waiting(layer, device) + 2) * self.rows
        return self._span(layer) * (inputs + (taps + sums) * panel_of(device)) * FLOAT32.size

    def cost(self, layer: Layer, device: Device, down: int, across: int) -> float:
        cols, depth, run = across * panel_of(device), _depth(layer), _adjacent(layer, device)
        lanes = device.vector_width if layer.input.accessor.is_unit("channel") else _LANES_IN_A_GATHER
        patch = _INPUT_COST * depth // run * ceil_div(run, lanes) * device.vector_width + _OUTPUT_COST * cols
        return self._span(layer) * ((down * self.sweep_cost + _TAP_COST) * cols * depth + down * self.rows * patch)

    def lower(self, problem: LayerProblem, device: Device) -> list[Launch]:
        layer, adjacent = problem.layer, _adjacent(problem.layer, device)
        arguments = {
            "lines": layer.window.axes[:-1],
            "last": layer.window.axes[-1],
            "span": self._span(layer),
            "matrices": transforms(self.side, _taps(layer)),
            "piece": FLOAT32.vector(min(device.vector_width, max(4, next_power_of_two(adjacent)))),
            "joins_phases": adjacent > layer.channels,
            "panels": self.most(device)[1],
            "waiting": self._waiting(layer, device),
        }
        params = [
            *layer.window.output_divisors(),
            *divisors(patches_w=ceil_div(layer.window.out[-1], self.side), channels=layer.channels, run=_run(layer)),
            *sizes(INT32, K=_depth(layer)),
        ]
        return self.launches(layer, device, "lines", arguments, params)

    def _span(self, layer: Layer) -> int:
        return self.side + _taps(layer) - 1

    def _waiting(self, layer: Layer, device: Device) -> int:
        """The register tiles whose partial sums are kept from one block of K to the next."""
        return math.prod(self.most(device)) * (_depth(layer) > self.block_depth)


def _taps(layer: Layer) -> int:
    """The taps of one phase. A stride s splits the filter's last axis into s phases, each with a stride of one."""
    return ceil_div(layer.window.axes[-1].taps, layer.window.axes[-1].stride)


def _sides(layer: Layer) -> range:
    return range(2, min(_MOST_SIDE, MOST_POINTS + 1 - _taps(layer)) + 1)


def _run(layer: Layer) -> int:
    """The K of one line of the filter."""
    return layer.window.axes[-1].stride * layer.channels


def _depth(layer: Layer) -> int:
    return layer.window.taps // layer.window.axes[-1].taps * _run(layer)


def _adjacent(layer: Layer, device: Device) -> int:
    """The values of k that are adjacent in memory. With few channels, they include those of the next phases."""
    is_one_run = layer.input.accessor.is_unit("channel") and layer.x.strides[layer.window.rank] == layer.channels
    return _run(layer) if is_one_run and layer.channels < device.vector_width else layer.channels
