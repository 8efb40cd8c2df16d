"""`expert_linear`, beside `linear` on as many weights and rows."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import pyopencl as cl

import clkern as ck
from benchmarks.harness import Contest, Row
from clkern.reference.experts import expert_linear
from clkern.reference.quantization import packed_values
from clkern.selftest.case import mismatch

_EXPERTS, _CHOSEN, _N, _K = 32, 8, 1024, 1024
_LAYERS_FOR_ONE_TOKEN = 16  # their chosen experts are together larger than a CPU's cache, as a model's are


def mixture(queue: cl.CommandQueue, tokens: int, activations: str | None, skew: float = 0) -> Contest:
    """The peer is one dense layer with the weights of the experts that are read, and as many multiplications."""
    rng = np.random.default_rng(0)
    read, layers = min(_EXPERTS, tokens * _CHOSEN), _LAYERS_FOR_ONE_TOKEN if tokens == 1 else 1
    x = rng.standard_normal((tokens, 1, _K), np.float32)
    experts = np.argsort(rng.gumbel(skew * rng.standard_normal(_EXPERTS), size=(tokens, _EXPERTS)))[:, -_CHOSEN:]
    dx, dexperts = ck.to_device(x, queue), ck.to_device(experts.astype(np.int32), queue)
    floats = ck.to_device(rng.standard_normal((_EXPERTS, _N, _K), np.float32), queue)
    stacks = [ck.pack_weight(floats, "int4") for _ in range(layers)]
    dense = [ck.pack_weight(floats[:read].reshape(-1, _K), "int4") for _ in range(layers)]
    rows = dx[: tokens * _CHOSEN // read, 0]
    out = cl.array.empty(queue, (tokens, _CHOSEN, _N), np.float32)
    dense_out = out.reshape(len(rows), -1)

    def ours() -> Any:
        return [ck.expert_linear(dx, stack, dexperts, activations=activations, out=out) for stack in stacks][-1]

    def peer() -> Any:
        return [ck.linear(rows, weight, activations=activations, out=dense_out) for weight in dense][-1]

    def check() -> None:
        seen = packed_values(x[:, 0], activations, 32)[:, None] if activations else x
        problem = mismatch(ck.to_host(ours()), expert_linear(seen, ck.to_host(stacks[0].dequantize()), experts), 1e-4)
        assert problem is None, problem

    nbytes = sum(weight.nbytes for weight in dense)
    peers = {"clkern's linear, as many weights and rows": peer}
    return Contest(ours, peers, bytes=nbytes, elements=out.size, check=check)


def _rows(activations: str | None) -> list[Row]:
    suffix = "-a8" if activations else ""
    title = f"8 of 32 int4 experts of 1024 x 1024, {activations or 'float'} activations"
    one, many = (
        Row(
            f"experts-{tokens}{suffix}",
            f"{title}, {what}",
            target,
            partial(mixture, tokens=tokens, activations=activations),
        )
        for tokens, what, target in ((1, "1 token", 0.9), (512, "512 tokens", 0.7))
    )
    return [one, *many.with_neighbours(uneven=("uneven routing", {"skew": 2}))]


ROWS = [*_rows(None), *_rows("int8")]
