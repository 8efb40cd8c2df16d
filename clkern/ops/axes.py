"""Checks the axes that a caller names."""

from __future__ import annotations

import numpy as np

from clkern.errors import InvalidProblemError
from clkern.layout import Shape


def one_axis(axis: object, shape: Shape) -> int:
    """`axis` counted from the front."""
    rank = len(shape)
    if isinstance(axis, bool) or not isinstance(axis, (int, np.integer)) or not -rank <= axis < rank:
        expected = f"an int from {-rank} to {rank - 1}" if rank else "an input with at least one axis"
        raise InvalidProblemError(f"axis is {axis!r} for the shape {shape}; expected {expected}")
    return int(axis) % rank


def some_axes(axis: object, shape: Shape) -> tuple[int, ...]:
    """The axes that None, an int or a tuple stands for, in order."""
    if axis is None:
        return tuple(range(len(shape)))
    axes = sorted(one_axis(entry, shape) for entry in (axis if isinstance(axis, (tuple, list)) else [axis]))
    if len(set(axes)) < len(axes):
        raise InvalidProblemError(f"axis is {axis!r}, which repeats an axis of {shape}; expected each at most once")
    return tuple(axes)
