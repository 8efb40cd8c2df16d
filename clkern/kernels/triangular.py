"""Triangular systems, by substitution. The right-hand sides never mix, so work-items share them out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clkern.device import Device
from clkern.dtypes import INT32, ScalarType, accumulator
from clkern.kernels.base import Schedule
from clkern.kernels.launch import Launch, sizes, workspace
from clkern.kernels.stream import Stream, StreamProblem
from clkern.kernels.view import View
from clkern.layout import Tensor

_CPU_COLS_PER_ITEM = 64


@dataclass(frozen=True)
class Triangular(StreamProblem):
    family = "solve_triangular"

    a: Tensor  # [..., N, N]
    b: Tensor  # [..., N, M], as `out` is
    out: Tensor
    is_upper: bool
    has_unit_diagonal: bool

    @property
    def grid(self) -> tuple[int, int]:
        return self.b.extent(range(self.b.ndim - 2)), self.b.shape[-1]

    @property
    def kind(self) -> Mapping[str, str | int | bool]:
        return {"a": self.a.type.name, "b": self.b.type.name}

    @property
    def sizes(self) -> Mapping[str, int]:
        return {**super().sizes, "unknowns": self.a.shape[-1]}

    @property
    def accumulator(self) -> ScalarType:
        return accumulator(self.a.type, self.b.type, self.out.type)

    @property
    def flops(self) -> int:
        return self.b.size * self.a.shape[-1]

    def schedules(self, device: Device) -> Sequence[type[Schedule[Any]]]:
        return (Columns,)

    def sample(self, tensor: Tensor, count: int, rng: np.random.Generator) -> NDArray[Any]:
        """Matrices that are nearly constant have a bounded inverse."""
        return rng.uniform(0.99, 1, count).astype(tensor.type.dtype)

    def lower(self, stream: Stream, device: Device) -> list[Launch]:
        rank = self.b.ndim - 2
        axes = {"row": range(rank), "i": [rank], "col": [rank + 1]}
        a, b = View.of(self.a, row=range(rank), i=[rank], j=[rank + 1]), View.of(self.b, **axes)
        solved, x = (
            View.of(workspace("solved", self.accumulator, *self.b.shape), "solved", **axes),
            View.of(self.out, "x", **axes),
        )
        arguments = {
            **{view.name: view.accessor for view in (a, b, solved, x)},
            "v": self.accumulator.vector(stream.width),
            "is_upper": self.is_upper,
            "has_unit_diagonal": self.has_unit_diagonal,
        }
        params = [*a.params(), *b.params(), *solved.params(writes=True), *x.params(writes=True)]
        params += sizes(INT32, N=self.a.shape[-1])
        return [stream.launch(self.grid, "triangular", f"solve_triangular_{b.type.tag}", arguments, params)]


@dataclass(frozen=True)
class Columns(Stream):
    """Each column is a whole substitution, so a work-item takes fewer than in other streams: on a GPU, one."""

    @classmethod
    def default(cls, problem: StreamProblem, device: Device) -> Columns:
        stream = super().default(problem, device) if device.is_cpu else cls.of_width(1, device)
        return cls(stream.width, stream.vectors, stream.local_size)

    @classmethod
    def of_width(cls, width: int, device: Device, cpu_elements: int = _CPU_COLS_PER_ITEM) -> Stream:
        return super().of_width(width, device, cpu_elements)
