"""The problem that every op of this family states: a short chain of reductions and expressions."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace

from clkern.device import Device
from clkern.dtypes import ScalarType
from clkern.kernels.base import Problem
from clkern.kernels.launch import Launch
from clkern.kernels.reduce.direction import is_adjacent, vector_axes
from clkern.kernels.reduce.reduction import Reduction, Step, resized
from clkern.layout import Shape

_FEW_OUTPUTS = 64
_SHORT_ROW = 32


@dataclass(frozen=True)
class Chain(Problem):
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

    @abstractmethod
    def untuned(self, step: Step, name: str, device: Device) -> list[Launch]:
        """The launches of a step or a pass that no config describes."""

    @property
    def kind(self) -> Mapping[str, str | int | bool]:
        main = self.main
        along = is_adjacent(main, vector_axes(main, across=False))
        across = is_adjacent(main, vector_axes(main, across=True))
        return {
            "op": self.op,
            "reads": " ".join(sorted(tensor.type.name for tensor in main.read.arrays)),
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

    def off_tile(self) -> Chain:
        def trimmed(shape: Shape) -> Shape:
            return tuple(size - (size > 2) for size in shape)

        steps = (
            step.resized(trimmed) if isinstance(step, Reduction) else resized(step, trimmed) for step in self.steps
        )
        return replace(self, steps=tuple(steps))
