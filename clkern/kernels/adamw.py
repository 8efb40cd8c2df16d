"""AdamW: three expressions, each stored over one of its own inputs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clkern.kernels.elementwise import Elementwise
from clkern.layout import Tensor


@dataclass(frozen=True)
class AdamW(Elementwise):
    family = "adamw"

    def sample(self, tensor: Tensor, count: int, rng: np.random.Generator) -> NDArray[Any]:
        values = super().sample(tensor, count, rng)
        return np.abs(values) if tensor.name == "v" else values  # a negative v would give only NaN to compare
