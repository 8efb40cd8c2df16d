"""Products and attention."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import ml_dtypes
import numpy as np
import pyopencl as cl

import clkern as ck
from clkern import to_device
from clkern.reference import conv, quantization, transformer
from clkern.selftest.case import Case


def products_cases(queue: cl.CommandQueue, rng: np.random.Generator) -> Iterator[Case]:
    """The GEMM family: each loader and each kind of arithmetic."""
    m, n, k = 7, 21, 74
    x, w, bias = (rng.standard_normal(shape, np.float32) for shape in ((m, k), (n, k), n))
    dw, wide = to_device(w, queue), x.astype(np.float64)

    a, b = rng.standard_normal((2, k, m)).astype(np.float16), rng.standard_normal((2, k, n), np.float32)
    arguments = [to_device(a, queue).transpose((0, 2, 1)), b]
    yield Case("batched matmul, left transposed", ck.matmul, arguments, {}, [a.swapaxes(1, 2).astype(np.float64) @ b])
    fused = {"epilogue": "relu(y) * s", "operands": {"s": 2.0}}
    yield Case("plain linear", ck.linear, [x, w, bias], fused, [np.maximum(wide @ w.T + bias, 0) * 2])

    for format, group_size, activations in (
        ("float32", None, None),
        ("int4", 32, None),
        ("int4", 32, "int8"),
        ("int8", None, "int8"),
        ("float8_e4m3fn", 16, "float8_e4m3fn"),
    ):
        packed = ck.pack_weight(dw, format, group_size=group_size)
        values = quantization.packed_values(w, format, group_size)
        seen = quantization.packed_values(x, activations, group_size) if activations else wide
        label = f"{format} linear, {activations or 'float'} activations"
        yield Case(label, ck.linear, [x, packed], {"activations": activations}, [seen @ values.T])

    q, scale = quantization.quantize(w, "int8", 1, 10)
    expected = quantization.packed_values(x, "int8", 10) @ quantization.dequantize(q, scale, 1, 10).T
    options = {"group_size": 10, "activations": "int8"}
    yield Case("plain int8, groups of 10", ck.quantized_matmul, [x, q, scale], options, [expected])

    dy = rng.standard_normal((m, n), np.float32)
    expected = dy @ quantization.packed_values(w, "int4")
    yield Case("int4 input gradient", ck.linear_backward_input, [dy, ck.pack_weight(dw, "int4")], {}, [expected])

    x, w = (rng.standard_normal((rows, 515), np.float32) for rows in (2, 5))  # a K that work-groups can share
    yield Case("linear with a long K", ck.linear, [x, w], fused, [np.maximum(x.astype(np.float64) @ w.T, 0) * 2])


def matrix_cases(queue: cl.CommandQueue, rng: np.random.Generator) -> Iterator[Case]:
    """The calls that a GPU's matrix unit serves: 16-bit or int8 operands, by each way into local memory."""
    x, w = (rng.standard_normal((rows, 75)).astype(np.float16) for rows in (19, 21))
    wide, as_float32 = x.astype(np.float64), {"dtype": np.float32}
    yield Case("float16 matmul", ck.matmul, [x, w.T], as_float32, [wide @ w.T])

    packed, values = ck.pack_weight(to_device(w, queue), "int4"), quantization.packed_values(w, "int4")
    yield Case("int4 linear, float16 activations", ck.linear, [x, packed], as_float32, [wide @ values.T])
    expected, options = quantization.packed_values(x, "int8", 32) @ values.T, {**as_float32, "activations": "int8"}
    yield Case("int4 linear, float16 activations as int8", ck.linear, [x, packed], options, [expected])

    image, taps = (rng.standard_normal(shape).astype(ml_dtypes.bfloat16) for shape in ((1, 4, 5, 8), (9, 3, 3, 8)))
    expected = conv.conv(np.moveaxis(image, -1, 1), np.moveaxis(taps, -1, 1), [1, 1], [(1, 1)] * 2, [1, 1], 1)
    options = {**as_float32, "padding": 1, "channels_last": True}
    yield Case("bfloat16 conv", ck.conv, [image, taps], options, [np.moveaxis(expected, 1, -1)])

    q, k, v = (rng.standard_normal((1, rows, 12)).astype(np.float16) for rows in (11, 37, 37))
    expected = transformer.attention(q, k, v, causal=True)
    yield Case("float16 attention", ck.attention, [q, k, v], {"causal": True}, [expected], 5e-4)


def transformer_cases(queue: cl.CommandQueue, rng: np.random.Generator) -> Iterator[Case]:
    """`rope`, `attention` and `attention_backward`."""
    x = rng.standard_normal((9, 5, 38), np.float32)
    expected = transformer.rope(x, 2**24 + 1, 5e5)
    yield Case("rope at a large position", ck.rope, [x, 2**24 + 1], {"theta": 5e5}, [expected])

    narrow = x[0].astype(ml_dtypes.bfloat16)
    expected = transformer.rope(narrow, 3, interleaved=True)
    yield Case("interleaved rope", ck.rope, [narrow, 3], {"interleaved": True}, [expected], 4e-3)

    given: dict[str, Any] = {"position": np.arange(-4, 5) * 1000, "frequencies": rng.random(19, np.float32)}
    expected = transformer.rope(x, **given, inverse=True)
    yield Case("inverse rope with arrays for angles", ck.rope, [x], {**given, "inverse": True}, [expected])

    q, cache = rng.standard_normal((3, 1, 120), np.float32), rng.standard_normal((2, 80, 120)).astype(np.float16)
    on_device = to_device(cache, queue)
    arrays = [q, on_device[:1, :75], on_device[1:, :75]]
    expected = transformer.attention(q, cache[:1, :75], cache[1:, :75])
    yield Case("attention for one token, from a 16-bit cache", ck.attention, arrays, {"causal": True}, [expected])

    q, (k, v) = rng.standard_normal((4, 19, 10), np.float32), rng.standard_normal((2, 2, 37, 10), np.float32)
    expected = transformer.attention(q, k, v, causal=True, scale=0.5)
    yield Case("causal attention for a prompt", ck.attention, [q, k, v], {"causal": True, "scale": 0.5}, [expected])

    q, k = rng.standard_normal((2, 2, 9, 6), np.float32), rng.standard_normal((1, 70, 6), np.float32)
    v, dy = rng.standard_normal((1, 70, 5), np.float32), rng.standard_normal((2, 2, 9, 5), np.float32)
    bias = np.where(np.arange(70) < 34, -np.inf, rng.standard_normal((9, 70))).astype(np.float32)
    given = {"mask": bias, "lengths": np.array([67, 38], np.int32), "window": 60}
    y, lse = transformer.attention(q, k, v, causal=True, return_stats=True, **given)
    arrays = [array.astype(np.float32) for array in (dy, q, k, v, y, lse)]
    options = {**given, "causal": True}
    label = "attention with a mask, lengths and a window"
    yield Case(label, ck.attention, arrays[1:4], {**options, "return_stats": True}, [y, lse])

    gradients = transformer.attention_backward(dy, q, k, v, causal=True, mask_grad=True, **given)
    yield Case(f"gradients of {label}", ck.attention_backward, arrays, {**options, "mask_grad": True}, gradients)


def attention_options_cases(queue: cl.CommandQueue, rng: np.random.Generator) -> Iterator[Case]:
    """`softcap`, `sinks` and an 8-bit cache."""
    options: dict[str, Any] = {"causal": True, "softcap": 1.5, "sinks": np.array([2, -1], np.float32)}
    codes, scales = rng.integers(-127, 128, (2, 1, 70, 24), np.int8), rng.random((2, 1, 70, 1), np.float32) / 50
    cache = {**options, "k_scale": scales[0], "v_scale": scales[1]}
    for label, tokens, dtype in ("one token", 1, np.int8), ("a prompt", 9, ml_dtypes.float8_e4m3fn):
        q, (k, v) = rng.standard_normal((2, tokens, 24), np.float32), codes.astype(dtype)
        expected = transformer.attention(q, k, v, **cache)
        yield Case(f"attention for {label}, from an 8-bit cache", ck.attention, [q, k, v], cache, [expected])

    (dy, q), (k, v) = rng.standard_normal((2, 2, 9, 6), np.float32), rng.standard_normal((2, 1, 37, 6), np.float32)
    y, lse = transformer.attention(q, k, v, return_stats=True, **options)
    arrays = [array.astype(np.float32) for array in (dy, q, k, v, y, lse)]
    gradients = transformer.attention_backward(dy, q, k, v, **options)
    yield Case("gradients of attention with a cap and sinks", ck.attention_backward, arrays, options, gradients)


def delta_rule_cases(queue: cl.CommandQueue, rng: np.random.Generator) -> Iterator[Case]:
    """`gated_delta_rule`, with a first decay that forgets the state, so that running it again gives the same."""
    (q, k), v = rng.standard_normal((2, 2, 1, 5, 35), np.float32) / 6, rng.standard_normal((2, 2, 5, 19), np.float32)
    log_decay, beta = -rng.random((2, 2, 5), np.float32), rng.random((2, 2, 5), np.float32)
    log_decay[..., 0] = -np.inf
    arrays: list[Any] = [q, k, v, log_decay, beta, np.ones((2, 2, 35, 19), np.float32)]
    given: dict[str, Any] = {"lengths": np.array([5, 3])}
    y, state = transformer.gated_delta_rule(*arrays, **given)
    yield Case("the gated delta rule", ck.gated_delta_rule, arrays, given, [y])
    yield Case("the gated delta rule's state", ck.gated_delta_rule, arrays, given, [state], writes=[5])
