"""The norms and their gradients."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray
from pyopencl.array import Array

import clkern as ck
from clkern import to_device
from clkern.reference import norm as reference
from clkern.selftest.case import Case


def cases(queue: cl.CommandQueue, rng: np.random.Generator) -> Iterator[Case]:
    def sent(*arrays: NDArray[Any]) -> list[Array]:
        return [to_device(array.astype(np.float32), queue) for array in arrays]

    x, dy = rng.standard_normal((2, 2, 6, 37), np.float32)
    weight, bias = rng.standard_normal((2, 6), np.float32)
    y, mean, rstd = reference.group_norm(x, 2, weight, bias)
    options = {"epilogue": "silu(y)", "return_stats": True}
    arguments = [*sent(x), 2, *sent(weight, bias)]
    yield Case("group norm and SiLU", ck.group_norm, arguments, options, [y / (1 + np.exp(-y)), mean, rstd])

    arguments = [*sent(dy, x), 2, *sent(mean, rstd, weight)]
    gradients = reference.group_norm_backward(dy, x, 2, weight)
    yield Case("group norm backward", ck.group_norm_backward, arguments, {}, gradients)

    last, arguments = y.swapaxes(1, 2), [to_device(x.swapaxes(1, 2), queue), 2, *sent(weight, bias)]
    yield Case("group norm, channels last", ck.group_norm, arguments, {"channels_last": True}, [last])

    tiny, weight = rng.standard_normal((1, 57, 6), np.float32), rng.standard_normal(57, np.float32)
    arguments = [*sent(tiny), 19, *sent(weight)]
    yield Case("many tiny groups", ck.group_norm, arguments, {}, reference.group_norm(tiny, 19, weight)[:1])

    rows, weight = 300 * rng.standard_normal((3, 139)).astype(np.float16), rng.standard_normal(139, np.float32)
    arguments = [to_device(rows, queue), *sent(weight)]
    yield Case("float16 RMS norm", ck.rms_norm, arguments, {}, reference.rms_norm(rows, weight)[:1], 1e-3)

    extreme = (rng.standard_normal((3, 139)) * [[1e25], [1], [1e-25]]).astype(np.float32)
    expected = reference.layer_norm(extreme, eps=0)[:1]
    yield Case("rows whose squares overflow and underflow", ck.layer_norm, sent(extreme), {"eps": 0}, expected)
