"""`max_pool`, `avg_pool` and their gradients."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, overload

from pyopencl.array import Array
from typing_extensions import Unpack

from clkern.calls.call import Call, Config, Events, Keywords, Queue
from clkern.calls.dispatch import operation
from clkern.dtypes import INT32, INT64
from clkern.expr.inference import convert
from clkern.expr.nodes import Input
from clkern.kernels.conv.sliding import Sliding
from clkern.kernels.fusion import Formula
from clkern.kernels.resample.problem import Resample
from clkern.kernels.resample.scatter import MaxPoolGradient
from clkern.ops.checks.common import OutOfRange, is_checked, shaped
from clkern.ops.checks.geometry import Padding, arranged, countable, require_countable, with_channels_last
from clkern.ops.checks.images import (
    Geometry,
    Pooling,
    Sizes,
    filled_images,
    gradient_and_size,
    resampling,
    result_formula,
)
from clkern.runtime.arguments import Arguments


class MaxPoolKeywords(Keywords, total=False):
    dilation: Sizes
    ceil_mode: bool
    channels_last: bool


def _describe_max_pool(
    args: Arguments, geometry: Geometry, ceil_mode: bool, return_indices: bool, channels_last: bool
) -> Sliding:
    x = filled_images(args, "x", channels_last)
    window = Pooling.of(x.shape[1:-1], geometry, ceil_mode).window
    formula, values = result_formula(args, x, window.out, channels_last)
    if not return_indices:
        return countable(Sliding("max_pool", x, window, formula, values))
    require_countable("the cells of a padded plane of x", *map(max, window.size, window.covered))
    shape = arranged(formula.sinks[0].shape, channels_last)
    indices = with_channels_last(args.result(shape, INT64), channels_last)
    formula = Formula((*formula.roots, convert(Input("place", INT32), INT64)), (), (*formula.sinks, indices))
    return countable(Sliding("argmax_pool", x, window, formula, values))


@overload
def max_pool(
    x: Array, kernel: Sizes, stride: Sizes | None = ..., padding: Padding = ...,
    *, return_indices: Literal[False] = ..., **keywords: Unpack[MaxPoolKeywords],
) -> Array: ...  # fmt: skip
@overload
def max_pool(
    x: Array, kernel: Sizes, stride: Sizes | None = ..., padding: Padding = ...,
    *, return_indices: Literal[True], **keywords: Unpack[MaxPoolKeywords],
) -> tuple[Array, Array]: ...  # fmt: skip
@overload
def max_pool(
    x: Array, kernel: Sizes, stride: Sizes | None = ..., padding: Padding = ...,
    *, return_indices: bool, **keywords: Unpack[MaxPoolKeywords],
) -> Array | tuple[Array, Array]: ...  # fmt: skip
@operation(_describe_max_pool, "x")
def max_pool(
    x: Array,
    kernel: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    *,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    channels_last: bool = False,
    out: Array | Sequence[Array | None] | None = None,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[Array | tuple[Array, Array]]:
    """The largest cell of each window of `x[N, C, *S]`, or of `x[N, *S, C]` with `channels_last`.

    `stride` defaults to `kernel`. `padding` is as in `conv`, less than a window, and never wins. A NaN always does.
    `ceil_mode` keeps a last window that hangs over the end, if it starts inside the input. `return_indices` gives
    `(y, indices)`: int64 places in the flattened `S`, of the first of equal cells or the last NaN.

    The padding must be less than the cells that a window spans. A dilated window that meets only padding gives minus
    infinity.
    """
    options = (kernel, stride, padding, dilation), bool(ceil_mode), bool(return_indices), bool(channels_last)
    return Call((x,), options, queue, wait_for, config, out)


def _describe_avg_pool(
    args: Arguments, geometry: Geometry, ceil_mode: bool, count_include_pad: bool, channels_last: bool
) -> Sliding:
    x = filled_images(args, "x", channels_last)
    pooling = Pooling.of(x.shape[1:-1], geometry, ceil_mode)
    formula, values = result_formula(args, x, pooling.window.out, channels_last)
    problem = Sliding("avg_pool", x, pooling.window, formula, values)
    if pooling.overhangs or not count_include_pad:
        problem = replace(problem, fold="avg_pool_inside", counted=pooling.counted(count_include_pad))
    return countable(problem)


@operation(_describe_avg_pool, "x")
def avg_pool(
    x: Array,
    kernel: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    *,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    channels_last: bool = False,
    out: Array | None = None,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[Array]:
    """The mean of each window of `x[N, C, *S]`, or of `x[N, *S, C]` with `channels_last`.

    `stride` defaults to `kernel`. `padding` is as in `conv`, up to `kernel - 1`. It counts as zeros, or without
    `count_include_pad` is left out of the divisor too. `ceil_mode` keeps a last window that hangs over the end, if it
    starts inside the input; the overhang is never in the divisor.
    """
    options = (kernel, stride, padding, 1), bool(ceil_mode), bool(count_include_pad), bool(channels_last)
    return Call((x,), options, queue, wait_for, config, out)


def _describe_max_pool_backward(
    args: Arguments, input_shape: object, geometry: Geometry, channels_last: bool, out_of_range: object
) -> Resample:
    dy, size = gradient_and_size(args, input_shape, channels_last)
    indices = shaped(args, "indices", args.tensor("dy").shape, "that of dy", (INT64, INT32))
    require_countable("the cells of a plane of the input", *size)
    pooling = Pooling.of(size, geometry, ceil_mode=True)
    if pooling.overhangs and dy.shape[1:-1] != pooling.window.out:
        pooling = Pooling.of(size, geometry, ceil_mode=False)
    problem = resampling("max_pool_backward", args, dy, pooling.rules(dy), channels_last, is_backward=True)
    places = with_channels_last(indices, channels_last)
    # A dilated window can straddle a shorter axis and meet only padding. max_pool's own index then names no cell.
    checked = is_checked(out_of_range) and all(rule.size >= rule.axis.dilation for rule in pooling.rules(dy))
    return MaxPoolGradient(**{**vars(problem), "places": places, "checked": checked})


@operation(_describe_max_pool_backward, "dy", "indices")
def max_pool_backward(
    dy: Array,
    indices: Array,
    input_shape: Sequence[int],
    kernel: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    *,
    dilation: Sizes = 1,
    channels_last: bool = False,
    out_of_range: OutOfRange = "raise",
    out: Array | None = None,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[Array]:
    """The gradient of `max_pool`'s `x`, whose shape was `input_shape`, from the `indices` that it returned.

    The shape of `dy` tells whether it had `ceil_mode`. An index outside its own window adds nothing, and is an error
    at the next wait unless `out_of_range` is "ignore".

    `indices` is int64 or int32. Checking it can take a launch of its own, which "ignore" saves.
    """
    options = input_shape, (kernel, stride, padding, dilation), bool(channels_last), out_of_range
    return Call((dy, indices), options, queue, wait_for, config, out)


def _describe_avg_pool_backward(
    args: Arguments,
    input_shape: object,
    geometry: Geometry,
    ceil_mode: bool,
    count_include_pad: bool,
    channels_last: bool,
) -> Resample:
    dy, size = gradient_and_size(args, input_shape, channels_last)
    pooling = Pooling.of(size, geometry, ceil_mode)
    rules = pooling.rules(dy, pooling.counted(count_include_pad))
    return resampling("avg_pool_backward", args, dy, rules, channels_last, is_backward=True)


@operation(_describe_avg_pool_backward, "dy")
def avg_pool_backward(
    dy: Array,
    input_shape: Sequence[int],
    kernel: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    *,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    channels_last: bool = False,
    out: Array | None = None,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[Array]:
    """The gradient of `avg_pool`'s `x`, whose shape was `input_shape`. The other arguments are as they were there."""
    options = input_shape, (kernel, stride, padding, 1), bool(ceil_mode), bool(count_include_pad), bool(channels_last)
    return Call((dy,), options, queue, wait_for, config, out)
