"""AdamW in plain NumPy, in float64."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

Values = NDArray[Any]


def adamw_step(
    param: Values,
    grad: Values,
    m: Values,
    v: Values,
    *,
    step: int,
    lr: float = 1e-3,
    betas: tuple[float, float] = (0.9, 0.999),
    eps: float = 1e-8,
    weight_decay: float = 0.01,
) -> tuple[Values, Values, Values]:
    """The new param, m and v."""
    param, grad, m, v = (array.astype(np.float64) for array in (param, grad, m, v))
    m = betas[0] * m + (1 - betas[0]) * grad
    v = betas[1] * v + (1 - betas[1]) * grad**2
    mean, square = m / (1 - betas[0] ** step), v / (1 - betas[1] ** step)
    return param - lr * (weight_decay * param + mean / (np.sqrt(square) + eps)), m, v
