"""How fast each format streams at one row: in bytes beside int4, or in weights beside Q4_K."""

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
_BY_WEIGHTS = ("gguf_q2_k", "gguf_q3_k", "gguf_iq4_nl", "gguf_iq4_xs", "gguf_mxfp4", "nf4")  # decoding limits these


def _copies(queue: cl.CommandQueue, layout: str, is_shuffled: bool = False) -> tuple[Checkpoint, list[ck.PackedWeight]]:
    if layout == "nf4":  # it has no layout to import
        w = np.random.default_rng(0).standard_normal((_N, _K), np.float32)
        checkpoint, dw = Checkpoint(layout, w, 64, w), ck.to_device(w, queue)
        weights = [ck.pack_weight(dw, "nf4", scale_dtype="float16") for _ in range(_COPIES)]
        return checkpoint._replace(values=ck.to_host(weights[0].dequantize())), weights
    checkpoint = random_checkpoint(layout, _N, _K, np.random.default_rng(0), _ZERO_POINT_GROUP, is_shuffled)
    args, kwargs = import_arguments(checkpoint, queue)
    return checkpoint, [ck.import_weight(*args, **kwargs) for _ in range(_COPIES)]


def streaming(queue: cl.CommandQueue, layout: str, activations: str | None, is_shuffled: bool = False) -> Contest:
    """Where the peer is int4, its time is scaled to as many bytes, so the ratio is one of bytes a second."""
    by_weights = layout in _BY_WEIGHTS
    checkpoint, weights = _copies(queue, layout, is_shuffled)
    _, others = _copies(queue, "gguf_q4_k" if by_weights else "gguf_q4_0")
    x = np.random.default_rng(1).standard_normal((1, _K), np.float32)
    dx, out = ck.to_device(x, queue), cl.array.empty(queue, (1, _N), np.float32)
    ours, peer = (
        lambda side=side: [ck.linear(dx, weight, activations=activations, out=out) for weight in side][-1]
        for side in (weights, others)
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
        return (time.perf_counter() - start) * (
            1 if side is ours or by_weights else weights[0].nbytes / others[0].nbytes
        )

    nbytes = sum(weight.nbytes for weight in weights)
    label = "clkern's Q4_K, as many weights" if by_weights else "clkern's int4, as many bytes"
    return Contest(ours, {label: peer}, bytes=nbytes, check=check, timer=timer)


_KINDS = {layout.removeprefix("gguf_"): {"layout": layout} for layout in (*GGUF_LAYOUTS[1:], "nf4")}
_KINDS |= {"gptq": {"layout": "gptq"}, "gptq-ordered": {"layout": "gptq", "is_shuffled": True}}
ROWS = [
    Row(
        f"format-{name}{'-a8' if activations else ''}",
        f"{name} linear 4096 x 4096, {activations or 'float'} activations, M=1",
        0.7 if kind["layout"] in _BY_WEIGHTS else 0.8,
        partial(streaming, activations=activations, **kind),
    )
    for activations in (None, "int8")
    for name, kind in _KINDS.items()
]
