"""`attention`."""

from __future__ import annotations

import math
from typing import Any

from pyopencl.array import Array

from clkern.calls.call import Call, Config, Events, Queue
from clkern.calls.checks import require_lengths, shaped
from clkern.calls.dispatch import operation
from clkern.calls.expressions import run_time_scalar
from clkern.calls.signature import python_scalar
from clkern.dtypes import FLOATS, INTEGERS, accumulator
from clkern.errors import InvalidProblemError
from clkern.kernels.attention.attention import Attention
from clkern.layout import broadcast_shapes
from clkern.runtime.arguments import Arguments


def _describe_attention(args: Arguments, causal: bool) -> Attention:
    q, k = args.tensor("q", FLOATS), args.tensor("k", FLOATS)
    if q.ndim < 3:
        raise InvalidProblemError(f"q has shape {q.shape}; expected [..., Hq, T, D]")
    heads, queries, depth = q.shape[-3:]
    if k.ndim < 3 or k.shape[-1] != depth:
        raise InvalidProblemError(f"k has shape {k.shape}; expected [..., Hkv, S, {depth}] for q of shape {q.shape}")
    v = shaped(args, "v", k.shape, "that of k")
    key_heads, keys = k.shape[-3:-1]
    members = heads // max(1, key_heads)
    if members * key_heads != heads:
        raise InvalidProblemError(f"k has {key_heads} heads; expected a number that divides the {heads} heads of q")
    lengths = args.optional("lengths", INTEGERS)
    if causal and queries > keys and not lengths:
        raise InvalidProblemError(f"q has {queries} queries and k has {keys} keys; with causal, T may not exceed S")
    try:
        batch = q.shape[:-3] if q.shape[:-3] == k.shape[:-3] else broadcast_shapes(q.shape[:-3], k.shape[:-3])
    except ValueError:
        raise InvalidProblemError(
            f"q has shape {q.shape} and k has shape {k.shape}; their batches do not broadcast"
        ) from None
    out = args.result((*batch, heads, queries, depth), args.asked_type(None, FLOATS) or q.type)
    if out.size and not keys:
        raise InvalidProblemError(f"k has shape {k.shape}; expected at least one key")
    require_lengths(q, queries=math.prod(out.shape[:-1]))
    require_lengths(k, keys=keys)

    if lengths and not lengths.broadcasts_to(batch):
        raise InvalidProblemError(f"lengths has shape {lengths.shape}; expected one that broadcasts to {batch}")

    rank = len(batch)
    lengths = lengths and lengths.with_axis(lengths.ndim).broadcast((*batch, key_heads))
    order = [*range(rank + 1), rank + 2, rank + 1, rank + 3]
    q, out = (t.broadcast(out.shape).split(rank, key_heads, members).transposed(order) for t in (q, out))
    k, v = (t.broadcast((*batch, key_heads, keys, depth)) for t in (k, v))
    real = accumulator(q.type, k.type, v.type, out.type)
    scale = run_time_scalar("scale", real) if args.inputs["scale"].scalar else None
    return Attention(q, k, v, out, causal, scale, lengths)


def _checked_scale(scale: Any) -> float:
    value = python_scalar(scale)
    if value is None or not abs(value) < 1e308:
        raise InvalidProblemError(f"scale is {scale!r}; expected a finite number, or None")
    return float(value)


@operation(_describe_attention, "q", "k", "v", "scale", "lengths")
def attention(
    q: Array,
    k: Array,
    v: Array,
    *,
    causal: bool = False,
    scale: float | None = None,
    lengths: Array | None = None,
    out: Array | None = None,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[Array]:
    """`softmax(scale * q @ k.T) @ v` for `q[..., Hq, T, D]` and `k`, `v` `[..., Hkv, S, D]`, shaped and typed as `q`.

    Head h uses key head `h // (Hq / Hkv)`, and `scale` defaults to `1 / sqrt(D)`. With `causal`, query t sees
    the keys up to `S - T + t`. `k` and `v` may be 16-bit views into a larger cache; a new S builds no program.
    `lengths` holds each batch's number of keys, which then stands for S.
    """
    scale = None if scale is None else _checked_scale(scale)
    return Call((q, k, v, scale, lengths), (bool(causal),), queue, wait_for, config, out)
