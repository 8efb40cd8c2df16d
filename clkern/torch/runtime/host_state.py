"""Refuses to capture or replay an optimizer's step that depends on what the host keeps, since a graph freezes that."""

from __future__ import annotations

from typing import Any

import torch
from torch.optim import Optimizer, lr_scheduler
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from clkern.torch.compat.private_api import NAME
from clkern.torch.core import CaptureError, current_recorder, refuse_if_recording, watch


def _is_on_device(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.device.type == NAME


def _is_captured(optimizer: Optimizer) -> bool:
    if torch.compiler.is_compiling() or not current_recorder():
        return False
    return any(_is_on_device(parameter) for group in optimizer.param_groups for parameter in group["params"])


def _frozen(optimizer: Optimizer) -> dict[tuple[int, str], Any]:
    """The settings and the state, by their group or parameter. A tensor of the device stands for its memory."""

    def seen(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return (NAME, value.data_ptr()) if _is_on_device(value) else value.tolist()
        return [*map(seen, value)] if isinstance(value, (list, tuple)) else value

    owners = [*optimizer.param_groups, *optimizer.state.values()]
    return {(n, name): seen(value) for n, owner in enumerate(owners) for name, value in owner.items()}


def _before_step(optimizer: Optimizer, *arguments: Any) -> None:
    if not _is_captured(optimizer):
        return
    kind, frozen = type(optimizer).__name__, _frozen(optimizer)
    for name, value in (item for state in optimizer.state.values() for item in state.items()):
        if value is not None and not _is_on_device(value):
            refuse_if_recording(
                f"{kind} keeps {name!r} on the host, where no replay would change it; "
                "make the optimizer with fused=True or capturable=True"
            )

    def refuse_changes() -> None:
        if (current := _frozen(optimizer)) != frozen:
            name = next(key[1] for key in current | frozen if current.get(key) != frozen.get(key))
            raise CaptureError(
                f"{name!r} of {kind} is not what it was when the capture's step began, and a graph holds that fixed. "
                "Take one step before the capture, and keep a learning rate that changes in a tensor on the device"
            )

    recorder = current_recorder()
    assert recorder
    recorder.recording.actions[optimizer] = refuse_changes


def _after_step(optimizer: Optimizer, *arguments: Any) -> None:
    """A first step makes its state, and each replay would make it again."""
    if _is_captured(optimizer) and (recorder := current_recorder()):
        recorder.recording.actions[optimizer]()


def _before_schedule(scheduler: Any, *args: Any, **kwargs: Any) -> None:
    refuse_if_recording(f"{type(scheduler).__name__} counts on the host; step it between replays, outside capture")


def install() -> None:
    register_optimizer_step_pre_hook(_before_step)
    register_optimizer_step_post_hook(_after_step)
    for kind in vars(lr_scheduler).values():
        if isinstance(kind, type) and issubclass(kind, lr_scheduler.LRScheduler) and "step" in vars(kind):
            watch(kind, "step", _before_schedule)
