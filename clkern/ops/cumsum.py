"""`cumsum`."""

from __future__ import annotations

from typing import Any

from pyopencl.array import Array

from clkern.calls.call import Call, Config, Events, Operands, Queue
from clkern.calls.dispatch import operation
from clkern.dtypes import FLOAT64, INT64, UINT64
from clkern.expr.nodes import Input
from clkern.kernels.cumsum import Cumsum
from clkern.ops.checks.common import one_axis
from clkern.ops.checks.expressions import Expression, epilogue_formula
from clkern.runtime.arguments import Arguments


def _describe_cumsum(args: Arguments, axis: object, epilogue: object, dtype: object) -> Cumsum:
    x, asked = args.tensor("x"), args.asked_type(dtype)
    along = one_axis(axis, x.shape)
    if x.type.is_float:
        y = Input("y", FLOAT64 if asked is FLOAT64 else x.type)
    else:
        y = Input("y", UINT64 if x.type.kind == "u" else INT64)
    natural = y if epilogue is None else Expression(args, epilogue, "epilogue", {"y": y}).node()
    out = args.result(x.shape, asked or natural.type)
    args.in_place.add("x")
    return Cumsum(x, along, y.type.computed, epilogue_formula(args, epilogue, y, out))


@operation(_describe_cumsum, "x")
def cumsum(
    x: Array,
    axis: int = -1,
    *,
    epilogue: str | None = None,
    operands: Operands = None,
    dtype: Any = None,
    out: Array | None = None,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[Array]:
    """The running sums along `axis`, of NumPy's type: 64 bits for bool and the integers. `out` may be `x`.

    Float sums are compensated, so their error does not grow with length. `dtype` or `out` converts the finished sums,
    and float64 there also makes a float sum accumulate in float64.
    """
    return Call((x,), (axis, epilogue, dtype), queue, wait_for, config, out, operands)
