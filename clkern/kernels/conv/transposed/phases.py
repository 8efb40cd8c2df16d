"""Sorts the outputs of a transposed convolution into phases, along one axis.

Cell i of x, times tap t, adds to the output i * stride + t * dilation - before.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from clkern.kernels.conv.window import Axis
from clkern.layout import ceil_div


class Phases(NamedTuple):
    """Neighbouring phases whose windows on x are the same. Each takes the taps after those of the one before."""

    first: int  # the first output of the first phase
    number: int
    outputs: int  # of each phase
    step: int  # from one of them to the next
    taps: int = 0  # of each phase
    last_tap: int = 0  # of the first phase: it meets the first cell of a window
    before: int = 0  # how far the first window starts in front of x; it may be negative

    @staticmethod
    def all_outputs(size: int) -> Phases:
        return Phases(0, 1, size, 1)


def tap_step(axis: Axis) -> int:
    """The distance in the filter from one tap of a phase to its next."""
    return axis.stride // math.gcd(axis.stride, axis.dilation)


def window_axis(axis: Axis, taps: int) -> Axis:
    """The Axis of the dense convolution that computes a phase of `taps` taps."""
    return Axis(axis.name, taps, 1, axis.dilation // math.gcd(axis.stride, axis.dilation))


def reached(axis: Axis, before: int, size: int, joins: bool) -> list[Phases]:
    """The phases of `size` outputs that some tap reaches, in order. Without `joins`, each stands alone."""
    found: list[Phases] = []
    for phase in sorted(_each_reached(axis, before, size)):
        if joins and found and _continues(found[-1], phase):
            found[-1] = found[-1]._replace(number=found[-1].number + 1)
        else:
            found.append(phase)
    return found


def unreached(axis: Axis, size: int, others: list[Phases]) -> Iterator[Phases]:
    """The phases that lie between the `others`."""
    starts = [0, *(phases.first + phases.number for phases in others)]
    stops = [*(phases.first for phases in others), min(axis.stride, size)]
    for start, stop in zip(starts, stops, strict=True):
        shorter = min(max(start, size % axis.stride), stop)  # from here on, a phase has one output less
        for first, end in ((start, shorter), (shorter, stop)):
            if first < end:
                yield Phases(first, end - first, ceil_div(size - first, axis.stride), axis.stride)


def _each_reached(axis: Axis, before: int, size: int) -> Iterator[Phases]:
    for first_tap in range(min(axis.taps, tap_step(axis))):
        taps = range(first_tap, axis.taps, tap_step(axis))
        ahead, first = divmod(taps[-1] * axis.dilation - before, axis.stride)
        if first < size:
            yield Phases(first, 1, ceil_div(size - first, axis.stride), axis.stride, len(taps), taps[-1], ahead)


def _continues(phases: Phases, phase: Phases) -> bool:
    return phase == phases._replace(
        first=phases.first + phases.number, number=1, last_tap=phases.last_tap + phases.number
    )
