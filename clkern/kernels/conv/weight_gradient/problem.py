"""A filter's gradient, under the schedules of a product and, on a CPU, under its own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from clkern.device import Device
from clkern.dtypes import FLOAT32, ScalarType
from clkern.kernels.base import Schedule, ScheduleKind, heuristics
from clkern.kernels.conv.delegated import DelegatingProblem
from clkern.kernels.conv.weight_gradient.cpu import Blocks, WinogradBlocks
from clkern.kernels.conv.weight_gradient.operands import Operands
from clkern.kernels.conv.weight_gradient.product import as_product
from clkern.kernels.gemm.problem import Product


@dataclass(frozen=True)
class WeightGradient(Operands, DelegatingProblem):
    family = "conv_backward_weight"

    arithmetic: ScalarType = FLOAT32

    @cached_property
    def delegate(self) -> Product:
        return replace(as_product(self), arithmetic=self.arithmetic)

    def in_half(self) -> WeightGradient:
        return replace(self, arithmetic=self.delegate.in_half().arithmetic)

    def schedules(self, device: Device) -> Sequence[ScheduleKind]:
        own = [kind for kind in (WinogradBlocks, Blocks) if kind.applies(self, device)]
        paying = [kind for kind in own if kind.pays(self, device)]
        return (*paying, *super().schedules(device), *(kind for kind in own if kind not in paying))

    @property
    def kind(self) -> Mapping[str, str | int | bool]:
        return {**self.delegate.kind, "as": self.delegate.family}

    def off_tile(self) -> WeightGradient:
        window = self.window.off_tile()
        return replace(self, window=window, dy=window.cut(self.dy))

    def reference(self, device: Device) -> Schedule[Any]:
        return next(schedule for schedule in heuristics(self, device) if not isinstance(schedule, Blocks))

    def precision(self, schedule: Schedule[Any]) -> dict[str, Any]:
        precision = super().precision(schedule)
        if isinstance(schedule, WinogradBlocks):
            precision["rounding"] = "Winograd F(3x3, 4x4): it rounds differently from a direct sum"
        return precision
