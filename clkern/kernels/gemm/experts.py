"""A mixture of experts (MoE) as a grouped GEMM: a product's own schedules, run on each slot of a Routing."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clkern.device import Device
from clkern.dtypes import ScalarType
from clkern.kernels.base import Problem, Schedule, ScheduleKind, Wrapper
from clkern.kernels.gemm.gemm import Gemm
from clkern.kernels.gemm.inner import Inner
from clkern.kernels.gemm.problem import FEW_ROWS, Product
from clkern.kernels.gemm.routing import Routing
from clkern.kernels.gemm.staged import Staged
from clkern.kernels.gemm.thin import Thin
from clkern.kernels.launch import Launch
from clkern.kernels.view import View
from clkern.layout import Tensor, round_up
from clkern.symbolic import smallest

_EXPERTS_PER_LONE_PAIR = 4  # with so many, few pairs share an expert, and sorting them would not repay its launch
_CROWDED_TILE = 8  # vectors; beside these and the rows that are looked up, a prefetch spills on AMD and Intel


@dataclass(frozen=True)
class Experts(Problem):
    family = "experts"

    product: Gemm  # of every pair with one matrix
    routing: Routing
    tokens: int

    def schedules(self, device: Device) -> Sequence[ScheduleKind]:
        pairs, count = self.routing.pairs, self.routing.count
        grouped = [Grouped(kind) for kind in self.typical.unsplit_schedules(device)]
        alone = [Pairwise(kind) for kind in ((Inner, Thin) if Inner.serves(self.product) else (Thin,))]
        if self.tokens == 1 or pairs * _EXPERTS_PER_LONE_PAIR <= count:
            return *alone, *grouped
        return (*grouped, *alone) if pairs <= FEW_ROWS * count else grouped

    @property
    def typical(self) -> Gemm:
        """The product that a grouped config is chosen for. Routing is never even, so it has a row above the mean."""
        pairs, count = self.routing.pairs, self.routing.count
        return replace(self.product, batch=smallest(count, pairs), m=max(2, pairs // count + 1))

    def routed(self, slot_rows: int | None) -> Product:
        """The product whose batch counts the slots."""
        routing, epilogue = replace(self.routing, slot_rows=slot_rows), self.product.epilogue
        lhs: Any = self.product.lhs

        def scattered(views: Iterable[View]) -> tuple[View, ...]:
            return tuple(replace(view, lookup=routing.lookup("to")) for view in views)

        lhs = replace(lhs, view=replace(lhs.view, lookup=routing.lookup("from")))
        sources, sinks, coordinates = map(scattered, (epilogue.sources, epilogue.sinks, epilogue.coordinates))
        epilogue = replace(epilogue, sources=sources, sinks=sinks, coordinates=coordinates)
        return replace(self.product, batch=routing.slots, m=slot_rows or 1, lhs=lhs, epilogue=epilogue, routing=routing)

    @property
    def kind(self) -> Mapping[str, str | int | bool]:
        return {**self.typical.kind, "one_token": self.tokens == 1}

    @property
    def sizes(self) -> Mapping[str, int]:
        return {"experts": self.routing.count, "pairs": self.routing.pairs, "n": self.product.n, "k": self.product.k}

    @property
    def accumulator(self) -> ScalarType:
        return self.product.accumulator

    @property
    def cold_inputs(self) -> Collection[str]:
        return self.product.cold_inputs

    @property
    def flops(self) -> int:
        return self.product.flops

    def bytes_touched(self, tensor: Tensor) -> int:
        whole = super().bytes_touched(tensor)
        return whole * self.typical.batch // self.routing.count if tensor.name == self.routing.stack.name else whole

    def in_half(self) -> Experts:
        return replace(self, product=replace(self.product, arithmetic=self.typical.in_half().arithmetic))

    def precision(self, schedule: Schedule[Any]) -> dict[str, Any]:
        return self.product.precision(schedule)

    def off_tile(self) -> Experts:
        return replace(self, product=self.product.off_tile())

    def sample(self, tensor: Tensor, count: int, rng: np.random.Generator) -> NDArray[Any]:
        if tensor.name == self.routing.experts.tensor.name:
            return rng.integers(0, min(self.routing.count, tensor.type.limits[1]), count).astype(tensor.type.dtype)
        return self.product.sample(tensor, count, rng)


@dataclass(frozen=True)
class Grouped(Wrapper[Experts]):
    """Sorts the pairs by expert. A slot is as tall as a block of `inner`, which loads each weight once."""

    def default(self, problem: Experts, device: Device) -> Grouped:  # type: ignore[override]
        inner = self.inner.default(self._chosen_for(problem), device)
        if isinstance(inner, Staged) and inner.rows * inner.vectors >= _CROWDED_TILE:
            inner = replace(inner, copy="loads")
        return replace(self, inner=inner)

    def candidates(self, problem: Experts, device: Device) -> Iterable[Grouped]:  # type: ignore[override]
        return (replace(self, inner=inner) for inner in self.inner.candidates(self._chosen_for(problem), device))

    def why_not(self, problem: Experts, device: Device) -> str | None:
        return self.inner.why_not(self._run(problem), device)  # type: ignore[no-any-return]

    def lower(self, problem: Experts, device: Device) -> list[Launch]:
        return self.inner.lower(self._run(problem), device)  # type: ignore[no-any-return]

    def _chosen_for(self, problem: Experts) -> Product:
        return problem.typical

    def _run(self, problem: Experts) -> Product:
        return problem.routed(round_up(self.inner.block[0], self.inner.rows))


@dataclass(frozen=True)
class Pairwise(Grouped):
    """For decoding: each pair is a GEMV of its own, which reads its expert's id itself. Nothing is sorted."""

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"pairwise_{self.inner.name}"

    def _chosen_for(self, problem: Experts) -> Product:
        return problem.routed(None)

    def _run(self, problem: Experts) -> Product:
        return problem.routed(None)
