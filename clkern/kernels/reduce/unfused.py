"""The schedule that the tuner checks the others against, and the last resort."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from clkern.device import Device
from clkern.kernels.base import Schedule
from clkern.kernels.launch import Launch
from clkern.kernels.reduce.passes import unfused
from clkern.kernels.reduce.problem import Chain
from clkern.kernels.reduce.reduction import Reduction


@dataclass(frozen=True)
class Unfused(Schedule[Chain]):
    """Runs every expression in a launch of its own. That is slow and needs workspace, but keeps kernels small."""

    name = "unfused"

    @classmethod
    def default(cls, problem: Chain, device: Device) -> Unfused:
        return cls()

    @classmethod
    def candidates(cls, problem: Chain, device: Device) -> Iterable[Unfused]:
        return ()

    def lower(self, problem: Chain, device: Device) -> list[Launch]:
        steps = (part for s in problem.steps for part in (unfused(s) if isinstance(s, Reduction) else [s]))
        return [launch for step in steps for launch in problem.untuned(step, problem.label, device)]
