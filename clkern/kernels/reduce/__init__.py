"""Reductions. `reduce`, softmax, the norms and cross entropy are all chains of them, under the same schedules."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from clkern.device import Device
from clkern.expr.nodes import walk
from clkern.kernels.base import Schedule, why_not
from clkern.kernels.elementwise import Elementwise
from clkern.kernels.launch import Launch
from clkern.kernels.reduce.direction import prefers_across
from clkern.kernels.reduce.fused import Fused
from clkern.kernels.reduce.group import Group
from clkern.kernels.reduce.item import Item
from clkern.kernels.reduce.passes import Unfused
from clkern.kernels.reduce.problem import Chain
from clkern.kernels.reduce.reduction import POSITION, Reduction, Step
from clkern.kernels.reduce.sub_group import SubGroup


@dataclass(frozen=True)
class Reductions(Chain):
    def schedules(self, device: Device) -> Sequence[type[Schedule[Any]]]:
        fused = _fused_schedules(self.main, device)
        # Only a reduction's kernel knows an element's position.
        return fused if POSITION in walk(self.main.sweep.roots) else (*fused, Unfused)

    def reference(self, device: Device) -> Schedule[Any] | None:
        if Unfused not in self.schedules(device) or why_not(self, Unfused(), device):
            return None
        tensors = (pointer.tensor for launch in Unfused().lower(self, device) for pointer in launch.pointers)
        fits = all(tensor.span[1] * tensor.type.size <= device.max_allocation for tensor in tensors)
        return Unfused() if fits else None

    def untuned(self, step: Step, name: str, device: Device) -> list[Launch]:
        if not isinstance(step, Reduction):
            return Elementwise(self.op, (step,)).untuned(device)
        across = prefers_across(step, device)
        launches = _fused_schedules(step, device)[0].suited(step, device, across).launches(self, step, name, device)
        if any(launch.why_not(device) for launch in launches):
            return Item.suited(step, device, across).launches(self, step, name, device)
        return launches


def _fused_schedules(reduction: Reduction, device: Device) -> Sequence[type[Fused]]:
    """The heuristic's favourite first."""
    sub_group = [SubGroup] if device.sub_group_extension else []
    alone = device.is_cpu or Group.suited(reduction, device, prefers_across(reduction, device)).team == 1
    return (Item, Group, *sub_group) if alone else (Group, Item, *sub_group)
