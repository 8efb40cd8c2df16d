"""`gated_delta_rule`."""

from __future__ import annotations

from pyopencl.array import Array

from clkern.calls.call import Call, Config, Events, Queue
from clkern.calls.dispatch import operation
from clkern.dtypes import BFLOAT16, FLOAT16, FLOAT32, INTEGERS
from clkern.errors import InvalidProblemError, UnsupportedError
from clkern.kernels.delta_rule import DeltaRule
from clkern.ops.checks.common import OutOfRange, is_checked, require_lengths, shaped
from clkern.runtime.arguments import Arguments

MAX_HEAD_WIDTH = 1024
_FLOATS = FLOAT32, FLOAT16, BFLOAT16


def _describe(args: Arguments, out_of_range: object) -> DeltaRule:
    q, v = args.tensor("q", _FLOATS), args.tensor("v", _FLOATS)
    if q.ndim != 4:
        raise InvalidProblemError(f"q has shape {q.shape}; expected [B, Hk, T, Dk]")
    batch, key_heads, tokens, depth = q.shape
    if v.ndim != 4 or (v.shape[0], v.shape[2]) != (batch, tokens):
        raise InvalidProblemError(f"v has shape {v.shape}; expected [{batch}, Hv, {tokens}, Dv], as q has {q.shape}")
    _, heads, _, cols = v.shape
    if heads % key_heads if key_heads else heads:
        raise InvalidProblemError(f"v has {heads} heads; expected a multiple of the {key_heads} heads of q and k")
    if max(depth, cols) > MAX_HEAD_WIDTH:
        raise UnsupportedError(f"the heads of q and v are {depth} and {cols} wide; the limit is {MAX_HEAD_WIDTH}")
    require_lengths(v, tokens=tokens, columns=batch * heads * cols)
    k = shaped(args, "k", q.shape, "the shape of q", _FLOATS)
    log_decay, beta = (shaped(args, name, v.shape[:3], "[B, Hv, T]", _FLOATS) for name in ("log_decay", "beta"))
    state = args.writable(shaped(args, "state", (batch, heads, depth, cols), "[B, Hv, Dk, Dv]", [FLOAT32]), "state")
    lengths = args.optional("lengths", INTEGERS) and shaped(args, "lengths", (batch,), "[B]", INTEGERS)
    y = args.result(v.shape, args.asked_type(None, _FLOATS) or q.type)
    return DeltaRule(q, k, v, log_decay, beta, state, y, lengths, is_checked(out_of_range))


@operation(_describe, "q", "k", "v", "log_decay", "beta", "state", "lengths")
def gated_delta_rule(
    q: Array,
    k: Array,
    v: Array,
    log_decay: Array,
    beta: Array,
    state: Array,
    *,
    lengths: Array | None = None,
    out_of_range: OutOfRange = "raise",
    out: Array | None = None,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[Array]:
    """The linear attention of Gated DeltaNet. It returns `y[B, Hv, T, Dv]`, and updates `state` in place.

    `q` and `k` are `[B, Hk, T, Dk]`, `v` `[B, Hv, T, Dv]`, `log_decay` and `beta` `[B, Hv, T]`, and `state` float32
    `[B, Hv, Dk, Dv]`. Head h uses the key head `h // (Hv / Hk)`. For each token: `S *= exp(log_decay)`,
    `S += outer(k, beta * (v - k @ S))` and `y = q @ S`. The caller normalizes and scales `q` and `k`.
    Tokens from a sequence's `lengths[B]` on leave its state alone, and give zeros.

    It takes float32 and the 16-bit floats, and heads up to 1,024 wide. It has no gradient.
    """
    return Call((q, k, v, log_decay, beta, state, lengths), (out_of_range,), queue, wait_for, config, out)
