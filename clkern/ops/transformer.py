"""`rope` and `attention`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from pyopencl.array import Array

from clkern.dtypes import FLOAT64, FLOATS, INT64, accumulator
from clkern.errors import InvalidProblemError, UnsupportedError
from clkern.kernels.attention.attention import Attention
from clkern.kernels.launch import Variable
from clkern.kernels.rope import LOG_THETA_ONE, Rope
from clkern.layout import Tensor
from clkern.ops.checks import shaped
from clkern.ops.dispatch import Call, Config, Events, Queue, operation
from clkern.ops.expressions import run_time_scalar
from clkern.ops.signature import python_scalar
from clkern.runtime.arguments import Arguments

MAX_POSITION = 2**53
MAX_LENGTH = 2**30 - 2**16
_THETA_RANGE = 1e-30, 1e30


def _require_lengths(tensor: Tensor, **lengths: int) -> None:
    for meaning, length in lengths.items():
        if length > MAX_LENGTH:
            raise UnsupportedError(
                f"{tensor.name} has shape {tensor.shape}, so {length} {meaning}; the limit is {MAX_LENGTH}"
            )


def _describe_rope(args: Arguments, interleaved: bool) -> Rope:
    x = args.tensor("x", FLOATS)
    if x.ndim < 2 or x.shape[-1] % 2:
        raise InvalidProblemError(f"x has shape {x.shape}; expected [..., T, D] with an even D")
    _require_lengths(x, heads=math.prod(x.shape[:-2]), tokens=x.shape[-2], columns=x.shape[-1])
    out = args.result(x.shape, args.asked_type(None, FLOATS) or x.type)
    args.in_place.add("x")
    theta = ("theta", FLOAT64) if accumulator(x.type, out.type) is FLOAT64 else ("log_theta", INT64)
    scalars = tuple(Variable(name, run_time_scalar(name, scalar)) for name, scalar in [("position", INT64), theta])
    return Rope(x, out, interleaved, scalars)


def _angles(position: Any, theta: Any) -> tuple[int, float, int]:
    start = position if type(position) is int else python_scalar(position)
    if type(start) is not int or abs(start) > MAX_POSITION:
        raise InvalidProblemError(f"position is {position!r}; expected an integer from -2**53 to 2**53")
    base = theta if type(theta) is float else python_scalar(theta)
    if base is None or not _THETA_RANGE[0] <= base <= _THETA_RANGE[1]:
        raise InvalidProblemError(f"theta is {theta!r}; expected a positive number, from 1e-30 to 1e30")
    return start, float(base), int(math.log2(base) * LOG_THETA_ONE)


@operation(_describe_rope, "x", "position", "theta", "log_theta")
def rope(
    x: Array,
    position: int = 0,
    *,
    theta: float = 10000.0,
    interleaved: bool = False,
    out: Array | None = None,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call:
    """Rotary position embedding of `x[..., T, D]`, whose row t is at `position + t`. `out` may be `x`.

    Pair i turns by `(position + t) * theta**(-2i / D)`. It is the columns `(i, i + D/2)`, or `(2i, 2i + 1)`
    when `interleaved`. A new `position` or `theta` needs no new plan.
    """
    return (x, *_angles(position, theta)), (bool(interleaved),), None, out, queue, wait_for, config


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
    if causal and queries > keys:
        raise InvalidProblemError(f"q has {queries} queries and k has {keys} keys; with causal, T may not exceed S")
    try:
        batch = q.shape[:-3] if q.shape[:-3] == k.shape[:-3] else np.broadcast_shapes(q.shape[:-3], k.shape[:-3])
    except ValueError:
        raise InvalidProblemError(
            f"q has shape {q.shape} and k has shape {k.shape}; their batches do not broadcast"
        ) from None
    out = args.result((*batch, heads, queries, depth), args.asked_type(None, FLOATS) or q.type)
    if out.size and not keys:
        raise InvalidProblemError(f"k has shape {k.shape}; expected at least one key")
    _require_lengths(q, queries=math.prod(out.shape[:-1]))
    _require_lengths(k, keys=keys)

    rank = len(batch)
    order = [*range(rank + 1), rank + 2, rank + 1, rank + 3]
    q, out = (t.broadcast(out.shape).split(rank, key_heads, members).transposed(order) for t in (q, out))
    k, v = (t.broadcast((*batch, key_heads, keys, depth)) for t in (k, v))
    real = accumulator(q.type, k.type, v.type, out.type)
    return Attention(q, k, v, out, causal, run_time_scalar("scale", real) if args.inputs["scale"].scalar else None)


def _checked_scale(scale: Any) -> float:
    value = python_scalar(scale)
    if value is None or not abs(value) < 1e308:
        raise InvalidProblemError(f"scale is {scale!r}; expected a finite number, or None")
    return float(value)


@operation(_describe_attention, "q", "k", "v", "scale")
def attention(
    q: Array,
    k: Array,
    v: Array,
    *,
    causal: bool = False,
    scale: float | None = None,
    out: Array | None = None,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call:
    """`softmax(scale * q @ k.T) @ v` for `q[..., Hq, T, D]` and `k`, `v` `[..., Hkv, S, D]`, shaped and typed as `q`.

    Head h uses key head `h // (Hq / Hkv)`, and `scale` defaults to `1 / sqrt(D)`. With `causal`, query t sees
    the keys up to `S - T + t`. `k` and `v` may be 16-bit views into a larger cache; a new S builds no program.
    """
    scale = None if scale is None else _checked_scale(scale)
    return (q, k, v, scale), (bool(causal),), None, out, queue, wait_for, config
