"""One launch fills a table of taps for each axis, and another gathers by them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from clkern.device import Device
from clkern.dtypes import INT32, INT64, ScalarType
from clkern.kernels.conv.window import divisors
from clkern.kernels.fusion import Formula
from clkern.kernels.launch import Constant, Launch, Param, Pointer, sizes, workspace
from clkern.kernels.resample.rules import Rule
from clkern.kernels.stream import Stream, StreamProblem
from clkern.kernels.view import View
from clkern.layout import Tensor, ceil_div, next_power_of_two, odd, round_up

_MOST_UNROLLED_TAPS = 4
_CPU_ENTRIES_PER_ITEM = 1024
_COST_OF_A_PERMUTE, _COST_OF_A_SCALAR = 4, 2  # the cost of one tap, in vector loads


class Taps(NamedTuple):
    """What a program bakes in about the table of one axis."""

    name: str
    unrolled: int  # the most taps of an entry, if they are few and known; else 0
    step: int  # the cells from one tap to the next


@dataclass(frozen=True)
class Resample(StreamProblem):
    family = "resample"

    op: str
    x: Tensor  # [N, *S, C]: the forward op's input, or the gradient of its output
    rules: tuple[Rule, ...]
    is_backward: bool
    formula: Formula  # it is given the sum as `y`
    sums: ScalarType
    places: Tensor | None = None  # shaped as `x`: a cell counts only for the output whose place in the plane it holds

    @property
    def axes(self) -> dict[str, list[int]]:
        spatial = {rule.name: [position] for position, rule in enumerate(self.rules, 1)}
        return {"image": [0], **spatial, "channel": [self.x.ndim - 1]}

    @property
    def vector_axis(self) -> str:
        result = self.formula.sinks[0]
        *_, along_w, along_channels = (result if result.shape[-2] > 1 else self.x).strides
        return "w" if along_w == 1 and along_channels != 1 else "channel"

    @property
    def extents(self) -> dict[str, int]:
        """The result's size along each axis, from the slowest to the one that the vectors lie along."""
        images, *cells, channels = self.formula.sinks[0].shape
        spatial = {rule.name: size for rule, size in zip(self.rules, cells, strict=True)}
        if self.vector_axis == "w":
            return {"image": images, "channel": channels, **spatial}
        return {"image": images, **spatial, "channel": channels}

    @property
    def grid(self) -> tuple[int, int]:
        *rows, cols = self.extents.values()
        return math.prod(rows), cols

    @property
    def kind(self) -> Mapping[str, str | int | bool]:
        return {"op": self.op, "rule": self.rules[0].file, "x": self.x.type.name, "along": self.vector_axis}

    @property
    def accumulator(self) -> ScalarType:
        return self.sums

    def widths(self, device: Device) -> Sequence[int]:
        """Along a line, a CPU reads vectors of the source and permutes them, unless it would drop most lanes."""
        if self.vector_axis == "channel":
            return super().widths(device)
        sources, targets = self.x.shape[-2], self.extents["w"]
        width = min(device.lanes(self.sums), next_power_of_two(max(sources, targets)))
        *others, taps = map(self._most_taps, self.rules)
        lines, reads = math.prod(others), ceil_div(sources, width) + ceil_div(targets, width)
        permuting = reads * (lines + _COST_OF_A_PERMUTE * taps)
        return [width if device.is_cpu and permuting < _COST_OF_A_SCALAR * targets * (lines * taps + 2) else 1]

    def off_tile(self) -> Resample:
        def cut(tensor: Tensor) -> Tensor:
            return replace(tensor, shape=(tensor.shape[0], *map(odd, tensor.shape[1:-1]), tensor.shape[-1]))

        rules = (
            replace(rule, size=odd(rule.size)) if self.is_backward else replace(rule, outputs=odd(rule.outputs))
            for rule in self.rules
        )
        return replace(self, rules=tuple(rules), formula=self.formula.map(cut))

    def lower(self, stream: Stream, device: Device) -> list[Launch]:
        tables = [param for rule in self.rules for param in self._table(rule, stream.width, writes=True)]
        entries = max(self._entries(rule, stream.width) for rule in self.rules)
        if not self.rules[0].is_normalized:
            return [self._by_rules("tables", entries, tables, device), self._gathering(stream)]
        totals = [
            Pointer(f"totals_{rule.name}", workspace(f"totals_{rule.name}", self.sums, rule.outputs), writes=True)
            for rule in self.rules
        ]
        return [
            self._by_rules("totals", max(rule.outputs for rule in self.rules), totals, device),
            self._by_rules("tables", entries, [*totals, *tables], device),
            self._gathering(stream),
        ]

    def _by_rules(self, template: str, entries: int, pointers: Sequence[Param], device: Device) -> Launch:
        """A small launch that evaluates the rules for `entries` places along each axis."""
        first, params = self.rules[0], list(pointers)
        types = {name: self.sums if isinstance(value, float) else INT32 for name, value in first.geometry.items()}
        for rule in self.rules:
            params += [Constant(f"{name}_{rule.name}", value, types[name]) for name, value in rule.geometry.items()]
            params += sizes(INT32, **{f"most_taps_{rule.name}": self._most_taps(rule)})
        arguments = {
            "rule_file": f"rules/{first.file}.mako",
            "geometry": tuple(types),
            "parameters": tuple(f"{scalar.c} {name}" for name, scalar in types.items()),
            "axes": tuple(rule.name for rule in self.rules),
            "is_backward": self.is_backward,
            "real": self.sums,
            "is_weighted": first.is_weighted,
            "is_normalized": first.is_normalized,
        }
        stream = Stream(1, _CPU_ENTRIES_PER_ITEM, 1) if device.is_cpu else Stream(1, 1, device.small_group)
        return stream.launch((1, entries), f"resample/{template}", f"{first.file}_{template}", arguments, params)

    def _gathering(self, stream: Stream) -> Launch:
        x, places = View.of(self.x, "x", **self.axes), self.places and View.of(self.places, "places", **self.axes)
        fusion = self.formula.along(**self.axes)
        *row_axes, along = extents = self.extents
        params = [
            *x.params(),
            *(places.params() if places else []),
            *fusion.params(),
            *(param for rule in self.rules for param in self._table(rule, stream.width, writes=False)),
            *divisors(**{f"extent_{name}": extents[name] for name in row_axes[1:]}),
            *sizes(INT32, extent_w=extents["w"], sources_w=self.x.shape[-2]),
        ]
        arguments = {
            "x": x.accessor,
            "places": places and places.accessor,
            "epilogue": fusion.code,
            "v": self.sums.vector(stream.width),
            "axes": tuple(map(self._taps, self.rules)),
            "row_axes": tuple(row_axes),
            "along": along,
            "is_weighted": self.rules[0].is_weighted,
            # Minus zero leaves a lone tap as it is, but a cell that nothing reads must get plus zero.
            "zero": self.sums.vector(stream.width).constant(0.0 if self.is_backward else -0.0),
        }
        return stream.launch(self.grid, "resample/gather", f"{self.op}_{self.x.type.tag}", arguments, params)

    def _table(self, rule: Rule, width: int, writes: bool) -> list[Param]:
        """For each cell of the result along one axis: its first source, their count, and a row of weights a tap."""
        entries = self._entries(rule, width)
        parts = {"firsts": (INT32, 1), "counts": (INT32, 1)}
        parts |= {"weights": (self.sums, self._most_taps(rule))} if rule.is_weighted else {}
        pointers = (
            Pointer(f"{part}_{rule.name}", workspace(f"{part}_{rule.name}", scalar, rows, entries), writes)
            for part, (scalar, rows) in parts.items()
        )
        return [*pointers, *sizes(INT64, **{f"entries_{rule.name}": entries})]

    def _entries(self, rule: Rule, width: int) -> int:
        """The length of an axis's table. Its last entry repeats to fill a vector."""
        return round_up(self.extents[rule.name], width if rule.name == self.vector_axis else 1)

    def _most_taps(self, rule: Rule) -> int:
        return rule.readers() if self.is_backward else rule.cells()

    def _taps(self, rule: Rule) -> Taps:
        fixed = rule.fixed_taps(self.is_backward) or 0
        return Taps(rule.name, fixed if fixed <= _MOST_UNROLLED_TAPS else 0, rule.step)
