"""Reductions, softmax and cross entropy."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pyopencl as cl

import clkern as ck
from clkern import to_device
from clkern.reference import reduce as reference
from clkern.selftest.case import Case


def cases(queue: cl.CommandQueue, rng: np.random.Generator) -> Iterator[Case]:
    a, b = rng.standard_normal((5, 139), np.float32), rng.standard_normal(139).astype(np.float16)
    on_device = to_device(a, queue)
    options = {"operands": {"a": on_device, "b": to_device(b, queue), "eps": 0.5}, "epilogue": "sqrt(y + eps)"}
    expected = np.sqrt(reference.reduce("mean", (a.astype(np.float64) - b) ** 2, -1) + 0.5)
    yield Case("fused row means", ck.reduce, ["mean", "(a - b)**2", -1], options, [expected])

    tall = rng.integers(-128, 128, (75, 35), np.int8)
    yield Case("int8 column sums", ck.reduce, ["sum", to_device(tall, queue), 0], {}, [tall.sum(0, np.int64)], 0)

    tied = np.round(a)
    tied[1, [70, 90]] = np.nan
    yield Case("argmax with ties and NaN", ck.reduce, ["argmax", to_device(tied, queue), 1], {}, [tied.argmax(1)], 0)

    yield Case("softmax of rows", ck.softmax, [on_device], {}, [reference.softmax(a)])

    options = {"epilogue": "where(index(1) > index(0), y, 0)"}
    yield Case("masked log-softmax", ck.log_softmax, [on_device], options, [np.triu(reference.log_softmax(a), 1)])

    labels = np.array([3, -1, 138, 0, 64])
    results = reference.cross_entropy(a, labels)
    yield Case("cross entropy", ck.cross_entropy, [on_device, to_device(labels, queue)], {}, results)
