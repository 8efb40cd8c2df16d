"""A product with its schedules."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from clkern.device import Device
from clkern.kernels.base import Schedule
from clkern.kernels.gemm.inner import Inner
from clkern.kernels.gemm.problem import FEW_ROWS, Product
from clkern.kernels.gemm.registers import Registers
from clkern.kernels.gemm.split import LEAST_K, SPLITS
from clkern.kernels.gemm.staged import Staged
from clkern.kernels.gemm.thin import Thin
from clkern.kernels.occupancy import groups_wanted

_CACHED_WEIGHTS = 1 << 16
_THIN_VECTORS = 2  # any thin tile spans so many


@dataclass(frozen=True)
class Gemm(Product):
    def schedules(self, device: Device) -> Sequence[type[Schedule[Any]]]:
        wholes = self._whole_schedules(device)
        if self.padded_k < LEAST_K:
            return wholes
        first, *others = (SPLITS[whole] for whole in wholes[:-1])  # the last is at home on the other class of device
        if first.default(self, device).pays(self, device):
            return (first, *wholes, *others)
        return (*wholes, first, *others)

    def _whole_schedules(self, device: Device) -> Sequence[type[Schedule[Product]]]:
        tiled, foreign = (Registers, Staged) if device.is_cpu else (Staged, Registers)
        thin = (Inner, Thin) if Inner.serves(self) else (Thin,)
        if not device.is_cpu and self.m > FEW_ROWS and not self._is_worth_staging(device):
            return (*thin, tiled, foreign)
        if self.m > (Thin.CPU_ROWS if device.is_cpu and self.rhs.is_direct else FEW_ROWS):
            return (tiled, *thin, foreign)
        is_wide = self.n > _THIN_VECTORS * device.vector_width and self.n * self.k > _CACHED_WEIGHTS
        if device.is_cpu and not self.rhs.runs_along_depth and is_wide:
            return (tiled, *thin, foreign)  # a thin tile would read a line or two from each page
        return (*thin, tiled, foreign)

    def _is_worth_staging(self, device: Device) -> bool:
        """The thin schedules put several small outputs in one work-group, and share a short K among its items."""
        staged = Staged.default(self, device)
        fills = self.padded_k >= LEAST_K or self.groups(*staged.block) >= groups_wanted(device, self.work)
        return fills and staged.group_size >= device.warp_width
