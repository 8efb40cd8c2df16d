"""`resize` and its gradient."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from numbers import Real
from typing import Any

from pyopencl.array import Array

from clkern.calls.call import Call, Config, Events, Operands, Queue
from clkern.calls.dispatch import operation
from clkern.errors import InvalidProblemError
from clkern.kernels.resample.problem import Resample
from clkern.kernels.resample.rules import Antialiased, Cubic, Linear, Nearest, Resizing, Rule
from clkern.layout import Shape
from clkern.ops.checks.common import one_of
from clkern.ops.checks.geometry import axis_names, for_each_axis
from clkern.ops.checks.images import Sizes, filled_images, gradient_and_size, resampling
from clkern.runtime.arguments import Arguments

_RULES: dict[str, type[Resizing]] = {"nearest": Nearest, "linear": Linear, "cubic": Cubic}
_RADII = {"linear": 1, "cubic": 2, "lanczos": 3}


def _scales(factors: Any, size: Shape, outputs: Shape) -> list[float]:
    """The cells for each output along each axis, or 0 where the sizes decide."""
    each = factors if isinstance(factors, (tuple, list)) else [factors] * len(size)
    if len(each) == len(size) and all(
        factor is None or (isinstance(factor, Real) and count <= float(factor) * cells < count + 1)
        for factor, cells, count in zip(each, size, outputs, strict=True)
    ):
        return [0.0 if factor is None else 1 / float(factor) for factor in each]
    raise InvalidProblemError(
        f"scale_factor is {factors!r}; expected a number, or one for each axis, that takes the {size} cells "
        f"to the {outputs} outputs when rounded down"
    )


def _rules(size: Shape, outputs: Shape, mode: Any, aligns: bool, antialias: bool, factors: object) -> tuple[Rule, ...]:
    one_of(mode, "mode", {**_RULES, **_RADII})
    if aligns and mode == "nearest":
        raise InvalidProblemError("align_corners is True and mode is 'nearest'; only the other modes can align corners")
    if mode not in (modes := _RADII if antialias else _RULES):
        raise InvalidProblemError(f"mode is {mode!r} and antialias is {antialias}; expected one of {list(modes)}")
    rule = partial(Antialiased, radius=_RADII[mode]) if antialias else _RULES[mode]
    lines = zip(axis_names(size), size, outputs, _scales(factors, size, outputs), strict=True)
    return tuple(rule(name, cells, count, aligns, 0.0 if aligns else scale) for name, cells, count, scale in lines)


def _describe_resize(
    args: Arguments, size: object, channels_last: bool, epilogue: object, dtype: object, *sampling: Any
) -> Resample:
    x = filled_images(args, "x", channels_last)
    rules = _rules(x.shape[1:-1], for_each_axis(size, "size", x.ndim - 2), *sampling)
    return resampling("resize", args, x, rules, channels_last, is_backward=False, epilogue=epilogue, dtype=dtype)


@operation(_describe_resize, "x")
def resize(
    x: Array,
    size: Sizes,
    mode: str = "nearest",
    *,
    align_corners: bool = False,
    antialias: bool = False,
    scale_factor: float | Sequence[float | None] | None = None,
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

    There are one to three spatial axes. `mode` is "nearest", "linear" or "cubic". With `antialias`, which smooths when
    shrinking, it is "linear", "cubic" or "lanczos". `align_corners` lines up the centres of the corner cells instead of
    their outer edges. If `size` was rounded down from a `scale_factor`, giving that too spaces the outputs by it.

    Along an axis of n cells and m outputs, the scale s is `n / m`, and output i reads these cells:

    - "nearest": the one at or below `i * s`.
    - "linear": the two around `(i + 0.5) * s - 0.5`, which is held within the axis. A cell whose weight is zero is not
      read, so an infinity there gives no NaN.
    - "cubic": the four around that coordinate, by Keys' kernel with a = -0.75. The edge's cell repeats.
    - With `antialias`: those within 1, 2 or 3 times `max(s, 1)` of it, for "linear", "cubic" and "lanczos", with
      weights that sum to one. The cubic then has a = -0.5, as Pillow's does.

    With `align_corners`, s is `(n - 1) / (m - 1)`, and without `antialias` the coordinate is then `i * s`. With
    `scale_factor`, s is its inverse. Coordinates are rounded in float32, as PyTorch's are, but in float64 for a float64
    image unless the mode is "nearest". `size` is an int, or has one for each spatial axis.
    """
    options = size, bool(channels_last), epilogue, dtype, mode, bool(align_corners), bool(antialias), scale_factor
    return Call((x,), options, queue, wait_for, config, out, operands)


def _describe_resize_backward(args: Arguments, input_shape: object, channels_last: bool, *sampling: Any) -> Resample:
    dy, size = gradient_and_size(args, input_shape, channels_last)
    rules = _rules(size, dy.shape[1:-1], *sampling)
    return resampling("resize_backward", args, dy, rules, channels_last, is_backward=True)


@operation(_describe_resize_backward, "dy")
def resize_backward(
    dy: Array,
    input_shape: Sequence[int],
    mode: str = "nearest",
    *,
    align_corners: bool = False,
    antialias: bool = False,
    scale_factor: float | Sequence[float | None] | None = None,
    channels_last: bool = False,
    out: Array | None = None,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[Array]:
    """The gradient of `resize`'s `x`, whose shape was `input_shape`. The other arguments are as they were there."""
    options = input_shape, bool(channels_last), mode, bool(align_corners), bool(antialias), scale_factor
    return Call((dy,), options, queue, wait_for, config, out)
