"""`copy`, `elementwise`, and the steps of other ops that are expressions alone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from clkern.device import Device
from clkern.kernels.base import Schedule
from clkern.kernels.elementwise.blocked import Blocked, block_axes
from clkern.kernels.elementwise.problem import Expressions
from clkern.kernels.launch import Launch
from clkern.kernels.stream import Stream


@dataclass(frozen=True)
class Elementwise(Expressions):
    def schedules(self, device: Device) -> Sequence[type[Schedule[Any]]]:
        return (Blocked, Stream) if any(block_axes(formula, device) for formula in self.formulas) else (Stream,)

    def untuned(self, device: Device) -> list[Launch]:
        """The launches under the heuristic's config, for when this is a step of another op."""
        return self.schedules(device)[0].default(self, device).lower(self, device)
