"""`rope`, `attention` and `attention_backward`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import ml_dtypes
import numpy as np
import pyopencl as cl

import clkern as ck
from clkern import to_device
from clkern.reference import transformer as reference
from clkern.selftest.case import Case


def cases(queue: cl.CommandQueue, rng: np.random.Generator) -> Iterator[Case]:
    x = rng.standard_normal((9, 5, 38), np.float32)
    expected = reference.rope(x, 2**24 + 1, 5e5)
    yield Case("rope at a large position", ck.rope, [to_device(x, queue), 2**24 + 1], {"theta": 5e5}, [expected])

    narrow = x[0].astype(ml_dtypes.bfloat16)
    expected = reference.rope(narrow, 3, interleaved=True)
    yield Case("interleaved rope", ck.rope, [to_device(narrow, queue), 3], {"interleaved": True}, [expected], 4e-3)

    given: dict[str, Any] = {"position": np.arange(-4, 5) * 1000, "frequencies": rng.random(19, np.float32)}
    expected, options = reference.rope(x, **given, inverse=True), {**_on_device(given, queue), "inverse": True}
    yield Case("inverse rope with arrays for angles", ck.rope, [to_device(x, queue)], options, [expected])

    q, cache = rng.standard_normal((3, 1, 20), np.float32), rng.standard_normal((2, 80, 20)).astype(np.float16)
    on_device = to_device(cache, queue)
    arrays = [to_device(q, queue), on_device[:1, :75], on_device[1:, :75]]
    expected = reference.attention(q, cache[:1, :75], cache[1:, :75])
    yield Case("attention for one token, from a 16-bit cache", ck.attention, arrays, {"causal": True}, [expected])

    q, (k, v) = rng.standard_normal((4, 19, 10), np.float32), rng.standard_normal((2, 2, 37, 10), np.float32)
    arrays = [to_device(array, queue) for array in (q, k, v)]
    expected = reference.attention(q, k, v, causal=True, scale=0.5)
    yield Case("causal attention for a prompt", ck.attention, arrays, {"causal": True, "scale": 0.5}, [expected])

    q, k = rng.standard_normal((2, 2, 9, 6), np.float32), rng.standard_normal((1, 70, 6), np.float32)
    v, dy = rng.standard_normal((1, 70, 5), np.float32), rng.standard_normal((2, 2, 9, 5), np.float32)
    bias = np.where(np.arange(70) < 34, -np.inf, rng.standard_normal((9, 70))).astype(np.float32)
    given = {"mask": bias, "lengths": np.array([67, 38], np.int32), "window": 60}
    y, lse = reference.attention(q, k, v, causal=True, return_stats=True, **given)
    arrays = [to_device(array.astype(np.float32), queue) for array in (dy, q, k, v, y, lse)]
    options = {**_on_device(given, queue), "causal": True}
    label = "attention with a mask, lengths and a window"
    yield Case(label, ck.attention, arrays[1:4], {**options, "return_stats": True}, [y, lse])

    gradients = reference.attention_backward(dy, q, k, v, causal=True, mask_grad=True, **given)
    yield Case(f"gradients of {label}", ck.attention_backward, arrays, {**options, "mask_grad": True}, gradients)


def _on_device(options: dict[str, Any], queue: cl.CommandQueue) -> dict[str, Any]:
    return {key: to_device(value, queue) if isinstance(value, np.ndarray) else value for key, value in options.items()}
