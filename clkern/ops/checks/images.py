"""Checks the arguments that the pools, `resize` and their gradients share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from clkern.dtypes import FLOATS, ScalarType, accumulator
from clkern.errors import InvalidProblemError, UnsupportedError
from clkern.expr.nodes import Input
from clkern.kernels.conv.window import Axis, Window
from clkern.kernels.fusion import Formula
from clkern.kernels.resample.problem import Resample
from clkern.kernels.resample.rules import Rule, Windows
from clkern.layout import Shape, Tensor
from clkern.ops.checks.common import MAX_EXTENT
from clkern.ops.checks.expressions import epilogue_formula
from clkern.ops.checks.geometry import (
    arranged,
    axis_names,
    for_each_axis,
    images,
    input_size,
    padding_pairs,
    require_countable,
    window_of,
    with_channels_last,
)
from clkern.runtime.arguments import Arguments

Sizes = int | Sequence[int]
Geometry = tuple[object, object, object, object]  # a pool's kernel, stride, padding and dilation, as they were given
Ranges = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Pooling:
    window: Window
    after: Shape  # the padding behind the input, which a last window may hang over

    @staticmethod
    def of(size: Shape, geometry: Geometry, ceil_mode: bool) -> Pooling:
        kernel, stride, padding, dilation = geometry
        taps, dilations = for_each_axis(kernel, "kernel", len(size)), for_each_axis(dilation, "dilation", len(size))
        strides = taps if stride is None else for_each_axis(stride, "stride", len(size))
        axes = tuple(map(Axis, axis_names(size), taps, strides, dilations))
        pairs, reach = padding_pairs(padding, size, axes), tuple(axis.reach for axis in axes)
        if any(max(pair) >= most for pair, most in zip(pairs, reach, strict=True)):
            what = "kernel" if reach == taps else "dilated kernel"
            raise InvalidProblemError(f"padding is {padding!r}; expected less than the {what} {reach} on every side")
        widened = list(map(_with_overhang, pairs, size, axes)) if ceil_mode else pairs
        window = window_of(size, taps, strides, widened, dilations, "kernel")
        return Pooling(window, tuple(after for _, after in pairs))

    @property
    def overhangs(self) -> bool:
        padded = self.counted(count_include_pad=True)
        return any(cells > end - first for cells, (first, end) in zip(self.window.covered, padded, strict=True))

    def counted(self, count_include_pad: bool) -> Ranges:
        """Along each axis, the range of cells that a mean's divisor counts."""
        lines = zip(self.window.before, self.window.size, self.after, strict=True)
        return tuple((-before, size + after) if count_include_pad else (0, size) for before, size, after in lines)

    def rules(self, dy: Tensor, counted: Ranges | None = None) -> tuple[Windows, ...]:
        """The resampling rules for the gradient of a mean over `counted`, or else of a maximum."""
        window = self.window
        if dy.shape[1:-1] != window.out:
            raise InvalidProblemError(
                f"dy has the spatial shape {dy.shape[1:-1]}; expected {window.out}, what {window.size} is pooled to"
            )
        return tuple(
            Windows(axis.name, window.size[n], window.out[n], axis, window.before[n], counted[n] if counted else None)
            for n, axis in enumerate(window.axes)
        )


def filled_images(args: Arguments, name: str, channels_last: bool) -> Tensor:
    """The input `name` as [N, *S, C]. Its planes hold a cell at least."""
    tensor = images(args, channels_last, name)
    size = tensor.shape[1:-1]
    if 0 in size:
        raise InvalidProblemError(f"{name} has the spatial shape {size}; expected at least one cell")
    if max(size) > MAX_EXTENT:
        raise UnsupportedError(f"{name} has the spatial shape {size}; an axis may be {MAX_EXTENT} long at most")
    return tensor


def gradient_and_size(args: Arguments, input_shape: object, channels_last: bool) -> tuple[Tensor, Shape]:
    """The input `dy` as [N, *S, C], and the spatial part of `input_shape`."""
    dy = filled_images(args, "dy", channels_last)
    size = input_size(input_shape, dy.shape[0], dy.ndim - 2, dy.shape[-1], channels_last)
    if 0 in size:
        raise InvalidProblemError(f"input_shape is {input_shape!r}; expected at least one cell along each spatial axis")
    return dy, size


def result_formula(
    args: Arguments, x: Tensor, size: Shape, channels_last: bool, epilogue: object = None, dtype: object = None
) -> tuple[Formula, ScalarType]:
    """Declares a result like `x` but of the spatial `size`. Gives the formula that stores `y` to it, and y's type."""
    shape = arranged((x.shape[0], *size, x.shape[-1]), channels_last)
    out = args.result(shape, args.asked_type(dtype, FLOATS) or x.type)
    values = accumulator(x.type, out.type)
    formula = epilogue_formula(args, epilogue, Input("y", values), out)
    return formula.map(lambda tensor: with_channels_last(tensor, channels_last)), values


def resampling(
    op: str,
    args: Arguments,
    x: Tensor,
    rules: tuple[Rule, ...],
    channels_last: bool,
    *,
    is_backward: bool,
    epilogue: object = None,
    dtype: object = None,
) -> Resample:
    size = tuple(rule.size if is_backward else rule.outputs for rule in rules)
    problem = Resample(op, x, rules, is_backward, *result_formula(args, x, size, channels_last, epilogue, dtype))
    *lines, length = problem.extents.values()
    require_countable("the result's lines", *lines)
    require_countable("the elements in a line of the result", length)
    return problem


def _with_overhang(pair: tuple[int, int], size: int, axis: Axis) -> tuple[int, int]:
    """Pads further for one more window, if the last cells need one and it starts within the input."""
    before, after = pair
    overhang = (axis.reach - before - size - after) % axis.stride
    return (before, after + overhang) if after + overhang < axis.reach else pair
