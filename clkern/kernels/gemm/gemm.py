"""A product with its three schedules."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from clkern.device import Device
from clkern.kernels.base import Schedule
from clkern.kernels.gemm.problem import FEW_ROWS, Product
from clkern.kernels.gemm.registers import Registers
from clkern.kernels.gemm.staged import Staged
from clkern.kernels.gemm.thin import Thin


@dataclass(frozen=True)
class Gemm(Product):
    def schedules(self, device: Device) -> Sequence[type[Schedule[Any]]]:
        if not device.is_cpu:
            return (Thin, Staged, Registers) if self.m <= FEW_ROWS else (Staged, Thin, Registers)
        return (Thin, Registers, Staged) if self.m <= Thin.CPU_ROWS else (Registers, Thin, Staged)
