"""A transposed convolution, under the schedules of its largest phases."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clkern.device import Device
from clkern.dtypes import FLOAT16, FLOAT32, ScalarType
from clkern.kernels.base import Problem, Schedule, why_not
from clkern.kernels.conv.delegated import DelegatingProblem
from clkern.kernels.conv.problem import Convolution, direct_sum
from clkern.kernels.conv.sliding import Sliding
from clkern.kernels.conv.transposed.layers import TransposedLayer
from clkern.kernels.launch import Launch
from clkern.layout import Tensor


@dataclass(frozen=True)
class Transposed(DelegatingProblem):
    family = "conv_transpose"

    layer: TransposedLayer
    parts: tuple[Problem, ...]
    arithmetic: ScalarType = FLOAT32

    @cached_property
    def delegate(self) -> Problem:
        return max(self.parts, key=_taps)

    def in_half(self) -> Transposed:
        parts = tuple(part.in_half() for part in self.parts)
        return self if parts == self.parts else replace(self, parts=parts, arithmetic=FLOAT16)

    def lower(self, schedule: Schedule[Any], device: Device) -> list[Launch]:
        def schedule_of(part: Problem) -> Schedule[Any]:
            if part is self.delegate:
                return schedule
            is_listed = any(kind.name == schedule.name for kind in part.schedules(device))
            return schedule if is_listed and not why_not(part, schedule, device) else direct_sum(part, device)

        return [launch for part in self.parts for launch in schedule_of(part).lower(part, device)]

    @property
    def kind(self) -> Mapping[str, str | int | bool]:
        return {**self.delegate.kind, "phases": self.delegate.family, "window": self.layer.window.kind}

    @property
    def accumulator(self) -> ScalarType:
        return self.layer.accumulator

    @property
    def cold_inputs(self) -> list[str]:
        return [self.layer.filter.given.name]

    @property
    def flops(self) -> int:
        return sum(part.flops for part in self.parts)

    def off_tile(self) -> Transposed:
        return replace(self, parts=tuple(part.off_tile() or part for part in self.parts))

    def reference(self, device: Device) -> Schedule[Any]:
        return direct_sum(self, device)

    def sample(self, tensor: Tensor, count: int, rng: np.random.Generator) -> NDArray[Any]:
        # A filter that is packed in panels is stored as words.
        held = self.layer.filter.in_memory if tensor.name == self.layer.filter.given.name else tensor
        return super().sample(held, count * tensor.type.size // held.type.size, rng).view(tensor.type.dtype)

    def precision(self, schedule: Any) -> dict[str, Any]:
        return self.delegate.precision(schedule.inner) | {"accumulator": self.accumulator.name}


def _taps(part: Problem) -> int:
    if isinstance(part, Convolution):
        return part.layer.window.taps * part.layer.groups * part.layer.columns
    return part.window.taps if isinstance(part, Sliding) else 0
