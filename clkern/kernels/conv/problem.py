"""A convolution. One that mixes channels is lowered as a product, or by Winograd's method."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clkern.device import Device
from clkern.dtypes import FLOAT32, ScalarType
from clkern.kernels.base import Problem, Schedule, ScheduleKind, heuristics
from clkern.kernels.conv.delegated import DelegatingProblem
from clkern.kernels.conv.layer import Layer, LayerProblem
from clkern.kernels.conv.pixels import COPY_COST, Pixels
from clkern.kernels.conv.product import as_product
from clkern.kernels.conv.sliding import Sliding, has_narrow_groups
from clkern.kernels.conv.winograd.base import Winograd, panel_of
from clkern.kernels.conv.winograd.lines import Lines
from clkern.kernels.conv.winograd.squares import Squares
from clkern.kernels.gemm.gemm import Gemm
from clkern.kernels.gemm.rhs import PackedRhs
from clkern.kernels.launch import Launch
from clkern.kernels.view import View
from clkern.layout import Tensor, round_up

_WINOGRADS: tuple[type[Winograd], ...] = (Squares, Lines)


@dataclass(frozen=True)
class Convolution(LayerProblem, DelegatingProblem):
    family = "conv"

    arithmetic: ScalarType = FLOAT32

    @cached_property
    def delegate(self) -> Gemm:
        return replace(as_product(self.layer), arithmetic=self.arithmetic)

    def in_half(self) -> Convolution:
        return replace(self, arithmetic=self.delegate.in_half().arithmetic)

    def schedules(self, device: Device) -> Sequence[ScheduleKind]:
        layer, direct = self.layer, [*super().schedules(device)]
        columns = round_up(layer.columns, panel_of(device))
        if Pixels.suits(layer, device):
            direct, columns = [Pixels, *direct], min(columns, layer.columns + COPY_COST)
        elif Pixels.applies(layer, device):
            direct.append(Pixels)
        kinds = [kind for kind in _WINOGRADS if kind.applies(layer, device)]
        ranked = sorted((kind.default(self, device) for kind in kinds), key=lambda best: best.time(layer, device))
        paying = [type(best) for best in ranked if best.pays(layer, device, columns)]
        return (*paying, *direct, *(kind for kind in kinds if kind not in paying))

    def lower(self, schedule: Schedule[Any], device: Device) -> list[Launch]:
        prologue = self.layer.filter.prologue(device) if isinstance(self.delegate.rhs, PackedRhs) else []
        return [*prologue, *super().lower(schedule, device)]

    @property
    def kind(self) -> Mapping[str, str | int | bool]:
        return {**self.delegate.kind, "filter": self.layer.filter.kind, "window": self.layer.window.kind}

    @property
    def cold_inputs(self) -> list[str]:
        return [self.layer.filter.given.name]

    @property
    def flops(self) -> int:
        return self.delegate.flops

    def off_tile(self) -> Convolution:
        return replace(self, layer=self.layer.off_tile())

    def reference(self, device: Device) -> Schedule[Any]:
        return direct_sum(self, device)

    def sample(self, tensor: Tensor, count: int, rng: np.random.Generator) -> NDArray[Any]:
        return self.delegate.sample(tensor, count, rng)

    def precision(self, schedule: Schedule[Any]) -> dict[str, Any]:
        precision = super().precision(schedule)
        if isinstance(schedule, Winograd):
            precision["rounding"] = f"Winograd {schedule.method(self.layer)}: it rounds differently from a direct sum"
        return precision


@dataclass(frozen=True)
class _SlidingFilter(Sliding):
    @property
    def input(self) -> View:
        return View.of(self.x, "x", **self.axes)  # the template's name for it, even where the caller's is dy


def is_sliding(layer: Layer, device: Device) -> bool:
    return not layer.filter.layout.panels or has_narrow_groups(layer, device)


def problem_of(layer: Layer, device: Device) -> Convolution | Sliding:
    if not is_sliding(layer, device):
        return Convolution(layer)
    x = layer.x.broadcast((*layer.x.shape[:-1], layer.columns))
    taps = layer.filter.spread() if layer.filter.layout.panels else layer.filter
    return _SlidingFilter("depthwise", x, layer.window, layer.formula, layer.accumulator, taps)


def direct_sum(problem: Problem, device: Device) -> Schedule[Any]:
    """The heuristic's choice among the schedules that are not Winograd's."""
    return next(schedule for schedule in heuristics(problem, device) if "rounding" not in problem.precision(schedule))
