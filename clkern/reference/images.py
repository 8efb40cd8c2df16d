"""Pools with all their options, resizing and batch norm in float64. Channels are first.

A mean pool and a resize are a matrix for each axis, [outputs, cells], and their gradients are its transpose.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Values = NDArray[Any]
Pairs = Sequence[Sequence[int]]


def max_pool(
    x: Values, kernel: Sequence[int], stride: Sequence[int], padding: Pairs, dilation: Sequence[int], ceil_mode: bool
) -> tuple[Values, Values]:
    """The values and their indices."""
    size = x.shape[2:]
    windows = [_windows(*axis, ceil_mode) for axis in zip(size, kernel, stride, padding, dilation, strict=True)]
    # Until a cell is above minus infinity, the index is that of the first one past the padding.
    first = np.ix_(*(np.where(cells < 0, cells.max(), cells).min(axis=1) for cells in windows))
    indices = np.zeros((*x.shape[:2], *map(len, windows)), np.int64) + _flat(first, size)
    largest = np.full(indices.shape, -np.inf)
    for tap in np.ndindex(*kernel):
        at = np.ix_(*(cells[:, t] for cells, t in zip(windows, tap, strict=True)))
        inside = math.prod((c >= 0) & (c < n) for c, n in zip(at, size, strict=True))
        cell = x.astype(np.float64)[(..., *(c % n for c, n in zip(at, size, strict=True)))]
        wins = (inside > 0) & ((cell > largest) | np.isnan(cell))
        largest, indices = np.where(wins, cell, largest), np.where(wins, _flat(at, size), indices)
    return largest, indices


def max_pool_backward(dy: Values, indices: Values, size: Sequence[int]) -> Values:
    dx = np.zeros((*dy.shape[:2], math.prod(size) + 1))  # the last cell takes windows of padding alone
    images, channels, *_ = np.ix_(*map(range, dy.shape))
    np.add.at(dx, (images, channels, np.minimum(indices, math.prod(size))), dy.astype(np.float64))
    return dx[..., :-1].reshape(*dy.shape[:2], *size)


def mean_matrix(size: int, taps: int, stride: int, padding: Sequence[int], ceil_mode: bool, with_pad: bool) -> Values:
    cells = _windows(size, taps, stride, padding, 1, ceil_mode)
    seen = (cells[..., None] == np.arange(size)).sum(axis=1)
    return np.asarray(seen / (cells < size + padding[1] if with_pad else seen).sum(axis=1, keepdims=True))


def resize_matrix(
    size: int, outputs: int, mode: str, align_corners: bool = False, real: Any = np.float32, antialias: bool = False
) -> Values:
    """`real` is the type that coordinates are rounded to, but for those of "nearest"."""
    if mode == "nearest":
        cells = np.arange(outputs, dtype=np.float32) * (np.float32(size) / np.float32(outputs))
        return np.asarray(np.eye(size)[np.minimum(cells.astype(int), size - 1)])
    scale = float(real(size - align_corners) / real(max(1, outputs - align_corners)))
    if antialias:
        scale *= outputs > align_corners
        centres = (scale * (np.arange(outputs) + 0.5)).astype(real).astype(np.float64)
        distances = abs(np.arange(size) + 0.5 - centres[:, None]) / max(scale, 1)
        lanczos = np.sinc(distances) * np.sinc(distances / 3) * (distances < 3)
        weights = {"linear": np.maximum(0, 1 - distances), "cubic": cubic(distances, -0.5), "lanczos": lanczos}[mode]
        return np.asarray(weights / weights.sum(axis=1, keepdims=True))
    shift = 0 if align_corners else 0.5
    coordinates = (scale * (np.arange(outputs) + shift) - shift).astype(real).astype(np.float64)[:, None]
    if mode == "cubic":
        taps = np.arange(-2, size + 2)
        return np.asarray(cubic(abs(coordinates - taps), -0.75) @ np.eye(size)[taps.clip(0, size - 1)])
    return np.asarray(np.maximum(0, 1 - abs(coordinates.clip(0, size - 1) - np.arange(size))))


def cubic(distances: Values, a: float) -> Values:
    """Keys' kernel of cubic convolution."""
    near, far = np.polyval([a + 2, -a - 3, 0, 1], distances), a * np.polyval([1, -5, 8, -4], distances)
    return np.where(distances < 1, near, np.where(distances < 2, far, 0))


def through(x: Values, matrices: Iterable[Values]) -> Values:
    """`x` with each spatial axis multiplied by its matrix."""
    for matrix in matrices:
        x = np.tensordot(x.astype(np.float64), matrix, (2, 1))  # the new axis goes last, so the order comes round
    return x


def batch_norm(
    x: Values, weight: Values, bias: Values, eps: float = 1e-5, stats: Sequence[Values] | None = None
) -> tuple[Values, Values, Values]:
    """y, mean and var."""
    last, axes = np.moveaxis(x, 1, -1).astype(np.float64), tuple(range(x.ndim - 1))
    mean, var = (np.asarray(stat, np.float64) for stat in stats or (last.mean(axes), last.var(axes)))
    return np.moveaxis((last - mean) / np.sqrt(var + eps) * weight + bias, -1, 1), mean, var


def batch_norm_backward(
    dy: Values, x: Values, mean: Values, var: Values, weight: Values, eps: float = 1e-5, frozen: bool = False
) -> tuple[Values, Values, Values]:
    """dx, dweight and dbias."""
    (dy, x), axes = (np.moveaxis(a, 1, -1).astype(np.float64) for a in (dy, x)), tuple(range(x.ndim - 1))
    rstd = 1 / np.sqrt(var.astype(np.float64) + eps)
    normal = (x - mean) * rstd
    own = dy if frozen else dy - dy.mean(axes) - normal * (dy * normal).mean(axes)
    return np.moveaxis(own * weight * rstd, -1, 1), (dy * normal).sum(axes), dy.sum(axes)


def _windows(size: int, taps: int, stride: int, padding: Sequence[int], dilation: int, ceil_mode: bool) -> Values:
    """The cells of each window, [outputs, taps]."""
    steps = (size + sum(padding) - (taps - 1) * dilation - 1) / stride
    corners = np.arange((math.ceil if ceil_mode else math.floor)(steps) + 1) * stride - padding[0]
    return np.asarray(corners[corners < size, None] + np.arange(taps) * dilation)


def _flat(coordinates: Sequence[Values], size: Sequence[int]) -> Any:
    return sum(along * math.prod(size[axis + 1 :]) for axis, along in enumerate(coordinates))
