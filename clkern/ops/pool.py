"""`max_pool` and `avg_pool`."""

from __future__ import annotations

from collections.abc import Sequence

from pyopencl.array import Array

from clkern.calls.call import Call, Config, Events, Queue
from clkern.calls.dispatch import operation
from clkern.calls.expressions import epilogue_formula
from clkern.calls.geometry import (
    Padding,
    arranged,
    countable,
    for_each_axis,
    images,
    padding_pairs,
    window_of,
    with_channels_last,
)
from clkern.dtypes import FLOATS, accumulator
from clkern.errors import InvalidProblemError
from clkern.expr.nodes import Input
from clkern.kernels.conv.sliding import Sliding
from clkern.runtime.arguments import Arguments


def _describe_pool(
    args: Arguments, fold: str, kernel: object, stride: object, padding: object, channels_last: bool
) -> Sliding:
    x = images(args, channels_last)
    size = x.shape[1:-1]
    if 0 in size:
        raise InvalidProblemError(f"x has the spatial shape {size}; expected at least one cell to pool")
    taps = for_each_axis(kernel, "kernel", len(size))
    window = window_of(size, taps, taps if stride is None else stride, padding, 1, "kernel")
    if any(max(pair) >= most for pair, most in zip(padding_pairs(padding, size, window.axes), taps, strict=True)):
        raise InvalidProblemError(f"padding is {padding!r}; expected less than the kernel {taps} on every side")
    shape = arranged((x.shape[0], *window.out, x.shape[-1]), channels_last)
    out = args.result(shape, args.asked_type(None, FLOATS) or x.type)
    values = accumulator(x.type, out.type)
    formula = epilogue_formula(args, None, Input("y", values), with_channels_last(out, channels_last))
    return countable(Sliding(fold, x, window, formula, values))


@operation(_describe_pool, "x")
def max_pool(
    x: Array,
    kernel: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: Padding = 0,
    *,
    channels_last: bool = False,
    out: Array | None = None,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[Array]:
    """The largest cell of each window of `x[N, C, *S]`, or of `x[N, *S, C]` with `channels_last`.

    `stride` defaults to `kernel`. `padding` is as in `conv`, up to `kernel - 1`, and never wins. A NaN always does.
    """
    return Call((x,), ("max_pool", kernel, stride, padding, bool(channels_last)), queue, wait_for, config, out)


@operation(_describe_pool, "x")
def avg_pool(
    x: Array,
    kernel: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: Padding = 0,
    *,
    channels_last: bool = False,
    count_include_pad: bool = True,
    out: Array | None = None,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[Array]:
    """The mean of each window of `x[N, C, *S]`, or of `x[N, *S, C]` with `channels_last`.

    `stride` defaults to `kernel`. `padding` is as in `conv`, up to `kernel - 1`. It counts as zeros, or without
    `count_include_pad` is left out of the divisor too.
    """
    fold = "avg_pool" if count_include_pad else "avg_pool_inside"
    return Call((x,), (fold, kernel, stride, padding, bool(channels_last)), queue, wait_for, config, out)
