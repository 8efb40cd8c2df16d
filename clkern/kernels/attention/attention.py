"""The attention problem, and which schedule suits it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from clkern.device import Device
from clkern.kernels.attention.heads import FEW_ROWS, Heads
from clkern.kernels.attention.registers import Registers
from clkern.kernels.attention.staged import Staged
from clkern.kernels.attention.thin import Thin
from clkern.kernels.base import Schedule


@dataclass(frozen=True)
class Attention(Heads):
    def schedules(self, device: Device) -> Sequence[type[Schedule[Any]]]:
        if not device.is_cpu:
            return Staged, Thin
        return (Thin, Registers, Staged) if self.rows <= FEW_ROWS else (Registers, Thin, Staged)
