"""Attention and its gradients by FlashAttention's method, so that no schedule ever holds all T x S scores.

On a CPU, `registers` serves prefill and `thin` decoding. On a GPU, `direct` serves decoding, and `staged` prefill,
or `mma` on tensor cores.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from clkern.device import Device
from clkern.dtypes import FLOAT16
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
    @property
    def kind(self) -> Mapping[str, str | int | bool]:
        return {**super().kind, **self._rounding}

    def precision(self, schedule: Schedule[Any]) -> dict[str, Any]:
        return super().precision(schedule) | (self._rounding if isinstance(schedule, Mma) else {})

    def gains_from_half(self, device: Device) -> bool:
        """Whether that opens the way to a matrix unit, for a prompt."""
        return self.rows > FEW_ROWS and not Mma.fragment(self, device) and bool(Mma.fragment(self.in_half(), device))

    def in_half(self) -> Attention:
        return replace(self, arithmetic=FLOAT16)

    def schedules(self, device: Device) -> Sequence[type[Schedule[Any]]]:
        is_few = self.rows <= FEW_ROWS
        if device.is_cpu:
            return (Thin, Registers, Staged) if is_few else (Registers, Thin, Staged)
        mma = [Mma] if Mma.fragment(self, device) else []
        return (Direct, Staged, *mma, Thin) if is_few else (*mma, Staged, Direct, Thin)

    @property
    def _rounding(self) -> dict[str, str]:
        return {"arithmetic": FLOAT16.name} if self.arithmetic is FLOAT16 else {}


@dataclass(frozen=True)
class AttentionBackward(Backward):
    def schedules(self, device: Device) -> Sequence[type[Schedule[Any]]]:
        return (RegistersBackward, StagedBackward) if device.is_cpu else (StagedBackward,)
