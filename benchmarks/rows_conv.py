"""Convolutions, their transposes, pooling and ResNet-18, beside PyTorch."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

import clkern as ck
from benchmarks.harness import SIXTEEN_BIT, Contest, Row
from clkern import to_device
from clkern.layout import ceil_div


class Shape(NamedTuple):
    batch: int
    channels: int
    side: int
    outputs: int
    kernel: int
    stride: int = 1
    groups: int = 1

    def __str__(self) -> str:
        details = f", stride {self.stride}" * (self.stride > 1) + f", {self.groups} groups" * (self.groups > 1)
        image = f"[{self.batch}, {self.channels}, {self.side}, {self.side}]"
        return f"conv {self.kernel} x {self.kernel}, {image} to {self.outputs}{details}"


def _normal(*shape: int, dtype: str = "float32") -> np.ndarray:
    return np.random.default_rng(shape).standard_normal(shape, np.float32).astype(dtype)


def conv(
    queue: cl.CommandQueue, shape: Shape, channels_last: bool = True, dtype: str = "float32", packed: bool = True
) -> Contest:
    """The peer's numbers are always float32. It has the same memory layout, and packs its filter if we do."""
    import torch

    batch, channels, side, outputs, kernel, stride, groups = shape
    x = _normal(batch, channels, side, side, dtype=dtype)
    w, bias = _normal(outputs, channels // groups, kernel, kernel, dtype=dtype), _normal(outputs)
    order = (0, 2, 3, 1) if channels_last else (0, 1, 2, 3)
    dx, dw = (to_device(array.transpose(order), queue) for array in (x, w))
    weight = ck.pack_filter(dw, groups=groups, channels_last=channels_last) if packed else dw
    arguments = dx, weight, to_device(bias, queue), stride, kernel // 2, 1, groups
    out = ck.conv(*arguments, channels_last=channels_last)

    memory_format = torch.channels_last if channels_last else torch.contiguous_format
    tx, tw = (torch.from_numpy(array.astype(np.float32)).contiguous(memory_format=memory_format) for array in (x, w))
    tbias, geometry = torch.from_numpy(bias), ([kernel // 2] * 2, [stride] * 2, [1, 1], groups)
    peers = {"PyTorch": lambda: torch.conv2d(tx, tw, tbias, stride, kernel // 2, 1, groups).permute(order)}
    if packed and channels_last and torch.backends.mkldnn.is_available():
        reordered = torch.ops.mkldnn._reorder_convolution_weight(tw, *geometry, list(tx.shape))
        direct = partial(torch.ops.mkldnn._convolution_pointwise, tx, reordered, tbias, *geometry, "none", [], "")
        peers["PyTorch, filter packed for oneDNN"] = lambda: direct().permute(order)
    config = ck.plan(ck.conv, *arguments, channels_last=channels_last).config
    # Winograd multiplies once for each point of a tile, where a direct sum would for each tap of each output.
    taps: float = kernel**2
    if config["schedule"].startswith("winograd"):
        points = stride * (1 + (ceil_div(kernel, stride) - 1) / config["side"])
        taps = points * (points if config["schedule"] == "winograd" else kernel)
    return Contest(
        lambda: ck.conv(*arguments, channels_last=channels_last, out=out),
        peers,
        tolerance=1e-4 if dtype == "float32" else 1e-2,
        flops=2 * out.size * channels // groups * taps,
        bytes=(dx.nbytes + out.nbytes) * (groups == channels),
        elements=out.size * channels // groups * kernel**2,
    )


def transposed(
    queue: cl.CommandQueue,
    shape: Shape,
    padding: int,
    is_gradient: bool,
    channels_last: bool = True,
    dtype: str = "float32",
) -> Contest:
    """The transpose of the convolution `shape`. Both sides take a plain filter, as they would in training."""
    import torch

    batch, channels, side, outputs, kernel, stride, groups = shape
    cells = (side + 2 * padding - kernel) // stride + 1
    dy = _normal(batch, outputs, cells, cells, dtype=dtype)
    w = _normal(outputs, channels // groups, kernel, kernel, dtype=dtype)
    order = (0, 2, 3, 1) if channels_last else (0, 1, 2, 3)
    memory_format = torch.channels_last if channels_last else torch.contiguous_format
    arrays = [to_device(array.transpose(order), queue) for array in (dy, w)]
    tdy, tw = (torch.from_numpy(array.astype(np.float32)).contiguous(memory_format=memory_format) for array in (dy, w))
    options = {"stride": stride, "padding": padding, "groups": groups}
    ours: Callable[..., Any]
    if is_gradient:
        tx = torch.empty((batch, channels, side, side), memory_format=memory_format)
        geometry = [stride] * 2, [padding] * 2, [1, 1], False, [0, 0], groups
        backward = partial(torch.ops.aten.convolution_backward, tdy, tx, tw, None, *geometry, [True, False, False])
        ours = partial(ck.conv_backward_input, *arrays, tuple(tx.permute(order).shape), **options)
        peers = {"PyTorch": lambda: backward()[0].permute(order)}
    else:
        ours = partial(ck.conv_transpose, *arrays, **options)
        peers = {"PyTorch": lambda: torch.conv_transpose2d(tdy, tw, **options).permute(order)}
    out = ours(channels_last=channels_last)
    return Contest(
        partial(ours, channels_last=channels_last, out=out),
        peers,
        tolerance=1e-4 if dtype == "float32" else 1e-2,
        bytes=(arrays[0].nbytes + out.nbytes) * (groups == channels),
        elements=dy.size * channels // groups * kernel**2,
    )


def max_pool(queue: cl.CommandQueue, channels_last: bool) -> Contest:
    import torch

    x, order = _normal(8, 64, 112, 112), (0, 2, 3, 1) if channels_last else (0, 1, 2, 3)
    dx = to_device(x.transpose(order), queue)
    tx = torch.from_numpy(x).contiguous(memory_format=torch.channels_last if channels_last else torch.contiguous_format)
    out = ck.max_pool(dx, 3, 2, 1, channels_last=channels_last)
    return Contest(
        lambda: ck.max_pool(dx, 3, 2, 1, channels_last=channels_last, out=out),
        {"PyTorch": lambda: torch.max_pool2d(tx, 3, 2, 1).permute(order)},
        tolerance=0,
        bytes=dx.nbytes + out.nbytes,
        elements=x.size,
    )


def resnet18(queue: cl.CommandQueue) -> Contest:
    import torch

    from benchmarks import resnet18_peer
    from examples.resnet18 import ResNet18, load_weights

    weights, image = load_weights(), _normal(1, 224, 224, 3)
    model = ResNet18(queue, weights)
    theirs: Any = torch.from_numpy(image).permute(0, 3, 1, 2)
    peers = {
        "PyTorch eager": partial(resnet18_peer.resnet18(weights, folded=False), theirs.contiguous()),
        "PyTorch eager, folded, channels last": partial(resnet18_peer.resnet18(weights, folded=True), theirs),
    }
    graph, logits = model.captured(model.upload(image))
    return Contest(lambda: graph() and logits, peers, tolerance=1e-3)


SHAPES = {
    "56": Shape(1, 64, 56, 64, 3),
    "28": Shape(8, 128, 28, 128, 3),
    "stem": Shape(1, 3, 224, 64, 7, stride=2),
    "7": Shape(1, 512, 7, 512, 3),
    "1x1": Shape(1, 256, 56, 64, 1),
    "depthwise": Shape(8, 144, 56, 144, 3, groups=144),
}
_OTHERS = {
    "stride2": Shape(1, 64, 56, 128, 3, stride=2),
    "5x5": Shape(1, 64, 56, 64, 5),
    "groups": Shape(1, 256, 28, 256, 3, groups=32),
    "depthwise-7x7": Shape(1, 192, 28, 192, 7, groups=192),
}
_FIRST = ("channels first", {"channels_last": False})


def _with_neighbours(name: str, shape: Shape) -> list[Row]:
    fewer = {"channels": shape.channels - 1} if shape.channels > 3 else {}
    odd = shape._replace(side=shape.side + 1, outputs=shape.outputs - 1, groups=max(1, shape.groups - 1), **fewer)
    return Row(f"conv-{name}", str(shape), 1.1, partial(conv, shape=shape)).with_neighbours(
        odd=("side + 1, channels - 1", {"shape": odd}),
        **SIXTEEN_BIT,
        first=_FIRST,
        x10=("batch x 10", {"shape": shape._replace(batch=10 * shape.batch)}),
    )


def _input_gradient(name: str, shape: Shape, target: float | None) -> list[Row]:
    prepare = partial(transposed, shape=shape, padding=shape.kernel // 2, is_gradient=True)
    return Row(f"conv-dx-{name}", f"input gradient of {shape}", target, prepare).with_neighbours(first=_FIRST)


ROWS = [
    *(row for name, shape in SHAPES.items() for row in _with_neighbours(name, shape)),
    Row("resnet18", "ResNet-18, batch 1", 2.6, resnet18),
    *(Row(f"conv-{name}", str(shape), None, partial(conv, shape=shape)) for name, shape in _OTHERS.items()),
    Row(
        "conv-plain",
        f"{SHAPES['7']}, channels first, filter not packed",
        None,
        partial(conv, shape=SHAPES["7"], channels_last=False, packed=False),
    ),
    *(row for name, shape in SHAPES.items() for row in _input_gradient(name, shape, 0.8)),
    *_input_gradient("stride2", _OTHERS["stride2"], None),
    *Row(
        "conv-transpose",
        "conv_transpose 4 x 4, [8, 256, 16, 16] to 128, stride 2",
        None,
        partial(transposed, shape=Shape(8, 128, 32, 256, 4, stride=2), padding=1, is_gradient=False),
    ).with_neighbours(**SIXTEEN_BIT, first=_FIRST),
    *Row(
        "pool", "max_pool 3 x 3, [8, 64, 112, 112], stride 2", None, partial(max_pool, channels_last=True)
    ).with_neighbours(first=_FIRST),
]
