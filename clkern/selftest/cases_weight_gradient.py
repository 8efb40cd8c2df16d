"""A convolution's gradient for its filter: as a product and depthwise, in both layouts."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pyopencl as cl

import clkern as ck
from clkern import to_device
from clkern.reference.conv_weight_gradient import conv_backward_weight
from clkern.selftest.case import Case

# label; dy, x and the weight with their channels first; stride, padding, channels_last
_LAYERS: list[tuple[str, tuple[int, ...], tuple[int, ...], tuple[int, ...], int, tuple[int, int], bool]] = [
    ("3 x 3", (2, 9, 3, 7), (2, 5, 3, 7), (9, 5, 3, 3), 1, (1, 1), True),
    ("many pixels, stride 2", (3, 5, 171), (3, 2, 341), (5, 2, 5), 2, (3, 1), False),
    ("depthwise", (2, 11, 7, 11), (2, 11, 7, 11), (11, 1, 3, 3), 1, (1, 1), True),
    ("depthwise, channels first", (2, 6, 4, 10), (2, 3, 9, 21), (6, 1, 3, 3), 2, (1, 0), False),
]


def cases(queue: cl.CommandQueue, rng: np.random.Generator) -> Iterator[Case]:
    for label, dy_shape, x_shape, w_shape, stride, pair, channels_last in _LAYERS:
        dy, x = (rng.standard_normal(shape, np.float32) for shape in (dy_shape, x_shape))
        rank, groups = x.ndim - 2, x_shape[1] // w_shape[1]
        gradient = conv_backward_weight(dy, x, w_shape[2:], [stride] * rank, [pair] * rank, [1] * rank, groups)
        dy, x = (np.moveaxis(array, 1, -1 if channels_last else 1) for array in (dy, x))
        gradient = np.moveaxis(gradient, 1, -1 if channels_last else 1)
        arguments = [to_device(dy, queue), to_device(x, queue), gradient.shape, stride, [pair] * rank, 1, groups]
        options = {"channels_last": channels_last, "epilogue": "y / 2"}
        yield Case(f"conv_backward_weight, {label}", ck.conv_backward_weight, arguments, options, [gradient / 2])
