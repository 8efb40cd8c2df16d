"""Quantizing plain arrays to 8 bits, and back."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from clkern.device import Device
from clkern.dtypes import FLOAT32, INT64, UINT8, ScalarType, accumulator, index_type
from clkern.kernels.fusion import Formula
from clkern.kernels.launch import Launch, Param, sizes
from clkern.kernels.stream import Stream, StreamProblem
from clkern.kernels.view import View
from clkern.layout import Tensor, ceil_div, memory_order, merge_axes, next_power_of_two

_VECTORS_PER_MEMBER = 4


def group_arguments(x: View, group_size: int, width: int, team: int) -> dict[str, Any]:
    """What templates/quantize/group.mako needs to know of its input."""
    is_ragged = bool(x.size("depth") % width or group_size % width)
    return {"x": x.accessor, "v": FLOAT32.vector(width), "team": team, "is_ragged": is_ragged}


def quantize_rows(
    name: str, x: View, group_size: int, stream: Stream, arguments: Mapping[str, Any], params: Iterable[Param]
) -> Launch:
    """A launch of quantize/rows.mako over `x`, which is seen along row and depth."""
    rows, length = x.size("row"), x.size("depth")
    group_size = max(1, min(group_size, length))
    groups, vectors = max(1, ceil_div(length, group_size)), ceil_div(group_size, stream.width)
    team = min(stream.local_size, next_power_of_two(ceil_div(vectors, _VECTORS_PER_MEMBER)))
    team_groups = max(1, stream.vectors * team // vectors)
    extents = sizes(INT64, rows=rows, length=length, groups=groups, group_size=group_size, team_groups=team_groups)
    return Launch(
        "quantize/rows",
        f"{name}_rows{stream.width}",
        {**group_arguments(x, group_size, stream.width, team), **arguments},
        [*x.params(), *params, *extents],
        items=(ceil_div(rows * groups, team_groups) * team,),
        local_size=(stream.local_size,),
        local_bytes=12 * stream.local_size * (team > 1),
    )


@dataclass(frozen=True)
class Grouped(StreamProblem):
    """Floats `values` and their codes `q`, with one of `scales` for each group along `axis`."""

    values: Tensor
    q: Tensor
    scales: Tensor
    axis: int
    group_size: int

    @property
    def others(self) -> tuple[list[int], tuple[int, ...]]:
        """The other axes: the outer ones, and the run that vectors lie along where `axis` is not the fastest."""
        order = memory_order(self.values, range(self.values.ndim))
        rest = [axis for axis in order if axis != self.axis]
        faster = order[order.index(self.axis) + 1 :] if self.values.shape[self.axis] > 1 else rest
        runs = merge_axes([self.values, self.q, self.scales], faster)
        inner = runs[-1] if runs else ()
        return [axis for axis in rest if axis not in inner], inner

    @property
    def length(self) -> int:
        return self.values.shape[self.axis]

    @property
    def kind(self) -> Mapping[str, str | int | bool]:
        group = self.group_size * (self.group_size < self.length)
        return {"values": self.values.type.name, "q": self.q.type.name, "along": not self.others[1], "group": group}

    def view(self, tensor: Tensor, name: str, depth: str = "depth") -> View:
        outer, inner = self.others
        return View.of(tensor, name, outer=outer, col=inner, **{depth: [self.axis]})


@dataclass(frozen=True)
class Quantize(Grouped):
    family = "quantize"

    truncates: bool

    @property
    def accumulator(self) -> ScalarType:
        return FLOAT32

    @property
    def grid(self) -> tuple[int, int]:
        x = self.view(self.values, "x")
        if self.others[1]:
            return x.size("outer") * self.scales.shape[self.axis], x.size("col")
        return x.size("outer"), self.length

    def lower(self, stream: Stream, device: Device) -> list[Launch]:
        (outer, inner), codes = self.others, replace(self.q, type=UINT8)
        name = f"quantize_{self.values.type.tag}_{self.q.type.tag}"
        shared = {"to": self.q.type, "truncates": self.truncates}
        if self.scales.size == 0:
            return []
        if not inner:
            x, q = (
                View.of(self.values, "x", row=outer, depth=[self.axis]),
                View.of(codes, "q", row=outer, depth=[self.axis]),
            )
            scales = View.of(self.scales, "scales", row=outer, group=[self.axis])
            sink = {"sink_file": "to_arrays.mako", "q": q.accessor, "scales": scales.accessor, "needs_sum": False}
            params = q.params(writes=True) + scales.params(writes=True)
            return [quantize_rows(name, x, self.group_size, stream, {**shared, **sink}, params)]
        x, q, scales = self.view(self.values, "x"), self.view(codes, "q"), self.view(self.scales, "scales", "group")
        views = {"x": x.accessor, "q": q.accessor, "scales": scales.accessor, "v": FLOAT32.vector(stream.width)}
        extents = sizes(INT64, length=self.length, groups=scales.size("group"), group_size=self.group_size)
        params = [*x.params(), *q.params(writes=True), *scales.params(writes=True), *extents]
        # Each vector here stands for a whole group's worth of work.
        stream = replace(stream, vectors=max(1, stream.vectors // self.group_size))
        return [stream.launch(self.grid, "quantize/columns", name, {**shared, **views}, params)]


@dataclass(frozen=True)
class Dequantize(Grouped):
    family = "dequantize"

    formula: Formula  # stores `y` to `values`

    @property
    def accumulator(self) -> ScalarType:
        return accumulator(self.values.type, self.scales.type)

    @property
    def grid(self) -> tuple[int, int]:
        q = self.view(self.q, "q")
        return (q.size("outer") * self.length, q.size("col")) if self.others[1] else (q.size("outer"), self.length)

    def widths(self, device: Device) -> Sequence[int]:
        """A vector along the axis must lie within one group."""
        is_free = self.others[1] or self.group_size >= self.length
        return [width for width in super().widths(device) if is_free or self.group_size % width == 0]

    def lower(self, stream: Stream, device: Device) -> list[Launch]:
        outer, inner = self.others
        q, scales = self.view(self.q, "q"), self.view(self.scales, "scales", "group")
        fusion = self.formula.along(outer=outer, col=inner, depth=[self.axis])
        arguments = {
            "q": q.accessor,
            "scales": scales.accessor,
            "fusion": fusion.code,
            "axis": "col" if inner else "depth",
            "v": self.accumulator.vector(stream.width),
        }
        extents = sizes(
            index_type(self.length), length=self.length, group_size=min(self.group_size, max(1, self.length))
        )
        params = [*q.params(), *scales.params(), *fusion.params(), *extents]
        name = f"dequantize_{self.q.type.tag}_{self.values.type.tag}"
        return [stream.launch(self.grid, "quantize/dequantize", name, arguments, params)]
