"""A product, with the heuristic that ranks its schedules."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from clkern.device import Device
from clkern.dtypes import FLOAT16, FLOAT32
from clkern.kernels.base import ScheduleKind
from clkern.kernels.gemm.amx import Amx
from clkern.kernels.gemm.direct import Direct
from clkern.kernels.gemm.inner import Inner
from clkern.kernels.gemm.mma import Mma
from clkern.kernels.gemm.problem import FEW_ROWS, Product
from clkern.kernels.gemm.registers import Registers, reads_in_place
from clkern.kernels.gemm.split import LEAST_K, SplitK
from clkern.kernels.gemm.staged import Staged
from clkern.kernels.gemm.thin import Thin
from clkern.kernels.occupancy import groups_wanted

_CACHED_WEIGHTS = 1 << 16  # elements that stay in a CPU's cache in any order of reading
_THIN_VECTORS = 2  # the fewest that a GEMV tile spans


@dataclass(frozen=True)
class Gemm(Product):
    def schedules(self, device: Device) -> Sequence[ScheduleKind]:
        others = self._schedules_with_splits(device)
        if not Amx.serves(self, device):
            return others
        return (Amx, *others) if self.m > FEW_ROWS else (*others, Amx)

    def _schedules_with_splits(self, device: Device) -> Sequence[ScheduleKind]:
        unsplit = self.unsplit_schedules(device)
        if self.padded_k < LEAST_K:
            return unsplit
        first, *others = map(SplitK, unsplit[:-1])  # the last is meant for the other class of device
        if first.default(self, device).pays(self, device):
            return (first, *unsplit, *others)
        return (*unsplit, first, *others)

    def in_half(self) -> Gemm:
        """With few rows, reading the weights takes the time."""
        has_halves = self.lhs.element is self.rhs.format.element is FLOAT16 and self.accumulator is FLOAT32
        return replace(self, arithmetic=FLOAT16) if has_halves and self.m > FEW_ROWS else self

    def unsplit_schedules(self, device: Device) -> Sequence[Any]:
        thin = (Inner, Thin) if Inner.serves(self) else (Thin,)
        if device.is_cpu:
            return (Registers, *thin, Staged) if self._is_worth_blocking(device) else (*thin, Registers, Staged)
        tiled: list[Any] = [Mma, Staged] if Mma.fragment(self, device) else [Staged]
        if Direct.serves(self):
            tiled.insert(0 if Direct.suits(self, device) else len(tiled), Direct)
        return (*tiled, *thin, Registers) if self._is_worth_staging(device) else (*thin, *tiled, Registers)

    def _is_worth_blocking(self, device: Device) -> bool:
        if self.m > (Thin.CPU_ROWS if reads_in_place(self.rhs) else FEW_ROWS):
            return True
        # Walking down wide row-major weights, a GEMV tile would read only a cache line or two from each page.
        is_wide = self.n > _THIN_VECTORS * device.vector_width and self.n * self.k > _CACHED_WEIGHTS
        return is_wide and self.rhs.memory_order == "row_major"

    def _is_worth_staging(self, device: Device) -> bool:
        """Small products do better under the GEMV schedules, which pack several outputs into one work-group."""
        if self.m <= FEW_ROWS:
            return False
        staged = Staged.default(self, device)
        fills = self.padded_k >= LEAST_K or self.groups(*staged.block) >= groups_wanted(device, self.work)
        return fills and staged.group_size >= device.warp_width
