"""The weight gradients of the benchmark's convolutions, beside PyTorch."""

from __future__ import annotations

from functools import partial

import numpy as np
import pyopencl as cl

import clkern as ck
from benchmarks.harness import SIXTEEN_BIT, Contest, Row
from benchmarks.rows_conv import SHAPES, Shape


def weight_gradient(
    queue: cl.CommandQueue, shape: Shape, channels_last: bool = True, dtype: str = "float32"
) -> Contest:
    """The peer has the same memory layout, and its numbers are always float32."""
    import torch

    batch, channels, side, outputs, kernel, stride, groups = shape
    cells, rng = (side - 1) // stride + 1, np.random.default_rng(shape)
    shapes = (
        (batch, outputs, cells, cells),
        (batch, channels, side, side),
        (outputs, channels // groups, kernel, kernel),
    )
    dy, x, w = (rng.standard_normal(sizes, np.float32).astype(dtype) for sizes in shapes)
    order = (0, 2, 3, 1) if channels_last else (0, 1, 2, 3)
    arrays = [ck.to_device(array.transpose(order), queue) for array in (dy, x)]
    geometry = w.transpose(order).shape, stride, kernel // 2, 1, groups
    ours = partial(ck.conv_backward_weight, *arrays, *geometry, channels_last=channels_last)
    out = ours()

    layout = torch.channels_last if channels_last else torch.contiguous_format
    tensors = [torch.from_numpy(array.astype(np.float32)).contiguous(memory_format=layout) for array in (dy, x, w)]
    options = None, [stride] * 2, [kernel // 2] * 2, [1, 1], False, [0, 0], groups, [False, True, False]
    return Contest(
        partial(ours, out=out),
        {"PyTorch": lambda: torch.ops.aten.convolution_backward(*tensors, *options)[1].permute(order)},
        tolerance=1e-4 if dtype == "float32" else 1e-2,
        flops=2 * dy.size * w[0].size,
        bytes=sum(array.nbytes for array in arrays) * (groups == channels),
        elements=dy.size * w[0].size,
    )


def _with_neighbours(name: str, shape: Shape) -> list[Row]:
    row = Row(f"conv-dw-{name}", f"weight gradient of {shape}", 0.8, partial(weight_gradient, shape=shape))
    return row.with_neighbours(
        f16=SIXTEEN_BIT["f16"],
        first=("channels first", {"channels_last": False}),
        x10=("batch x 10", {"shape": shape._replace(batch=10 * shape.batch)}),
    )


ROWS = [row for name, shape in SHAPES.items() for row in _with_neighbours(name, shape)]
