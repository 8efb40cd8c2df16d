"""Convolution and pooling: each way of finding a window's cells, in both layouts."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

import clkern as ck
from clkern import to_device
from clkern.reference import conv as reference
from clkern.selftest.case import Case

# label, x and w with their channels first, stride, padding, dilation, channels_last, whether w is packed
_CONVOLUTIONS: list[tuple[str, tuple[int, ...], tuple[int, ...], int, tuple[int, int], int, bool, bool]] = [
    ("3 x 3", (1, 12, 5, 7), (19, 12, 3, 3), 1, (1, 1), 1, True, True),
    ("three channels first, stride 2", (2, 3, 7, 19), (10, 3, 3, 5), 2, (1, 2), 1, False, False),
    ("three channels last, stride 2", (1, 3, 3, 23), (9, 3, 2, 7), 2, (3, 2), 1, True, True),
    ("one wide image, channels first", (1, 2, 4, 23), (9, 2, 2, 3), 1, (1, 0), 1, False, True),
    ("grouped and dilated, 3-D", (1, 10, 3, 4, 5), (6, 5, 2, 2, 2), 1, (0, 1), 2, True, True),
    ("groups of two", (1, 22, 4, 9), (22, 2, 3, 3), 1, (1, 1), 1, True, True),
    ("depthwise", (1, 21, 6, 11), (21, 1, 3, 3), 1, (1, 1), 1, True, True),
    ("depthwise, channels first", (1, 3, 9, 21), (3, 1, 3, 3), 2, (1, 0), 1, False, False),
]


def cases(queue: cl.CommandQueue, rng: np.random.Generator) -> Iterator[Case]:
    for label, x_shape, w_shape, stride, pair, dilation, channels_last, is_packed in _CONVOLUTIONS:
        x, w, bias = (rng.standard_normal(shape, np.float32) for shape in (x_shape, w_shape, w_shape[0]))
        rank, groups = x.ndim - 2, x.shape[1] // w.shape[1]
        sums = reference.conv(x, w, [stride] * rank, [pair] * rank, [dilation] * rank, groups)
        expected = np.maximum(sums + bias.reshape(-1, *[1] * rank), 0)
        dx, dw = (to_device(_arranged(array, channels_last), queue) for array in (x, w))
        weight = ck.pack_filter(dw, groups=groups, channels_last=channels_last) if is_packed else dw
        arguments = [dx, weight, to_device(bias, queue), stride, [pair] * rank, dilation, groups]
        options = {"channels_last": channels_last, "epilogue": "relu(y)"}
        yield Case(f"conv, {label}", ck.conv, arguments, options, [_arranged(expected, channels_last)])

    x = rng.standard_normal((1, 11, 7, 13), np.float32)
    geometry = [3, 3], [2, 2], [(1, 1), (0, 2)]
    largest = _arranged(reference.max_pool(x, *geometry), True)
    arguments = [to_device(_arranged(x, True), queue), *geometry]
    yield Case("max_pool", ck.max_pool, arguments, {"channels_last": True}, [largest], tolerance=0)
    mean = reference.avg_pool(x, *geometry, count_include_pad=False)
    yield Case("avg_pool", ck.avg_pool, [to_device(x, queue), *geometry], {"count_include_pad": False}, [mean])


def _arranged(array: NDArray[Any], channels_last: bool) -> NDArray[Any]:
    return np.moveaxis(array, 1, -1) if channels_last else array
