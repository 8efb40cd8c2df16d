"""`cumsum`, `sort`, `top_k` and `sample`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyopencl as cl

import clkern as ck
from clkern import to_device
from clkern.reference import sorting as reference
from clkern.selftest.case import Case


def cases(queue: cl.CommandQueue, rng: np.random.Generator) -> Iterator[Case]:
    x = rng.standard_normal((3, 301), np.float32)
    yield Case("running sums of rows", ck.cumsum, [to_device(x, queue)], {}, [reference.cumsum(x)])

    flags = rng.random((70, 11)) < 0.5
    yield Case("running counts down columns", ck.cumsum, [to_device(flags, queue), 0], {}, [reference.cumsum(flags, 0)])

    tied = rng.choice([-np.inf, -2.5, -0.0, 0.0, 1.0, 7.0, np.nan], (2, 41)).astype(np.float16)
    expected = reference.sort(tied, descending=True)
    yield Case("sort with ties", ck.sort, [to_device(tied, queue)], {"descending": True}, expected, 0)

    wide = rng.integers(-(2**62), 2**62, 1100)
    yield Case(
        "the least of a long row",
        ck.top_k,
        [to_device(wide, queue), 9],
        {"largest": False},
        reference.top_k(wide, 9, largest=False),
    )

    logits, uniform = 2 * rng.standard_normal((2, 75), np.float32), rng.random(2, np.float32)
    arrays = [to_device(logits, queue), to_device(uniform, queue)]
    options: dict[str, Any] = {"temperature": 0.8, "top_p": 0.9}
    yield Case("tokens from a nucleus", ck.sample, arrays, options, [reference.sample(logits, uniform, **options)])
