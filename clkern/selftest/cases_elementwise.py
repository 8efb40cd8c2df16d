"""Copies and expressions."""

from __future__ import annotations

from collections.abc import Iterator

import ml_dtypes
import numpy as np
import pyopencl as cl

import clkern as ck
from clkern import to_device
from clkern.reference.philox import random
from clkern.selftest.case import Case


def cases(queue: cl.CommandQueue, rng: np.random.Generator) -> Iterator[Case]:
    a, b = rng.standard_normal((5, 37), np.float32), rng.standard_normal(37).astype(np.float16)
    operands = {"a": to_device(a, queue), "b": to_device(b, queue), "s": 0.5}
    matrix = rng.standard_normal((61, 69), np.float32)
    rounded, transposed = matrix.T.astype(ml_dtypes.bfloat16), to_device(matrix, queue).T
    yield Case("transposed copy to bfloat16", ck.copy, [transposed], {"dtype": "bfloat16"}, [rounded], 0)

    wide = a.astype(np.float64)
    expected = [wide / (1 + np.exp(-wide)) * b + 0.5, a > b]
    yield Case("two float expressions", ck.elementwise, [["silu(a) * b + s", "a > b"], operands], {}, expected)

    expected = [np.where(random(2**40 + 1, a.shape) < 0.75, a, 0)]
    yield Case(
        "dropout", ck.elementwise, ["where(random(n) < 0.75, a, 0)", {**operands, "n": 2**40 + 1}], {}, expected, 0
    )

    i, j = rng.integers(-128, 128, 75, np.int8), rng.integers(-9, 10, 75, np.int8)
    with np.errstate(all="ignore"):
        expected = [i // j + (i << j) * (i % j)]
    operands = {"i": to_device(i, queue), "j": to_device(j, queue)}
    yield Case("integer edge cases", ck.elementwise, ["i // j + (i << j) * (i % j)", operands], {}, expected, 0)
