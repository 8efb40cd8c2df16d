"""Convolutions and pools in float64, one tap at a time. Channels are first; padding is a pair for each axis."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Pairs = Sequence[tuple[int, int]]


def conv(
    x: NDArray[Any], w: NDArray[Any], stride: Sequence[int], padding: Pairs, dilation: Sequence[int], groups: int = 1
) -> Floats:
    """`x[N, C, *S]` with `w[O, C/groups, *kernel]`."""
    taps: Any = w.astype(np.float64).reshape(groups, len(w) // groups, *w.shape[1:])
    total: Any = 0
    for tap, cells in _cells(x, w.shape[2:], stride, padding, dilation, 0):
        grouped = cells.reshape(len(x), groups, w.shape[1], *cells.shape[2:])
        total = total + np.einsum("ngc...,goc->ngo...", grouped, taps[(..., *tap)])
    return np.reshape(total, (len(x), len(w), *total.shape[3:]))


def conv_transpose(
    x: NDArray[Any],
    w: NDArray[Any],
    size: Sequence[int],
    stride: Sequence[int],
    before: Sequence[int],
    dilation: Sequence[int],
    groups: int = 1,
) -> Floats:
    """`x[N, C, *S]` through `w[C, O/groups, *kernel]`, giving `size` cells after the first `before`."""
    taps = w.astype(np.float64).reshape(groups, len(w) // groups, *w.shape[1:])
    grouped = x.astype(np.float64).reshape(len(x), groups, len(w) // groups, *x.shape[2:])
    lengths = np.multiply(x.shape[2:], stride)
    total = np.zeros((len(x), groups, w.shape[1], *(lengths + np.multiply(w.shape[2:], dilation) + size + before)))
    for tap in np.ndindex(*w.shape[2:]):
        places = zip(np.multiply(tap, dilation), lengths, stride, strict=True)
        cells: Any = (..., *(slice(first, first + length, step) for first, length, step in places))
        total[cells] += np.einsum("ngc...,gco->ngo...", grouped, taps[(..., *tap)])
    kept: Any = (..., *(slice(first, first + length) for first, length in zip(before, size, strict=True)))
    return np.asarray(total[kept]).reshape(len(x), groups * w.shape[1], *size)


def conv_backward_weight(
    dy: NDArray[Any],
    x: NDArray[Any],
    kernel: Sequence[int],
    stride: Sequence[int],
    padding: Pairs,
    dilation: Sequence[int],
    groups: int = 1,
) -> Floats:
    """From `dy[N, O, *S']` and `x[N, C, *S]`, as `[O, C/groups, *kernel]`."""
    padded: Any = np.pad(x.astype(np.float64), [(0, 0), (0, 0), *padding])
    images, outputs, channels, pixels = len(x), dy.shape[1], x.shape[1] // groups, int(np.prod(dy.shape[2:]))
    grouped = dy.astype(np.float64).reshape(images, groups, outputs // groups, pixels)
    gradient = np.empty((outputs, channels, *kernel))
    for tap in np.ndindex(*kernel):
        places = zip(tap, stride, dilation, dy.shape[2:], strict=True)
        cells = padded[(..., *(slice(t * d, t * d + (size - 1) * s + 1, s) for t, s, d, size in places))]
        sums = np.einsum("ngop,ngcp->goc", grouped, cells.reshape(images, groups, channels, pixels))
        gradient[(slice(None), slice(None), *tap)] = sums.reshape(outputs, channels)
    return gradient


def max_pool(x: NDArray[Any], kernel: Sequence[int], stride: Sequence[int], padding: Pairs) -> Floats:
    stacked = [cells for _, cells in _cells(x, kernel, stride, padding, [1] * len(kernel), -np.inf)]
    return np.asarray(np.max(stacked, axis=0))


def avg_pool(
    x: NDArray[Any], kernel: Sequence[int], stride: Sequence[int], padding: Pairs, count_include_pad: bool = True
) -> Floats:
    def sums(values: NDArray[Any], fill: float) -> Any:
        return sum(cells for _, cells in _cells(values, kernel, stride, padding, [1] * len(kernel), fill))

    return np.asarray(sums(x, 0) / sums(np.ones(x.shape), count_include_pad))


def _cells(
    x: NDArray[Any], kernel: Sequence[int], stride: Sequence[int], padding: Pairs, dilation: Sequence[int], fill: float
) -> Iterator[tuple[tuple[int, ...], Floats]]:
    """Each tap, with the cell that it meets for every output."""
    padded: Any = np.pad(x.astype(np.float64), [(0, 0), (0, 0), *padding], constant_values=fill)
    for tap in np.ndindex(*kernel):
        places = zip(tap, kernel, stride, dilation, padded.shape[2:], strict=True)
        yield tap, padded[(..., *(slice(t * d, size - (k - 1 - t) * d, s) for t, k, s, d, size in places))]
