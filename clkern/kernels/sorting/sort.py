"""`sort` and `top_k`: a ranking, and nothing after it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clkern.device import Device
from clkern.dtypes import ScalarType
from clkern.kernels.base import Schedule
from clkern.kernels.sorting.rankers import rankers
from clkern.kernels.sorting.ranking import Ranking, RankingProblem
from clkern.layout import Tensor


@dataclass(frozen=True)
class Sort(RankingProblem):
    """Sorts along the last axis of all three tensors. `values` may be shorter than `x`."""

    family = "sort"

    x: Tensor
    values: Tensor
    indices: Tensor
    descending: bool

    @cached_property
    def ranking(self) -> Ranking:
        return Ranking.of(self.x, self.values.shape[-1], self.descending, (self.values, self.indices))

    def schedules(self, device: Device) -> Sequence[type[Schedule[Any]]]:
        return rankers(self.ranking, device)

    @property
    def kind(self) -> Mapping[str, str | int | bool]:
        return {"x": self.x.type.name, "contiguous": self.ranking.keys.source.is_unit("col")}

    @property
    def accumulator(self) -> ScalarType:
        return self.ranking.keys.type

    def sample(self, tensor: Tensor, count: int, rng: np.random.Generator) -> NDArray[Any]:
        """Varied values for the tuner. On its usual few, a radix sort would skip most digits."""
        if tensor.type.is_float:
            return rng.standard_normal(count, np.float32).astype(tensor.type.dtype)
        return rng.integers(*tensor.type.limits, count, tensor.type.dtype, endpoint=True)
