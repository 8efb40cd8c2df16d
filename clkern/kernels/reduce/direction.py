"""Estimates whether vectors do better along the reduced axes, across them, or transposed from one to the other."""

from __future__ import annotations

from dataclasses import replace

from clkern.device import Device
from clkern.dtypes import FLOAT32, FLOAT64
from clkern.kernels.reduce.reduction import NOTHING, Reduction, columns

# Costs, in steps on one vector of adjacent elements.
_GATHER, _GATHER_OF_16 = 3, 5
_TAIL, _MASKED_TAIL = 4, 1
_START_OF_RUN = 6
_FOLD_OF_LANES = {"argmax": 12, "argmin": 12, "moments": 3, "exponents": 3}  # the others take one
_FOLD_OF_A_TEAM = 12
_TWO_MORE_LAUNCHES = 20_000
_TOO_LONG_TO_TRANSPOSE = {"argmax": 128, "argmin": 128, "moments": 64, "exponents": 64}  # elements; for the others, 32
_MIN_DEFERRED_SHARE = 32  # keeps the states of deferred axes far smaller than the input


def natural_width(reduction: Reduction, device: Device) -> int:
    sums = FLOAT64 if any(reducer.type is FLOAT64 for reducer in reduction.reducers) else FLOAT32
    return device.load_lanes(sums, reduction.lead.type) if reduction.lead.type.is_float else device.lanes(sums)


def deferred_axes(reduction: Reduction) -> list[int]:
    """Reduced axes that are the fastest in memory while others are slow, as a group's channels are when last.

    Vectors that go across keep these apart, so that they read adjacent elements. A second pass merges them.
    """
    if reduction.needs_positions or reduction.resumes or reduction.outputs == 0:
        return []
    slow, fast = reduction.last_run(reduction.reduced, reduction.read)
    return fast if reduction.extent(slow) >= _MIN_DEFERRED_SHARE and is_adjacent(reduction, fast) else []


def first_pass_across(reduction: Reduction) -> Reduction:
    """The reduction that a first pass with vectors across performs: the deferred axes count as kept."""
    if deferred := deferred_axes(reduction):
        axes = tuple(axis for axis in reduction.axes if axis not in deferred)
        return replace(reduction, axes=axes, finish=NOTHING, carry=NOTHING)
    return reduction


def vector_axes(reduction: Reduction, across: bool) -> list[int]:
    if across:
        return columns(first_pass_across(reduction))[1]
    return reduction.last_run(reduction.reduced, reduction.read)[1]


def is_adjacent(reduction: Reduction, axes: list[int]) -> bool:
    return bool(axes) and reduction.lead.strides[axes[-1]] == 1


def prefers_transposed(reduction: Reduction, device: Device) -> bool:
    """Whether a CPU has many rows that are adjacent in memory, and so short that folding their lanes would dominate."""
    width, run = natural_width(reduction, device), vector_axes(reduction, across=False)
    too_long = max(_TOO_LONG_TO_TRANSPOSE.get(reducer.kind, 32) for reducer in reduction.reducers)
    is_one_run = is_adjacent(reduction, run) and reduction.extent(run) == reduction.size
    is_short = (4 if width == 16 else 8) <= reduction.size < too_long  # shorter rows gather faster
    return device.is_cpu and is_one_run and is_short and reduction.extent(columns(reduction)[1]) >= width


def prefers_across(reduction: Reduction, device: Device) -> bool:
    elements = reduction.size * reduction.outputs
    if elements == 0:
        return False
    width = natural_width(reduction, device)
    fold = sum(_FOLD_OF_LANES.get(r.kind, 1) for r in reduction.reducers) if device.is_cpu else _FOLD_OF_A_TEAM
    gather = _GATHER_OF_16 if width == 16 else _GATHER

    def cost(axes: list[int], overhead: int) -> float:
        whole, tail = divmod(reduction.extent(axes), width)
        stride = abs(reduction.lead.strides[axes[-1]]) if axes else 0
        # A long stride also wastes most of each cache line.
        step = 1 if is_adjacent(reduction, axes) else gather * (1 + (stride > 128) + (not device.is_cpu))
        last = _MASKED_TAIL if device.isa == "avx512" and step == 1 else max(_TAIL, step * tail / width)
        return (whole * step + last * (tail > 0) + overhead) / reduction.extent(axes)

    run = vector_axes(reduction, across=False)
    along = cost(run, _START_OF_RUN * (reduction.extent(run) < reduction.size)) + fold / reduction.size
    across = cost(vector_axes(reduction, across=True), 0)
    return across + _TWO_MORE_LAUNCHES * bool(deferred_axes(reduction)) / elements < along
