"""A mixture of experts: `expert_linear` and `expert_linear_backward_input`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from pyopencl.array import Array

from clkern.calls.call import Call, Config, Events, Operands, Queue
from clkern.calls.dispatch import operation
from clkern.dtypes import FLOAT32, FLOATS, INTEGERS, accumulator
from clkern.errors import InvalidProblemError
from clkern.expr.nodes import Input
from clkern.formats.panels import PackedLayout
from clkern.kernels.gemm.experts import Experts
from clkern.kernels.gemm.gemm import Gemm
from clkern.kernels.gemm.rhs import PackedRhs, Rhs, StridedRhs, TransposedRhs
from clkern.kernels.gemm.routing import Routing
from clkern.kernels.view import View
from clkern.layout import Shape, Tensor
from clkern.ops.checks.common import OutOfRange, is_checked, require_lengths, shaped
from clkern.ops.checks.expressions import combined, epilogue_formula
from clkern.ops.products import _activations, _checked
from clkern.runtime.arguments import Arguments
from clkern.weights.weight import PackedWeight, packed_input


def _stack(args: Arguments) -> tuple[Tensor, PackedLayout | None, Shape]:
    """The memory of `weight`, its layout if it is packed, and its shape."""
    stack, layout = packed_input(args, "weight") or (args.tensor("weight", FLOATS), None)
    shape = layout.shape if layout else stack.shape
    if len(shape) != 3 or not shape[0]:
        raise InvalidProblemError(f"weight has shape {shape}; expected [E, N, K], a stack of one expert or more")
    require_lengths(stack, experts=shape[0])
    return stack, layout, shape


def _routed_rows(args: Arguments, name: str, k: int, stack: Tensor, out_of_range: object) -> tuple[View, Routing]:
    """The input `name` as rows of `k` elements, and how `experts` routes them."""
    x, experts = args.tensor(name, FLOATS), args.tensor("experts", INTEGERS)
    if not experts.ndim:
        raise InvalidProblemError("experts has shape (); expected [..., k], the experts that each token chose")
    own, shared = (*experts.shape, k), (*experts.shape[:-1], 1, k)
    if x.shape not in (own, shared):
        raise InvalidProblemError(
            f"{name} has shape {x.shape}; expected {own} or {shared} for experts of shape {experts.shape} "
            f"and a weight that takes rows of {k}"
        )
    repeats = 1 if x.shape == own else experts.shape[-1]
    routing = Routing(View.of(experts, pair=range(experts.ndim)), stack, repeats, is_checked(out_of_range))
    return View.of(x, "x", row=range(experts.ndim), depth=[experts.ndim]), routing


def _mixture(
    args: Arguments, x: View, routing: Routing, rhs: Rhs, n: int, activations: object, epilogue: object, dtype: object
) -> Experts:
    """Each pair's row of `x` times `n` columns, plus the input `bias` if the op has one, through the epilogue."""
    experts, bias = routing.experts.tensor, None
    if "bias" in args.inputs and args.optional("bias"):
        bias = shaped(args, "bias", (routing.count, n), "[E, N]")
    out = args.result((*experts.shape, n), args.asked_type(dtype, FLOATS) or x.type)
    sums = accumulator(x.type, rhs.format.element or FLOAT32, out.type)
    formula = epilogue_formula(args, epilogue, combined("+", Input("y", sums), bias), out)
    fusion = formula.along(row=range(experts.ndim), col=[experts.ndim])
    if bias:
        fusion = replace(fusion, sources=(View.of(bias, expert=[0], col=[1]), *fusion.sources))
    extents, lhs = _checked(1, routing.pairs, n, x.size("depth")), _activations(x, rhs, activations)
    product = Gemm(args.op_name, *extents, lhs, rhs, fusion, sums, rows_are_tokens=True)
    return Experts(product, routing, tokens=experts.extent(range(experts.ndim - 1)))


def _describe_forward(args: Arguments, out_of_range: object, *options: object) -> Experts:
    stack, layout, (_, n, k) = _stack(args)
    rhs = PackedRhs(stack, layout) if layout else StridedRhs(View.of(stack, "w", col=[1], depth=[2]))
    return _mixture(args, *_routed_rows(args, "x", k, stack, out_of_range), rhs, n, *options)


@operation(_describe_forward, "x", "weight", "experts", "bias")
def expert_linear(
    x: Array,
    weight: Array | PackedWeight,
    experts: Array,
    bias: Array | None = None,
    *,
    activations: Any = None,
    out_of_range: OutOfRange = "raise",
    epilogue: str | None = None,
    operands: Operands = None,
    dtype: Any = None,
    out: Array | None = None,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[Array]:
    """`y[..., j, :] = x[..., j, :] @ weight[e].T + bias[e]` with `e = experts[..., j]`, in the type of `x`.

    `weight` is [E, N, K], an array or a PackedWeight. `x` is [..., k, K], or [..., 1, K] for one row that all of a
    token's experts take. `activations` and `epilogue` are as in `linear`. For an id outside 0 to E - 1, `y` is NaN,
    and the next wait raises an error unless `out_of_range` is "ignore".

    `experts[..., k]` has any integer type, and may name an expert twice for one token. `bias` is `[E, N]`.
    """
    options = out_of_range, activations, epilogue, dtype
    return Call((x, weight, experts, bias), options, queue, wait_for, config, out, operands)


def _describe_backward(args: Arguments, out_of_range: object, *options: object) -> Experts:
    stack, layout, (_, n, k) = _stack(args)
    rhs = TransposedRhs(stack, layout) if layout else StridedRhs(View.of(stack, "w", depth=[1], col=[2]))
    return _mixture(args, *_routed_rows(args, "dy", n, stack, out_of_range), rhs, k, None, *options)


@operation(_describe_backward, "dy", "weight", "experts")
def expert_linear_backward_input(
    dy: Array,
    weight: Array | PackedWeight,
    experts: Array,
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
    """`dy[..., j, :] @ weight[experts[..., j]]`, as [..., k, K]: the gradient of `expert_linear` for its input.

    Where a token's experts shared one row of `x`, its gradient is the sum over j.
    """
    return Call((dy, weight, experts), (out_of_range, epilogue, dtype), queue, wait_for, config, out, operands)
