"""The problem that every op of this family states: a short chain of reductions and expressions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from clkern.device import Device
from clkern.dtypes import ScalarType
from clkern.expr.nodes import walk
from clkern.kernels.base import Problem, Schedule, why_not
from clkern.kernels.reduce import direction
from clkern.kernels.reduce.reduction import POSITION, Reduction, Step, resized
from clkern.kernels.reduce.schedules import Unfused, fused_schedules
from clkern.layout import Shape

_FEW_OUTPUTS = 64
_SHORT_ROW = 32


@dataclass(frozen=True)
class Reductions(Problem):
    family = "reduce"

    op: str
    steps: tuple[Step, ...]
    main_step: int = 0  # the reduction that a config describes

    @property
    def main(self) -> Reduction:
        step = self.steps[self.main_step]
        assert isinstance(step, Reduction)
        return step

    @property
    def label(self) -> str:
        return f"{self.op}_{self.main.lead.type.tag}"

    def schedules(self, device: Device) -> Sequence[type[Schedule[Any]]]:
        fused = fused_schedules(self.main, device)
        # Only a reduction's kernel knows an element's position.
        return fused if POSITION in walk(self.main.sweep.roots) else (*fused, Unfused)

    @property
    def kind(self) -> Mapping[str, str | int | bool]:
        main = self.main
        along = direction.is_adjacent(main, direction.vector_axes(main, across=False))
        across = direction.is_adjacent(main, direction.vector_axes(main, across=True))
        return {
            "op": self.op,
            "reads": " ".join(sorted(tensor.type.name for tensor in main.read.sources)),
            "adjacent": "both" if along and across else "along" if along else "across" if across else "neither",
            "outputs": "few" if main.outputs < _FEW_OUTPUTS else "many",
            "rows": "short" if main.size < _SHORT_ROW else "long",
        }

    @property
    def sizes(self) -> Mapping[str, int]:
        return {"outputs": self.main.outputs, "reduced": self.main.size}

    @property
    def accumulator(self) -> ScalarType:
        return self.main.reducers[0].type

    def off_tile(self) -> Reductions:
        def trimmed(shape: Shape) -> Shape:
            return tuple(size - (size > 2) for size in shape)

        steps = (
            step.resized(trimmed) if isinstance(step, Reduction) else resized(step, trimmed) for step in self.steps
        )
        return replace(self, steps=tuple(steps))

    def reference(self, device: Device) -> Schedule[Any] | None:
        if Unfused not in self.schedules(device) or why_not(self, Unfused(), device):
            return None
        tensors = (pointer.tensor for launch in Unfused().lower(self, device) for pointer in launch.pointers)
        fits = all(tensor.span[1] * tensor.type.size <= device.max_allocation for tensor in tensors)
        return Unfused() if fits else None
