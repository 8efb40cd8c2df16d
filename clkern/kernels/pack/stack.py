"""Runs the kernels that pack or unpack one matrix on every matrix of a stack, along the grid's second axis."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clkern.device import Device
from clkern.dtypes import INT64, ScalarType
from clkern.formats.panels import PackedLayout
from clkern.kernels.faults import FAULT
from clkern.kernels.launch import Launch, Param, Pointer, sizes
from clkern.kernels.stream import Stream, StreamProblem
from clkern.layout import Tensor


def each_matrix(layout: PackedLayout, problem: StreamProblem) -> StreamProblem:
    """`problem` for a weight of `layout`. Its views count axes from the end, and so leave out a stack's first."""
    return EachMatrix(problem, layout.experts) if layout.experts else problem


@dataclass(frozen=True)
class EachMatrix(StreamProblem):
    family = "stack"

    problem: StreamProblem
    count: int

    @property
    def grid(self) -> tuple[int, int]:
        return self.problem.grid

    @property
    def accumulator(self) -> ScalarType:
        return self.problem.accumulator

    @property
    def kind(self) -> Mapping[str, str | int | bool]:
        return {"of": self.problem.family, **self.problem.kind}

    def widths(self, device: Device) -> Sequence[int]:
        return self.problem.widths(device)

    def sample(self, tensor: Tensor, count: int, rng: np.random.Generator) -> NDArray[Any]:
        return self.problem.sample(tensor, count, rng)

    def lower(self, stream: Stream, device: Device) -> list[Launch]:
        return [
            Launch(
                launch.template,
                f"{launch.name}_stack",
                launch.arguments,
                [stacked for param in launch.params for stacked in _stacked(param)],
                items=(*launch.global_size, self.count),
                local_size=(*launch.local_size, 1),
            )
            for launch in self.problem.lower(stream, device)
        ]


class MatrixPointer(Pointer):
    """Points to the work-group's own matrix."""

    @property
    def definition(self) -> str:
        return f"{super().definition}\n{self.name} += (long)get_group_id(1) * {self.name}_matrix_stride;"


def _stacked(param: Param) -> list[Param]:
    if not isinstance(param, Pointer) or param.tensor.name.startswith(FAULT):
        return [param]
    stride = sizes(INT64, **{f"{param.name}_matrix_stride": param.tensor.strides[0]})
    return [MatrixPointer(param.name, param.tensor, param.writes), *stride]
