"""`quantize` and `dequantize` on plain arrays."""

from __future__ import annotations

from typing import Any

from pyopencl.array import Array

from clkern.calls.call import Call, Config, Events, Queue
from clkern.calls.dispatch import operation
from clkern.dtypes import EIGHT_BIT, FLOAT32, FLOATS, accumulator, scalar_type
from clkern.errors import InvalidProblemError
from clkern.expr.nodes import Input
from clkern.kernels.quantize import Dequantize, Quantize
from clkern.layout import Shape, Tensor, ceil_div
from clkern.ops.checks.common import integer, one_axis, one_of, shaped
from clkern.ops.checks.expressions import epilogue_formula
from clkern.runtime.arguments import Arguments


def _grouping(x: Tensor, axis: Any, group_size: object) -> tuple[int, int, Shape]:
    """The axis, the group size and the shape of the scales."""
    axis = one_axis(axis, x.shape)
    group = max(1, x.shape[axis]) if group_size is None else integer(group_size, "group_size", 1)
    return axis, group, (*x.shape[:axis], max(1, ceil_div(x.shape[axis], group)), *x.shape[axis + 1 :])


def _describe_quantize(args: Arguments, dtype: object, axis: object, group_size: object, rounding: object) -> Quantize:
    x, to = args.tensor("x", FLOATS), scalar_type(dtype, "dtype", EIGHT_BIT)
    truncates = one_of(rounding, "rounding", ("nearest", "truncate")) == "truncate"
    if truncates and to.is_float:
        raise InvalidProblemError(f"rounding is 'truncate', which is only for int8; expected 'nearest' for {to}")
    along, group, scales_shape = _grouping(x, axis, group_size)
    return Quantize(x, args.result(x.shape, to), args.result(scales_shape, FLOAT32), along, group, truncates)


@operation(_describe_quantize, "x")
def quantize(
    x: Array,
    dtype: Any,
    axis: int = -1,
    *,
    group_size: int | None = None,
    rounding: str = "nearest",
    out: tuple[Array, Array] | None = None,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[tuple[Array, Array]]:
    """`(q, scale)`: `x` as int8, float8_e4m3fn or float8_e5m2, with a scale for each group along `axis`.

    `q` has the shape of `x`. `scale` is float32 and keeps the axis, with one entry for each group; the default
    group is the whole axis. `rounding` is "nearest" (ties to even) or, for int8, "truncate".
    """
    return Call((x,), (dtype, axis, group_size, rounding), queue, wait_for, config, out)


def _describe_dequantize(args: Arguments, axis: object, group_size: object, dtype: object) -> Dequantize:
    q = args.tensor("q", EIGHT_BIT)
    along, group, scales_shape = _grouping(q, axis, group_size)
    scale = shaped(args, "scale", scales_shape, "with one entry for each group along the axis")
    out = args.result(q.shape, args.asked_type(dtype, FLOATS) or FLOAT32)
    formula = epilogue_formula(args, None, Input("y", accumulator(out.type, scale.type)), out)
    return Dequantize(out, q, scale, along, group, formula)


@operation(_describe_dequantize, "q", "scale")
def dequantize(
    q: Array,
    scale: Array,
    axis: int = -1,
    *,
    group_size: int | None = None,
    dtype: Any = None,
    out: Array | None = None,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[Array]:
    """`q` times the scale of its group, as `quantize` laid them out. The result is float32 by default."""
    return Call((q, scale), (axis, group_size, dtype), queue, wait_for, config, out)
