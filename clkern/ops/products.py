"""The products: `matmul`, `linear`, `quantized_matmul` and `linear_backward_input`."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from pyopencl.array import Array

from clkern.calls.call import Call, Config, Events, Operands, Queue
from clkern.calls.dispatch import operation
from clkern.dtypes import EIGHT_BIT, FLOAT32, FLOATS, accumulator, promote, scalar_type
from clkern.errors import InvalidProblemError, UnsupportedError
from clkern.expr.nodes import Input
from clkern.formats.panels import Depth
from clkern.kernels.gemm.gemm import Gemm
from clkern.kernels.gemm.lhs import Lhs, StridedLhs
from clkern.kernels.gemm.quantized_lhs import QuantizedLhs
from clkern.kernels.gemm.rhs import PackedRhs, Rhs, StridedRhs, TransposedRhs
from clkern.kernels.pack.act_order import Reordering
from clkern.kernels.view import View
from clkern.layout import broadcast_shapes
from clkern.ops.checks.common import MAX_EXTENT, integer, matrix
from clkern.ops.checks.expressions import combined, epilogue_formula
from clkern.runtime.arguments import Arguments
from clkern.weights.weight import PackedWeight, packed_weight

_NARROW = 4  # a product with so few columns is faster transposed


def _describe_matmul(args: Arguments, epilogue: object, dtype: object) -> Gemm:
    a, b = args.tensor("a", FLOATS), args.tensor("b", FLOATS)
    for tensor in (a, b):
        if tensor.ndim == 0:
            raise InvalidProblemError(f"{tensor.name} has shape (); expected at least one axis")
    left, right = a.with_axis(0) if a.ndim == 1 else a, b.with_axis(1) if b.ndim == 1 else b
    (m, k), (depth, n) = left.shape[-2:], right.shape[-2:]
    if k != depth:
        raise InvalidProblemError(
            f"a has shape {a.shape} and b has shape {b.shape}; expected b to have {k} rows, not {depth}"
        )
    try:
        batch = broadcast_shapes(left.shape[:-2], right.shape[:-2])
    except ValueError:
        raise InvalidProblemError(
            f"a has shape {a.shape} and b has shape {b.shape}; their batches do not broadcast"
        ) from None
    shape = (*batch, *[m] * (a.ndim > 1), *[n] * (b.ndim > 1))
    out = args.result(shape, args.asked_type(dtype, FLOATS) or promote(a.type, b.type))
    sums = accumulator(a.type, b.type, out.type)
    formula = epilogue_formula(args, epilogue, Input("y", sums), out)
    rank = len(batch)
    if a.ndim == 1:
        formula = formula.map(lambda tensor: tensor.with_axis(rank))
    if b.ndim == 1:
        formula = formula.map(lambda tensor: tensor.with_axis(rank + 1))

    left, right = left.broadcast((*batch, m, k)), right.broadcast((*batch, k, n))
    if n <= _NARROW and n < m:
        order = [*range(rank), rank + 1, rank]
        left, right = right.transposed(order), left.transposed(order)
        formula = formula.map(lambda tensor: tensor.transposed(order))
    # Batch axes that share one right-hand matrix are only more rows.
    batches = [axis for axis in range(rank) if right.strides[axis]]
    rows = [*(axis for axis in range(rank) if axis not in batches), rank]
    lhs = View.of(left, "x", batch=batches, row=rows, depth=[rank + 1])
    rhs = View.of(right, "w", batch=batches, depth=[rank], col=[rank + 1])
    extents = _checked(lhs.size("batch"), lhs.size("row"), rhs.size("col"), k)
    fusion = formula.along(batch=batches, row=rows, col=[rank + 1])
    return Gemm("matmul", *extents, StridedLhs(lhs), StridedRhs(rhs), fusion, sums)


@operation(_describe_matmul, "a", "b")
def matmul(
    a: Array,
    b: Array,
    *,
    epilogue: str | None = None,
    operands: Operands = None,
    dtype: Any = None,
    out: Array | None = None,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[Array]:
    """`a[..., M, K] @ b[..., K, N]` in float types, by numpy.matmul's rules: batches broadcast, vectors work.

    `epilogue` is an expression over the product `y` and `operands`, computed before the result is rounded.
    """
    return Call((a, b), (epilogue, dtype), queue, wait_for, config, out, operands)


def _rows(args: Arguments, name: str, k: int, weight_shape: tuple[int, int]) -> View:
    """The input `name` as rows of `k` elements."""
    x = args.tensor(name, FLOATS)
    if x.shape[-1:] != (k,):
        raise InvalidProblemError(
            f"{name} has shape {x.shape}; expected [..., {k}] for a weight of shape {weight_shape}"
        )
    return View.of(x, "x", row=range(x.ndim - 1), depth=[x.ndim - 1])


def _layer(op: str, args: Arguments, x: View, lhs: Lhs, rhs: Rhs, n: int, epilogue: object, dtype: object) -> Gemm:
    """The rows `x` times `n` columns, plus the input `bias` if the op has one, through the epilogue."""
    leading, k = x.tensor.shape[:-1], x.size("depth")
    bias = args.optional("bias", FLOATS) if "bias" in args.inputs else None
    if bias and bias.shape != (n,):
        raise InvalidProblemError(f"bias has shape {bias.shape}; expected {(n,)}, one for each row of the weight")
    out = args.result((*leading, n), args.asked_type(dtype, FLOATS) or x.type)
    sums = accumulator(x.type, rhs.format.element or FLOAT32, out.type)
    y = combined("+", Input("y", sums), bias)
    formula = epilogue_formula(args, epilogue, y, out, [bias.broadcast(out.shape)] if bias else [])
    fusion = formula.along(row=range(len(leading)), col=[len(leading)])
    return Gemm(op, *_checked(1, math.prod(leading), n, k), lhs, rhs, fusion, sums)


def _activations(x: View, rhs: Rhs, activations: object) -> Lhs:
    if activations is None:
        return StridedLhs(x)
    to = scalar_type(activations, "activations", EIGHT_BIT)
    if not rhs.format.is_quantized:
        raise InvalidProblemError(
            f"activations is {to}, but the weight is {rhs.format}; expected a quantized weight, or None"
        )
    return QuantizedLhs(x, to, rhs.format, Depth.of(x.size("depth"), rhs.group_size))


def _describe_linear(args: Arguments, activations: object, epilogue: object, dtype: object) -> Gemm:
    rhs: Rhs
    if packed := packed_weight(args, "weight"):
        rhs, n, k = PackedRhs(*packed), packed[1].n, packed[1].k
    else:
        weight = matrix(args, "weight")
        rhs, (n, k) = StridedRhs(View.of(weight, "w", col=[0], depth=[1])), weight.shape
    x = _rows(args, "x", k, (n, k))
    reordering = Reordering(x, *packed, args.device.is_cpu) if packed and packed[1].is_shuffled else None
    lhs = _activations(reordering.rows if reordering else x, rhs, activations)
    return replace(_layer("linear", args, x, lhs, rhs, n, epilogue, dtype), reordering=reordering, rows_are_tokens=True)


@operation(_describe_linear, "x", "weight", "bias")
def linear(
    x: Array,
    weight: Array | PackedWeight,
    bias: Array | None = None,
    *,
    activations: Any = None,
    epilogue: str | None = None,
    operands: Operands = None,
    dtype: Any = None,
    out: Array | None = None,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[Array]:
    """`x[..., K] @ weight[N, K].T + bias[N]`, with the type of `x`. `weight` is an array or a PackedWeight.

    With a quantized weight, `activations="int8"` or `"float8_e4m3fn"` quantizes `x` on the device first, with
    one scale for each row and weight group. `epilogue` is an expression over the result `y` and `operands`.
    """
    return Call((x, weight, bias), (activations, epilogue, dtype), queue, wait_for, config, out, operands)


def _describe_quantized(
    args: Arguments, group_size: object, activations: object, epilogue: object, dtype: object
) -> Gemm:
    w_q, w_scale = matrix(args, "w_q", EIGHT_BIT), args.tensor("w_scale", FLOATS)
    n, k = w_q.shape
    group = None if group_size is None else integer(group_size, "group_size", 1)
    groups = Depth.of(k, group).groups(k)
    if w_scale.shape != (n, groups) and (w_scale.shape, groups) != ((n,), 1):
        hint = f"[N, groups] for groups of {group}" if group else "one for each row; for several, give group_size"
        raise InvalidProblemError(f"w_scale has shape {w_scale.shape}; expected {(n, groups)}, {hint}")
    scales = View.of(w_scale, col=[0], group=range(1, w_scale.ndim))
    rhs, x = StridedRhs(View.of(w_q, "w", col=[0], depth=[1]), scales, group), _rows(args, "x", k, (n, k))
    return _layer("quantized_matmul", args, x, _activations(x, rhs, activations), rhs, n, epilogue, dtype)


@operation(_describe_quantized, "x", "w_q", "w_scale")
def quantized_matmul(
    x: Array,
    w_q: Array,
    w_scale: Array,
    *,
    group_size: int | None = None,
    activations: Any = None,
    epilogue: str | None = None,
    operands: Operands = None,
    dtype: Any = None,
    out: Array | None = None,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[Array]:
    """`x[..., K] @ (w_q[N, K] * w_scale).T` for a plain int8 or fp8 `w_q`, with the type of `x`.

    `w_scale` is `[N]` or `[N, 1]`, or `[N, groups]` with `group_size` given. `activations` is as in `linear`.
    """
    return Call((x, w_q, w_scale), (group_size, activations, epilogue, dtype), queue, wait_for, config, out, operands)


def _describe_backward(args: Arguments, epilogue: object, dtype: object) -> Gemm:
    rhs: Rhs
    if packed := packed_weight(args, "weight"):
        rhs, n, k = TransposedRhs(*packed), packed[1].n, packed[1].k
    else:
        weight = matrix(args, "weight")
        rhs, (n, k) = StridedRhs(View.of(weight, "w", depth=[0], col=[1])), weight.shape
    dy = _rows(args, "dy", n, (n, k))
    return _layer("linear_backward_input", args, dy, StridedLhs(dy), rhs, k, epilogue, dtype)


@operation(_describe_backward, "dy", "weight")
def linear_backward_input(
    dy: Array,
    weight: Array | PackedWeight,
    *,
    epilogue: str | None = None,
    operands: Operands = None,
    dtype: Any = None,
    out: Array | None = None,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[Array]:
    """`dy[..., N] @ weight[N, K]`: the gradient of `linear` for its input, read straight from the packed form."""
    return Call((dy, weight), (epilogue, dtype), queue, wait_for, config, out, operands)


def _checked(*extents: int) -> tuple[int, int, int, int]:
    batch, m, n, k = extents
    if max(extents) > MAX_EXTENT:
        raise UnsupportedError(f"the product has batch, M, N and K of {extents}; each may be {MAX_EXTENT} at most")
    return batch, m, n, k
