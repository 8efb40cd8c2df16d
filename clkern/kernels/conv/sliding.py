"""Windows that slide over each channel, or each narrow group, alone: depthwise filters and pools."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clkern.device import Device
from clkern.dtypes import INT32, INT64, ScalarType
from clkern.kernels.base import GROUP_SIZES, WIDTHS, Problem, Schedule, option
from clkern.kernels.conv.filter import Filter
from clkern.kernels.conv.layer import Layer
from clkern.kernels.conv.sliding_tile import MOST_PREFETCHED, Tile, shared_cells
from clkern.kernels.conv.window import Axis, Window, divisors
from clkern.kernels.fusion import Formula
from clkern.kernels.launch import Launch, Param, sizes
from clkern.kernels.stream import Stream
from clkern.kernels.view import View
from clkern.layout import Tensor, ceil_div, next_power_of_two

_CPU_VECTORS_PER_ITEM = 512


@dataclass(frozen=True)
class Sliding(Problem):
    family = "window"

    fold: str  # a file in templates/conv/folds
    x: Tensor  # [N, *S, ...], with the output's channel axes
    window: Window
    formula: Formula  # on [N, *S, ...]; it is given the folded window as `y`
    fold_in: ScalarType
    filter: Filter | None = None
    counted: tuple[tuple[int, int], ...] = ()  # along each axis, the range of cells that a mean's divisor counts

    @property
    def axes(self) -> dict[str, list[int]]:
        return {**self.window.named_axes, "channel": [*range(1 + self.window.rank, self.x.ndim)]}

    @property
    def input(self) -> View:
        return View.of(self.x, **self.axes)

    @property
    def group(self) -> int:
        """The neighbouring channels that an output sees."""
        return self.filter.layout.channels if self.filter else 1

    @property
    def vector_axis(self) -> str:
        return "w" if self.input.accessor.is_unit("w") and not self.input.accessor.is_unit("channel") else "channel"

    @property
    def tile_axis(self) -> Axis | None:
        """The axis along which a work-item takes several outputs, so that they share their loads."""
        return next((axis for axis in reversed(self.window.axes) if axis.name != self.vector_axis), None)

    @property
    def extents(self) -> dict[str, int]:
        """The output's size along each axis, from the slowest to the one that the vectors lie along."""
        images, channels = self.x.shape[0], self.input.size("channel")
        spatial = {axis.name: out for axis, out in zip(self.window.axes, self.window.out, strict=True)}
        if self.vector_axis == "w":
            return {"image": images, "channel": channels, **spatial}
        return {"image": images, **spatial, "channel": channels}

    def schedules(self, device: Device) -> Sequence[type[Schedule[Any]]]:
        return (Depthwise if self.filter else Pool,)

    @property
    def kind(self) -> Mapping[str, str | int | bool]:
        fold = self.filter.kind if self.filter else self.fold
        group = {"group": self.group} if self.group > 1 else {}
        return {"fold": fold, "x": self.x.type.name, "along": self.vector_axis, "window": self.window.kind} | group

    @property
    def sizes(self) -> Mapping[str, int]:
        *rows, cols = self.extents.values()
        return {"rows": math.prod(rows), "cols": cols}

    @property
    def flops(self) -> int:
        return 2 * math.prod(self.extents.values()) * self.window.taps * self.group if self.filter else 0

    @property
    def accumulator(self) -> ScalarType:
        return self.fold_in

    def off_tile(self) -> Sliding:
        window = self.window.off_tile()
        return replace(self, window=window, formula=self.formula.map(window.cut))

    def sample(self, tensor: Tensor, count: int, rng: np.random.Generator) -> NDArray[Any]:
        # A filter that is packed in panels is stored as words.
        held = self.filter.given if self.filter and tensor.name == self.filter.given.name else tensor
        return super().sample(held, count * tensor.type.size // held.type.size, rng).view(tensor.type.dtype)


@dataclass(frozen=True)
class Pool(Schedule[Sliding]):
    name = "pool"

    width: int = option(*WIDTHS)
    pixels: int = option(*range(1, 9))  # neighbouring outputs that are computed together
    ahead: int = option(0, 2, 4, 8, 16)  # a CPU's prefetch distance, in outputs
    vectors: int = option(*GROUP_SIZES)  # for each work-item
    local_size: int = option(*GROUP_SIZES)

    @classmethod
    def default(cls, problem: Sliding, device: Device) -> Pool:
        width = min(device.lanes(problem.accumulator), next_power_of_two(problem.sizes["cols"]))
        pixels = 1
        if (axis := problem.tile_axis) and (outputs := problem.extents[axis.name]) > 2:
            counts = [count for count in (7, 5, 4) if shared_cells(axis, count)] or [4]
            pixels = min(counts, key=lambda count: ceil_div(outputs, count) * (count + 1))
        if device.is_cpu:
            work = ceil_div(problem.sizes["rows"] * problem.sizes["cols"], width * pixels * 16 * device.compute_units)
            ahead = (16 if problem.vector_axis == "w" else 8) * _can_prefetch(problem)
            return cls(width, pixels, ahead, min(_CPU_VECTORS_PER_ITEM, next_power_of_two(work)), 1)
        return cls(width if problem.vector_axis == "channel" else 1, min(2, pixels), 0, 1, *device.fit_group(128))

    @classmethod
    def candidates(cls, problem: Sliding, device: Device) -> Iterable[Pool]:
        default = cls.default(problem, device)
        if device.is_cpu:
            yield from default.varied(pixels=(1, 2, 4, 7, 8), ahead=(0, 8, 16), vectors=(64, 1024))
        else:
            yield from default.varied(width=(1, 2, 4), pixels=(1, 2, 4), local_size=(64, 128, 256))

    def why_not(self, problem: Sliding, device: Device) -> str | None:
        if self.width > device.lanes(problem.accumulator):
            return f"width is {self.width}; expected at most {device.lanes(problem.accumulator)}"
        if self.width < problem.group:
            return f"width is {self.width}; expected at least a group's {problem.group} channels"
        if self.pixels > 1 and not problem.tile_axis:
            return f"pixels is {self.pixels}; expected 1, as the vectors lie along the only spatial axis"
        if self.ahead and not _can_prefetch(problem):
            return f"ahead is {self.ahead}; expected 0 with no axis for `pixels`, or a stride over {MOST_PREFETCHED}"
        return None

    def lower(self, problem: Sliding, device: Device) -> list[Launch]:
        fusion, tile = problem.formula.along(**problem.axes), self._tile(problem)
        counts = dict(problem.extents)
        if tile.axis:
            counts[tile.axis.name] = ceil_div(counts[tile.axis.name], self.pixels)
        *row_axes, vector_axis = counts
        params: list[Param] = [
            *problem.window.params(problem.input),
            *fusion.params(),
            *divisors(**{f"tiles_{name}": counts[name] for name in row_axes[1:]}),
            *sizes(INT32, tile_outputs=problem.extents[tile.axis.name] if tile.axis else 1),
        ]
        for axis, (first, end) in zip(tile.axes, problem.counted, strict=False):
            params += sizes(INT32, **{f"counted_from_{axis.name}": first, f"counted_to_{axis.name}": end})
        if vector_axis == "w":
            # The memory that a masked vector may touch, and whether a window's first and last cells bound it.
            params += sizes(INT64, **dict(zip(("x_low", "x_high"), problem.x.span, strict=True)))
            params += sizes(INT32, is_forward=min(problem.x.strides[1 : 1 + problem.window.rank]) >= 0)
        taps = None
        if problem.filter:
            rank = problem.window.rank + 1
            taps = View.of(problem.filter.storage, "w", tap=range(rank), channel=[rank])
            params += taps.params()
        arguments = {
            "fold_file": f"folds/{problem.fold}.mako",
            "x": problem.input.accessor,
            "w": taps and taps.accessor,
            "epilogue": fusion.code,
            "v": problem.accumulator.vector(self.width),
            "tile": tile,
            "row_axes": tuple(row_axes),
            "ahead": self.ahead,
        }
        grid = math.prod(counts[name] for name in row_axes), counts[vector_axis]
        name = f"{problem.fold}_{problem.x.type.tag}_{'x'.join(str(axis.taps) for axis in problem.window.axes)}"
        launch = Stream(self.width, self.vectors, self.local_size).launch(grid, "conv/sliding", name, arguments, params)
        return [*(problem.filter.prologue(device) if problem.filter else []), launch]

    def _tile(self, problem: Sliding) -> Tile:
        axes, keeps_order = problem.window.axes, problem.fold == "argmax_pool"
        return Tile(axes, problem.tile_axis, self.pixels, problem.vector_axis, self.width, problem.group, keeps_order)


@dataclass(frozen=True)
class Depthwise(Pool):
    name = "depthwise"


def has_narrow_groups(layer: Layer, device: Device) -> bool:
    """Whether a CPU's vector holds several groups, in and out, where a product would take them one by one."""
    group, is_adjacent = layer.channels, layer.x.strides[-2:] == (layer.channels, 1)
    fits = group == layer.columns and group in WIDTHS and 1 < group < device.lanes(layer.accumulator)
    return device.is_cpu and layer.groups > 1 and fits and is_adjacent


def _can_prefetch(problem: Sliding) -> bool:
    return problem.tile_axis is not None and problem.tile_axis.stride <= MOST_PREFETCHED
