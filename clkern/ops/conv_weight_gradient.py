"""`conv_backward_weight`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pyopencl.array import Array

from clkern.calls.call import Call, Config, Events, Operands, Queue
from clkern.calls.dispatch import operation
from clkern.dtypes import FLOATS, accumulator
from clkern.errors import InvalidProblemError
from clkern.expr.nodes import Input
from clkern.kernels.conv.weight_gradient.problem import WeightGradient
from clkern.layout import Shape, Tensor
from clkern.ops.checks.common import integer, shaped
from clkern.ops.checks.expressions import epilogue_formula
from clkern.ops.checks.geometry import (
    Padding,
    arranged,
    given_shape,
    images,
    require_countable,
    window_of,
    with_channels_last,
)
from clkern.runtime.arguments import Arguments


def _filter_shape(weight_shape: Any, x: Tensor, groups: int, channels_last: bool) -> Shape:
    """`weight_shape` as [O, *kernel, C/groups], checked against `x`."""
    if x.shape[-1] % groups:
        raise InvalidProblemError(f"groups is {groups}; expected a divisor of the {x.shape[-1]} channels of x")
    channels = x.shape[-1] // groups
    shape = given_shape(weight_shape, "weight_shape", channels_last)
    if len(shape) == x.ndim and shape[-1] == channels and all(shape[1:-1]):
        return shape
    expected = f"(O, *kernel, {channels})" if channels_last else f"(O, {channels}, *kernel)"
    raise InvalidProblemError(
        f"weight_shape is {weight_shape!r}; expected {expected} with {x.ndim - 2} positive kernel size(s), "
        f"as x has shape {arranged(x.shape, channels_last)} and {groups} group(s)"
    )


def _describe(
    args: Arguments,
    weight_shape: object,
    stride: object,
    padding: object,
    dilation: object,
    groups: object,
    channels_last: bool,
    epilogue: object,
    dtype: object,
) -> WeightGradient:
    x, groups = images(args, channels_last), integer(groups, "groups", 1)
    shape = _filter_shape(weight_shape, x, groups, channels_last)
    outputs, kernel, channels = shape[0], shape[1:-1], shape[-1]
    if outputs % groups:
        raise InvalidProblemError(f"groups is {groups}; expected a divisor of the {outputs} outputs of weight_shape")
    window = window_of(x.shape[1:-1], kernel, stride, padding, dilation, "weight_shape")
    dy = shaped(args, "dy", arranged((x.shape[0], *window.out, outputs), channels_last), "that of the convolution")
    require_countable("the pixels of dy", x.shape[0], *window.out)
    require_countable("the taps and channels of weight_shape", *shape[1:])

    out = args.result(arranged(shape, channels_last), args.asked_type(dtype, FLOATS) or dy.type)
    sums = accumulator(x.type, dy.type, out.type)
    formula = epilogue_formula(args, epilogue, Input("y", sums), out)
    formula = formula.map(lambda tensor: with_channels_last(tensor, channels_last).split(0, groups, outputs // groups))
    dy = with_channels_last(dy, channels_last).split(x.ndim - 1, groups, outputs // groups)
    return WeightGradient(x.split(x.ndim - 1, groups, channels), dy, window, formula, sums)


@operation(_describe, "dy", "x")
def conv_backward_weight(
    dy: Array,
    x: Array,
    weight_shape: Sequence[int],
    stride: int | Sequence[int] = 1,
    padding: Padding = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    *,
    channels_last: bool = False,
    epilogue: str | None = None,
    operands: Operands = None,
    dtype: Any = None,
    out: Array | None = None,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[Array]:
    """The gradient of `conv(x, weight, ...)` for its weight, from the gradient `dy` of its result.

    The result has the shape `weight_shape` and the type of `dy`. The other arguments are those that `conv` had.
    `epilogue` is an expression over the gradient `y` and `operands`.
    """
    options = weight_shape, stride, padding, dilation, groups, bool(channels_last), epilogue, dtype
    return Call((dy, x), options, queue, wait_for, config, out, operands)
