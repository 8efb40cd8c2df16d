"""Cuts a transposed convolution into the problems that compute its phases."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from clkern.device import Device
from clkern.dtypes import ScalarType
from clkern.expr.nodes import Input, Literal, substitute
from clkern.kernels.base import Problem
from clkern.kernels.conv.filter import Filter, FilterLayout
from clkern.kernels.conv.layer import Layer
from clkern.kernels.conv.problem import Convolution, is_sliding, problem_of
from clkern.kernels.conv.transposed import phases as along
from clkern.kernels.conv.transposed.filter import PhaseFilter
from clkern.kernels.conv.transposed.phases import Phases
from clkern.kernels.conv.transposed.shifted import Shift, ShiftedFormula
from clkern.kernels.conv.window import Window
from clkern.kernels.elementwise.problem import Expressions
from clkern.kernels.fusion import Formula
from clkern.layout import Tensor

_MOST_SLIDING_PHASES = 64  # each takes launches of its own, where a product takes many phases at once
_FEW_COLUMNS = 32  # fewer leave a panel part empty


@dataclass(frozen=True)
class TransposedLayer:
    x: Tensor  # [N, *window.out, groups, C / groups]
    filter: Filter  # as the convolution that this is the transpose of would have it
    window: Window  # of that convolution too
    formula: Formula  # on [N, *window.size, groups, columns]; it is given the sum as `y`
    accumulator: ScalarType

    def parts(self, device: Device) -> Iterator[Problem]:
        """Problems that write each output once."""
        axes, size = self.window.axes, self.window.size
        whole = [Phases.all_outputs(length) for length in size]
        if not (self.x.size and self.formula.sinks[0].size):
            yield self._without_taps(whole)
            return
        slides = self._slides(device)
        reached = [*map(along.reached, axes, self.window.before, size, [not slides] * len(axes))]
        # Phases that differ in their taps still share a program if it takes those at run time.
        bakes_taps = all(phases.taps == each[0].taps for each in reached for phases in each)
        for place in itertools.product(*reached):
            layer = self._layer(place, device, bakes_taps)
            yield problem_of(layer, device) if slides else Convolution(_in_panels(layer, device))
        for n, axis in enumerate(axes):
            for first_axes in itertools.product(*reached[:n], along.unreached(axis, size[n], reached[n])):
                yield self._without_taps([*first_axes, *whole[n + 1 :]])

    def _slides(self, device: Device) -> bool:
        lone = [Phases(0, 1, 1, axis.stride, taps=1) for axis in self.window.axes]
        count = math.prod(min(axis.taps, along.tap_step(axis)) for axis in self.window.axes)
        return count <= _MOST_SLIDING_PHASES and is_sliding(self._layer(lone, device), device)

    def _layer(self, place: Sequence[Phases], device: Device, bakes_taps: bool = True) -> Layer:
        rank, axes = self.window.rank, self.window.axes
        groups, columns = self._group_and_column_axes(place[-1])
        window = Window(
            tuple(along.window_axis(axis, phases.taps) for axis, phases in zip(axes, place, strict=True)),
            self.window.out,
            tuple(phases.before for phases in place),
            tuple(phases.outputs for phases in place),
        )

        def ordered(tensor: Tensor, channel_axes: Sequence[int]) -> Tensor:
            return tensor.transposed([*range(1 + rank), *(1 + rank + axis for axis in channel_axes)])

        # The same x serves every phase and column.
        shared = [*((phases.number, 0) for phases in place), self.x.dims[-2], (self.filter.layout.channels, 0)]
        x = _with_dims(self.x, [*self.x.dims[: 1 + rank], *(shared[axis] for axis in groups), self.x.dims[-1]])
        formula = self._formula(place).map(lambda tensor: ordered(tensor, groups + columns))
        return Layer(x, self._filter(place, groups, columns, device), window, formula, self.accumulator, bakes_taps)

    def _group_and_column_axes(self, last: Phases) -> tuple[list[int], list[int]]:
        """Splits the axes [*phases, groups, columns] into a GEMM's batch and its columns.

        With few columns, the phases along the last axis count as columns too, to fill the vectors.
        """
        *others, phase, group, column = range(self.window.rank + 2)
        (_, cell_stride), _, (columns, column_stride) = self.formula.sinks[0].dims[-3:]
        if last.number > 1 and columns < _FEW_COLUMNS:
            if cell_stride == columns * column_stride:
                return [*others, group], [phase, column]
            if last.number > columns:
                return [*others, group, column], [phase]
        return [*others, phase, group], [column]

    def _filter(self, place: Sequence[Phases], groups: list[int], columns: list[int], device: Device) -> PhaseFilter:
        taps = self.filter.in_memory
        group, panels, panel, *kernel, column = taps.dims
        lines = [*zip(self.window.axes, place, (stride for _, stride in kernel), strict=True)]
        outer = [*((phases.number, stride) for _, phases, stride in lines), group, column]
        rotated = [(phases.taps, -along.tap_step(axis) * stride) for axis, phases, stride in lines]
        given = _with_dims(taps, [*(outer[axis] for axis in groups + columns), *rotated, panels, panel])
        count, width = (math.prod(outer[axis][0] for axis in of) for of in (groups, columns))
        shape = count * width, *(phases.taps for phases in place), self.x.shape[-1]
        start = sum(phases.last_tap * stride for _, phases, stride in lines)
        return PhaseFilter(given, FilterLayout.for_device(device, taps.type, shape, count), False, start, len(groups))

    def _formula(self, place: Sequence[Phases]) -> ShiftedFormula:
        """On [N, *outputs of a phase, *phases, groups, columns]."""

        def cut(tensor: Tensor) -> Tensor:
            image, *cells, group, column = tensor.dims
            lines = [*zip(place, (stride for _, stride in cells), strict=True)]
            outputs = [(phases.outputs, phases.step * stride) for phases, stride in lines]
            neighbours = [(phases.number, stride) for phases, stride in lines]
            return _with_dims(tensor, [image, *outputs, *neighbours, group, column])

        formula = self.formula
        shifts = tuple(
            Shift(f"phase_{axis.name}", phases.first, tuple(tensor.strides[n] for tensor in formula.tensors))
            for n, (axis, phases) in enumerate(zip(self.window.axes, place, strict=True), 1)
            if phases.step > 1
        )
        return ShiftedFormula(formula.roots, formula.sources, formula.sinks, shifts).map(cut)

    def _without_taps(self, place: Sequence[Phases]) -> Expressions:
        zero = {Input("y", self.accumulator): Literal(self.accumulator.literal(0), self.accumulator)}
        roots = tuple(substitute(root, zero) for root in self.formula.roots)  # type: ignore[arg-type]
        return Expressions("conv_transpose", (replace(self._formula(place), roots=roots),))


def _in_panels(layer: Layer, device: Device) -> Layer:
    return replace(layer, filter=replace(layer.filter, layout=layer.filter.layout.in_panels(device)))


def _with_dims(tensor: Tensor, dims: Sequence[tuple[int, int]]) -> Tensor:
    return replace(tensor, shape=tuple(size for size, _ in dims), strides=tuple(stride for _, stride in dims))
