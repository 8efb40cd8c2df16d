"""Operators that PyTorch would take apart above autograd, before a fused kernel could see them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch

from clkern.torch.aten.tensors import is_computed
from clkern.torch.compat.private_api import (
    Op,
    aten,
    composite_kernel,
    is_transformed,
    library,
    own_library,
    untraced,
)

own = torch.ops.clkern
_MEAN = 1


def is_fusable(first: torch.Tensor, *others: torch.Tensor) -> bool:
    """PyTorch's own pieces serve `torch.func`, forward gradients and the odd cases, and raise its errors."""
    if is_transformed() or not (first.is_floating_point() and is_computed(first.dtype, first.device)):
        return False
    has_tangent = any(torch.autograd.forward_ad.unpack_dual(t).tangent is not None for t in (first, *others))
    return not has_tangent and all(tensor.numel() and tensor.device == first.device for tensor in (first, *others))


def _attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    mask: torch.Tensor | None = None,
    dropout: float = 0.0,
    causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> torch.Tensor:
    masks = [] if mask is None else [mask]
    if (
        is_fusable(q, k, v, *masks)
        and q.dtype == k.dtype == v.dtype
        and 3 <= q.ndim == k.ndim == v.ndim
        and (q.shape[:-3], q.shape[-1], k.shape[:-1]) == (k.shape[:-3], k.shape[-1], v.shape[:-1])
        and (q.shape[-3] == k.shape[-3] or (enable_gqa and q.shape[-3] % k.shape[-3] == 0))
        and not dropout
        and (not causal or (mask is None and q.shape[-2] <= k.shape[-2]))
        and (mask is None or _is_mask(mask, q, k))
    ):
        if causal and (count := q.shape[-2]) < k.shape[-2]:  # PyTorch puts the first query at the first key
            k, v = k[..., :count, :], v[..., :count, :]
        return own.attention.default(q, k, v, mask, causal, scale)[0]
    pieces = composite_kernel(aten.scaled_dot_product_attention.default)
    return pieces(q, k, v, mask, dropout, causal, scale=scale, enable_gqa=enable_gqa)


def _is_mask(mask: torch.Tensor, q: torch.Tensor, k: torch.Tensor) -> bool:
    scores = (*q.shape[:-1], k.shape[-2])
    fits = all(size == 1 or size == full for size, full in zip(mask.shape[::-1], scores[::-1], strict=False))
    return fits and 2 <= mask.ndim <= q.ndim and mask.dtype in (torch.bool, torch.float32, q.dtype)


def _save_attention(ctx: Any, inputs: tuple[Any, ...], output: tuple[torch.Tensor, ...]) -> None:
    ctx.save_for_backward(*inputs[:4], *output)
    ctx.options = inputs[4:]
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def _attention_gradients(ctx: Any, dy: torch.Tensor | None, _: None) -> tuple[Any, ...]:
    if dy is None:
        return (None,) * 6
    (q, k, v, mask, y, lse), (causal, scale) = ctx.saved_tensors, ctx.options
    if torch.is_grad_enabled():  # for a gradient of the gradient
        q, k, v = (tensor.view_as(tensor) for tensor in (q, k, v))  # each its own, even if they are one tensor
        pieces = composite_kernel(aten.scaled_dot_product_attention.default)
        again = pieces(q, k, v, mask, 0.0, causal, scale=scale, enable_gqa=True)
        needed = [tensor for tensor, needs in zip((q, k, v, mask), ctx.needs_input_grad, strict=False) if needs]
        found = iter(torch.autograd.grad(again, needed, dy, create_graph=True))
        return tuple(next(found) if needs else None for needs in ctx.needs_input_grad)
    mask_grad = ctx.needs_input_grad[3]
    *gradients, dmask = own.attention_backward.default(dy, q, k, v, y, lse, mask, causal, scale, mask_grad)
    return *gradients, dmask if mask_grad else None, None, None


def _cross_entropy(
    logits: torch.Tensor,
    labels: torch.Tensor,
    weight: torch.Tensor | None = None,
    reduction: int = _MEAN,
    ignored: int = -100,
    smoothing: float = 0.0,
) -> torch.Tensor:
    if (
        weight is None
        and (reduction, smoothing) == (_MEAN, 0.0)
        and logits.requires_grad
        and torch.is_grad_enabled()
        and is_fusable(logits, labels)
        and (logits.ndim, labels.shape, labels.dtype) == (2, logits.shape[:1], torch.int64)
    ):
        return own.cross_entropy.default(logits, labels, ignored)[0]
    return composite_kernel(aten.cross_entropy_loss.default)(logits, labels, weight, reduction, ignored, smoothing)


def _save_cross_entropy(ctx: Any, inputs: tuple[Any, ...], output: tuple[torch.Tensor, ...]) -> None:
    ctx.save_for_backward(*inputs[:2], output[1])
    ctx.ignored = inputs[2]
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def _cross_entropy_gradients(ctx: Any, dloss: torch.Tensor | None, _: None) -> tuple[Any, ...]:
    logits, labels, dlogits = ctx.saved_tensors
    if dloss is None:
        return None, None, None
    if torch.is_grad_enabled():  # for a gradient of the gradient
        again = composite_kernel(aten.cross_entropy_loss.default)(logits, labels, None, _MEAN, ctx.ignored)
        return *torch.autograd.grad(again, logits, dloss, create_graph=True), None, None
    return torch.mul(dlogits, dloss).to(logits.dtype), None, None


_KERNELS: dict[Op, Callable[..., Any]] = {
    aten.scaled_dot_product_attention.default: _attention,
    aten.cross_entropy_loss.default: _cross_entropy,
}


def register() -> None:
    register_autograd = torch.library.register_autograd
    register_autograd(own.attention.default, _attention_gradients, setup_context=_save_attention, lib=own_library)
    register_autograd(
        own.cross_entropy.default, _cross_entropy_gradients, setup_context=_save_cross_entropy, lib=own_library
    )
    catch({op: untraced(kernel) for op, kernel in _KERNELS.items()})


def catch(kernels: Mapping[Op, Callable[..., Any]]) -> None:
    for op, kernel in kernels.items():
        for key in ("AutogradPrivateUse1", "PrivateUse1"):  # inference mode skips the first
            library.impl(op, kernel, key)
