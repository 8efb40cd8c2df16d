"""`resize` and its gradient."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pyopencl.array import Array

from clkern.calls.call import Call, Config, Events, Operands, Queue
from clkern.calls.dispatch import operation
from clkern.errors import InvalidProblemError
from clkern.kernels.resample.problem import Resample
from clkern.kernels.resample.rules import Linear, Nearest, Rule
from clkern.layout import Shape
from clkern.ops.checks.common import one_of
from clkern.ops.checks.geometry import axis_names, for_each_axis
from clkern.ops.checks.images import Sizes, filled_images, gradient_and_size, resampling
from clkern.runtime.arguments import Arguments


def _rules(size: Shape, outputs: Shape, mode: object, align_corners: bool) -> tuple[Rule, ...]:
    lines = zip(axis_names(size), size, outputs, strict=True)
    if one_of(mode, "mode", ("nearest", "linear")) == "linear":
        return tuple(Linear(*line, align_corners) for line in lines)
    if align_corners:
        raise InvalidProblemError("align_corners is True and mode is 'nearest'; only 'linear' can align corners")
    return tuple(Nearest(*line) for line in lines)


def _describe_resize(
    args: Arguments,
    size: object,
    mode: object,
    align_corners: bool,
    channels_last: bool,
    epilogue: object,
    dtype: object,
) -> Resample:
    x = filled_images(args, "x", channels_last)
    rules = _rules(x.shape[1:-1], for_each_axis(size, "size", x.ndim - 2), mode, align_corners)
    return resampling("resize", args, x, rules, channels_last, is_backward=False, epilogue=epilogue, dtype=dtype)


@operation(_describe_resize, "x")
def resize(
    x: Array,
    size: Sizes,
    mode: str = "nearest",
    *,
    align_corners: bool = False,
    channels_last: bool = False,
    epilogue: str | None = None,
    operands: Operands = None,
    dtype: Any = None,
    out: Array | None = None,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[Array]:
    """Resamples `x[N, C, *S]` to `[N, C, *size]`, or `x[N, *S, C]` to `[N, *size, C]`, as PyTorch's `interpolate`.

    There are one to three spatial axes. `mode` is "nearest" or "linear"; neither smooths when shrinking.
    `align_corners`, for "linear", lines up the centres of the corner cells instead of their outer edges.
    """
    options = size, mode, bool(align_corners), bool(channels_last), epilogue, dtype
    return Call((x,), options, queue, wait_for, config, out, operands)


def _describe_resize_backward(
    args: Arguments, input_shape: object, mode: object, align_corners: bool, channels_last: bool
) -> Resample:
    dy, size = gradient_and_size(args, input_shape, channels_last)
    rules = _rules(size, dy.shape[1:-1], mode, align_corners)
    return resampling("resize_backward", args, dy, rules, channels_last, is_backward=True)


@operation(_describe_resize_backward, "dy")
def resize_backward(
    dy: Array,
    input_shape: Sequence[int],
    mode: str = "nearest",
    *,
    align_corners: bool = False,
    channels_last: bool = False,
    out: Array | None = None,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[Array]:
    """The gradient of `resize`'s `x`, whose shape was `input_shape`. The other arguments are as they were there."""
    return Call((dy,), (input_shape, mode, bool(align_corners), bool(channels_last)), queue, wait_for, config, out)
