"""A mixture of experts in NumPy."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray


def expert_linear(
    x: NDArray[Any], weight: NDArray[Any], experts: NDArray[Any], bias: NDArray[Any] | None = None
) -> NDArray[np.float64]:
    """An id out of range gives NaN. With `weight.swapaxes(1, 2)`, this is the gradient for the input."""
    rows = np.broadcast_to(x, (*experts.shape, x.shape[-1])).astype(np.float64)
    y = np.full((*experts.shape, weight.shape[1]), np.nan)
    for expert, matrix in enumerate(weight):
        chose = experts.astype(np.float64) == expert
        y[chose] = rows[chose] @ matrix.astype(np.float64).T + (0 if bias is None else bias[expert])
    return y
