"""Attention and its gradients by FlashAttention's method, so that no schedule ever holds all T x S scores.

On a CPU, `registers` serves prefill and `thin` decoding. On a GPU, `direct` serves decoding, and `staged` prefill,
or `mma` on tensor cores.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from clkern.device import Device
from clkern.kernels.attention.backward import Backward
from clkern.kernels.attention.direct import Direct
from clkern.kernels.attention.forward import Forward
from clkern.kernels.attention.mma import Mma
from clkern.kernels.attention.problem import FEW_ROWS
from clkern.kernels.attention.registers import Registers, RegistersBackward
from clkern.kernels.attention.staged import Staged, StagedBackward
from clkern.kernels.attention.thin import Thin
from clkern.kernels.base import Schedule


@dataclass(frozen=True)
class Attention(Forward):
    def schedules(self, device: Device) -> Sequence[type[Schedule[Any]]]:
        is_few = self.rows <= FEW_ROWS
        if device.is_cpu:
            return (Thin, Registers, Staged) if is_few else (Registers, Thin, Staged)
        mma = [Mma] if Mma.fragment(self, device) else []
        return (Direct, Staged, *mma, Thin) if is_few else (*mma, Staged, Direct, Thin)


@dataclass(frozen=True)
class AttentionBackward(Backward):
    def schedules(self, device: Device) -> Sequence[type[Schedule[Any]]]:
        return (RegistersBackward, StagedBackward) if device.is_cpu else (StagedBackward,)
