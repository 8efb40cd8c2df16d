"""Winograd's schedule for 3 x 3 filters at stride 1 on a CPU. It keeps no transformed copy of any operand."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from clkern.device import Device
from clkern.dtypes import FLOAT32, INT32
from clkern.kernels.base import Schedule, option
from clkern.kernels.conv.layer import Layer
from clkern.kernels.conv.window import divisors
from clkern.kernels.launch import Launch, sizes
from clkern.kernels.pack.storage import storage_params
from clkern.layout import ceil_div, round_up

if TYPE_CHECKING:
    from clkern.kernels.conv.problem import Convolution

_SIDES = (2, 4)
_VECTORS = 2  # a CPU's panel
_LINE = 16  # floats in a cache line
_LEAST_CHANNELS = 16  # with fewer, the transforms cost more than they save
_LEAST_GAIN = 1.15  # a smaller gain is not worth rounding differently
# What it costs to transform one value, counted in multiplications.
_TAP_COST, _INPUT_COST, _OUTPUT_COST = 4, 8, 10
_ROWS_TO_HIDE_LATENCY = 4
_SWEEP_COST = 0.3  # of loading a register tile's taps, counted in rows


class Scratch(NamedTuple):
    """The private arrays of a work-item, in vectors. A step is the distance from one point to the next."""

    input_step: int
    tap_step: int
    sum_step: int
    panels: int  # whose sums wait for the next block of channels
    span: int  # points along each axis

    @property
    def vectors(self) -> int:
        return self.span * (self.tap_step + self.span * (self.input_step + self.panels * self.sum_step))


@dataclass(frozen=True)
class Winograd(Schedule["Convolution"]):
    name = "winograd"

    side: int = option(*_SIDES)  # of the square of outputs that one tile gives
    rows: int = option(*range(1, 15))  # tiles whose sums are in registers together
    # The most that a work-item takes. The blocks that run are cut to share the work out evenly.
    block_tiles: int = option(8, 16, 24, 32, 48, 64, 96)
    block_cols: int = option(32, 64, 128, 256, 512)
    block_depth: int = option(16, 32, 64, 128)
    prefetch: bool = option(False, True)  # whether a panel asks for the next one's filter as it goes

    @staticmethod
    def applies(layer: Layer, device: Device) -> bool:
        geometry = [(axis.taps, axis.stride, axis.dilation) for axis in layer.window.axes]
        is_empty = not (layer.x.size and layer.formula.sinks[0].size)
        return device.is_cpu and geometry == [(3, 1, 1)] * 2 and layer.accumulator is FLOAT32 and not is_empty

    @classmethod
    def pays(cls, layer: Layer, device: Device) -> bool:
        columns = round_up(layer.columns, _VECTORS * device.vector_width)
        direct = layer.groups * layer.images * math.prod(layer.window.out) * 9 * layer.channels * columns
        time = cls._best(layer, device)._time(layer, device)
        return layer.channels >= _LEAST_CHANNELS and time * _LEAST_GAIN < direct / device.compute_units

    @classmethod
    def default(cls, problem: Convolution, device: Device) -> Winograd:
        return cls._best(problem.layer, device)

    @classmethod
    def candidates(cls, problem: Convolution, device: Device) -> Iterable[Winograd]:
        for side in _SIDES:
            default = cls._for_side(problem.layer, device, side)
            yield from default.varied(rows=[rows for rows in (default.rows, default.rows - 1, 4) if rows])
            yield from default.varied(block_depth=(16, 32), prefetch=(False, True))
            yield from default.varied(block_tiles=(16, 32, 48, 96), block_cols=(64, 256), block_depth=(32, 64, 128))

    @property
    def rounding(self) -> str:
        return f"Winograd F({self.side}x{self.side}, 3x3): it rounds differently from a direct sum"

    def lower(self, problem: Convolution, device: Device) -> list[Launch]:
        layer, panels = problem.layer, problem.layer.filter.layout.panels
        assert panels
        _, tile_blocks, col_blocks = self._blocks(layer, device)
        down, across = (ceil_div(out, self.side) for out in layer.window.out)
        epilogue = layer.formula.along(**layer.window.named_axes, batch=[3], col=[4])
        scratch = self._scratch(layer, device)
        arguments = {
            "s": self,
            "p": panels.panels,
            "v": FLOAT32.vector(panels.lanes),
            "vectors": _VECTORS,
            "span": self.side + 2,
            "is_deep": layer.channels > self.block_depth,
            "axes": layer.window.axes,
            "x": layer.input.accessor,
            "epilogue": epilogue.code,
            "is_ragged": layer.channels % panels.lanes != 0,
            "scratch": scratch,
            "expected": round_up(
                ceil_div(self.block_depth * panels.panel, scratch.span**2), 4 * _LINE // panels.panels.stored.size
            ),
        }
        params = [
            *layer.window.params(layer.input),
            *storage_params(layer.filter.storage, panels),
            *epilogue.params(),
            *divisors(tiles_h=down, tiles_w=across),
            *sizes(INT32, outputs_h=layer.window.out[0], outputs_w=layer.window.out[1]),
            *sizes(INT32, tiles=_tiles(layer, self.side), channels=layer.channels, N=layer.columns),
        ]
        types = f"{layer.x.type.tag}_{panels.format.tag}_{epilogue.sinks[0].type.tag}"
        launch = Launch(
            "conv/winograd",
            f"conv_{types}_winograd{self.side}_{self.rows}x{panels.panel}",
            arguments,
            params,
            items=(col_blocks, tile_blocks, layer.groups),
            local_size=(1, 1, 1),
            private_bytes=scratch.vectors * panels.lanes * FLOAT32.size,
        )
        return [*layer.filter.prologue(device), launch]

    @classmethod
    def _best(cls, layer: Layer, device: Device) -> Winograd:
        return min((cls._for_side(layer, device, side) for side in _SIDES), key=lambda s: s._time(layer, device))

    @classmethod
    def _for_side(cls, layer: Layer, device: Device, side: int) -> Winograd:
        tiles = _tiles(layer, side)
        most = max(1, min(14, (device.vector_registers - _VECTORS - 2) // _VECTORS))
        # Few channels are one block, so that no sums wait and the block may be as wide as the filter.
        blocks = (48, 512, 64) if layer.channels <= 64 else (32, 128, 32)
        # With few tiles, reading and transforming the filter is most of the work.
        is_filter_bound = tiles <= 16 and layer.channels > 64
        if is_filter_bound:
            blocks = (16, 256, 16 if device.vector_width == 16 else 32)
        choices = (
            cls(side, rows, *sized, is_filter_bound) for sized in (blocks, (16, 64, 32)) for rows in range(most, 0, -1)
        )
        return min(choices, key=lambda choice: choice._time(layer, device))

    def _time(self, layer: Layer, device: Device) -> float:
        fits = self._scratch(layer, device).vectors * device.vector_width * FLOAT32.size <= device.private_bytes
        return self._blocks(layer, device)[0] if fits else math.inf

    def _scratch(self, layer: Layer, device: Device) -> Scratch:
        tiles, panel = round_up(self.block_tiles, self.rows), _VECTORS * device.vector_width
        # An odd number of cache lines from one point to the next keeps the points off one cache set.
        input_step, tap_step, sum_step = (
            (round_up(floats, 2 * _LINE) + _LINE) // device.vector_width
            for floats in (tiles * self.block_depth, self.block_depth * panel, tiles * panel)
        )
        panels = ceil_div(self.block_cols, panel) if layer.channels > self.block_depth else 1
        return Scratch(input_step, tap_step, sum_step, panels, self.side + 2)

    def _blocks(self, layer: Layer, device: Device) -> tuple[float, int, int]:
        """The time in multiplications, and the numbers of blocks of tiles and of columns that make it least."""
        panel, units = _VECTORS * device.vector_width, device.compute_units
        down, across = ceil_div(_tiles(layer, self.side), self.rows), ceil_div(layer.columns, panel)
        depth = round_up(layer.channels, device.vector_width)

        def time(tile_blocks: int, col_blocks: int) -> float:
            tiles, cols = ceil_div(down, tile_blocks) * self.rows, ceil_div(across, col_blocks) * panel
            sweeps = tiles / self.rows * (max(self.rows, _ROWS_TO_HIDE_LATENCY) + _SWEEP_COST)
            products = (sweeps + _TAP_COST) * cols * depth + tiles * (_INPUT_COST * depth + _OUTPUT_COST * cols)
            return ceil_div(layer.groups * tile_blocks * col_blocks, units) * (self.side + 2) ** 2 * products

        def counts(size: int, most: int) -> set[int]:
            least = ceil_div(size, most)
            more = (least << shift for shift in range(units.bit_length()))
            return {min(size, count) for count in (least + 1, round_up(least, units), *more)}

        return min(
            (time(tile_blocks, col_blocks), tile_blocks, col_blocks)
            for tile_blocks in counts(down, ceil_div(self.block_tiles, self.rows))
            for col_blocks in counts(across, ceil_div(self.block_cols, panel))
        )


def _tiles(layer: Layer, side: int) -> int:
    return layer.images * math.prod(ceil_div(out, side) for out in layer.window.out)
