"""`grid_sample` in float64, as one matrix [points, cells] for each image. Channels are first."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from clkern.reference.images import Values, cubic

_STEP = 1e-6  # of the central difference that gives the grid's gradient


def grid_sample(x: Values, grid: Values, *sampling: Any) -> Values:
    """`sampling` is the mode, the padding and `align_corners`."""
    y = x.astype(np.float64).reshape(*x.shape[:2], -1) @ _matrices(grid, x.shape[2:], *sampling).swapaxes(1, 2)
    return y.reshape(*x.shape[:2], *grid.shape[1:-1])


def grid_sample_backward(dy: Values, x: Values, grid: Values, *sampling: Any) -> tuple[Values, Values]:
    """The gradients of `x` and of `grid`."""
    dx = dy.astype(np.float64).reshape(*dy.shape[:2], -1) @ _matrices(grid, x.shape[2:], *sampling)
    steps = _STEP * np.eye(grid.shape[-1])
    rises = (grid_sample(x, grid + step, *sampling) - grid_sample(x, grid - step, *sampling) for step in steps)
    return dx.reshape(x.shape), np.stack([(rise * dy).sum(axis=1) / (2 * _STEP) for rise in rises], -1)


def _matrices(grid: Values, size: Sequence[int], mode: str, padding: str, align_corners: bool) -> Values:
    points = grid.astype(np.float64).reshape(len(grid), -1, len(size))
    matrices = np.ones((*points.shape[:2], 1))
    for cells, given in zip(size, np.moveaxis(points, -1, 0)[::-1], strict=True):
        low, high = (0, cells - 1) if align_corners else (-0.5, cells - 0.5)
        at = (low + (given + 1) / 2 * (high - low))[..., None]
        if mode == "cubic":
            taps = np.floor(at) + np.arange(-1, 3)
            weights, taps = cubic(abs(at - taps), -0.75), _padded(taps, low, high, cells, padding)
        else:
            at = _padded(at, low, high, cells, padding)
            taps = np.rint(at) if mode == "nearest" else np.floor(at) + np.arange(2)
            weights = np.ones_like(at) if mode == "nearest" else 1 - abs(at - taps)
        line = (weights[..., None] * (taps[..., None] == np.arange(cells))).sum(axis=-2)
        matrices = (matrices[..., None] * line[..., None, :]).reshape(*points.shape[:2], -1)
    return matrices


def _padded(at: Values, low: float, high: float, cells: int, padding: str) -> Values:
    if padding == "reflection" and high > low:
        at = high - abs((at - low) % (2 * (high - low)) - (high - low))
    return at if padding == "zeros" else at.clip(0, cells - 1)
