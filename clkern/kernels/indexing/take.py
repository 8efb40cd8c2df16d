"""Reads an array at the places that indices name."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from clkern.device import Device
from clkern.dtypes import INT32, ScalarType
from clkern.expr.nodes import Input
from clkern.kernels.fusion import Formula
from clkern.kernels.indexing.places import IndexingProblem, Places
from clkern.kernels.launch import Launch, sizes
from clkern.kernels.stream import Stream, StreamProblem
from clkern.layout import last_run, memory_order


@dataclass(frozen=True)
class Take(IndexingProblem, StreamProblem):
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
        row, col = last_run(tensors, memory_order(out, range(out.ndim)))
        return {"row": row, "col": col}

    @property
    def grid(self) -> tuple[int, int]:
        rows, cols = map(self.places.indices.extent, self.axes.values())
        return rows, cols

    @property
    def kind(self) -> Mapping[str, str | int | bool]:
        whole_rows = self.places.is_one_for(self.axes["col"])
        return {"reads": self.places.x.type.name, "writes": self.epilogue.sinks[0].type.name, "whole_rows": whole_rows}

    @property
    def accumulator(self) -> ScalarType:
        return self.places.x.type.computed

    def widths(self, device: Device) -> Sequence[int]:
        only_moves = isinstance(self.epilogue.roots[0], Input)
        if device.is_cpu and only_moves and not self.places.is_one_for(self.axes["col"]):
            return (1,)  # the lanes would be read one by one anyway
        return super().widths(device)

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
