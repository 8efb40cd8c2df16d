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
from clkern.kernels.gemm.staged import Staged
from clkern.kernels.gemm.thin import Thin

_CACHED_WEIGHTS = 1 << 16


@dataclass(frozen=True)
class Gemm(Product):
    def schedules(self, device: Device) -> Sequence[type[Schedule[Any]]]:
        tiled, foreign = (Registers, Staged) if device.is_cpu else (Staged, Registers)
        thin = (Inner, Thin) if Inner.serves(self) else (Thin,)
        if self.m > (Thin.CPU_ROWS if device.is_cpu and self.rhs.is_direct else FEW_ROWS):
            return (tiled, *thin, foreign)
        if device.is_cpu and not self.rhs.runs_along_depth and self.n * self.k > _CACHED_WEIGHTS:
            return (tiled, *thin, foreign)  # a thin tile would read a line or two from each page
        return (*thin, tiled, foreign)
