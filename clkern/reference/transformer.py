"""`rope` and `attention` in plain NumPy, in float64."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

Values = NDArray[Any]


def rope(
    x: Values,
    position: int | Values = 0,
    theta: float = 10000.0,
    interleaved: bool = False,
    frequencies: Values | None = None,
    inverse: bool = False,
) -> Values:
    tokens, depth = x.shape[-2:]
    rates = theta ** (-np.arange(0, depth, 2) / max(1, depth)) if frequencies is None else frequencies
    places = np.asarray(position, np.int64)[..., None] + np.arange(tokens)
    angles = places[..., None] * rates.astype(np.float64) * (-1 if inverse else 1)
    halves = slice(depth // 2), slice(depth // 2, None)
    first, second = (slice(0, None, 2), slice(1, None, 2)) if interleaved else halves
    result = x.astype(np.float64)
    rotated = (result[..., first] + 1j * result[..., second]) * np.exp(1j * angles)
    result[..., first], result[..., second] = rotated.real, rotated.imag
    return result


def attention(q: Values, k: Values, v: Values, causal: bool = False, scale: float | None = None) -> Values:
    (heads, queries, depth), keys = q.shape[-3:], k.shape[-2]
    k, v = (np.repeat(array.astype(np.float64), heads // array.shape[-3], axis=-3) for array in (k, v))
    scores = q.astype(np.float64) @ k.swapaxes(-1, -2) * (depth**-0.5 if scale is None else scale)
    if causal:
        scores = np.where(np.tri(queries, keys, keys - queries, dtype=bool), scores, -np.inf)
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    result: Values = weights / weights.sum(axis=-1, keepdims=True) @ v
    return result
