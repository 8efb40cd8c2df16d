"""Indexing in NumPy, with clkern's rule for an index out of range."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray


def _with_spare(x: NDArray[Any], indices: NDArray[Any], axis: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """`x` with one more slice, of NaN or 0, and the indices with those out of range pointing at it."""
    length, shape = x.shape[axis], list(x.shape)
    shape[axis] = 1
    spare = np.full(shape, 0 if x.dtype.kind in "biu" else np.nan, x.dtype)
    places = [int(i) % length if -length <= int(i) < length else length for i in indices.flat]
    return np.concatenate([x, spare], axis), np.array(places, np.int64).reshape(indices.shape)


def take(x: NDArray[Any], indices: NDArray[Any], axis: int = 0) -> NDArray[Any]:
    return np.asarray(np.take(*_with_spare(x, indices, axis), axis))


def take_along_axis(x: NDArray[Any], indices: NDArray[Any], axis: int) -> NDArray[Any]:
    return np.take_along_axis(*_with_spare(x, indices, axis), axis)


def put_along_axis(
    x: NDArray[Any], indices: NDArray[Any], values: Any, axis: int, accumulate: bool | str = False
) -> NDArray[Any]:
    """What `x` then holds. Sums of floats are float64."""
    is_float_sum = accumulate and x.dtype.kind not in "biu"
    result, places = _with_spare(x.astype(np.float64) if is_float_sum else x, indices, axis)
    targets = np.take_along_axis(np.arange(result.size).reshape(result.shape), places, axis)
    values = np.broadcast_to(np.asarray(values).astype(result.dtype), targets.shape)
    flat = result.flatten()
    if accumulate:
        joins: dict[Any, np.ufunc] = {"prod": np.multiply, "max": np.maximum, "min": np.minimum}
        with np.errstate(invalid="ignore"):
            joins.get(accumulate, np.add).at(flat, targets.ravel(), values.ravel())
    else:
        np.put(flat, targets.ravel(), values.ravel())
    return np.delete(flat.reshape(result.shape), -1, axis)
