"""Indexing, order and sampling."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import pyopencl as cl

import clkern as ck
from benchmarks.harness import SIXTEEN_BIT, Contest, Row
from clkern import to_device, to_host
from clkern.selftest.case import mismatch

_TABLE, _TOKENS = (32768, 768), 4096
_VOCABULARY = 49152


def _normal(queue: cl.CommandQueue, shape: tuple[int, ...], dtype: str) -> tuple[Any, Any]:
    """The same random array on the device and in PyTorch."""
    import torch

    values = np.random.default_rng(0).standard_normal(shape, np.float32)
    return to_device(values.astype(dtype), queue), torch.from_numpy(values).to(getattr(torch, dtype), copy=True)


def _ids(queue: cl.CommandQueue, count: int, distinct: int) -> tuple[Any, Any]:
    import torch

    ids = np.random.default_rng(1).integers(0, distinct, count)
    return to_device(ids, queue), torch.from_numpy(ids)


def _agree(ours: Any, theirs: Any, tolerance: float = 0) -> None:
    if problem := mismatch(to_host(ours), theirs.double().numpy(), tolerance):
        raise AssertionError(f"the result differs from PyTorch's: {problem}")


def _take(queue: cl.CommandQueue, count: int = _TOKENS, dtype: str = "float32") -> Contest:
    (table, tensor), (ids, index) = _normal(queue, _TABLE, dtype), _ids(queue, count, _TABLE[0])
    ours, peer = partial(ck.take, table, ids), partial(tensor.index_select, 0, index)
    elements = count * _TABLE[1]
    size = {"bytes": 2 * elements * table.dtype.itemsize, "elements": elements}
    return Contest(ours, {"PyTorch eager": peer}, check=lambda: _agree(ours(), peer()), **size)


def _put(queue: cl.CommandQueue, count: int = _TOKENS, distinct: int = _TABLE[0], dtype: str = "float32") -> Contest:
    (table, tensor), (ids, index) = _normal(queue, _TABLE, dtype), _ids(queue, count, distinct)
    rows, source = _normal(queue, (count, _TABLE[1]), dtype)
    ours = partial(ck.put_along_axis, table, ids.reshape(count, 1), rows, 0, accumulate=True)

    def check() -> None:
        ours()
        _agree(table, tensor.float().index_add(0, index, source.float()), 1e-5 if dtype == "float32" else 4e-3)

    peers = {"PyTorch eager": partial(tensor.index_add_, 0, index, source)}
    return Contest(ours, peers, check=check, bytes=3 * rows.nbytes, elements=rows.size)


def _cumsum(
    queue: cl.CommandQueue, shape: tuple[int, ...] = (512, 4096), axis: int = -1, dtype: str = "float32"
) -> Contest:
    x, tensor = _normal(queue, shape, dtype)
    ours = partial(ck.cumsum, x, axis)
    check = partial(_agree, ours(), tensor.double().cumsum(axis), 1e-5 if dtype == "float32" else 4e-3)
    peers = {"PyTorch eager": partial(tensor.cumsum, axis)}
    return Contest(ours, peers, check=check, bytes=2 * x.nbytes, elements=x.size)


def _top_k(queue: cl.CommandQueue, shape: tuple[int, int] = (1, _VOCABULARY), k: int = 50) -> Contest:
    x, tensor = _normal(queue, shape, "float32")
    ours, peer = partial(ck.top_k, x, k), partial(tensor.topk, k)
    return Contest(ours, {"PyTorch eager": peer}, check=lambda: _agree(ours()[0], peer()[0]), elements=x.size)


def _sort(queue: cl.CommandQueue, shape: tuple[int, int] = (64, 50000), dtype: str = "float32") -> Contest:
    x, tensor = _normal(queue, shape, dtype)
    ours, stable = partial(ck.sort, x), partial(tensor.sort, stable=True)
    peers = {"PyTorch eager": tensor.sort, "PyTorch eager, stable": stable}
    return Contest(ours, peers, check=lambda: _agree(ours()[1], stable()[1]), elements=x.size)


def _sample(queue: cl.CommandQueue, top_p: float = 0.9, uniform: float = 0.25) -> Contest:
    import torch

    logits, tensor = _normal(queue, (_VOCABULARY,), "float32")
    ours = partial(ck.sample, logits, to_device(np.array(uniform, np.float32), queue), top_p=top_p)

    def peer() -> Any:
        ranked, tokens = tensor.sort(descending=True)
        running = ranked.softmax(0).cumsum(0)
        return tokens[torch.searchsorted(running, uniform * running[torch.searchsorted(running, top_p)], right=True)]

    return Contest(ours, {"PyTorch eager": peer}, check=lambda: _agree(ours(), peer()), elements=logits.size)


_TEN_TIMES = ("40960 rows", {"count": 10 * _TOKENS})

ROWS = [
    *Row("take", "take 4096 rows of 32768 x 768", 1.0, _take).with_neighbours(**SIXTEEN_BIT, x10=_TEN_TIMES),
    *Row("put", "add 4096 rows into 32768 x 768", 1.0, _put).with_neighbours(
        **SIXTEEN_BIT, equal=("all into one row", {"distinct": 1}), x10=_TEN_TIMES
    ),
    *Row("cumsum", "cumsum of rows, 512 x 4096", 1.0, _cumsum).with_neighbours(
        **SIXTEEN_BIT, t=("the other axis", {"axis": 0}), one=("one row", {"shape": (512 * 4096,)})
    ),
    Row("top-k", "top 50 of 49,152", 1.5, _top_k),
    Row("top-k-batch", "top 50 of each row, 64 x 49,152", None, partial(_top_k, shape=(64, _VOCABULARY))),
    *Row("sort", "sort of 64 x 50,000", 1.0, _sort).with_neighbours(**SIXTEEN_BIT),
    Row("sample", "sample with top_p 0.9 from 49,152", None, _sample),
]
