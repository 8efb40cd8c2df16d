"""The ops on images. Arrays and shapes are written with their channels first, and `_case` moves them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

import clkern as ck
from clkern import to_device
from clkern.reference import conv, grid, images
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
# label; dy, x and the weight with their channels first; stride, padding, channels_last
_LAYERS: list[tuple[str, tuple[int, ...], tuple[int, ...], tuple[int, ...], int, tuple[int, int], bool]] = [
    ("3 x 3", (2, 9, 3, 7), (2, 5, 3, 7), (9, 5, 3, 3), 1, (1, 1), True),
    ("many pixels, stride 2", (3, 5, 171), (3, 2, 341), (5, 2, 5), 2, (3, 1), False),
    ("depthwise", (2, 11, 7, 11), (2, 11, 7, 11), (11, 1, 3, 3), 1, (1, 1), True),
    ("depthwise, channels first", (2, 6, 4, 10), (2, 3, 9, 21), (6, 1, 3, 3), 2, (1, 0), False),
]
# label, mode, antialias, channels_last
_RESIZES = [
    ("nearest, channels last", "nearest", False, True),
    ("linear", "linear", False, False),
    ("cubic", "cubic", False, False),
    ("antialiased, channels last", "cubic", True, True),
]


def _arranged(value: Any, is_last: bool) -> Any:
    """An array, or a tuple that is the shape of one, in the wanted layout."""
    if isinstance(value, tuple):
        return _arranged(np.empty(value), is_last).shape
    return np.moveaxis(value, 1, -1) if is_last and isinstance(value, np.ndarray) and value.ndim > 1 else value


def _case(
    op: Callable[..., Any], is_last: bool, args: list[Any], expected: Sequence[Any], label: str = "", **options: Any
) -> Case:
    label = f"{op.__name__}, {label or ('channels last' if is_last else 'channels first')}"
    args, expected = ([_arranged(value, is_last) for value in values] for values in (args, expected))
    return Case(label, op, args, {"channels_last": is_last, **options}, expected)


def conv_cases(queue: cl.CommandQueue, rng: np.random.Generator) -> Iterator[Case]:
    """Convolution and pooling: each way of finding a window's cells, in both layouts."""
    for label, x_shape, w_shape, stride, pair, dilation, is_last, is_packed in _CONVOLUTIONS:
        x, w, bias = (rng.standard_normal(shape, np.float32) for shape in (x_shape, w_shape, w_shape[0]))
        rank, groups = x.ndim - 2, x.shape[1] // w.shape[1]
        sums = conv.conv(x, w, [stride] * rank, [pair] * rank, [dilation] * rank, groups)
        expected = np.maximum(sums + bias.reshape(-1, *[1] * rank), 0)
        weight: Any = w
        if is_packed:
            weight = ck.pack_filter(to_device(_arranged(w, is_last), queue), groups=groups, channels_last=is_last)
        arguments = [x, weight, bias, stride, [pair] * rank, dilation, groups]
        yield _case(ck.conv, is_last, arguments, [expected], label, epilogue="relu(y)")

    x = rng.standard_normal((1, 11, 7, 13), np.float32)
    geometry = [3, 3], [2, 2], [(1, 1), (0, 2)]
    largest = _arranged(conv.max_pool(x, *geometry), True)
    arguments = [_arranged(x, True), *geometry]
    yield Case("max_pool", ck.max_pool, arguments, {"channels_last": True}, [largest], tolerance=0)
    mean = conv.avg_pool(x, *geometry, count_include_pad=False)
    yield Case("avg_pool", ck.avg_pool, [x, *geometry], {"count_include_pad": False}, [mean])


def conv_transpose_cases(queue: cl.CommandQueue, rng: np.random.Generator) -> Iterator[Case]:
    """Transposed convolution: each way of cutting it into phases."""
    x, w, bias = (rng.standard_normal(shape, np.float32) for shape in ((1, 5, 3, 5), (5, 3, 4, 4), 3))
    patches = conv.conv_transpose(x, w, (12, 20), [4, 4], [0, 0], [1, 1]) + bias[:, None, None]
    arguments = [x, ck.pack_filter(to_device(w, queue)), bias, 4]
    yield Case("conv_transpose, patches", ck.conv_transpose, arguments, {"epilogue": "relu(y)"}, [patches.clip(0)])

    # label, dy and w with their channels first, the input's size, stride, padding, groups
    for label, dy_shape, w_shape, size, stride, padding, groups in (
        ("3 x 3 at stride 2", (1, 6, 3, 5), (6, 11, 3, 3), (5, 10), 2, 1, 1),
        ("depthwise, with outputs that no tap reaches", (2, 9, 6), (9, 1, 2), (17,), 3, 0, 9),
    ):
        dy, w, rank = rng.standard_normal(dy_shape, np.float32), rng.standard_normal(w_shape, np.float32), len(size)
        sums = conv.conv_transpose(dy, w, size, [stride] * rank, [padding] * rank, [1] * rank, groups)
        arguments = [dy, w, sums.shape, stride, padding, 1, groups]
        yield _case(ck.conv_backward_input, True, arguments, [sums], label)


def weight_gradient_cases(queue: cl.CommandQueue, rng: np.random.Generator) -> Iterator[Case]:
    """A convolution's gradient for its filter: as a product and depthwise, in both layouts."""
    for label, dy_shape, x_shape, w_shape, stride, pair, is_last in _LAYERS:
        dy, x = (rng.standard_normal(shape, np.float32) for shape in (dy_shape, x_shape))
        rank, groups = x.ndim - 2, x_shape[1] // w_shape[1]
        gradient = conv.conv_backward_weight(dy, x, w_shape[2:], [stride] * rank, [pair] * rank, [1] * rank, groups)
        arguments = [dy, x, gradient.shape, stride, [pair] * rank, 1, groups]
        yield _case(ck.conv_backward_weight, is_last, arguments, [gradient / 2], label, epilogue="y / 2")


def images_cases(queue: cl.CommandQueue, rng: np.random.Generator) -> Iterator[Case]:
    """The pools' options, resizing and batch norm, each with its gradient and in both layouts."""

    def normal(*shape: int) -> NDArray[Any]:
        return rng.standard_normal(shape, np.float32)

    x = normal(2, 5, 6, 19)
    size, geometry = x.shape[2:], ([3, 2], [2, 1], [(1, 1), (0, 1)])
    for is_last in (False, True):
        y, indices = images.max_pool(x.round(), *geometry, [1, 2], ceil_mode=True)
        dy = normal(*y.shape)
        options: dict[str, Any] = {"ceil_mode": True, "return_indices": True}
        yield _case(ck.max_pool, is_last, [x.round(), *geometry], [y, indices], dilation=[1, 2], **options)
        dx = images.max_pool_backward(dy, indices, size)
        yield _case(ck.max_pool_backward, is_last, [dy, indices, x.shape, *geometry], [dx], dilation=[1, 2])

    lines = zip(size, *geometry, strict=True)
    means = [images.mean_matrix(*line, ceil_mode=True, with_pad=True) for line in lines]
    dy = normal(*x.shape[:2], *map(len, means))
    yield _case(ck.avg_pool, True, [x, *geometry], [images.through(x, means)], ceil_mode=True)
    dx = images.through(dy, (matrix.T for matrix in means))
    yield _case(ck.avg_pool_backward, False, [dy, x.shape, *geometry], [dx], ceil_mode=True)

    dy = normal(2, 5, 4, 43)
    for label, mode, antialias, is_last in _RESIZES:
        axes = zip(size, dy.shape[2:], strict=True)
        matrices = [images.resize_matrix(*axis, mode, antialias=antialias) for axis in axes]
        y = np.maximum(images.through(x, matrices), 0)
        yield _case(ck.resize, is_last, [x, [4, 43], mode], [y], label, antialias=antialias, epilogue="relu(y)")
        dx = images.through(dy, (matrix.T for matrix in matrices))
        yield _case(ck.resize_backward, is_last, [dy, x.shape, mode], [dx], label, antialias=antialias)

    dy, weight, bias, mean, var = normal(*x.shape), normal(5), normal(5), normal(5), abs(normal(5))
    yield _case(ck.batch_norm, False, [x, weight, bias], images.batch_norm(x, weight, bias), return_stats=True)
    y = images.batch_norm(x, weight, bias, stats=(mean, var))[0]
    yield _case(ck.batch_norm, True, [x, weight, bias], [y], mean=mean, var=var)
    for frozen in (False, True):
        gradients = images.batch_norm_backward(dy, x, mean, var, weight, frozen=frozen)
        yield _case(ck.batch_norm_backward, not frozen, [dy, x, mean, var, weight], gradients, frozen=frozen)


def grid_cases(queue: cl.CommandQueue, rng: np.random.Generator) -> Iterator[Case]:
    """`grid_sample` and its gradients, with points outside the image."""
    x, dy = (rng.standard_normal(shape, np.float32) for shape in ((2, 3, 4, 5), (2, 3, 3, 7)))
    points = rng.uniform(-1.5, 1.5, (2, 3, 7, 2)).astype(np.float32)
    y = grid.grid_sample(x, points, "cubic", "reflection", True)
    yield Case("cubic and reflected", ck.grid_sample, [x, points, "cubic", "reflection"], {"align_corners": True}, [y])
    dx, dpoints = grid.grid_sample_backward(dy, x, points, "linear", "zeros", False)
    yield Case("the image's gradient", ck.grid_sample_backward_input, [dy, points, x.shape], {}, [dx])
    yield Case("the grid's gradient", ck.grid_sample_backward_grid, [dy, x, points], {}, [dpoints])
