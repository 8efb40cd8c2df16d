"""An epilogue on a view that starts past its tensors' element zero.

The start is a coordinate along further axes, which no kernel knows of: the C variables that such coordinates default
to are parameters of the launch. So every phase runs the same program.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import NamedTuple

from clkern.dtypes import INT32
from clkern.kernels.fusion import Formula, Fusion
from clkern.kernels.launch import Param, sizes
from clkern.layout import Tensor


class Shift(NamedTuple):
    axis: str
    start: int
    strides: tuple[int, ...]  # of each of the formula's tensors


@dataclass(frozen=True)
class ShiftedFormula(Formula):
    shifts: tuple[Shift, ...] = ()

    def map(self, change: Callable[[Tensor], Tensor]) -> ShiftedFormula:
        return replace(self, sources=tuple(map(change, self.sources)), sinks=tuple(map(change, self.sinks)))

    def along(self, label: str = "", /, **axes: Sequence[int]) -> Fusion:
        def with_shifts(tensor: Tensor) -> Tensor:
            position = self.tensors.index(tensor)
            lengths = (shift.start + 2 for shift in self.shifts)  # a view drops an axis of one
            strides = (shift.strides[position] for shift in self.shifts)
            return replace(tensor, shape=(*tensor.shape, *lengths), strides=(*tensor.strides, *strides))

        further = {shift.axis: [axis] for axis, shift in enumerate(self.shifts, self.sinks[0].ndim)}
        fusion = super().map(with_shifts).along(label, **axes, **further)
        return _ShiftedFusion(
            **{entry.name: getattr(fusion, entry.name) for entry in fields(fusion)}, shifts=self.shifts
        )


@dataclass(frozen=True)
class _ShiftedFusion(Fusion):
    shifts: tuple[Shift, ...]

    def params(self) -> list[Param]:
        return [*super().params(), *sizes(INT32, **{shift.axis: shift.start for shift in self.shifts})]
