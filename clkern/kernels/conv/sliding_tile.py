"""The neighbouring windows that one work-item folds at once, and the order in which it reads their cells."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass

from clkern.ctext import plus
from clkern.kernels.conv.window import Axis
from clkern.kernels.view import Accessor

MOST_PREFETCHED = 2  # new cells along each axis of a window that are worth a prefetch each
_MOST_UNROLLED_TAPS = 9
_MOST_SHARED_CELLS = 12


@dataclass(frozen=True)
class Tile:
    """`pixels` vectors of outputs, side by side along `axis`. It is known at compile time."""

    axes: tuple[Axis, ...]
    axis: Axis | None
    pixels: int
    along: str  # the axis that the vectors lie along: "channel" or "w"
    width: int
    group: int  # the neighbouring channels that an output sees
    keeps_order: bool  # whether each window must meet its cells in C order

    @property
    def tap_order(self) -> tuple[Axis, ...]:
        """With the tile's axis innermost, its windows read the same cells within one unrolled loop."""
        return self.axes if self.keeps_order else tuple(sorted(self.axes, key=lambda axis: axis == self.axis))

    @property
    def unrolled(self) -> tuple[Axis, ...]:
        """The innermost axes whose taps are few enough to write out."""
        axes = self.tap_order if self.group == 1 else ()
        while math.prod(axis.taps for axis in axes) > _MOST_UNROLLED_TAPS:
            axes = axes[1:]
        return axes

    @property
    def shared_cells(self) -> tuple[int, ...]:
        return shared_cells(self.axis, self.pixels) if self.axis and self.axis == self.tap_order[-1] else ()

    @property
    def swizzles(self) -> tuple[str, ...]:
        """For each channel of a group, the swizzle that hands it to all the lanes of its group."""
        if self.group == 1:
            return ("",)
        firsts = [lane - lane % self.group for lane in range(self.width)]
        return tuple(".s" + "".join(f"{first + channel:x}" for first in firsts) for channel in range(self.group))

    @property
    def skipping_axes(self) -> list[Axis]:
        """The axes whose loops skip the padding. The tile's axis tests for it, and the vectors' axis masks it."""
        return [axis for axis in self.axes if axis.name != self.along and axis != self.axis]

    def reach(self, axis: Axis) -> int:
        """How many cells the windows span together."""
        return axis.reach + self.shift(axis, self.pixels - 1)

    def shift(self, axis: Axis, pixel: int) -> int:
        """How many cells the window of `pixel` lies past the first."""
        return pixel * axis.stride if axis == self.axis else 0

    def output(self, pixel: int | str) -> dict[str, str]:
        """The coordinates of `pixel` in the result."""
        return {axis.name: plus(f"out_{axis.name}", pixel if axis == self.axis else 0) for axis in self.axes}

    def moved(self, x: Accessor, pointer: str, cells: Iterable[object]) -> str:
        """`pointer` into `x`, moved by so many `cells` along each axis."""
        return plus(pointer, *(x.offset(axis.name, count) for axis, count in zip(self.axes, cells, strict=True)))

    def first_read_by(self, ahead: int) -> list[tuple[int, ...]]:
        """The cells, from this tile's corner, that the tile `ahead` pixels on will be the first to read."""

        def cells(axis: Axis) -> Iterable[int]:
            new = min(axis.stride, MOST_PREFETCHED)
            if axis == self.axis:
                first = ahead * axis.stride + axis.reach - 1
                return range(first, first + self.pixels * axis.stride)
            if axis.name == self.along:
                return range(0, new * self.width, self.width)
            return [tap * axis.dilation for tap in range(axis.taps)[-new:]]

        return list(itertools.product(*map(cells, self.axes)))


def shared_cells(axis: Axis, pixels: int) -> tuple[int, ...]:
    """The cells that neighbouring windows read along `axis`, if they are few enough to hold in registers."""
    if axis.taps > _MOST_UNROLLED_TAPS:
        return ()
    cells = {pixel * axis.stride + tap * axis.dilation for pixel in range(pixels) for tap in range(axis.taps)}
    return tuple(sorted(cells)) if len(cells) <= _MOST_SHARED_CELLS else ()
