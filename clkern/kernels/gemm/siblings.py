"""GEMVs of the same rows in one launch: the projections to q, k and v, or a gated MLP's first two."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clkern.device import Device
from clkern.dtypes import ScalarType
from clkern.kernels.base import Problem, ScheduleKind, Wrapper
from clkern.kernels.gemm.inner import Inner
from clkern.kernels.gemm.problem import Product
from clkern.kernels.gemm.prologue import norm_of
from clkern.kernels.gemm.thin import Thin
from clkern.kernels.joint import Joint
from clkern.kernels.launch import Launch
from clkern.layout import Tensor


@dataclass(frozen=True)
class Siblings(Problem):
    family = "gemm_siblings"

    products: tuple[Product, ...]

    @property
    def in_turn(self) -> bool:
        """Whether one reads or overwrites another's result. It does so element for element."""
        pairs = itertools.permutations((product.epilogue for product in self.products), 2)
        return any(sink.name == view.name for a, b in pairs for sink in a.sinks for view in b.sources + b.sinks)

    def schedules(self, device: Device) -> Sequence[ScheduleKind]:
        return (ForEach(Inner), ForEach(Thin)) if all(map(Inner.serves, self.products)) else (ForEach(Thin),)

    @property
    def kind(self) -> Mapping[str, str | int | bool]:
        kinds = [product.kind for product in self.products]
        joined = {key: ", ".join(str(kind[key]) for kind in kinds) for key in kinds[0]}
        return {**joined, "in_turn": self.in_turn, "normed": bool(norm_of(self.products[0]))}

    @property
    def sizes(self) -> Mapping[str, int]:
        return self.as_one(self.products[0]).sizes

    @property
    def accumulator(self) -> ScalarType:
        return self.products[0].accumulator

    @property
    def cold_inputs(self) -> list[str]:
        return [name for product in self.products for name in product.cold_inputs]

    @property
    def flops(self) -> int:
        return sum(product.flops for product in self.products)

    def sample(self, tensor: Tensor, count: int, rng: np.random.Generator) -> NDArray[Any]:
        owner = next((product for product in self.products if tensor.name in product.cold_inputs), self.products[0])
        return owner.sample(tensor, count, rng)

    def as_one(self, product: Product) -> Product:
        """`product` with as many columns as fill the device at once."""
        return product if self.in_turn else replace(product, n=sum(each.n for each in self.products))


@dataclass(frozen=True)
class ForEach(Wrapper[Siblings]):
    """One config for all the products, so that their work-groups have one size."""

    def default(self, problem: Siblings, device: Device) -> ForEach:  # type: ignore[override]
        own = [ForEach(self.inner.default(problem.as_one(product), device)) for product in problem.products]
        return next((each for each in own if not each.why_not(problem, device)), own[0])

    def candidates(self, problem: Siblings, device: Device) -> Iterable[ForEach]:  # type: ignore[override]
        return map(ForEach, self.inner.candidates(problem.as_one(problem.products[0]), device))

    def why_not(self, problem: Siblings, device: Device) -> str | None:
        for product in problem.products:
            if reason := self._for(product, device).why_not(product, device):
                return reason
        parts = self._parts(problem, device)
        if len(parts) > len(problem.products):
            return "a product needs a launch before its own"
        grids = [(part.local_size, part.global_size[0 if problem.in_turn else 1 :]) for part in parts]
        return None if all(grid == grids[0] for grid in grids) else "the products' work-groups differ"

    def lower(self, problem: Siblings, device: Device) -> list[Launch]:
        first, *others = parts = self._parts(problem, device)
        if not others:
            return parts
        across, *rest = first.global_size
        if not problem.in_turn:
            across += sum(part.global_size[0] for part in others)
        way = "in_turn" if problem.in_turn else "side_by_side"
        return [Joint(way, f"{first.name}_{len(parts)}_{way}", parts, (across, *rest), first.local_size[0])]

    def _parts(self, problem: Siblings, device: Device) -> list[Launch]:
        return [launch for product in problem.products for launch in self._for(product, device).lower(product, device)]

    def _for(self, product: Product, device: Device) -> Inner | Thin:
        """A product that cannot take the config's dot, as a float weight beside quantized ones, takes its own."""
        config: Inner | Thin = self.inner
        if isinstance(config, Thin) and product.why_not_dot(device, config.width, config.dot):
            return replace(config, dot=product.dots(device, config.width)[0].name)
        return config
