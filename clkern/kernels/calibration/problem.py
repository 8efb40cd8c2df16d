"""Calibrated packing as one problem, so that it plans, replays and never waits like any other."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clkern.device import Device
from clkern.dtypes import FLOAT32, ScalarType
from clkern.kernels.base import GROUP_SIZES, WIDTHS, Problem, Schedule, option
from clkern.kernels.calibration.feedback import Feedback
from clkern.kernels.calibration.layer import Layer
from clkern.kernels.calibration.scales import search_scales, weigh_inputs
from clkern.kernels.launch import Launch
from clkern.kernels.stream import Stream, StreamProblem
from clkern.layout import Tensor

_CPU_STEPS_PER_ITEM = 64


@dataclass(frozen=True)
class Calibrate(Problem):
    family = "calibrate"

    layer: Layer
    packing: Callable[[Tensor, Tensor], StreamProblem] = field(compare=False)  # of floats [N, K] under given scales

    def schedules(self, device: Device) -> Sequence[type[Schedule[Any]]]:
        return (Panelled,)

    @property
    def kind(self) -> Mapping[str, str | int | bool]:
        layout = self.layer.layout
        return {"format": layout.format.name, "group": layout.depth.group or 0, "matrix": self.layer.has_matrix}

    @property
    def sizes(self) -> Mapping[str, int]:
        return {"n": self.layer.layout.n, "k": self.layer.layout.k}

    @property
    def accumulator(self) -> ScalarType:
        return FLOAT32

    def sample(self, tensor: Tensor, count: int, rng: np.random.Generator) -> NDArray[Any]:
        if tensor.name == self.layer.moments.name:  # random numbers are no moments, and would turn the feedback off
            return np.ones(count, tensor.type.dtype)
        return super().sample(tensor, count, rng)


@dataclass(frozen=True)
class Panelled(Schedule[Calibrate]):
    """Every sum is taken in one order whatever these numbers are, so all configs choose the same codes."""

    name = "panelled"

    width: int = option(*WIDTHS)
    vectors: int = option(1, 2, 4)
    cols: int = option(2, 4, 8, 16)
    local_size: int = option(*GROUP_SIZES)

    @classmethod
    def default(cls, problem: Calibrate, device: Device) -> Panelled:
        if device.is_cpu:
            return cls(device.vector_width, 2, device.vector_registers // 4, 1)
        return cls(min(2, device.vector_width), 1, 16, device.small_group)

    @classmethod
    def candidates(cls, problem: Calibrate, device: Device) -> Iterable[Panelled]:
        default = cls.default(problem, device)
        if not device.is_cpu:
            yield from default.varied(local_size=(32, 64, 128))
        if problem.layer.has_matrix:
            yield from default.varied(vectors=(1, 2, 4), cols=(4, 8, 16))

    def why_not(self, problem: Calibrate, device: Device) -> str | None:
        if self.width > device.vector_width:
            return f"width is {self.width}; expected {device.vector_width} at most"
        return None

    def lower(self, problem: Calibrate, device: Device) -> list[Launch]:
        layer, floats = problem.layer, problem.layer.weight
        stream = Stream(1, _CPU_STEPS_PER_ITEM if self.local_size == 1 else 1, self.local_size)
        launches = [weigh_inputs(layer)]
        if not layer.given_scales:
            launches.append(search_scales(layer, stream, device))
        if layer.has_matrix:
            feedback = Feedback(layer, self.width, self.vectors, self.cols, stream)
            launches += feedback.launches()
            floats = feedback.rounded
        packing = problem.packing(floats, layer.scales)
        return launches + Stream.default(packing, device).lower(packing, device)
