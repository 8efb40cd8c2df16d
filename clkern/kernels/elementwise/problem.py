"""Expressions over broadcast operands. A copy is the simplest of them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from clkern.device import Device
from clkern.dtypes import INT32, ScalarType
from clkern.expr.nodes import walk
from clkern.kernels.fusion import Formula, Fusion
from clkern.kernels.launch import Launch
from clkern.kernels.stream import Stream, StreamProblem
from clkern.layout import Tensor, last_run, memory_order


@dataclass(frozen=True)
class Expressions(StreamProblem):
    family = "elementwise"

    op: str
    formulas: tuple[Formula, ...]  # one for each shape among the results

    @cached_property
    def fusions(self) -> list[Fusion]:
        return [_as_grid(formula) for formula in self.formulas]

    @property
    def grid(self) -> tuple[int, int]:
        return max(map(_grid, self.fusions), key=lambda grid: grid[0] * grid[1])

    @property
    def kind(self) -> Mapping[str, str | int | bool]:
        sources = [accessor for fusion in self.fusions for accessor in fusion.code.sources]
        sinks = [accessor for fusion in self.fusions for accessor in fusion.code.sinks]
        return {
            "reads": " ".join(sorted({accessor.type.name for accessor in sources})),
            "writes": " ".join(sorted({accessor.type.name for accessor in sinks})),
            "contiguous": all(a.is_unit("col") or a.is_broadcast("col") for a in sources + sinks),
        }

    @cached_property
    def accumulator(self) -> ScalarType:
        nodes = walk(root for formula in self.formulas for root in formula.roots)
        return max((node.type.computed for node in nodes), key=lambda scalar: (scalar.size, scalar.is_float))

    @property
    def streamed_types(self) -> list[ScalarType]:
        accessors = (accessor for fusion in self.fusions for accessor in (*fusion.code.sources, *fusion.code.sinks))
        return [accessor.type for accessor in accessors if accessor.is_unit("col")]

    @property
    def lane_type(self) -> ScalarType:
        """The accumulator, unless it has 64 bits only for a seed or a coordinate: that would halve every load."""
        arrays = [tensor for formula in self.formulas for tensor in formula.arrays + formula.sinks]
        is_narrow = not self.accumulator.is_float and all(tensor.type.size <= 4 for tensor in arrays)
        return INT32 if is_narrow else self.accumulator

    def off_tile(self) -> Expressions:
        def trimmed(tensor: Tensor) -> Tensor:
            return replace(tensor, shape=tuple(size - (size > 2) for size in tensor.shape))

        return replace(self, formulas=tuple(formula.map(trimmed) for formula in self.formulas))

    def lower(self, stream: Stream, device: Device) -> list[Launch]:
        return [self.streamed(formula, stream) for formula in self.formulas]

    def streamed(self, formula: Formula, stream: Stream) -> Launch:
        fusion = _as_grid(formula)
        return stream.launch(
            _grid(fusion), "elementwise/stream", self.label(formula), {"fusion": fusion.code}, fusion.params()
        )

    def label(self, formula: Formula) -> str:
        return "_".join([self.op, *dict.fromkeys(tensor.type.tag for tensor in formula.arrays + formula.sinks)])


def _as_grid(formula: Formula) -> Fusion:
    """Columns are the longest run that all tensors share at the fast end of the first output."""
    first = formula.sinks[0]
    row, col = last_run(formula.tensors, memory_order(first, range(first.ndim)))
    return formula.along(row=row, col=col)


def _grid(fusion: Fusion) -> tuple[int, int]:
    return fusion.sinks[0].size("row"), fusion.sinks[0].size("col")
