"""The pools' options, resizing and batch norm, each with its gradient and in both layouts."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyopencl as cl

import clkern as ck
from clkern import to_device
from clkern.reference import images as reference
from clkern.reference.images import Values
from clkern.selftest.case import Case


def cases(queue: cl.CommandQueue, rng: np.random.Generator) -> Iterator[Case]:
    def normal(*shape: int) -> Values:
        return rng.standard_normal(shape, np.float32)

    def case(
        op: Callable[..., Any], is_last: bool, arguments: list[Any], expected: Sequence[Values], **options: Any
    ) -> Case:
        """The arrays, and a tuple that is an input's shape, come with their channels first."""

        def arranged(array: Values) -> Values:
            return np.moveaxis(array, 1, -1) if is_last and array.ndim > 1 else array

        def sent(value: Any) -> Any:
            if isinstance(value, tuple):
                return arranged(np.empty(value)).shape
            return to_device(arranged(value), queue) if isinstance(value, np.ndarray) else value

        label = f"{op.__name__}, channels {'last' if is_last else 'first'}"
        keywords = {"channels_last": is_last, **{name: sent(value) for name, value in options.items()}}
        return Case(label, op, [*map(sent, arguments)], keywords, [*map(arranged, expected)])

    x = normal(2, 5, 6, 19)
    size, geometry = x.shape[2:], ([3, 2], [2, 1], [(1, 1), (0, 1)])
    for is_last in (False, True):
        y, indices = reference.max_pool(x.round(), *geometry, [1, 2], ceil_mode=True)
        dy, options = normal(*y.shape), {"ceil_mode": True, "return_indices": True}
        yield case(ck.max_pool, is_last, [x.round(), *geometry], [y, indices], dilation=[1, 2], **options)
        dx = reference.max_pool_backward(dy, indices, size)
        yield case(ck.max_pool_backward, is_last, [dy, indices, x.shape, *geometry], [dx], dilation=[1, 2])

    lines = zip(size, *geometry, strict=True)
    means = [reference.mean_matrix(*line, ceil_mode=True, with_pad=True) for line in lines]
    dy = normal(*x.shape[:2], *map(len, means))
    yield case(ck.avg_pool, True, [x, *geometry], [reference.through(x, means)], ceil_mode=True)
    dx = reference.through(dy, (matrix.T for matrix in means))
    yield case(ck.avg_pool_backward, False, [dy, x.shape, *geometry], [dx], ceil_mode=True)

    dy = normal(2, 5, 4, 43)
    for mode, is_last in (("nearest", True), ("linear", False)):
        matrices = [reference.resize_matrix(*line, mode) for line in zip(size, dy.shape[2:], strict=True)]
        y = np.maximum(reference.through(x, matrices), 0)
        yield case(ck.resize, is_last, [x, [4, 43], mode], [y], epilogue="relu(y)")
        dx = reference.through(dy, (matrix.T for matrix in matrices))
        yield case(ck.resize_backward, is_last, [dy, x.shape, mode], [dx])

    dy, weight, bias, mean, var = normal(*x.shape), normal(5), normal(5), normal(5), abs(normal(5))
    yield case(ck.batch_norm, False, [x, weight, bias], reference.batch_norm(x, weight, bias), return_stats=True)
    y = reference.batch_norm(x, weight, bias, stats=(mean, var))[0]
    yield case(ck.batch_norm, True, [x, weight, bias], [y], mean=mean, var=var)
    for frozen in (False, True):
        gradients = reference.batch_norm_backward(dy, x, mean, var, weight, frozen=frozen)
        yield case(ck.batch_norm_backward, not frozen, [dy, x, mean, var, weight], gradients, frozen=frozen)
