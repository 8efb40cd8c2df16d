"""Checks the geometry that convolution and pooling share, and puts their tensors' channels last."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from clkern.dtypes import FLOATS
from clkern.errors import InvalidProblemError, UnsupportedError
from clkern.kernels.conv.sliding import Sliding
from clkern.kernels.conv.window import MOST_LANES, Axis, Window
from clkern.layout import Shape, Tensor, ceil_div
from clkern.ops.checks.common import MAX_EXTENT, integer, one_of
from clkern.runtime.arguments import Arguments

Padding = int | str | Sequence[int | Sequence[int]]


def axis_names(size: Shape) -> str:
    return "dhw"[-len(size) :]


def images(args: Arguments, channels_last: bool, name: str = "x") -> Tensor:
    """The input `name` as [N, *S, C]."""
    x = args.tensor(name, FLOATS)
    if not 3 <= x.ndim <= 5:
        layout = "[N, *S, C]" if channels_last else "[N, C, *S]"
        raise InvalidProblemError(f"{name} has shape {x.shape}; expected {layout} with one to three spatial axes")
    return with_channels_last(x, channels_last)


def with_channels_last(tensor: Tensor, channels_last: bool) -> Tensor:
    """`tensor` with its channels last."""
    return tensor if channels_last else tensor.transposed([0, *range(2, tensor.ndim), 1])


def arranged(shape: Shape, channels_last: bool) -> Shape:
    """`shape`, whose channels are last, in the caller's order."""
    return shape if channels_last else (shape[0], shape[-1], *shape[1:-1])


def given_shape(value: Any, argument: str, channels_last: bool) -> Shape:
    """An option that is the shape of images or of a filter, with its channels last."""
    if not isinstance(value, (tuple, list)):
        raise InvalidProblemError(f"{argument} is {value!r}; expected a tuple or a list of sizes")
    shape = tuple(integer(entry, f"{argument}[{n}]", 0) for n, entry in enumerate(value))
    return shape if channels_last else (*shape[:1], *shape[2:], *shape[1:2])


def input_size(input_shape: Any, images: int, rank: int, channels: int, channels_last: bool) -> Shape:
    """The spatial part of a gradient's `input_shape`, whose other sizes are known."""
    shape = given_shape(input_shape, "input_shape", channels_last)
    if len(shape) == rank + 2 and (shape[0], shape[-1]) == (images, channels):
        return shape[1:-1]
    expected = f"({images}, *S, {channels})" if channels_last else f"({images}, {channels}, *S)"
    raise InvalidProblemError(f"input_shape is {input_shape!r}; expected {expected} with {rank} spatial size(s)")


def for_each_axis(value: Any, argument: str, rank: int) -> Shape:
    return tuple(integer(entry, label, 1) for entry, label in _entries(value, argument, rank))


def window_of(
    size: Shape, kernel: Shape, stride: Any, padding: Any, dilation: Any, label: str, input: str = "x"
) -> Window:
    """The window over an input of `size`. `label` and `input` are what the caller calls the kernel and that input."""
    axes = _axes(kernel, stride, dilation)
    pairs = padding_pairs(padding, size, axes)
    padded = tuple(length + sum(pair) for length, pair in zip(size, pairs, strict=True))
    reach = tuple(axis.reach for axis in axes)
    if any(needed > length for needed, length in zip(reach, padded, strict=True)):
        dilated = f" at dilation {tuple(axis.dilation for axis in axes)}" if reach != kernel else ""
        raise InvalidProblemError(
            f"{label} spans {reach} cells{dilated}, but {input} has {size} and {padded} with its padding; "
            "expected it to fit in the padded input"
        )
    _require_short(input, padded, axes)
    out = tuple((length - axis.reach) // axis.stride + 1 for length, axis in zip(padded, axes, strict=True))
    return Window(axes, size, tuple(before for before, _ in pairs), out)


def transposed_window(
    out: Shape, kernel: Shape, stride: Any, padding: Any, output_padding: Any, dilation: Any
) -> Window:
    """The window of the convolution that has `out` outputs, and whose input `conv_transpose` gives."""
    axes = _axes(kernel, stride, dilation)
    extra = [integer(entry, label, 0) for entry, label in _entries(output_padding, "output_padding", len(out))]
    if any(cells >= max(axis.stride, axis.dilation) for cells, axis in zip(extra, axes, strict=True)):
        raise InvalidProblemError(
            f"output_padding is {output_padding!r}; expected less than the stride or the dilation along each axis"
        )
    scaled = tuple(length * axis.stride for length, axis in zip(out, axes, strict=True))
    pairs = padding_pairs(padding, scaled, axes)
    spanned = tuple(length - axis.stride + axis.reach for length, axis in zip(scaled, axes, strict=True))
    cut = scaled if padding == "same" else (length - sum(pair) for length, pair in zip(spanned, pairs, strict=True))
    size = tuple(length + cells for length, cells in zip(cut, extra, strict=True))
    if min(size) < 1:
        raise InvalidProblemError(
            f"padding is {padding!r}, which leaves {size} of the {spanned} cells that x spreads to; "
            "expected at least one along each axis"
        )
    _require_short("the result", tuple(length + sum(pair) for length, pair in zip(size, pairs, strict=True)), axes)
    return Window(axes, size, tuple(before for before, _ in pairs), out)


def padding_pairs(padding: Any, size: Shape, axes: tuple[Axis, ...]) -> list[tuple[int, int]]:
    """The cells before and after the input along each axis."""
    if not isinstance(padding, str):
        return [_pair(entry, label) for entry, label in _entries(padding, "padding", len(size))]
    if one_of(padding, "padding", ("valid", "same")) == "valid":
        return [(0, 0)] * len(size)
    totals = (max(0, (ceil_div(n, a.stride) - 1) * a.stride + a.reach - n) for n, a in zip(size, axes, strict=True))
    return [(total // 2, total - total // 2) for total in totals]


def require_countable(what: str, *factors: int) -> None:
    """Refuses more pixels or taps than kernels can count in 32 bits."""
    if math.prod(factors) > MAX_EXTENT:
        raise UnsupportedError(f"{what} are {' x '.join(map(str, factors))}; there may be {MAX_EXTENT} at most")


def countable(problem: Sliding) -> Sliding:
    *lines, length = problem.extents.values()
    require_countable("the output's lines", *lines)
    require_countable("the elements in a line of the output", length)
    return problem


def _axes(kernel: Shape, stride: Any, dilation: Any) -> tuple[Axis, ...]:
    rank = len(kernel)
    strides, dilations = for_each_axis(stride, "stride", rank), for_each_axis(dilation, "dilation", rank)
    return tuple(map(Axis, axis_names(kernel), kernel, strides, dilations))


def _require_short(label: str, padded: Shape, axes: tuple[Axis, ...]) -> None:
    if any(length + MOST_LANES * axis.stride > MAX_EXTENT for length, axis in zip(padded, axes, strict=True)):
        raise UnsupportedError(
            f"{label} spans {padded} cells with its padding, at stride {tuple(axis.stride for axis in axes)}; "
            f"an axis and {MOST_LANES} strides may be {MAX_EXTENT} long at most"
        )


def _entries(value: Any, argument: str, rank: int) -> list[tuple[Any, str]]:
    if not isinstance(value, (tuple, list)):
        return [(value, argument)] * rank
    if len(value) != rank:
        raise InvalidProblemError(f"{argument} is {value!r}; expected an integer, or {rank} for the spatial axes")
    return [(entry, f"{argument}[{position}]") for position, entry in enumerate(value)]


def _pair(entry: Any, label: str) -> tuple[int, int]:
    pair = entry if isinstance(entry, (tuple, list)) else (entry, entry)
    if len(pair) != 2:
        raise InvalidProblemError(f"{label} is {entry!r}; expected an integer or (before, after)")
    return integer(pair[0], label, 0), integer(pair[1], label, 0)
