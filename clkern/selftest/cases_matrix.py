"""The calls that a GPU's matrix unit serves: 16-bit or int8 operands, by each way into local memory."""

from __future__ import annotations

from collections.abc import Iterator

import ml_dtypes
import numpy as np
import pyopencl as cl

import clkern as ck
from clkern import to_device
from clkern.reference import conv, quantization, transformer
from clkern.selftest.case import Case

M, N, K = 19, 21, 75


def cases(queue: cl.CommandQueue, rng: np.random.Generator) -> Iterator[Case]:
    x, w = (rng.standard_normal((rows, K)).astype(np.float16) for rows in (M, N))
    dx, dw, wide = to_device(x, queue), to_device(w, queue), x.astype(np.float64)
    as_float32 = {"dtype": np.float32}
    yield Case("float16 matmul", ck.matmul, [dx, to_device(w.T.copy(), queue)], as_float32, [wide @ w.T])

    packed, values = ck.pack_weight(dw, "int4"), quantization.packed_values(w, "int4")
    yield Case("int4 linear, float16 activations", ck.linear, [dx, packed], as_float32, [wide @ values.T])
    expected, options = quantization.packed_values(x, "int8", 32) @ values.T, {**as_float32, "activations": "int8"}
    yield Case("int4 linear, float16 activations as int8", ck.linear, [dx, packed], options, [expected])

    image, taps = (rng.standard_normal(shape).astype(ml_dtypes.bfloat16) for shape in ((1, 4, 5, 8), (9, 3, 3, 8)))
    expected = conv.conv(np.moveaxis(image, -1, 1), np.moveaxis(taps, -1, 1), [1, 1], [(1, 1)] * 2, [1, 1], 1)
    arguments = [to_device(image, queue), to_device(taps, queue)]
    options = {**as_float32, "padding": 1, "channels_last": True}
    yield Case("bfloat16 conv", ck.conv, arguments, options, [np.moveaxis(expected, 1, -1)])

    q, k, v = (rng.standard_normal((1, rows, 12)).astype(np.float16) for rows in (11, 37, 37))
    arguments, expected = [to_device(array, queue) for array in (q, k, v)], transformer.attention(q, k, v, causal=True)
    yield Case("float16 attention", ck.attention, arguments, {"causal": True}, [expected], 5e-4)
