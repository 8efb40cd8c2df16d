"""The host's time for a replay and for a new size, and small products against a large one."""

from __future__ import annotations

import itertools
import time
from functools import partial
from typing import Any

import numpy as np
import pyopencl as cl

import clkern as ck
from benchmarks.harness import Contest, Row, host_seconds

_STREAMED_BYTES = 80 << 20  # more than a last cache holds


def replay(queue: cl.CommandQueue, calls: int = 100) -> Contest:
    """Work-groups of several items, which no graph chains: each call stays a launch."""
    x = ck.to_device(np.zeros(64, np.float32), queue)
    with ck.capture(queue) as graph:
        for _ in range(calls):
            ck.elementwise("x + 1", {"x": x}, out=x, config={"schedule": "stream", "vectors": 1, "local_size": 4})
    source = "kernel void bare(global float *x, global float *w, global float *out, int n) {}"
    (bare,) = cl.Program(queue.context, source).build().all_kernels()
    bare.set_scalar_arg_dtypes([None, None, None, np.int32])
    buffers = x.data, x.copy().data, x.copy().data

    def bare_launches() -> None:
        for _ in range(calls):
            bare(queue, (1,), (1,), *buffers, 64)

    def check() -> None:
        graph()
        assert (graph.launches, ck.to_host(x)[0]) == (calls, 2 * calls)

    return Contest(graph, {"bare launches": bare_launches}, check=check, timer=partial(host_seconds, queue))


def new_size(queue: cl.CommandQueue) -> Contest:
    """The cache's length goes round more sizes than the plan cache holds."""
    cache, q = (ck.to_device(np.ones(shape, np.float32), queue) for shape in [(2, 2100, 64), (4, 1, 64)])
    views = [cache[:, :length] for length in range(100, 2100)]
    unseen = itertools.cycle(views)

    def attend(keys: Any) -> Any:
        return ck.attention(q, keys, keys, causal=True)

    peers = {"a cached call": lambda: attend(views[0])}
    return Contest(lambda: attend(next(unseen)), peers, timer=partial(host_seconds, queue))


def small_products(queue: cl.CommandQueue, n: int, k: int) -> Contest:
    """Each side streams as many bytes of int4 weights from memory, one row at a time, in a graph."""

    def streaming(n: int, k: int) -> tuple[ck.Graph, int]:
        x, w = (ck.to_device(np.ones(shape, np.float32), queue) for shape in [(1, k), (n, k)])
        count = _STREAMED_BYTES * 16 // (9 * n * k)
        weights, out = [ck.pack_weight(w, "int4", scale_dtype="float16") for _ in range(count)], None
        with ck.capture(queue) as graph:
            for weight in weights:
                out = ck.linear(x, weight, activations="int8", out=out)
        np.testing.assert_allclose(ck.to_host(out), k, 1e-5)
        return graph, count * weights[0].nbytes

    (small, small_bytes), (large, large_bytes) = streaming(n, k), streaming(4096, 4096)

    def timer(graph: ck.Graph) -> float:
        start = time.perf_counter()
        graph().wait()
        return (time.perf_counter() - start) * (1 if graph is small else small_bytes / large_bytes)

    return Contest(small, {"clkern at 4096 x 4096": large}, check=lambda: None, timer=timer, bytes=small_bytes)


ROWS = [
    Row("host-replay", "host time of 100 launches in a replay", 1.5, replay),
    Row("host-new-size", "host time of attention at an unseen length", 0.1, new_size),
    *(
        Row(f"stream-{n}x{k}", f"int4 {n} x {k}, M=1, from memory", None, partial(small_products, n=n, k=k))
        for n, k in [(576, 576), (1536, 576), (49152, 576)]
    ),
]
