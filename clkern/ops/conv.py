"""`conv`, its transpose, and `pack_filter`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pyopencl.array import Array

from clkern.calls.call import Call, Config, Events, Operands, Queue
from clkern.calls.dispatch import operation
from clkern.dtypes import FLOATS, ScalarType, accumulator, scalar_type
from clkern.errors import InvalidProblemError
from clkern.expr.nodes import Input
from clkern.kernels.conv.filter import Filter, FilterLayout
from clkern.kernels.conv.layer import Layer
from clkern.kernels.conv.problem import Convolution, problem_of
from clkern.kernels.conv.sliding import Sliding
from clkern.kernels.conv.transposed.layers import TransposedLayer
from clkern.kernels.conv.transposed.problem import Transposed
from clkern.kernels.conv.window import Window
from clkern.kernels.fusion import Formula
from clkern.kernels.stream import StreamProblem
from clkern.layout import Shape, Tensor
from clkern.ops.checks.common import integer, shaped
from clkern.ops.checks.expressions import combined, epilogue_formula
from clkern.ops.checks.geometry import (
    Padding,
    arranged,
    countable,
    images,
    input_size,
    require_countable,
    transposed_window,
    window_of,
    with_channels_last,
)
from clkern.runtime.arguments import Arguments
from clkern.weights.filter import PackedFilter, filter_layout, require_columns


def _filter(args: Arguments, groups: int, channels_last: bool) -> Filter:
    """The input `weight`."""
    slot = args.inputs["weight"]
    if slot.tensor and isinstance(slot.layout, FilterLayout):
        if slot.layout.groups != groups:
            raise InvalidProblemError(f"groups is {groups}; expected {slot.layout.groups}, which weight was packed for")
        return Filter(slot.tensor, slot.layout, is_packed=True)
    weight = args.tensor("weight", FLOATS)
    layout = filter_layout(args.device, "weight", weight.type, weight.shape, groups, channels_last)
    return Filter(layout.split(with_channels_last(weight, channels_last)), layout, is_packed=False)


def _operands(
    args: Arguments, name: str, groups: object, channels_last: bool, is_transposed: bool = False
) -> tuple[Tensor, Filter]:
    """The input `name` as [N, *S, groups, C / groups], and the filter, checked against each other."""
    x, groups = images(args, channels_last, name), integer(groups, "groups", 1)
    channels = x.shape[-1]
    if channels % groups:
        raise InvalidProblemError(f"groups is {groups}; expected a divisor of the {channels} channels of {name}")
    weight = _filter(args, groups, channels_last)
    layout = weight.layout
    given, wanted = (layout.outputs, channels) if is_transposed else (layout.channels, channels // groups)
    if len(layout.kernel) == x.ndim - 2 and given == wanted:
        return x.split(x.ndim - 1, groups, channels // groups), weight
    shape = arranged((layout.outputs, *layout.kernel, layout.channels), channels_last)
    shapes = f"{name} has shape {arranged(x.shape, channels_last)} and weight has shape {shape}"
    if len(shape) != x.ndim:
        raise InvalidProblemError(f"{shapes}; expected a weight with {x.ndim} axes")
    expected = "weight.shape[0] to be" if is_transposed else "weight to have"
    raise InvalidProblemError(
        f"{shapes}, with channels {'last' if channels_last else 'first'}; {name} has {channels} channels in "
        f"{groups} group(s), so expected {expected} {wanted}, not {given}"
    )


def _result(
    args: Arguments, x: Tensor, weight: Filter, size: Shape, channels_last: bool, epilogue: object, dtype: object
) -> tuple[Formula, ScalarType]:
    """Declares the result. `size` is [*S, channels in a group]. Gives its formula, and the type of the sums."""
    *cells, columns = size
    groups = weight.layout.groups
    shape = (x.shape[0], *cells, groups * columns)
    require_countable("the output's pixels", *shape[:-1])
    out = args.result(arranged(shape, channels_last), args.asked_type(dtype, FLOATS) or x.type)
    sums = accumulator(x.type, weight.layout.type, out.type)

    bias, sources = args.optional("bias", FLOATS) if "bias" in args.inputs else None, []
    if bias:
        spread = shaped(args, "bias", shape[-1:], "one for each output channel").broadcast(shape)
        sources.append(spread.transposed(arranged(tuple(range(out.ndim)), channels_last)))
    formula = epilogue_formula(args, epilogue, combined("+", Input("y", sums), bias), out, sources)
    return formula.map(lambda of: with_channels_last(of, channels_last).split(out.ndim - 1, groups, columns)), sums


def _describe_conv(
    args: Arguments,
    stride: object,
    padding: object,
    dilation: object,
    groups: object,
    channels_last: bool,
    epilogue: object,
    dtype: object,
) -> Convolution | Sliding:
    x, weight = _operands(args, "x", groups, channels_last)
    layout = weight.layout
    window = window_of(x.shape[1:-2], layout.kernel, stride, padding, dilation, "weight")
    result = _result(args, x, weight, (*window.out, layout.outputs // layout.groups), channels_last, epilogue, dtype)
    problem = problem_of(Layer(x, weight, window, *result), args.device)
    return countable(problem) if isinstance(problem, Sliding) else problem


@operation(_describe_conv, "x", "weight", "bias")
def conv(
    x: Array,
    weight: Array | PackedFilter,
    bias: Array | None = None,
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
    """Cross-correlates `x[N, C, *S]` with `weight[O, C/groups, *kernel]` and adds `bias[O]`, giving `[N, O, *S']`.

    There are one to three spatial axes. With `channels_last` the shapes are `[N, *S, C]`,
    `[O, *kernel, C/groups]` and `[N, *S', O]`. `weight` may be a PackedFilter. `stride`, `padding` and
    `dilation` are an int or one entry for each spatial axis. A padding entry may be `(before, after)`;
    "valid" pads nothing, and "same" gives `ceil(size / stride)` outputs. `epilogue` is an expression over
    the result `y` and `operands`.
    """
    options = stride, padding, dilation, groups, bool(channels_last), epilogue, dtype
    return Call((x, weight, bias), options, queue, wait_for, config, out, operands)


def _transposed(
    args: Arguments, x: Tensor, weight: Filter, window: Window, channels_last: bool, epilogue: object, dtype: object
) -> Transposed:
    layout = weight.layout
    require_countable("the taps of weight and the channels that they meet", *layout.kernel, x.shape[-1])
    result = _result(args, x, weight, (*window.size, layout.channels), channels_last, epilogue, dtype)
    layer = TransposedLayer(x, weight, window, *result)
    parts = tuple(layer.parts(args.device))
    for part in parts:
        if isinstance(part, Sliding):
            countable(part)
        elif isinstance(part, Convolution):
            require_columns("the output's channels, in all their phases", part.layer.filter.layout)
    return Transposed(layer, parts)


def _describe_conv_transpose(
    args: Arguments,
    stride: object,
    padding: object,
    output_padding: object,
    groups: object,
    dilation: object,
    channels_last: bool,
    epilogue: object,
    dtype: object,
) -> Transposed:
    x, weight = _operands(args, "x", groups, channels_last, is_transposed=True)
    window = transposed_window(x.shape[1:-2], weight.layout.kernel, stride, padding, output_padding, dilation)
    return _transposed(args, x, weight, window, channels_last, epilogue, dtype)


@operation(_describe_conv_transpose, "x", "weight", "bias")
def conv_transpose(
    x: Array,
    weight: Array | PackedFilter,
    bias: Array | None = None,
    stride: int | Sequence[int] = 1,
    padding: Padding = 0,
    output_padding: int | Sequence[int] = 0,
    groups: int = 1,
    dilation: int | Sequence[int] = 1,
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
    """Spreads `x[N, C, *S]` through `weight[C, O/groups, *kernel]` and adds `bias[O]`, giving `[N, O, *S']`.

    As in PyTorch, each of S' is `(S - 1) * stride + (kernel - 1) * dilation + 1 - 2 * padding + output_padding`.
    With `channels_last` the shapes are `[N, *S, C]`, `[C, *kernel, O/groups]` and `[N, *S', O]`. A padding entry
    may be `(before, after)`, and "same" gives `S * stride` outputs. The rest is as for `conv`.

    `output_padding` must be less than the stride or the dilation, and is also added under "same". Note that `groups`
    comes before `dilation`, as in PyTorch.
    """
    options = stride, padding, output_padding, groups, dilation, bool(channels_last), epilogue, dtype
    return Call((x, weight, bias), options, queue, wait_for, config, out, operands)


def _describe_conv_backward_input(
    args: Arguments,
    input_shape: object,
    stride: object,
    padding: object,
    dilation: object,
    groups: object,
    channels_last: bool,
    epilogue: object,
    dtype: object,
) -> Transposed:
    dy, weight = _operands(args, "dy", groups, channels_last, is_transposed=True)
    layout, out = weight.layout, dy.shape[1:-2]
    size = input_size(input_shape, dy.shape[0], len(out), layout.groups * layout.channels, channels_last)
    window = window_of(size, layout.kernel, stride, padding, dilation, "weight", "input_shape")
    if window.out != out:
        raise InvalidProblemError(
            f"dy has the spatial shape {out}; expected {window.out}, which conv gives for the input_shape {input_shape}"
        )
    return _transposed(args, dy, weight, window, channels_last, epilogue, dtype)


@operation(_describe_conv_backward_input, "dy", "weight")
def conv_backward_input(
    dy: Array,
    weight: Array | PackedFilter,
    input_shape: Sequence[int],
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
    """The gradient of `conv`'s x, of `input_shape`, from the gradient `dy` of its result.

    `weight` and the geometry are those that `conv` was given. `epilogue` is an expression over the gradient `y`
    and `operands`.
    """
    options = input_shape, stride, padding, dilation, groups, bool(channels_last), epilogue, dtype
    return Call((dy, weight), options, queue, wait_for, config, out, operands)


def _describe_pack_filter(args: Arguments, format: object, groups: object, channels_last: bool) -> StreamProblem:
    w = args.tensor("w", FLOATS)
    scalar = w.type if format is None else args.supported(scalar_type(format, "format", FLOATS), "format")
    layout = filter_layout(args.device, "w", scalar, w.shape, groups, channels_last)
    args.returns = lambda results: PackedFilter(results[0], layout, channels_last)
    return layout.packer(
        layout.split(with_channels_last(w, channels_last)), args.result(layout.storage.shape, layout.storage.type)
    )


@operation(_describe_pack_filter, "w")
def pack_filter(
    w: Array,
    format: Any = None,
    *,
    groups: int = 1,
    channels_last: bool = False,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[PackedFilter]:
    """Packs `w[O, C/groups, *kernel]`, or `w[O, *kernel, C/groups]` with `channels_last`, for `conv`.

    `format` is a float type; None keeps that of `w`. The PackedFilter serves either layout of x, and any
    stride, padding and dilation. Give `conv` the same `groups`.
    """
    return Call((w,), (format, groups, bool(channels_last)), queue, wait_for, config)
