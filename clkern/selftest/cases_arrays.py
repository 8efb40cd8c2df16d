"""The ops on plain arrays of any shape: expressions, reductions, indexing and sorting."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import ml_dtypes
import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

import clkern as ck
from clkern import to_device
from clkern.reference import adamw, indexing, norm, philox, reduce, sorting
from clkern.selftest.case import Case


def elementwise_cases(queue: cl.CommandQueue, rng: np.random.Generator) -> Iterator[Case]:
    """Copies and expressions."""
    a, b = rng.standard_normal((5, 37), np.float32), rng.standard_normal(37).astype(np.float16)
    operands = {"a": a, "b": b, "s": 0.5}
    matrix = rng.standard_normal((61, 69), np.float32)
    rounded, transposed = matrix.T.astype(ml_dtypes.bfloat16), to_device(matrix, queue).T
    yield Case("transposed copy to bfloat16", ck.copy, [transposed], {"dtype": "bfloat16"}, [rounded], 0)

    wide = a.astype(np.float64)
    expected = [wide / (1 + np.exp(-wide)) * b + 0.5, a > b]
    yield Case("two float expressions", ck.elementwise, [["silu(a) * b + s", "a > b"], operands], {}, expected)

    expected = [np.where(philox.random(2**40 + 1, a.shape) < 0.75, a, 0)]
    arguments = ["where(random(n) < 0.75, a, 0)", {**operands, "n": 2**40 + 1}]
    yield Case("dropout", ck.elementwise, arguments, {}, expected, 0)

    i, j = rng.integers(-128, 128, 75, np.int8), rng.integers(-9, 10, 75, np.int8)
    with np.errstate(all="ignore"):
        expected = [i // j + (i << j) * (i % j)]
    operands = {"i": i, "j": j}
    yield Case("integer edge cases", ck.elementwise, ["i // j + (i << j) * (i % j)", operands], {}, expected, 0)


def adamw_cases(queue: cl.CommandQueue, rng: np.random.Generator) -> Iterator[Case]:
    """`adamw_step`."""
    param, grad, m, root = rng.standard_normal((4, 5, 37), np.float32)
    state = param, grad.astype(np.float16), m, root**2
    options: dict[str, Any] = {"step": 3, "lr": 0.1, "weight_decay": 0.2}
    yield Case("one AdamW step", ck.adamw_step, state, options, adamw.adamw_step(*state, **options), writes=(0, 2, 3))


def reduce_cases(queue: cl.CommandQueue, rng: np.random.Generator) -> Iterator[Case]:
    """Reductions, softmax and cross entropy."""
    a, b = rng.standard_normal((5, 139), np.float32), rng.standard_normal(139).astype(np.float16)
    options = {"operands": {"a": a, "b": b, "eps": 0.5}, "epilogue": "sqrt(y + eps)"}
    expected = np.sqrt(reduce.reduce("mean", (a.astype(np.float64) - b) ** 2, -1) + 0.5)
    yield Case("fused row means", ck.reduce, ["mean", "(a - b)**2", -1], options, [expected])

    tall = rng.integers(-128, 128, (75, 35), np.int8)
    yield Case("int8 column sums", ck.reduce, ["sum", tall, 0], {}, [tall.sum(0, np.int64)], 0)

    tied = np.round(a)
    tied[1, [70, 90]] = np.nan
    yield Case("argmax with ties and NaN", ck.reduce, ["argmax", tied, 1], {}, [tied.argmax(1)], 0)

    yield Case("softmax of rows", ck.softmax, [a], {}, [reduce.softmax(a)])

    options = {"epilogue": "where(index(1) > index(0), y, 0)"}
    yield Case("masked log-softmax", ck.log_softmax, [a], options, [np.triu(reduce.log_softmax(a), 1)])

    labels = np.array([3, -1, 138, 0, 64])
    results = reduce.cross_entropy(a, labels)
    yield Case("cross entropy", ck.cross_entropy, [a, labels], {}, results)


def norm_cases(queue: cl.CommandQueue, rng: np.random.Generator) -> Iterator[Case]:
    """The norms and their gradients."""
    x, dy = rng.standard_normal((2, 2, 6, 37), np.float32)
    weight, bias = rng.standard_normal((2, 6), np.float32)
    y, mean, rstd = norm.group_norm(x, 2, weight, bias)
    options = {"epilogue": "silu(y)", "return_stats": True}
    yield Case("group norm and SiLU", ck.group_norm, [x, 2, weight, bias], options, [y / (1 + np.exp(-y)), mean, rstd])

    arguments = [dy, x, 2, mean.astype(np.float32), rstd.astype(np.float32), weight]
    gradients = norm.group_norm_backward(dy, x, 2, weight)
    yield Case("group norm backward", ck.group_norm_backward, arguments, {}, gradients)

    last, arguments = y.swapaxes(1, 2), [x.swapaxes(1, 2), 2, weight, bias]
    yield Case("group norm, channels last", ck.group_norm, arguments, {"channels_last": True}, [last])

    tiny, weight = rng.standard_normal((1, 57, 6), np.float32), rng.standard_normal(57, np.float32)
    yield Case("many tiny groups", ck.group_norm, [tiny, 19, weight], {}, norm.group_norm(tiny, 19, weight)[:1])

    rows, weight = 300 * rng.standard_normal((3, 139)).astype(np.float16), rng.standard_normal(139, np.float32)
    yield Case("float16 RMS norm", ck.rms_norm, [rows, weight], {}, norm.rms_norm(rows, weight)[:1], 1e-3)

    extreme = (rng.standard_normal((3, 139)) * [[1e25], [1], [1e-25]]).astype(np.float32)
    expected = norm.layer_norm(extreme, eps=0)[:1]
    yield Case("rows whose squares overflow and underflow", ck.layer_norm, [extreme], {"eps": 0}, expected)


def indexing_cases(queue: cl.CommandQueue, rng: np.random.Generator) -> Iterator[Case]:
    """`take`, `take_along_axis` and `put_along_axis`."""
    ignore: dict[str, Any] = {"out_of_range": "ignore"}

    def put(label: str, x: NDArray[Any], indices: NDArray[Any], values: NDArray[Any], **options: Any) -> Case:
        expected = indexing.put_along_axis(x, indices, values, **options)
        return Case(label, ck.put_along_axis, [x, indices, values], options | ignore, [expected], 0, writes=(0,))

    table, ids = rng.standard_normal((7, 37), np.float32), rng.integers(-9, 9, (3, 5), np.int32)
    yield Case("rows, some out of range", ck.take, [table, ids], ignore, [indexing.take(table, ids)], 0)

    picks = rng.integers(-40, 40, (7, 21))
    expected = 2 * indexing.take_along_axis(table, picks, 1)
    options = {"axis": 1, "epilogue": "2 * y", **ignore}
    yield Case("elements of each row", ck.take_along_axis, [table, picks], options, [expected], 0)

    cache, keys = np.zeros((2, 3, 7, 19), np.float16), rng.standard_normal((2, 3, 9, 19), np.float32)
    yield put("tokens into a 16-bit cache", cache, rng.integers(-9, 9, (2, 1, 9, 1), np.int32), keys, axis=2)

    ids = (rng.integers(-9, 9, (150, 1)) * (rng.random((150, 1)) < 0.4)).astype(np.int32)
    dy = rng.integers(-9, 9, (150, 6)).astype(np.float32)
    yield put(
        "an embedding's gradient, mostly of one row", np.ones((7, 6), np.float32), ids, dy, axis=0, accumulate=True
    )
    yield put("the largest value for each place", -abs(table[:, :6]), ids, dy - 9, axis=0, accumulate="max")


def order_cases(queue: cl.CommandQueue, rng: np.random.Generator) -> Iterator[Case]:
    """`cumsum`, `sort`, `top_k` and `sample`."""
    x = rng.standard_normal((3, 301), np.float32)
    yield Case("running sums of rows", ck.cumsum, [x], {}, [sorting.cumsum(x)])

    flags = rng.random((70, 11)) < 0.5
    yield Case("running counts down columns", ck.cumsum, [flags, 0], {}, [sorting.cumsum(flags, 0)])

    tied = rng.choice([-np.inf, -2.5, -0.0, 0.0, 1.0, 7.0, np.nan], (2, 41)).astype(np.float16)
    expected = sorting.sort(tied, descending=True)
    yield Case("sort with ties", ck.sort, [tied], {"descending": True}, expected, 0)

    wide = rng.integers(-(2**62), 2**62, 1100)
    yield Case(
        "the least of a long row", ck.top_k, [wide, 9], {"largest": False}, sorting.top_k(wide, 9, largest=False)
    )

    logits, uniform = 2 * rng.standard_normal((2, 75), np.float32), rng.random(2, np.float32)
    options: dict[str, Any] = {"temperature": 0.8, "top_p": 0.9}
    yield Case(
        "tokens from a nucleus", ck.sample, [logits, uniform], options, [sorting.sample(logits, uniform, **options)]
    )
