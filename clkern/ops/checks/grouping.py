"""How each norm divides its input into groups. The forward and backward ops share this."""

from __future__ import annotations

from dataclasses import dataclass
from math import inf

import numpy as np

from clkern.calls.signature import python_scalar
from clkern.dtypes import FLOATS
from clkern.errors import InvalidProblemError
from clkern.kernels.reduce.reduction import with_axes
from clkern.layout import Shape, Tensor
from clkern.ops.checks.common import one_axis
from clkern.runtime.arguments import Arguments

_RANKS = range(2, 9)


@dataclass(frozen=True)
class Grouping:
    """The axes here are those of `grouped(x)`, in which a channel axis has become two: groups, and their channels."""

    axes: tuple[int, ...]  # the axes that a group spans
    batch_axes: tuple[int, ...]  # the axes that the weight and the bias are broadcast along
    stats_shape: Shape
    parameter_shape: Shape
    split: tuple[int, int, int] | None = None  # the channel axis, the groups, and the channels in each

    def grouped(self, tensor: Tensor) -> Tensor:
        """`tensor`, which has x's shape, with its channel axis split into groups."""
        return tensor.split(*self.split).normalised() if self.split else tensor

    def placed(self, parameter: Tensor) -> Tensor:
        """A weight, a bias or the gradient of one, with the rank of `grouped(x)`."""
        return with_axes(parameter.split(0, *self.split[1:]) if self.split else parameter, self.batch_axes).normalised()

    def parameter(self, args: Arguments, name: str) -> Tensor | None:
        tensor = args.optional(name, FLOATS) if name in args.inputs else None
        if tensor and tensor.shape != self.parameter_shape:
            raise InvalidProblemError(f"{name} has shape {tensor.shape}; expected {self.parameter_shape}")
        return tensor and self.placed(tensor)

    def statistic(self, args: Arguments, name: str) -> Tensor:
        tensor = args.tensor(name, FLOATS)
        if tensor.shape != self.stats_shape:
            raise InvalidProblemError(f"{name} has shape {tensor.shape}; expected {self.stats_shape}")
        return with_axes(tensor, self.axes)

    def allow_in_place(self, args: Arguments) -> None:
        """Lets a forward op's first result be `x`. Call it once the results and the epilogue are declared."""
        args.in_place.add("x")
        if any(slot.position is not None for slot in args.results[1:]):
            # The statistics are written before the sweep reads, so they must not pass for a result in place.
            args.in_place -= {s.name for s in args.slots if s.tensor and s.tensor.broadcasts_to(self.stats_shape)}


def checked_eps(eps: object) -> float:
    value = eps if type(eps) is float else python_scalar(eps)
    if value is None or not 0 <= value < inf:
        raise InvalidProblemError(f"eps is {eps!r}; expected a finite number that is not negative")
    return value


def by_trailing_axes(x: Tensor, axis: object) -> Grouping:
    first = one_axis(axis, x.shape)
    return Grouping(tuple(range(first, x.ndim)), tuple(range(first)), x.shape[:first], x.shape[first:])


def by_instances(x: Tensor, channels_last: object) -> Grouping:
    axis = _channel_axis(x, channels_last)
    return _by_channels(x, axis, x.shape[axis], 1)


def by_batches(x: Tensor, channels_last: object) -> Grouping:
    axis = _channel_axis(x, channels_last)
    others = tuple(other for other in range(x.ndim) if other != axis)
    return Grouping(others, others, (x.shape[axis],), (x.shape[axis],))


def by_groups(x: Tensor, num_groups: object, channels_last: object) -> Grouping:
    axis = _channel_axis(x, channels_last)
    channels = x.shape[axis]
    is_count = isinstance(num_groups, (int, np.integer)) and not isinstance(num_groups, bool)
    if not is_count or (groups := int(num_groups)) < 1 or channels % groups:  # type: ignore[call-overload]
        raise InvalidProblemError(
            f"num_groups is {num_groups!r}; expected a positive int that divides the {channels} channels of x {x.shape}"
        )
    return _by_channels(x, axis, groups, channels // groups)


def _channel_axis(x: Tensor, channels_last: object) -> int:
    if x.ndim not in _RANKS:
        layout = "[N, *spatial, C]" if channels_last else "[N, C, *spatial]"
        raise InvalidProblemError(f"x has shape {x.shape}; expected {layout}, of rank {_RANKS[0]} to {_RANKS[-1]}")
    return x.ndim - 1 if channels_last else 1


def _by_channels(x: Tensor, axis: int, groups: int, group_channels: int) -> Grouping:
    every = range(x.ndim + 1)
    return Grouping(
        axes=tuple(other for other in every if other not in (0, axis)),
        batch_axes=tuple(other for other in every if other not in (axis, axis + 1)),
        stats_shape=(x.shape[0], groups),
        parameter_shape=(x.shape[axis],),
        split=(axis, groups, group_channels),
    )
