"""Each output belongs to one sub-group, which waits for no other."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from clkern.device import Device
from clkern.kernels.base import option
from clkern.kernels.reduce.direction import vector_axes
from clkern.kernels.reduce.fused import Fused, candidate_widths, gpu_splits, suited_width
from clkern.kernels.reduce.problem import Chain
from clkern.kernels.reduce.reduction import Reduction


@dataclass(frozen=True)
class SubGroup(Fused):
    name = "sub_group"

    vectors: str = option("along")

    @property
    def team_size(self) -> int:
        return 0

    @classmethod
    def suited(cls, reduction: Reduction, device: Device, across: bool) -> SubGroup:
        width = suited_width(reduction, device, vector_axes(reduction, across=False))
        (local_size,) = device.fit_group(16 if device.is_cpu else 128)
        return cls("along", width, 4, gpu_splits(reduction, device, False, width, 32, local_size), local_size)

    @classmethod
    def candidates(cls, problem: Chain, device: Device) -> Iterable[SubGroup]:
        base = cls.default(problem, device)
        yield from base.varied(splits=base._other_splits())
        yield from base.varied(width=candidate_widths(problem, device), local_size=(32, 64, 128, 256))
