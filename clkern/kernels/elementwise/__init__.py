"""`copy`, `elementwise`, and the steps of other ops that are expressions alone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from clkern.device import Device
from clkern.dtypes import ScalarType
from clkern.expr.inference import convert
from clkern.expr.nodes import Input
from clkern.kernels.base import Schedule
from clkern.kernels.elementwise.blocked import Blocked, block_axes
from clkern.kernels.elementwise.problem import Expressions
from clkern.kernels.fusion import Formula
from clkern.kernels.launch import Launch, workspace
from clkern.kernels.stream import Stream
from clkern.layout import Tensor


@dataclass(frozen=True)
class Elementwise(Expressions):
    def schedules(self, device: Device) -> Sequence[type[Schedule[Any]]]:
        return (Blocked, Stream) if any(block_axes(formula, device) for formula in self.formulas) else (Stream,)

    def untuned(self, device: Device) -> list[Launch]:
        """The launches under the heuristic's config, for when this is a step of another op."""
        return self.schedules(device)[0].default(self, device).lower(self, device)


def copying(source: Tensor, target: Tensor, device: Device) -> list[Launch]:
    """The launches of a copy that is a step of another op. There are none if the two are the same."""
    formula = Formula((convert(Input(source.name, source.type), target.type),), (source,), (target,))
    return [] if source == target else Elementwise("copy", (formula,)).untuned(device)


def for_summing(result: Tensor, sums: ScalarType) -> Tensor:
    """What a kernel may add into: `result`, or a workspace for `copying` to it if it would round each sum."""
    return result if result.type is sums else workspace("sums", sums, *result.shape)
