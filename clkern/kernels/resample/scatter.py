"""The gradient of max pooling. A scatter reads each gradient once, and a gather once for each cell of its window.

On a CPU the two are level for 3 x 3 windows of stride 2. The scatter is 1.6 times as fast for 2 x 2 windows, and 3
times for 5 x 5 of stride 1. It also checks the indices as it goes, which costs the gather a launch.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from clkern.device import Device
from clkern.dtypes import INT32, INT64
from clkern.kernels.base import Schedule, option
from clkern.kernels.conv.window import divisors
from clkern.kernels.faults import fault_flag
from clkern.kernels.launch import Launch, Param, sizes
from clkern.kernels.resample.problem import Resample
from clkern.kernels.resample.rules import Windows
from clkern.kernels.stream import Stream
from clkern.kernels.view import View
from clkern.layout import Tensor, ceil_div

_CELLS_PER_ITEM = 8192
_SMALL_PLANE, _LARGE_PLANE = 1 << 14, 1 << 16


@dataclass(frozen=True, kw_only=True)
class MaxPoolGradient(Resample):
    rules: tuple[Windows, ...]
    places: Tensor
    checked: bool  # whether an index outside its window is reported

    @property
    def plane(self) -> int:
        return math.prod(rule.size for rule in self.rules)

    def schedules(self, device: Device) -> Sequence[type[Schedule[Any]]]:
        can_scatter = device.is_cpu and self.vector_axis == "w" and self.plane <= _LARGE_PLANE
        return (Scatter, Stream) if can_scatter else (Stream,)

    def lower(self, stream: Stream, device: Device) -> list[Launch]:
        return [*super().lower(stream, device), *([self._checking(stream)] if self.checked else [])]

    def window_params(self) -> list[Param]:
        """What templates/resample/indices.mako uses."""
        params: list[Param] = [fault_flag("bad_index", "an index is out of its window's range")] if self.checked else []
        for rule in self.rules:
            params += divisors(**{f"size_{rule.name}": self.extents[rule.name]})
            params += sizes(INT32, **{f"before_{rule.name}": rule.before})
        return params

    def _checking(self, stream: Stream) -> Launch:
        """A gather never meets an index that points to no cell of its window, so it cannot report one itself."""
        places = View.of(self.places, "places", **self.axes)
        *row_axes, along = self.extents
        outputs = divisors(**{f"outputs_{name}": places.size(name) for name in row_axes[1:]})
        arguments = {"places": places.accessor, "axes": tuple(rule.axis for rule in self.rules)}
        return stream.launch(
            (math.prod(map(places.size, row_axes)), places.size(along)),
            "resample/check",
            f"{self.op}_check",
            {**arguments, "row_axes": tuple(row_axes), "along": along, "v": INT32.vector(stream.width)},
            [*places.params(), *self.window_params(), *outputs],
        )


@dataclass(frozen=True)
class Scatter(Schedule[MaxPoolGradient]):
    """A work-item takes whole planes."""

    name = "scatter"

    cells: int = option(_SMALL_PLANE, _LARGE_PLANE)  # the most cells in a plane

    @classmethod
    def default(cls, problem: MaxPoolGradient, device: Device) -> Scatter:
        return cls(_SMALL_PLANE if problem.plane <= _SMALL_PLANE else _LARGE_PLANE)

    @classmethod
    def candidates(cls, problem: MaxPoolGradient, device: Device) -> Iterable[Scatter]:
        return ()

    def why_not(self, problem: MaxPoolGradient, device: Device) -> str | None:
        return f"a plane has more than {self.cells} cells" if problem.plane > self.cells else None

    def lower(self, problem: MaxPoolGradient, device: Device) -> list[Launch]:
        x, places = View.of(problem.x, "x", **problem.axes), View.of(problem.places, "places", **problem.axes)
        fusion, v = problem.formula.along(**problem.axes), problem.sums.vector(device.lanes(problem.sums))
        channels = problem.extents["channel"]
        planes, item_planes = problem.extents["image"] * channels, ceil_div(_CELLS_PER_ITEM, max(1, problem.plane))
        params = [*x.params(), *places.params(), *fusion.params(), *problem.window_params()]
        params += sizes(INT64, planes=planes, item_planes=item_planes, channels=channels)
        params += sizes(INT32, **{f"outputs_{rule.name}": rule.outputs for rule in problem.rules})
        arguments = {"x": x.accessor, "places": places.accessor, "epilogue": fusion.code, "v": v, "cells": self.cells}
        return [
            Launch(
                "resample/scatter",
                f"{problem.op}_{x.type.tag}_scatter{v.width}",
                {**arguments, "axes": tuple(rule.axis for rule in problem.rules), "checked": problem.checked},
                params,
                items=(ceil_div(planes, item_planes),),
                local_size=(1,),
                private_bytes=(self.cells + 2 * v.width) * v.scalar.size,
            )
        ]
