"""The schedule for expressions whose operands lie in memory in another order than the result."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

from clkern.device import Device
from clkern.dtypes import index_type
from clkern.kernels.base import GROUP_SIZES, WIDTHS, Schedule, option
from clkern.kernels.elementwise.problem import Expressions
from clkern.kernels.fusion import Formula
from clkern.kernels.launch import Launch, sizes
from clkern.kernels.stream import Stream
from clkern.layout import Shape, ceil_div, memory_order, merge_axes, next_power_of_two, round_up

_MIN_ELEMENTS = 4096  # fewer stay in the nearest cache in any order
_LARGE = 1 << 20  # enough elements to give every core some of the largest blocks
_MAX_ABREAST = 16


def block_axes(formula: Formula, device: Device) -> tuple[Shape, Shape] | None:
    """The axes of a block's rows and of its columns, if blocks would beat a stream along the result's fastest run."""
    first = formula.sinks[0]
    runs = merge_axes(formula.tensors, memory_order(first, range(first.ndim)))
    if len(runs) < 2 or first.size < _MIN_ELEMENTS:
        return None
    *others, last = runs
    if first.extent(last) < device.vector_width <= first.extent(others[-1]) and device.is_cpu:
        return last, others[-1]  # too short for a vector, so the vectors take the next run
    strided = (tensor for tensor in formula.arrays if abs(tensor.strides[last[-1]]) > 1)
    return next(((run, last) for tensor in strided for run in others if tensor.strides[run[-1]] == 1), None)


@dataclass(frozen=True)
class Blocked(Schedule[Expressions]):
    """Each work-item takes a block, and reads transposed operands down its columns, a square tile at a time."""

    name = "tiles"

    width: int = option(*WIDTHS)
    side: int = option(1, 2, 4, 8, 16, 32)  # of a block, in vectors
    local_size: int = option(*GROUP_SIZES)

    @classmethod
    def default(cls, problem: Expressions, device: Device) -> Blocked:
        width = min(8, problem.widths(device)[0])
        if device.is_cpu:
            return cls(width, 32 if math.prod(problem.grid) >= _LARGE else 8, 1)
        return cls(width, 1, *device.fit_group(256))

    @classmethod
    def candidates(cls, problem: Expressions, device: Device) -> Iterable[Blocked]:
        default, widths = cls.default(problem, device), problem.widths(device)[:2]
        if device.is_cpu:
            return default.varied(width=widths, side=(2, 4, 8, 16, 32))
        return default.varied(width=widths, side=(1, 2), local_size=(64, 128, 256))

    def why_not(self, problem: Expressions, device: Device) -> str | None:
        return Stream(self.width, 1, 1).why_not(problem, device)

    def lower(self, problem: Expressions, device: Device) -> list[Launch]:
        return [
            self._launch(formula, axes, problem.label(formula))
            if (axes := block_axes(formula, device))
            else problem.streamed(formula, Stream.default(problem, device))
            for formula in problem.formulas
        ]

    def _launch(self, formula: Formula, axes: tuple[Shape, Shape], name: str) -> Launch:
        first, (row, col) = formula.sinks[0], axes
        batch = [axis for axis in memory_order(first, range(first.ndim)) if axis not in row + col]
        fusion = formula.along(batch=batch, row=row, col=col)
        batches, rows, cols = map(first.extent, (batch, row, col))
        # A block that is cut short one way grows the other way.
        side = self.side * self.width
        block_cols = round_up(side * side // min(side, rows), self.width) if self.local_size == 1 else side
        block_rows = round_up(side * side // min(side, cols), self.width) if self.local_size == 1 else side
        abreast = min(self.local_size, _MAX_ABREAST, next_power_of_two(ceil_div(cols, block_cols)))
        groups_across = ceil_div(cols, block_cols * abreast)
        groups_down = ceil_div(rows, block_rows * self.local_size // abreast)
        groups = batches * groups_down * groups_across
        index = index_type(groups, rows + block_rows * self.local_size, cols + block_cols * abreast)
        numbers = {"rows": rows, "cols": cols, "block_rows": block_rows, "block_cols": block_cols, "abreast": abreast}
        transposed = tuple(a for a in fusion.code.sources if a.is_unit("row") and not a.is_broadcast("col"))
        return Launch(
            "elementwise/blocked",
            f"{name}_tiles{self.width}",
            {"fusion": fusion.code, "transposed": transposed, "width": self.width, "index": index.c},
            [*fusion.params(), *sizes(index, **numbers, groups_across=groups_across, groups_down=groups_down)],
            items=(groups * self.local_size,),
            local_size=(self.local_size,),
            private_bytes=8 * self.width**2 * len(transposed),
        )
