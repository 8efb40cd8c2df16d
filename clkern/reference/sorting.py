"""Sorting, sampling and running sums in NumPy."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray


def sort(x: NDArray[Any], axis: int = -1, descending: bool = False) -> tuple[NDArray[Any], NDArray[Any]]:
    keys = x if x.dtype.kind in "biu" else x.astype(np.float64)
    if descending:  # ties keep their order if they are reversed twice
        indices = x.shape[axis] - 1 - np.flip(np.argsort(np.flip(keys, axis), axis, kind="stable"), axis)
    else:
        indices = np.argsort(keys, axis, kind="stable")
    return np.take_along_axis(x, indices, axis), indices


def top_k(x: NDArray[Any], k: int, axis: int = -1, largest: bool = True) -> tuple[NDArray[Any], NDArray[Any]]:
    values, indices = sort(x, axis, largest)
    return np.take(values, range(k), axis), np.take(indices, range(k), axis)


def sample(
    logits: NDArray[Any],
    uniform: NDArray[Any],
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float | None = None,
    min_p: float | None = None,
) -> NDArray[Any]:
    ranked, tokens = (array[..., :top_k] for array in sort(logits.astype(np.float64), descending=True))
    if temperature == 0:
        return tokens[..., 0]
    masses = np.exp((ranked - ranked[..., :1]) / temperature)
    running = masses.cumsum(-1)
    last = (running >= (top_p or 1) * running[..., -1:]).argmax(-1, keepdims=True)
    last = np.minimum(last, (masses >= (min_p or 0)).sum(-1, keepdims=True) - 1)
    shares = running / np.take_along_axis(running, last, -1)
    drawn = (shares > uniform.astype(np.float64)[..., None]).argmax(-1, keepdims=True)
    return np.take_along_axis(tokens, drawn, -1)[..., 0]


def cumsum(x: NDArray[Any], axis: int = -1) -> NDArray[Any]:
    """Sums of floats are float64."""
    return np.cumsum(x if x.dtype.kind in "biu" else x.astype(np.float64), axis)
