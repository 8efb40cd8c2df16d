"""Writes or accumulates values at places of an array. No two work-items touch one element, so there are no atomics."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from clkern.device import Device
from clkern.dtypes import BOOL, INT32, ScalarType, index_type
from clkern.expr.operators import OPERATORS
from clkern.kernels.base import GROUP_SIZES, WIDTHS, Schedule, option
from clkern.kernels.fusion import Formula
from clkern.kernels.indexing.places import IndexingProblem, Places
from clkern.kernels.launch import Launch, Param, sizes, workspace
from clkern.kernels.sorting.keys import PlaceKeys
from clkern.kernels.sorting.rankers import rankers
from clkern.kernels.sorting.ranking import Ranking, RankingProblem
from clkern.kernels.stream import Stream
from clkern.kernels.view import View
from clkern.layout import Tensor, ceil_div, contiguous_strides, memory_order, merge_axes, next_power_of_two

_CPU_ELEMENTS_PER_ITEM = 16384
_CPU_SHARED_COLS = 32  # with fewer columns per core, each core's pass over the indices costs more than it saves
_GPU_ITEMS_PER_UNIT = 1024
_GPU_WALKED = 512  # entries; for more, sorting is faster
_LEAST_CHUNK = 32
ACCUMULATIONS = {"sum": "+", "prod": "*", "max": "maximum", "min": "minimum"}  # each with its operator


@dataclass(frozen=True)
class Put(IndexingProblem, RankingProblem):
    """Each row and column is a line of `x`, and has entries: pairs of an index and a value, in order.

    `Walk` takes them as they come. The other schedules sort them by place, so that each place is written once.
    """

    family = "put"

    places: Places
    values: Formula  # one root, of x's type, in the shape of the indices
    entry_axes: tuple[int, ...]
    accumulate: str | None  # a key of ACCUMULATIONS, or None to overwrite
    checked: bool  # whether an index out of range is reported

    @cached_property
    def axes(self) -> dict[str, Sequence[int]]:
        """Columns are the fastest run of the other axes, unless the places lie closer together still."""
        x, origins = self.places.x, self.places.origins
        others = memory_order(origins, (axis for axis in range(origins.ndim) if axis not in self.entry_axes))
        runs = merge_axes([origins, self.places.indices, *self.values.tensors], others)
        is_fast = runs and (self.places.length == 1 or abs(x.strides[runs[-1][-1]]) < abs(x.strides[-1]))
        col = runs[-1] if is_fast else ()
        return {"row": [axis for axis in others if axis not in col], "entry": self.entry_axes, "col": col}

    @cached_property
    def sizes(self) -> Mapping[str, int]:
        rows, entries, cols = map(self.places.indices.extent, self.axes.values())
        return {"rows": rows, "entries": entries, "cols": cols}

    @property
    def kind(self) -> Mapping[str, str | int | bool]:
        return {"x": self.places.x.type.name, "accumulate": bool(self.accumulate), "whole_rows": self.has_whole_rows}

    @property
    def accumulator(self) -> ScalarType:
        return self.places.x.type.computed

    @property
    def has_whole_rows(self) -> bool:
        return self.places.is_one_for(self.axes["col"])

    def widths(self, device: Device) -> list[int]:
        widest = min(device.lanes(self.accumulator), next_power_of_two(self.sizes["cols"]))
        return [width for width in reversed(WIDTHS) if width <= (widest if self.has_whole_rows else 1)]

    def schedules(self, device: Device) -> Sequence[type[Schedule[Any]]]:
        rows, entries, cols = self.sizes.values()
        is_wide = rows * cols >= device.compute_units * _GPU_ITEMS_PER_UNIT
        sorting = rankers(self.ranking, device)
        return (Walk, *sorting) if device.is_cpu or is_wide or entries <= _GPU_WALKED else (*sorting, Walk)

    @property
    def label(self) -> str:
        return f"{'add' if self.accumulate == 'sum' else self.accumulate or 'put'}_{self.places.x.type.tag}"

    @property
    def identity(self) -> str:
        """C text for the value that accumulating starts from."""
        scalar = self.accumulator
        low, high = (-math.inf, math.inf) if scalar.is_float else (0, 1) if scalar is BOOL else scalar.limits
        return scalar.literal({"prod": 1, "max": low, "min": high}.get(self.accumulate or "", 0))

    def operands(self) -> tuple[dict[str, Any], list[Param]]:
        """The template arguments and the parameters that reach `x` and the values."""
        x, values = self.places.views(**self.axes)[0], self.values.along(**self.axes)
        join = self.accumulate and OPERATORS[ACCUMULATIONS[self.accumulate]].form(x.type.kind)
        arguments = {"x": x.accessor, "values": values.code, "join": join, "checked": self.checked}
        params = [*x.params(writes=True), *values.params(), *self.places.params()]
        return arguments, params + self.places.flags(self.checked)

    @cached_property
    def _index_axes(self) -> list[int]:
        """The axes along which lines have indices of their own."""
        return [axis for axis in (*self.axes["row"], *self.axes["col"]) if self.places.indices.strides[axis]]

    @cached_property
    def ranking(self) -> Ranking:
        indices = View.of(self.places.indices, row=self._index_axes, col=self.entry_axes)
        params, entries = (*indices.params(), *self.places.params()), self.sizes["entries"]
        lines = indices.size("row") if self.places.indices.size else 0
        return Ranking(PlaceKeys(indices.accessor), params, lines, entries, entries)

    def afterwards(self, device: Device) -> list[Launch]:
        rows, entries, cols = self.sizes.values()
        # With chunks of sqrt(entries), one work-item adds about 2 sqrt(entries) terms even if all indices are equal.
        chunk_entries = _LEAST_CHUNK
        while chunk_entries * chunk_entries < entries:
            chunk_entries *= 2
        chunks = ceil_div(entries, chunk_entries)
        heads = View.of(workspace("heads", self.accumulator, rows, chunks, cols), "heads", row=[0], chunk=[1], col=[2])
        ranked = View.of(self._ranked(), "ranked", **self.axes)
        arguments, params = self.operands()
        arguments |= {"ranked": ranked.accessor, "heads": heads.accessor, "identity": self.identity}
        params += [*ranked.params(), *sizes(INT32, entries=entries, chunks=chunks, chunk_entries=chunk_entries)]
        params += heads.params(writes=True) if self.accumulate else []
        stream = Stream.of_width(self.widths(device)[0], device)

        def launch(name: str, parts: int, sums_heads: bool) -> Launch:
            own = {**arguments, "sums_heads": sums_heads}
            return stream.launch((rows * parts, cols), "indexing/runs", f"{self.label}_{name}", own, params)

        runs = launch("runs", entries, False)
        return [launch("heads", chunks, True), runs] if self.accumulate else [runs]

    def _ranked(self) -> Tensor:
        """The sorted entries, in the shape of the indices."""
        shape, axes = self.places.indices.shape, [*self._index_axes, *self.entry_axes]
        strides = dict(zip(axes, contiguous_strides(tuple(shape[axis] for axis in axes)), strict=True))
        return replace(self.ranking.ranked, shape=shape, strides=tuple(strides.get(a, 0) for a in range(len(shape))))


@dataclass(frozen=True)
class Walk(Schedule[Put]):
    """A work-item owns some columns and a share of the places, and goes through all their entries in order."""

    name = "walk"

    width: int = option(*WIDTHS)
    vectors: int = option(1, 4, 16, 64, 256, 1024)  # vectors of columns per work-item
    shares: int = option(*GROUP_SIZES)
    local_size: int = option(*GROUP_SIZES)

    @classmethod
    def default(cls, problem: Put, device: Device) -> Walk:
        rows, entries, cols = problem.sizes.values()
        width = problem.widths(device)[0]
        if device.is_cpu:
            vectors, group = 256, 1
            items = min(next_power_of_two(device.compute_units), rows * entries * cols // _CPU_ELEMENTS_PER_ITEM)
            most = cols // _CPU_SHARED_COLS if problem.has_whole_rows else 1
        else:
            vectors, group = 1, device.small_group
            items, most = device.compute_units * _GPU_ITEMS_PER_UNIT, entries // 4
        wanted = min(most, items // max(1, rows * ceil_div(cols, width * vectors)))
        return cls(width, vectors, max(shares for shares in GROUP_SIZES if shares == 1 or shares <= wanted), group)

    @classmethod
    def candidates(cls, problem: Put, device: Device) -> Iterable[Walk]:
        default = cls.default(problem, device)
        if device.is_cpu:
            return default.varied(vectors=(16, 64, 256), shares=(1, 2, 8, 32))
        return default.varied(shares=(1, 8, 64, 512), local_size=(32, 64, 256))

    def why_not(self, problem: Put, device: Device) -> str | None:
        rounds = problem.accumulate in ("sum", "prod") and problem.accumulator is not problem.places.x.type
        if rounds and problem.sizes["entries"] > 1:
            return f"it would round each {problem.accumulate} to {problem.places.x.type}"
        if self.width not in problem.widths(device):
            return f"width is {self.width}; expected one of {sorted(problem.widths(device))}"
        return None

    def lower(self, problem: Put, device: Device) -> list[Launch]:
        rows, entries, cols = problem.sizes.values()
        col_items = ceil_div(max(1, cols), self.width * self.vectors)
        item_cols = ceil_div(ceil_div(cols, self.width), col_items) * self.width
        item_rows = max(1, _CPU_ELEMENTS_PER_ITEM // max(1, entries * cols)) if device.is_cpu else 1
        items = ceil_div(rows, item_rows) * self.shares * col_items if entries * cols else 0
        index = index_type(rows + self.local_size * item_rows, entries, cols + item_cols, items)
        numbers = {"rows": rows, "entries": entries, "cols": cols, "item_rows": item_rows, "item_cols": item_cols}
        arguments, params = problem.operands()
        indices = problem.places.views(**problem.axes)[1]
        # A CPU's own prefetcher cannot guess the next row.
        arguments["prefetches"] = bool(device.is_cpu and problem.accumulate and problem.has_whole_rows and cols > 1)
        if arguments["prefetches"]:
            numbers["entries_ahead"] = self.shares * problem.places.rows_ahead(item_cols)
        return [
            Launch(
                "indexing/walk",
                f"{problem.label}_walk{self.width}",
                {**arguments, "indices": indices.accessor, "width": self.width, "index": index.c},
                [*params, *indices.params(), *sizes(index, **numbers, col_items=col_items, shares=self.shares)],
                items=(items,),
                local_size=(self.local_size,),
            )
        ]
