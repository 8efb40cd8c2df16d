"""A layer as a product the other way round: a row for each output channel, and a column for each pixel.

With NCHW, a CPU then stores whole vectors, and reads a plain filter where it lies.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from clkern.device import Device
from clkern.dtypes import INT32, INT64
from clkern.formats.table import FORMATS, Format
from clkern.kernels.base import Schedule, option
from clkern.kernels.conv.layer import Layer, LayerProblem
from clkern.kernels.conv.product import PIXELS_TO_STAND_ALONE
from clkern.kernels.conv.window import Axis, OpenAxis, Window
from clkern.kernels.gemm.gemm import Gemm
from clkern.kernels.gemm.lhs import StridedLhs
from clkern.kernels.gemm.registers import BLOCKS, Registers
from clkern.kernels.gemm.rhs import Rhs, StridedRhs
from clkern.kernels.launch import Launch, Param, sizes
from clkern.kernels.view import Accessor, View
from clkern.layout import ceil_div, coarse

COPY_COST = 12  # copying a vector of the windows takes as long as multiplying it for so many output channels


class WindowsCode(NamedTuple):
    image: Accessor
    axes: tuple[Axis, ...] | tuple[OpenAxis, ...]
    channel_step: int


@dataclass(frozen=True)
class WindowsRhs(Rhs):
    """The transposed im2col matrix: a column is the window of one output pixel."""

    template = "/gemm/rhs/windows.mako"
    defs = ("functions", "stage")
    memory_order = "gathered"

    view: View  # along batch, image, the spatial axes and channel
    window: Window
    bakes_taps: bool
    has_taps_last: bool  # whether K runs over [C / groups, *kernel], or else over [*kernel, C / groups]

    @property
    def format(self) -> Format:
        return FORMATS[self.view.type.name]

    @property
    def kind(self) -> str:
        return f"windows of {self.format}"

    def code(self, is_ragged: bool) -> WindowsCode:
        axes = self.window.axes if self.bakes_taps else self.window.open_axes
        return WindowsCode(self.view.accessor, axes, self.window.taps if self.has_taps_last else 1)

    def params(self) -> list[Param]:
        channels, (low, high) = self.view.size("channel"), self.view.tensor.span
        return [
            *self.window.params(self.view),
            *self.window.output_divisors(),
            *([] if self.bakes_taps else self.window.tap_params()),
            *sizes(INT32, taps=self.window.taps, channels=channels, tap_step=1 if self.has_taps_last else channels),
            *sizes(INT64, image_low=low, image_high=high),
        ]


@dataclass(frozen=True)
class Pixels(Schedule[LayerProblem]):
    """Its options are those of the registers schedule, which computes the product."""

    name = "pixels"

    rows: int = option(*range(1, 17))
    vectors: int = option(1, 2, 3, 4)
    block_rows: int = option(*BLOCKS)
    block_cols: int = option(*BLOCKS)
    block_depth: int = option(*BLOCKS)
    inputs: str = option("direct", "copied")

    @staticmethod
    def applies(layer: Layer, device: Device) -> bool:
        is_empty = not (layer.x.size and layer.formula.sinks[0].size)
        return device.is_cpu and layer.input.accessor.is_unit("w") and not is_empty

    @classmethod
    def suits(cls, layer: Layer, device: Device) -> bool:
        """Whether the output is NCHW too, and has enough pixels to fill a tile's vectors."""
        if not cls.applies(layer, device) or layer.epilogue.code.sinks[0].is_unit("col"):
            return False
        return layer.images * math.prod(layer.window.out) > 1.5 * device.lanes(layer.accumulator)

    @classmethod
    def default(cls, problem: LayerProblem, device: Device) -> Pixels:
        product = _product(problem.layer)
        tiles = Registers.tiles(product, device)

        def time(tile: Registers) -> float:
            across = ceil_div(coarse(product.n), tile.vectors * tile.width)
            return ceil_div(product.m, tile.rows) * across * ((tile.rows + 1) * tile.vectors + tile.rows / 4)

        return cls._of(min(tiles, key=time))

    @classmethod
    def candidates(cls, problem: LayerProblem, device: Device) -> Iterable[Pixels]:
        default = cls.default(problem, device)
        yield from map(cls._of, Registers.tiles(_product(problem.layer), device))
        yield from default.varied(inputs=("direct", "copied"))
        yield from default.varied(block_cols=(64, 128, 256, 512), block_depth=(128, 256, 512))

    def why_not(self, problem: LayerProblem, device: Device) -> str | None:
        product = _product(problem.layer)
        return self._registers(product, device).why_not(product, device)

    def lower(self, problem: LayerProblem, device: Device) -> list[Launch]:
        product, taps = _product(problem.layer), problem.layer.filter
        prologue = [] if taps.readable is taps else taps.prologue(device)
        return [*prologue, *self._registers(product, device).lower(product, device)]

    @classmethod
    def _of(cls, tiled: Registers) -> Pixels:
        return cls(tiled.rows, tiled.vectors, tiled.block_rows, tiled.block_cols, tiled.block_depth, tiled.inputs)

    def _registers(self, product: Gemm, device: Device) -> Registers:
        return replace(Registers.default(product, device), **vars(self), weights="copied")


def _product(layer: Layer) -> Gemm:
    window, pixels = layer.window, math.prod(layer.window.out)
    cells, groups = [*range(1, 1 + window.rank)], [*layer.group_axes]
    batch, image = ([0, *groups], []) if pixels >= PIXELS_TO_STAND_ALONE else (groups, [0])
    epilogue = layer.formula.along(batch=batch, row=layer.column_axes, col=image + cells)

    taps = layer.filter.readable.in_memory
    *kernel, channel = range(3, taps.ndim)
    has_taps_last = taps.strides[channel] == window.taps > 1
    per_image = taps.with_axis(0).broadcast((1 if image else layer.images, *taps.shape))
    depth = [channel, *kernel] if has_taps_last else [*kernel, channel]
    lhs = StridedLhs(View.of(per_image, "x", batch=[0, 1], row=[2, 3], depth=[axis + 1 for axis in depth]))

    axes = {**window.named_axes, "image": image, "batch": batch, "channel": [layer.x.ndim - 1]}
    rhs: Rhs = WindowsRhs(View.of(layer.x, "image", **axes), window, layer.bakes_taps, has_taps_last)
    plain = View.of(layer.x, "w", batch=batch, col=image + cells, depth=axes["channel"])
    if window.is_pointwise and window.out == window.size and plain.accessor.is_unit("col"):
        rhs = StridedRhs(plain)
    extents = epilogue.sinks[0].size("batch"), layer.columns, epilogue.sinks[0].size("col")
    return Gemm("conv", *extents, window.taps * layer.channels, lhs, rhs, epilogue, layer.accumulator)
