"""`grid_sample` and its gradients."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pyopencl.array import Array

from clkern.calls.call import Call, Config, Events, Operands, Queue
from clkern.calls.dispatch import operation
from clkern.dtypes import FLOATS, accumulator
from clkern.errors import InvalidProblemError
from clkern.expr.nodes import Input
from clkern.kernels.grid.sampling import PADDINGS, TAPS, GridGradient, GridSample, Sampler
from clkern.kernels.grid.spreading import ImageGradient
from clkern.layout import Shape, Tensor
from clkern.ops.checks.common import one_of, require_lengths, shaped
from clkern.ops.checks.expressions import epilogue_formula
from clkern.ops.checks.geometry import arranged, images, input_size, require_countable, with_channels_last
from clkern.ops.checks.images import filled_images
from clkern.runtime.arguments import Arguments


def _sampler(args: Arguments, shape: Shape, like: Tensor, mode: object, padding: object, aligns: bool) -> Sampler:
    """`shape` is the image's, with its channels last, and `like` has its type."""
    grid, (count, *size, channels) = args.tensor("grid", FLOATS), shape
    if grid.ndim != len(shape) or (grid.shape[0], grid.shape[-1]) != (count, len(size)):
        expected = f"({count}, *P, {len(size)}) with {len(size)} axes of points"
        raise InvalidProblemError(f"grid has shape {grid.shape}; expected {expected}, as the image has the size {size}")
    require_countable("the images and their channels", count, channels)
    sums = accumulator(like.type, grid.type)
    return Sampler(grid, tuple(size), one_of(mode, "mode", TAPS), one_of(padding, "padding", PADDINGS), aligns, sums)


def _gradient(args: Arguments, sampler: Sampler, channels: int, channels_last: bool) -> Tensor:
    shape = arranged((*sampler.grid.shape[:-1], channels), channels_last)
    return with_channels_last(shaped(args, "dy", shape, "the shape of the samples"), channels_last)


def _describe(args: Arguments, channels_last: bool, epilogue: object, dtype: object, *sampling: Any) -> GridSample:
    x = filled_images(args, "x", channels_last)
    sampler = _sampler(args, x.shape, x, *sampling)
    shape = arranged((*sampler.grid.shape[:-1], x.shape[-1]), channels_last)
    out = args.result(shape, args.asked_type(dtype, FLOATS) or x.type)
    formula = epilogue_formula(args, epilogue, Input("y", sampler.sums), out)
    return GridSample(sampler, x, formula.map(lambda tensor: with_channels_last(tensor, channels_last)))


@operation(_describe, "x", "grid")
def grid_sample(
    x: Array,
    grid: Array,
    mode: str = "linear",
    padding: str = "zeros",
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
    """Samples `x[N, C, *S]` at the points of `grid[N, *P, len(S)]`, giving `[N, C, *P]`, as PyTorch's `grid_sample`.

    There are one to three spatial axes. A point has the last axis's coordinate first, and -1 and 1 are the image's
    edges, or with `align_corners` the centres of its corner cells. `mode` is "nearest", "linear" or "cubic", and
    `padding` "zeros", "border" or "reflection".

    A point that is not finite may give NaN, and spoils no other sample.
    """
    options = bool(channels_last), epilogue, dtype, mode, padding, bool(align_corners)
    return Call((x, grid), options, queue, wait_for, config, out, operands)


def _describe_backward_input(
    args: Arguments, input_shape: object, channels_last: bool, *sampling: Any
) -> ImageGradient:
    dy = images(args, channels_last, "dy")
    count, *points, channels = dy.shape
    size = input_size(input_shape, count, len(points), channels, channels_last)
    if 0 in size:
        raise InvalidProblemError(f"input_shape is {input_shape!r}; expected at least one cell along each spatial axis")
    sampler = _sampler(args, shape := (count, *size, channels), dy, *sampling)
    require_countable("the cells of a plane", *size)
    require_lengths(sampler.grid, taps=sampler.taps * sampler.points)
    dx = args.result(arranged(shape, channels_last), args.asked_type(None, FLOATS) or dy.type)
    dy = _gradient(args, sampler, channels, channels_last)
    return ImageGradient(sampler, dy, with_channels_last(dx, channels_last))


@operation(_describe_backward_input, "dy", "grid")
def grid_sample_backward_input(
    dy: Array,
    grid: Array,
    input_shape: Sequence[int],
    mode: str = "linear",
    padding: str = "zeros",
    *,
    align_corners: bool = False,
    channels_last: bool = False,
    out: Array | None = None,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[Array]:
    """The gradient of `grid_sample`'s `x`, of shape `input_shape`. The other arguments are as they were there."""
    options = input_shape, bool(channels_last), mode, padding, bool(align_corners)
    return Call((dy, grid), options, queue, wait_for, config, out)


def _describe_backward_grid(args: Arguments, channels_last: bool, *sampling: Any) -> GridGradient:
    x = filled_images(args, "x", channels_last)
    sampler = _sampler(args, x.shape, x, *sampling)
    dy = _gradient(args, sampler, x.shape[-1], channels_last)
    out = args.result(sampler.grid.shape, args.asked_type(None, FLOATS) or sampler.grid.type)
    return GridGradient(sampler, x, epilogue_formula(args, None, Input("y", sampler.sums), out), dy)


@operation(_describe_backward_grid, "dy", "x", "grid")
def grid_sample_backward_grid(
    dy: Array,
    x: Array,
    grid: Array,
    mode: str = "linear",
    padding: str = "zeros",
    *,
    align_corners: bool = False,
    channels_last: bool = False,
    out: Array | None = None,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[Array]:
    """The gradient of `grid_sample`'s `grid`, in its type. The other arguments are as they were there."""
    return Call((dy, x, grid), (bool(channels_last), mode, padding, bool(align_corners)), queue, wait_for, config, out)
