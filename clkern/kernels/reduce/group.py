"""Each output belongs to a team within a work-group: the GPUs' schedule."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from clkern.device import Device
from clkern.kernels.base import GROUP_SIZES, option
from clkern.kernels.reduce.direction import first_pass_across, vector_axes
from clkern.kernels.reduce.fused import Fused, candidate_widths, gpu_splits, suited_width
from clkern.kernels.reduce.problem import Chain
from clkern.kernels.reduce.reduction import Reduction
from clkern.layout import ceil_div, next_power_of_two


@dataclass(frozen=True)
class Group(Fused):
    name = "group"

    team: int = option(*GROUP_SIZES)  # items that share an output; a work-group holds one team or several

    @property
    def team_size(self) -> int:
        return self.team

    @classmethod
    def suited(cls, reduction: Reduction, device: Device, across: bool) -> Group:
        axes = vector_axes(reduction, across)
        width = suited_width(reduction, device, axes)
        (local_size,) = device.fit_group(16 if device.is_cpu else 256)
        if across:
            abreast = min(16, next_power_of_two(ceil_div(reduction.extent(axes), width)))
            team = min(max(1, local_size // abreast), _team(first_pass_across(reduction).size))
        else:
            team = min(local_size, _team(ceil_div(reduction.size, width)))
        splits = gpu_splits(reduction, device, across, width, team, local_size)
        return cls("across" if across else "along", width, 4, splits, local_size, team)

    @classmethod
    def candidates(cls, problem: Chain, device: Device) -> Iterable[Group]:
        for across in (False, True):
            base = cls.suited(problem.main, device, across)
            yield from base.varied(splits=base._other_splits())
            if not device.is_cpu:
                yield from base.varied(width=candidate_widths(problem, device), unroll=(2, 4, 8))
                yield from base.varied(local_size=(64, 128, 256, 512), team=(4, 16, 32, 64, 128, 256, 512))

    def why_not(self, problem: Chain, device: Device) -> str | None:
        if self.team > self.local_size:
            return f"team is {self.team}; expected at most local_size, {self.local_size}"
        return None


def _team(steps: int) -> int:
    return next_power_of_two(ceil_div(steps, 4))
