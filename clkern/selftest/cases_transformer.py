"""`rope` and `attention`."""

from __future__ import annotations

from collections.abc import Iterator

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

    q, cache = rng.standard_normal((3, 1, 20), np.float32), rng.standard_normal((2, 80, 20)).astype(np.float16)
    on_device = to_device(cache, queue)
    arrays = [to_device(q, queue), on_device[:1, :75], on_device[1:, :75]]
    expected = reference.attention(q, cache[:1, :75], cache[1:, :75])
    yield Case("attention for one token, from a 16-bit cache", ck.attention, arrays, {"causal": True}, [expected])

    q, (k, v) = rng.standard_normal((4, 19, 10), np.float32), rng.standard_normal((2, 2, 37, 10), np.float32)
    arrays = [to_device(array, queue) for array in (q, k, v)]
    expected = reference.attention(q, k, v, causal=True, scale=0.5)
    yield Case("causal attention for a prompt", ck.attention, arrays, {"causal": True, "scale": 0.5}, [expected])
