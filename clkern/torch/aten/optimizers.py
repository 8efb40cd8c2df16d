"""Sends Adam's and AdamW's foreach steps to `adamw_step`: one launch for each parameter in place of nine.

The operators of `GradScaler` are here too.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import clkern as ck
from clkern.torch.aten.tensors import is_computed
from clkern.torch.compat.private_api import (
    NAME,
    adam_foreach_step,
    aten,
    is_dense,
    is_subclass_that_dispatches,
    replace_adam_foreach_step,
    untraced,
)
from clkern.torch.core import refuse_if_recording
from clkern.torch.runtime.memory import array_of, drop_packed

_OTHER_KINDS = ("amsgrad", "has_complex", "maximize", "capturable", "differentiable")


def _suits(tensor: torch.Tensor) -> bool:
    is_plain = tensor.device.type == NAME and not is_subclass_that_dispatches(tensor) and is_dense(tensor)
    return is_plain and tensor.is_floating_point() and is_computed(tensor.dtype, tensor.device)


def _step(params: Any, grads: Any, firsts: Any, seconds: Any, largest: Any, steps: Any, **options: Any) -> None:
    numbers = [options[name] for name in ("lr", "beta1", "beta2", "eps", "weight_decay")]
    if (
        torch.compiler.is_compiling()
        or any(options[name] for name in _OTHER_KINDS)
        or options["grad_scale"] is not None
        or (options["weight_decay"] and not options["decoupled_weight_decay"])
        or not all(isinstance(number, (int, float)) for number in numbers)
        or not (params and all(map(_suits, params + grads + firsts + seconds)))
    ):
        adam_foreach_step(params, grads, firsts, seconds, largest, steps, **options)
        return
    refuse_if_recording("Adam counts its steps on the host, which a graph cannot record; use fused=True")
    torch._foreach_add_(steps, 1)
    _launch(params, grads, firsts, seconds, [int(step) for step in steps], *numbers)
    torch.autograd.graph.increment_version(params + firsts + seconds)


@untraced
def _launch(params: Any, grads: Any, firsts: Any, seconds: Any, steps: Sequence[Any], lr: Any, *numbers: float) -> None:
    beta1, beta2, eps, decay = map(float, numbers)
    for *tensors, step in zip(params, grads, firsts, seconds, steps, strict=True):
        drop_packed(tensors[0])
        ck.adamw_step(*map(array_of, tensors), step=step, lr=lr, betas=(beta1, beta2), eps=eps, weight_decay=decay)


def _fused_step(is_decoupled: bool) -> Any:
    """The kernel behind `fused=True`, whose step counts are on the device."""

    def kernel(params: Any, grads: Any, firsts: Any, seconds: Any, largest: Any, steps: Any, **options: Any) -> None:
        if options["amsgrad"]:
            raise NotImplementedError(f"amsgrad has no fused step on {NAME}; leave out fused=True")
        if options.get("found_inf") is not None and options["found_inf"].item():
            return
        if options.get("grad_scale") is not None:
            torch._foreach_div_(grads, options["grad_scale"])
        lr, decay = options["lr"], options["weight_decay"]
        if options["maximize"]:
            grads = torch._foreach_neg(grads)
        if decay and not is_decoupled:
            grads, decay = torch._foreach_add(grads, params, alpha=decay), 0.0
        lr = array_of(lr) if isinstance(lr, torch.Tensor) and not lr.is_cpu else float(lr)
        counts = [array_of(step) for step in steps]
        _launch(params, grads, firsts, seconds, counts, lr, options["beta1"], options["beta2"], options["eps"], decay)

    return kernel


def _unscale(gradients: list[Tensor], found: Tensor, factor: Tensor) -> None:
    for gradient in gradients:
        found.masked_fill_(~gradient.isfinite().all(), 1)
        gradient.mul_(factor.view(()))


def _update_scale(scale: Tensor, streak: Tensor, found: Tensor, growth: float, backoff: float, interval: int) -> Tensor:
    count, has_overflowed = int(streak) + 1, bool(found)
    if has_overflowed:
        scale.mul_(backoff)
    elif count == interval and (scale * growth).isfinite():
        scale.mul_(growth)
    streak.fill_(0 if has_overflowed or count == interval else count)
    return scale


KERNELS = {
    getattr(packet, overload): _fused_step(is_decoupled=packet is aten._fused_adamw_)
    for packet in (aten._fused_adamw_, aten._fused_adam_)
    for overload in ("default", "tensor_lr")
} | {
    aten._amp_foreach_non_finite_check_and_unscale_.default: _unscale,
    aten._amp_update_scale_.default: _update_scale,
}


def install() -> None:
    replace_adam_foreach_step(_step)
