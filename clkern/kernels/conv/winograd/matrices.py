"""The three matrices of Winograd's F(outputs, taps) along one axis.

outputs = sums @ ((taps @ filter) * (inputs @ cells))
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

Matrix = tuple[tuple[float, ...], ...]

# The last point is always infinity. Reciprocals of opposite signs keep the rounding error least.
_POINTS = (0, 1, -1, 2, -0.5, 0.5, -2)
MOST_POINTS = len(_POINTS) + 1


class Transforms(NamedTuple):
    taps: Matrix
    inputs: Matrix
    sums: Matrix


def transforms(outputs: int, taps: int) -> Transforms:
    points = np.array(_POINTS[: outputs + taps - 2], np.float64)

    def powers(count: int) -> np.ndarray:
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    # Lagrange's polynomials, whose divisors go to the filter.
    others = [np.delete(points, skipped) for skipped in range(len(points))]
    divisors = [*(np.prod(point - rest) for point, rest in zip(points, others, strict=True)), 1]
    inputs = [*(np.append(np.poly(rest)[::-1], 0) for rest in others), np.poly(points)[::-1]]
    matrices = powers(taps) / np.c_[divisors], np.array(inputs), powers(outputs).T
    return Transforms(*(tuple(map(tuple, matrix.tolist())) for matrix in matrices))
