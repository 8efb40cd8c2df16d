"""`embedding`."""

from __future__ import annotations

from typing import Any

from pyopencl.array import Array

from clkern.calls.call import Call, Config, Events, Operands, Queue
from clkern.calls.dispatch import operation
from clkern.dtypes import FLOAT32, FLOATS, INTEGERS, accumulator
from clkern.errors import InvalidProblemError
from clkern.expr.nodes import Input
from clkern.kernels.pack.rows import TableRows
from clkern.kernels.view import View
from clkern.ops.checks.common import OutOfRange, is_checked, matrix
from clkern.ops.checks.expressions import epilogue_formula
from clkern.runtime.arguments import Arguments
from clkern.weights.weight import PackedWeight, packed_weight


def _describe_embedding(args: Arguments, out_of_range: object, epilogue: object, dtype: object) -> TableRows:
    table, layout = packed_weight(args, "table") or (matrix(args, "table"), None)
    shape = (layout.n, layout.k) if layout else table.shape
    ids = args.tensor("ids", INTEGERS)
    if shape[0] == 0 and ids.size:
        raise InvalidProblemError(f"table has shape {shape}; expected at least one row")
    out = args.result((*ids.shape, shape[1]), args.asked_type(dtype, FLOATS) or (FLOAT32 if layout else table.type))
    values = accumulator(layout.panels.stored if layout else table.type)
    fusion = epilogue_formula(args, epilogue, Input("y", values), out).along(row=range(ids.ndim), col=[ids.ndim])
    rows = View.of(ids, row=range(ids.ndim))
    return TableRows("embedding", table, layout, rows, fusion, values, is_checked(out_of_range))


@operation(_describe_embedding, "table", "ids")
def embedding(
    table: Array | PackedWeight,
    ids: Array,
    *,
    out_of_range: OutOfRange = "raise",
    epilogue: str | None = None,
    operands: Operands = None,
    dtype: Any = None,
    out: Array | None = None,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[Array]:
    """Rows `ids[...]` of `table[N, K]`, as `[..., K]`: float32 from a PackedWeight, else the table's type.

    An id outside 0 to N - 1 gives NaN in its row, and is an error at the next wait unless `out_of_range` is "ignore".
    """
    return Call((table, ids), (out_of_range, epilogue, dtype), queue, wait_for, config, out, operands)
