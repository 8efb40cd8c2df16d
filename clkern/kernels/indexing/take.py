"""Reads an array at the places that indices name."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clkern.device import Device
from clkern.dtypes import INT32, ScalarType
from clkern.expr.nodes import Input
from clkern.kernels.fusion import Formula
from clkern.kernels.indexing.places import Places
from clkern.kernels.launch import Launch, sizes
from clkern.kernels.stream import Stream, StreamProblem
from clkern.layout import Tensor, memory_order, merge_axes


@dataclass(frozen=True)
class Take(StreamProblem):
    family = "take"

    places: Places  # in the result's shape
    epilogue: Formula
    missing: str  # C text for what an index out of range reads
    checked: bool  # whether such an index is reported

    @cached_property
    def axes(self) -> dict[str, Sequence[int]]:
        """Columns are the longest run that all tensors share at the fast end of the result."""
        out = self.epilogue.sinks[0]
        tensors = [*self.epilogue.tensors, self.places.origins, self.places.indices]
        runs = merge_axes(tensors, memory_order(out, range(out.ndim))) or [()]
        return {"row": [axis for run in runs[:-1] for axis in run], "col": runs[-1]}

    @property
    def grid(self) -> tuple[int, int]:
        rows, cols = (math.prod(self.places.indices.shape[axis] for axis in axes) for axes in self.axes.values())
        return rows, cols

    @property
    def kind(self) -> Mapping[str, str | int | bool]:
        whole_rows = self.places.is_one_for(self.axes["col"])
        return {"reads": self.places.x.type.name, "writes": self.epilogue.sinks[0].type.name, "whole_rows": whole_rows}

    @property
    def accumulator(self) -> ScalarType:
        return self.places.x.type.computed

    def bytes_touched(self, tensor: Tensor) -> int:
        return self.places.bytes_touched(tensor, super().bytes_touched(tensor))

    def widths(self, device: Device) -> Sequence[int]:
        only_moves = isinstance(self.epilogue.roots[0], Input)
        if device.is_cpu and only_moves and not self.places.is_one_for(self.axes["col"]):
            return (1,)  # the lanes would be read one by one anyway
        return super().widths(device)

    def sample(self, tensor: Tensor, count: int, rng: np.random.Generator) -> NDArray[Any]:
        if tensor.name == self.places.indices.name:
            return self.places.sample(count, rng)
        return super().sample(tensor, count, rng)

    def lower(self, stream: Stream, device: Device) -> list[Launch]:
        (x, indices), epilogue = self.places.views(**self.axes), self.epilogue.along(**self.axes)
        arguments: dict[str, Any] = {
            "x": x.accessor,
            "indices": indices.accessor,
            "epilogue": epilogue.code,
            "missing": self.missing,
            "checked": self.checked,
        }
        params = [*x.params(), *indices.params(), *epilogue.params(), *self.places.params()]
        params += self.places.flags(self.checked)
        # A CPU's own prefetcher cannot guess the next row.
        arguments["prefetches"] = device.is_cpu and x.accessor.is_unit("col") and indices.accessor.is_broadcast("col")
        if arguments["prefetches"]:
            params += sizes(INT32, rows_ahead=self.places.rows_ahead(self.grid[1]))
        return [stream.launch(self.grid, "indexing/take", f"take_{x.type.tag}", arguments, params)]
