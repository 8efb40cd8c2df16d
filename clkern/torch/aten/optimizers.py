"""The steps of SGD, Adam and AdamW, each as one pass over a parameter and its state, and `GradScaler`'s operators."""

from __future__ import annotations

import math
from functools import cache
from itertools import chain
from typing import Any

import torch
from torch import Tensor

import clkern as ck
from clkern.torch.aten.foreach import evaluate
from clkern.torch.aten.lists import Work, run_on_lists
from clkern.torch.aten.lowerings.table import call
from clkern.torch.compat.private_api import NAME, aten, replace_foreach_step
from clkern.torch.core import refuse_if_recording
from clkern.torch.runtime.memory import drop_packed

_PLAIN = {Tensor, torch.nn.Parameter}


def _can_fuse(lists: list[list[Any]], numbers: list[Any], options: dict[str, Any]) -> bool:
    """Subclasses, a state that is yet to be made and settings in tensors go PyTorch's own way."""
    if options["grad_scale"] is not None or not lists[0]:
        return False
    is_plain = _PLAIN.issuperset(map(type, chain(*lists))) and all(isinstance(n, (int, float)) for n in numbers)
    return is_plain and lists[0][0].device.type == NAME and not torch.is_grad_enabled()


def _gradient(maximize: bool, has_decay: bool) -> str:
    return f"({'-' * maximize}grad{' + decay * param' * has_decay})"


@cache
def _sgd(maximize: bool, has_decay: bool, has_momentum: bool, nesterov: bool) -> Work:
    gradient, numbers = _gradient(maximize, has_decay), ("lr", "decay", "momentum", "rest")
    if not has_momentum:
        return Work(evaluate, ((f"param - lr * {gradient}",), ("param", "grad", *numbers)), 1)
    velocity = f"(momentum * velocity + rest * {gradient})"
    direction = f"({gradient} + momentum * {velocity})" if nesterov else velocity
    return Work(evaluate, ((f"param - lr * {direction}", velocity), ("param", "velocity", "grad", *numbers)), 2)


def _sgd_step(params: Any, grads: Any, velocities: Any, **options: Any) -> bool:
    lr, decay, momentum, dampening = (options[name] for name in ("lr", "weight_decay", "momentum", "dampening"))
    lists = [params, velocities, grads] if momentum else [params, grads]
    if not _can_fuse(lists, [lr, decay, momentum, dampening], options):
        return False
    work = _sgd(bool(options["maximize"]), decay != 0, momentum != 0, options["nesterov"])
    return run_on_lists(work, lists, [lr, decay, momentum, 1 - dampening]) is not None


@cache
def _adam(maximize: bool, adds_decay: bool, amsgrad: bool) -> Work:
    gradient = _gradient(maximize, adds_decay)
    state = {"m": f"(beta1 * m + rest1 * {gradient})", "v": f"(beta2 * v + rest2 * {gradient} * {gradient})"}
    if amsgrad:
        state["largest"] = f"maximum(largest, {state['v']})"
    param = f"kept * param - step_size * ({state['m']} / (sqrt({[*state.values()][-1]}) * correction + eps))"
    numbers = "beta1", "rest1", "beta2", "rest2", "eps", "decay", "kept", "step_size", "correction"
    return Work(evaluate, ((param, *state.values()), ("param", *state, "grad", *numbers)), 1 + len(state))


def _adam_step(params: Any, grads: Any, firsts: Any, seconds: Any, largest: Any, steps: Any, **options: Any) -> bool:
    lr, beta1, beta2, eps, decay = settings = [
        options[name] for name in ("lr", "beta1", "beta2", "eps", "weight_decay")
    ]
    lists = [params, firsts, seconds, *[largest] * options["amsgrad"], grads]
    if options["capturable"] or options["differentiable"] or not _can_fuse(lists, settings, options):
        return False
    refuse_if_recording("Adam counts its steps on the host, which a graph cannot record; use fused=True")
    counts, is_decoupled = [step.item() + 1 for step in steps], options["decoupled_weight_decay"]
    numbers = [beta1, 1 - beta1, beta2, 1 - beta2, eps, decay, 1 - lr * decay * is_decoupled]
    numbers += [lr / (1 - beta1**n) for n in counts], [1 / math.sqrt(1 - beta2**n) for n in counts]
    work = _adam(bool(options["maximize"]), decay != 0 and not is_decoupled, bool(options["amsgrad"]))
    if run_on_lists(work, lists, numbers) is None:
        return False
    torch._foreach_add_(steps, torch.tensor(1.0, device="cpu"), alpha=1.0)
    return True


def _counted_step(
    betas: Any, eps: float, decay: float, param: Any, m: Any, v: Any, grad: Any, *step_and_lr: Any
) -> None:
    step, lr = step_and_lr
    call(ck.adamw_step, param, grad, m, v, step=step, lr=lr, betas=betas, eps=eps, weight_decay=decay)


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
        work = Work(_counted_step, ((options["beta1"], options["beta2"]), options["eps"], decay), 3)
        lists, numbers = [params, firsts, seconds, grads, steps], []
        if isinstance(lr, Tensor) and not lr.is_cpu:
            lists.append([lr] * len(params))
        else:
            numbers.append(float(lr))
        if run_on_lists(work, lists, numbers) is None:
            for tensors in zip(*lists, strict=True):
                for tensor in tensors[: work.written]:
                    drop_packed(tensor)
                work.launch(*work.settings, *tensors, *numbers)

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


FUSED_STEPS = {
    getattr(packet, overload): _fused_step(is_decoupled=packet is aten._fused_adamw_)
    for packet in (aten._fused_adamw_, aten._fused_adam_)
    for overload in ("default", "tensor_lr")
}
KERNELS = {
    aten._amp_foreach_non_finite_check_and_unscale_.default: _unscale,
    aten._amp_update_scale_.default: _update_scale,
}


def install() -> None:
    replace_foreach_step("sgd", _sgd_step)
    replace_foreach_step("adam", _adam_step)
