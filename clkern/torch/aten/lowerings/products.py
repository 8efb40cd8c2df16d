"""Matrix products, and the device's own operators for attention and cross entropy."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

import clkern as ck
from clkern.torch.aten.lowerings.table import blank, call, lowers, require, require_one_type, sum_type
from clkern.torch.compat.private_api import aten, define
from clkern.torch.runtime.checks import in_range


def _product_result(ranks: tuple[int, int], a: Tensor, b: Tensor) -> Tensor:
    require((a.ndim, b.ndim) == ranks and a.shape[:-2] == b.shape[:-2] and a.shape[-1] == b.shape[max(0, b.ndim - 2)])
    require(a.dtype is b.dtype is not torch.bool)
    return blank(a.shape[:-1] + (b.shape[-1:] if b.ndim > 1 else ()), a.dtype)


def _product(out: Tensor, a: Tensor, b: Tensor, epilogue: str | None = None, **operands: Any) -> None:
    if out.is_floating_point():
        call(ck.matmul, a, b, epilogue=epilogue, operands=operands or None, out=out)
    else:
        factors, axis = ({"a": a[..., None], "b": b.unsqueeze(-3)}, -2) if b.ndim > 1 else ({"a": a, "b": b}, -1)
        call(ck.reduce, "sum", "a * b", axis, epilogue=epilogue, operands=factors | operands, out=out)


def _added_product(out: Tensor, bias: Tensor, a: Tensor, b: Tensor, beta: Any, alpha: Any) -> None:
    require_one_type(bias, a)
    number = float if out.is_floating_point() else int
    if (beta, alpha, b.ndim, bias.shape, number) == (1, 1, 2, b.shape[1:], float):
        call(ck.linear, a, b.t(), bias, out=out)
    elif beta == 0:  # even a NaN in the bias is ignored
        _product(out, a, b, "alpha * y", alpha=number(alpha))
    else:
        _product(out, a, b, "alpha * y + beta * bias", alpha=number(alpha), beta=number(beta), bias=bias)


def _add_rows(plain: Any, added: Any, ranks: tuple[int, int]) -> None:
    def added_result(bias: Tensor, a: Tensor, b: Tensor, *factors: Any) -> Tensor:
        result = _product_result(ranks, a, b)
        bias.expand(result.shape)
        return result

    lowers(plain, results=lambda a, b: _product_result(ranks, a, b))(_product)
    if added:
        lowers(added, results=added_result)(_added_product)


_add_rows(aten.mm.default, aten.addmm.default, (2, 2))
_add_rows(aten.bmm.default, aten.baddbmm.default, (3, 3))
_add_rows(aten.mv.default, aten.addmv.default, (2, 1))
_add_rows(aten.dot.default, None, (1, 1))
_add_rows(aten.vdot.default, None, (1, 1))


def _attention_results(q: Tensor, k: Tensor, v: Tensor, *options: Any) -> tuple[Tensor, Tensor]:
    """The result lies as `q` does, so that joining its heads again is a view."""
    y = torch.empty_like(q) if q.shape[-1] == v.shape[-1] else q.new_empty(*q.shape[:-1], v.shape[-1])
    return y, q.new_empty(q.shape[:-1], dtype=sum_type(q.dtype))


def _attention_gradients(dy: Tensor, q: Tensor, k: Tensor, v: Tensor, *others: Any) -> tuple[Tensor, ...]:
    *_, mask, _, _, mask_grad = others
    return *map(torch.empty_like, (q, k, v)), mask.new_empty(mask.shape) if mask_grad else q.new_empty(0)


attention = define(
    "attention(Tensor q, Tensor k, Tensor v, Tensor? mask, bool causal, float? scale) -> (Tensor, Tensor)",
    _attention_results,
)
attention_backward = define(
    "attention_backward(Tensor dy, Tensor q, Tensor k, Tensor v, Tensor y, Tensor lse, Tensor? mask, bool causal, "
    "float? scale, bool mask_grad) -> (Tensor, Tensor, Tensor, Tensor)",
    _attention_gradients,
)
# The second result is the gradient. It has 32 bits, or its small elements would be gone before a loss scale lifts them.
cross_entropy = define(
    "cross_entropy(Tensor logits, Tensor labels, int ignored) -> (Tensor, Tensor)",
    lambda logits, *others: (logits.new_empty(()), logits.new_empty(logits.shape, dtype=sum_type(logits.dtype))),
)


@lowers(attention)
def _attention(outs: Any, q: Tensor, k: Tensor, v: Tensor, mask: Any, causal: bool, scale: Any) -> None:
    call(ck.attention, q, k, v, mask=mask, causal=causal, scale=scale, return_stats=True, out=outs)


@lowers(attention_backward)
def _attention_backward(outs: Any, *inputs: Any) -> None:
    *tensors, mask, causal, scale, mask_grad = inputs
    outs = outs if mask_grad else outs[:3]
    call(ck.attention_backward, *tensors, mask=mask, causal=causal, scale=scale, mask_grad=mask_grad, out=outs)


@lowers(cross_entropy, check=lambda logits, labels, ignored: _require_labels(labels, logits.shape[1], ignored))
def _cross_entropy(outs: Any, logits: Tensor, labels: Tensor, ignored: int) -> None:
    call(ck.cross_entropy, logits, labels.masked_fill(labels == ignored, -1), out_of_range="ignore", out=outs)


def _require_labels(labels: Tensor, classes: int, ignored: int) -> bool:
    if not in_range(labels, 0, classes, but=ignored):
        raise IndexError(
            f"Target {labels[((labels < 0) | (labels >= classes)) & (labels != ignored)][0]} is out of bounds."
        )
    return True
