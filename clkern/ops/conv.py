"""`conv` and `pack_filter`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pyopencl.array import Array

from clkern.calls.call import Call, Config, Events, Operands, Queue
from clkern.calls.checks import integer, shaped
from clkern.calls.dispatch import operation
from clkern.calls.expressions import combined, epilogue_formula
from clkern.calls.geometry import Padding, arranged, countable, images, require_countable, window_of, with_channels_last
from clkern.dtypes import FLOATS, accumulator, scalar_type
from clkern.errors import InvalidProblemError
from clkern.expr.nodes import Input
from clkern.kernels.conv.filter import Filter, FilterLayout
from clkern.kernels.conv.layer import Layer
from clkern.kernels.conv.problem import Convolution
from clkern.kernels.conv.sliding import Sliding, has_narrow_groups
from clkern.kernels.stream import StreamProblem
from clkern.layout import Tensor
from clkern.runtime.arguments import Arguments
from clkern.weights.filter import PackedFilter, filter_layout


def _filter(args: Arguments, x: Tensor, groups: int, channels_last: bool) -> Filter:
    """The input `weight`, checked against `x`."""
    if x.shape[-1] % groups:
        raise InvalidProblemError(f"groups is {groups}; expected a divisor of the {x.shape[-1]} channels of x")
    slot = args.inputs["weight"]
    if slot.tensor and isinstance(slot.layout, FilterLayout):
        layout, found = slot.layout, Filter(slot.tensor, slot.layout, is_packed=True)
        if layout.groups != groups:
            raise InvalidProblemError(f"groups is {groups}; expected {layout.groups}, which weight was packed for")
    else:
        weight = args.tensor("weight", FLOATS)
        layout = filter_layout(args.device, "weight", weight.type, weight.shape, groups, channels_last)
        found = Filter(layout.split(with_channels_last(weight, channels_last)), layout, is_packed=False)
    shape = arranged((layout.outputs, *layout.kernel, layout.channels), channels_last)
    shapes = f"x has shape {arranged(x.shape, channels_last)} and weight has shape {shape}"
    if len(shape) != x.ndim:
        raise InvalidProblemError(f"{shapes}; expected a weight with {x.ndim} axes")
    if layout.channels * groups != x.shape[-1]:
        raise InvalidProblemError(
            f"{shapes}, with channels {'last' if channels_last else 'first'}; x has {x.shape[-1]} channels in "
            f"{groups} group(s), so expected weight to have {x.shape[-1] // groups}, not {layout.channels}"
        )
    return found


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
    x, groups = images(args, channels_last), integer(groups, "groups", 1)
    weight = _filter(args, x, groups, channels_last)
    layout = weight.layout
    window = window_of(x.shape[1:-1], layout.kernel, stride, padding, dilation, "weight")
    shape = (x.shape[0], *window.out, layout.outputs)
    require_countable("the output's pixels", *shape[:-1])
    out = args.result(arranged(shape, channels_last), args.asked_type(dtype, FLOATS) or x.type)
    sums = accumulator(x.type, layout.type, out.type)

    bias, sources = args.optional("bias", FLOATS), []
    if bias:
        spread = shaped(args, "bias", (layout.outputs,), "one for each output channel").broadcast(shape)
        sources.append(spread.transposed(arranged(tuple(range(x.ndim)), channels_last)))
    formula = epilogue_formula(args, epilogue, combined("+", Input("y", sums), bias), out, sources)
    columns = layout.outputs // groups
    formula = formula.map(lambda tensor: with_channels_last(tensor, channels_last).split(x.ndim - 1, groups, columns))
    x = x.split(x.ndim - 1, groups, layout.channels)
    layer = Layer(x, weight, window, formula, sums)
    if has_narrow_groups(layer, args.device):
        weight = weight.spread()
    elif layout.panels:
        return Convolution(layer)
    return countable(Sliding("depthwise", x.broadcast((*x.shape[:-1], columns)), window, formula, sums, weight))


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
