"""Transposed convolution: each way of cutting it into phases."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pyopencl as cl

import clkern as ck
from clkern import to_device
from clkern.reference import conv as reference
from clkern.selftest.case import Case


def cases(queue: cl.CommandQueue, rng: np.random.Generator) -> Iterator[Case]:
    x, w, bias = (rng.standard_normal(shape, np.float32) for shape in ((1, 5, 3, 5), (5, 3, 4, 4), 3))
    patches = reference.conv_transpose(x, w, (12, 20), [4, 4], [0, 0], [1, 1]) + bias[:, None, None]
    arguments = [to_device(x, queue), ck.pack_filter(to_device(w, queue)), to_device(bias, queue), 4]
    yield Case("conv_transpose, patches", ck.conv_transpose, arguments, {"epilogue": "relu(y)"}, [patches.clip(0)])

    # label, dy and w with their channels first, the input's size, stride, padding, groups
    for label, dy_shape, w_shape, size, stride, padding, groups in (
        ("3 x 3 at stride 2", (1, 6, 3, 5), (6, 11, 3, 3), (5, 10), 2, 1, 1),
        ("depthwise, with outputs that no tap reaches", (2, 9, 6), (9, 1, 2), (17,), 3, 0, 9),
    ):
        dy, w, rank = rng.standard_normal(dy_shape, np.float32), rng.standard_normal(w_shape, np.float32), len(size)
        sums = reference.conv_transpose(dy, w, size, [stride] * rank, [padding] * rank, [1] * rank, groups)
        dy, w, dx = np.moveaxis(dy, 1, -1), np.moveaxis(w, 1, -1), np.moveaxis(sums, 1, -1)
        arguments = [to_device(dy, queue), to_device(w, queue), dx.shape, stride, padding, 1, groups]
        yield Case(f"conv_backward_input, {label}", ck.conv_backward_input, arguments, {"channels_last": True}, [dx])
