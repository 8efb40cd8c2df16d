"""Triangular systems in float64."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray


def solve_triangular(a: NDArray[Any], b: NDArray[Any], upper: bool = False, unit_diagonal: bool = False) -> Any:
    triangle = (np.triu if upper else np.tril)(a.astype(np.float64))
    return np.linalg.solve(np.where(np.eye(a.shape[-1]) * unit_diagonal, 1, triangle), b.astype(np.float64))
