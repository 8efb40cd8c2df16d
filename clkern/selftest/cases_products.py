"""The GEMM family: each loader and each kind of arithmetic."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pyopencl as cl

import clkern as ck
from clkern import to_device
from clkern.reference import quantization
from clkern.selftest.case import Case

M, N, K = 7, 21, 74
LONG_K = 515  # one that work-groups can share


def cases(queue: cl.CommandQueue, rng: np.random.Generator) -> Iterator[Case]:
    x, w, bias = (rng.standard_normal(shape, np.float32) for shape in ((M, K), (N, K), N))
    dx, dw, dbias = (to_device(array, queue) for array in (x, w, bias))
    wide = x.astype(np.float64)

    a, b = rng.standard_normal((2, K, M)).astype(np.float16), rng.standard_normal((2, K, N), np.float32)
    arguments = [to_device(a, queue).transpose((0, 2, 1)), to_device(b, queue)]
    yield Case("batched matmul, left transposed", ck.matmul, arguments, {}, [a.swapaxes(1, 2).astype(np.float64) @ b])
    fused = {"epilogue": "relu(y) * s", "operands": {"s": 2.0}}
    yield Case("plain linear", ck.linear, [dx, dw, dbias], fused, [np.maximum(wide @ w.T + bias, 0) * 2])

    for format, group_size, activations in (
        ("float32", None, None),
        ("int4", 32, None),
        ("int4", 32, "int8"),
        ("int8", None, "int8"),
        ("float8_e4m3fn", 16, "float8_e4m3fn"),
    ):
        packed, values = (
            ck.pack_weight(dw, format, group_size=group_size),
            quantization.packed_values(w, format, group_size),
        )
        seen = quantization.packed_values(x, activations, group_size) if activations else wide
        label = f"{format} linear, {activations or 'float'} activations"
        yield Case(label, ck.linear, [dx, packed], {"activations": activations}, [seen @ values.T])

    q, scale = quantization.quantize(w, "int8", 1, 10)
    expected = quantization.packed_values(x, "int8", 10) @ quantization.dequantize(q, scale, 1, 10).T
    arguments = [dx, to_device(q, queue), to_device(scale, queue)]
    yield Case(
        "plain int8, groups of 10",
        ck.quantized_matmul,
        arguments,
        {"group_size": 10, "activations": "int8"},
        [expected],
    )

    dy = rng.standard_normal((M, N), np.float32)
    arguments = [to_device(dy, queue), ck.pack_weight(dw, "int4")]
    yield Case(
        "int4 input gradient", ck.linear_backward_input, arguments, {}, [dy @ quantization.packed_values(w, "int4")]
    )

    x, w = (rng.standard_normal((rows, LONG_K), np.float32) for rows in (2, 5))
    arguments = [to_device(x, queue), to_device(w, queue)]
    yield Case("linear with a long K", ck.linear, arguments, fused, [np.maximum(x.astype(np.float64) @ w.T, 0) * 2])
