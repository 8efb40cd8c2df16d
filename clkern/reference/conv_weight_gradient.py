"""A convolution's gradient for its filter, in float64. Channels are first; padding is a pair for each axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


def conv_backward_weight(
    dy: NDArray[Any],
    x: NDArray[Any],
    kernel: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[tuple[int, int]],
    dilation: Sequence[int],
    groups: int = 1,
) -> NDArray[np.float64]:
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
