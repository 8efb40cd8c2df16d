"""Winograd's schedule for 3 x 3 filters at stride 1 on a CPU. It keeps no transformed copy of any operand."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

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
_TAP_COST, _INPUT_COST, _OUTPUT_COST = 3.5, 8, 10


@dataclass(frozen=True)
class Winograd(Schedule["Convolution"]):
    name = "winograd"

    side: int = option(*_SIDES)  # of the square of outputs that one tile gives
    rows: int = option(*range(1, 15))  # tiles whose sums are in registers together
    # The most that a work-item takes. The blocks that run are cut to share the work out evenly.
    block_tiles: int = option(8, 16, 24, 32, 48, 64, 96)
    block_cols: int = option(32, 64, 128, 256, 512)
    block_depth: int = option(16, 32, 64, 128)

    @staticmethod
    def applies(layer: Layer, device: Device) -> bool:
        geometry = [(axis.taps, axis.stride, axis.dilation) for axis in layer.window.axes]
        is_empty = not (layer.x.size and layer.formula.sinks[0].size)
        return device.is_cpu and geometry == [(3, 1, 1)] * 2 and layer.accumulator is FLOAT32 and not is_empty

    @classmethod
    def pays(cls, layer: Layer, device: Device) -> bool:
        columns = round_up(layer.columns, _VECTORS * device.vector_width)
        direct = layer.groups * layer.images * math.prod(layer.window.out) * 9 * layer.channels * columns
        time = cls._best(layer, device)._blocks(layer, device)[0]
        return layer.channels >= _LEAST_CHANNELS and time * _LEAST_GAIN < direct / device.compute_units

    @classmethod
    def default(cls, problem: Convolution, device: Device) -> Winograd:
        return cls._best(problem.layer, device)

    @classmethod
    def candidates(cls, problem: Convolution, device: Device) -> Iterable[Winograd]:
        for side in _SIDES:
            default = cls._for_side(problem.layer, device, side)
            yield from default.varied(rows=[rows for rows in (default.rows, default.rows - 1, 4) if rows])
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
        tiles, points = round_up(self.block_tiles, self.rows), (self.side + 2) ** 2
        # An odd number of cache lines from one point to the next keeps the points off one cache set.
        input_step, sum_step, tap_step = (
            round_up(floats, 2 * _LINE) + _LINE
            for floats in (tiles * self.block_depth, tiles * panels.panel, self.block_depth * panels.panel)
        )
        kept_panels = ceil_div(self.block_cols, panels.panel) if layer.channels > self.block_depth else 1
        floats = {
            "inputs": points * input_step,
            "sums": kept_panels * points * sum_step,
            "taps": (self.side + 2) * tap_step,
        }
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
            "input_step": input_step // panels.lanes,
            "sum_step": sum_step // panels.lanes,
            "tap_step": tap_step // panels.lanes,
            "kept_panels": kept_panels,
        }
        params = [
            *layer.window.params(layer.input),
            *storage_params(layer.filter.storage, panels),
            *epilogue.params(),
            *divisors(tiles_h=down, tiles_w=across),
            *sizes(INT32, outputs_h=layer.window.out[0], outputs_w=layer.window.out[1]),
            *sizes(INT32, tiles=self._tiles(layer), channels=layer.channels, N=layer.columns),
        ]
        types = f"{layer.x.type.tag}_{panels.format.tag}_{epilogue.sinks[0].type.tag}"
        launch = Launch(
            "conv/winograd",
            f"conv_{types}_winograd{self.side}_{self.rows}x{panels.panel}",
            arguments,
            params,
            items=(col_blocks, tile_blocks, layer.groups),
            local_size=(1, 1, 1),
            private_bytes=FLOAT32.size * sum(floats.values()),
        )
        return [*layer.filter.prologue(device), launch]

    @classmethod
    def _best(cls, layer: Layer, device: Device) -> Winograd:
        return min((cls._for_side(layer, device, side) for side in _SIDES), key=lambda s: s._blocks(layer, device))

    @classmethod
    def _for_side(cls, layer: Layer, device: Device, side: int) -> Winograd:
        tiles = cls(side, 1, 8, 32, 16)._tiles(layer)
        most = max(1, min(14, (device.vector_registers - _VECTORS - 2) // _VECTORS))
        rows = min(range(most, 0, -1), key=lambda rows: ceil_div(tiles, rows) * max(4.5, rows + 0.5))
        if layer.channels <= 64:
            return cls(side, rows, 48, 512, 64)
        if tiles <= 16:
            return cls(side, rows, 16, 256, 64)
        return cls(side, rows, 32, 128, 32)

    def _tiles(self, layer: Layer) -> int:
        return layer.images * math.prod(ceil_div(out, self.side) for out in layer.window.out)

    def _blocks(self, layer: Layer, device: Device) -> tuple[float, int, int]:
        """The time in multiplications, and the numbers of blocks of tiles and of columns that make it least."""
        panel, units = _VECTORS * device.vector_width, device.compute_units
        down, across = ceil_div(self._tiles(layer), self.rows), ceil_div(layer.columns, panel)
        depth = round_up(layer.channels, device.vector_width)

        def time(tile_blocks: int, col_blocks: int) -> float:
            tiles, cols = ceil_div(down, tile_blocks) * self.rows, ceil_div(across, col_blocks) * panel
            products = (tiles + _TAP_COST) * cols * depth + tiles * (_INPUT_COST * depth + _OUTPUT_COST * cols)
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
