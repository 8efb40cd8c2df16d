"""A mixture of experts."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pyopencl as cl

import clkern as ck
from clkern import to_device
from clkern.reference.experts import expert_linear
from clkern.reference.quantization import packed_values
from clkern.selftest.case import Case


def experts_cases(queue: cl.CommandQueue, rng: np.random.Generator) -> Iterator[Case]:
    """A stack of weights, with one token and with unevenly routed ones."""
    count, n, k = 4, 13, 42
    x, w, bias = (rng.standard_normal(shape, np.float32) for shape in ((9, 1, k), (count, n, k), (count, n)))
    values = np.stack([packed_values(matrix, "int4") for matrix in w])
    yield Case("a stack packed as int4", ck.pack_weight, [w, "int4"], {}, [values])

    packed, experts = ck.pack_weight(to_device(w, queue), "int4"), rng.choice([0, 3, 3, 3, 1], (9, 2))
    expected = expert_linear(x[0], values, experts[0], bias)
    yield Case("one token's experts", ck.expert_linear, [x[0], packed, experts[0], bias], {}, [expected])

    experts[2] = -1, count
    expected = expert_linear(packed_values(x[:, 0], "int8", 32)[:, None], values, experts)
    options = {"activations": "int8", "out_of_range": "ignore"}
    yield Case("tokens grouped by expert, with bad ids", ck.expert_linear, [x, packed, experts], options, [expected])

    dy = rng.standard_normal((2, 2, n), np.float32)
    expected = expert_linear(dy, w.swapaxes(1, 2), experts[:2])
    yield Case("experts' input gradient", ck.expert_linear_backward_input, [dy, w, experts[:2]], {}, [expected])
