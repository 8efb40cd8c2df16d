"""How fast each imported format streams at one row, beside int4."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyopencl as cl

import clkern as ck
from benchmarks.harness import Contest, Row
from clkern.reference.checkpoints import GGUF_LAYOUTS, Checkpoint, random_checkpoint
from clkern.reference.quantization import packed_values
from clkern.selftest.case import mismatch
from clkern.selftest.cases_weights import import_arguments

_N = _K = 4096
_COPIES = 8  # together they are larger than a CPU's cache, as a model is
_ZERO_POINT_GROUP = 128


def _copies(queue: cl.CommandQueue, layout: str, is_shuffled: bool = False) -> tuple[Checkpoint, list[ck.PackedWeight]]:
    checkpoint = random_checkpoint(layout, _N, _K, np.random.default_rng(0), _ZERO_POINT_GROUP, is_shuffled)
    args, kwargs = import_arguments(checkpoint, queue)
    return checkpoint, [ck.import_weight(*args, **kwargs) for _ in range(_COPIES)]


def streaming(queue: cl.CommandQueue, layout: str, activations: str | None, is_shuffled: bool = False) -> Contest:
    """The peer's time is scaled to as many bytes, so the ratio is one of bytes a second."""
    (checkpoint, weights), (_, int4) = _copies(queue, layout, is_shuffled), _copies(queue, "gguf_q4_0")
    x = np.random.default_rng(1).standard_normal((1, _K), np.float32)
    dx, out = ck.to_device(x, queue), cl.array.empty(queue, (1, _N), np.float32)
    ours, peer = (
        lambda side=side: [ck.linear(dx, weight, activations=activations, out=out) for weight in side][-1]
        for side in (weights, int4)
    )

    def check() -> None:
        order = np.argsort(checkpoint.g_idx, kind="stable") if is_shuffled else slice(None)
        seen = packed_values(x[:, order], activations, checkpoint.group_size) if activations else x[:, order]
        problem = mismatch(ck.to_host(ours()), seen @ checkpoint.values[:, order].T, 1e-4)
        assert problem is None, problem

    def timer(side: Callable[[], Any]) -> float:
        start = time.perf_counter()
        side()
        queue.finish()
        return (time.perf_counter() - start) * (1 if side is ours else weights[0].nbytes / int4[0].nbytes)

    nbytes = sum(weight.nbytes for weight in weights)
    return Contest(ours, {"clkern's int4, as many bytes": peer}, bytes=nbytes, check=check, timer=timer)


_KINDS = {layout.removeprefix("gguf_"): {"layout": layout} for layout in GGUF_LAYOUTS[1:]}
_KINDS |= {"gptq": {"layout": "gptq"}, "gptq-ordered": {"layout": "gptq", "is_shuffled": True}}
ROWS = [
    Row(
        f"format-{name}{'-a8' if activations else ''}",
        f"{name} linear 4096 x 4096, {activations or 'float'} activations, M=1",
        0.8,
        partial(streaming, activations=activations, **kind),
    )
    for activations in (None, "int8")
    for name, kind in _KINDS.items()
]
