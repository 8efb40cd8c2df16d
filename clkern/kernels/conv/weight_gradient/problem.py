"""A filter's gradient, under the schedules of a product and, on a CPU, under its own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from clkern.device import Device
from clkern.kernels.base import Schedule, heuristics
from clkern.kernels.conv.borrowed import Borrower, borrowed
from clkern.kernels.conv.weight_gradient.blocks import Blocks, WinogradBlocks
from clkern.kernels.conv.weight_gradient.operands import Operands
from clkern.kernels.conv.weight_gradient.product import as_product
from clkern.kernels.gemm.problem import Product
from clkern.kernels.launch import Launch


@dataclass(frozen=True)
class WeightGradient(Operands, Borrower):
    family = "conv_backward_weight"

    @cached_property
    def lender(self) -> Product:
        return as_product(self)

    def schedules(self, device: Device) -> Sequence[type[Schedule[Any]]]:
        own = [kind for kind in (WinogradBlocks, Blocks) if kind.applies(self, device)]
        paying = [kind for kind in own if kind.pays(self, device)]
        return (*paying, *map(borrowed, self.lender.schedules(device)), *(kind for kind in own if kind not in paying))

    def lower(self, schedule: Schedule[Any], device: Device) -> list[Launch]:
        return schedule.lower(self.lender, device)

    @property
    def kind(self) -> Mapping[str, str | int | bool]:
        return {**self.lender.kind, "as": self.lender.family}

    @property
    def sizes(self) -> Mapping[str, int]:
        return self.lender.sizes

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
