"""`attention` and `attention_backward`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, overload

from pyopencl.array import Array
from typing_extensions import Unpack

from clkern.calls.call import Call, Config, Events, Keywords, Queue
from clkern.calls.dispatch import operation
from clkern.calls.signature import python_scalar
from clkern.dtypes import BOOL, EIGHT_BIT, FLOAT32, FLOAT64, FLOATS, INTEGERS, accumulator
from clkern.errors import InvalidProblemError
from clkern.kernels.attention import Attention, AttentionBackward
from clkern.layout import Shape, Tensor, broadcast_shapes
from clkern.ops.checks.common import OutOfRange, integer, is_checked, require_lengths, shaped
from clkern.ops.checks.expressions import run_time_scalar
from clkern.runtime.arguments import Arguments

_INPUTS = "q", "k", "v", "mask", "lengths", "scale", "softcap", "sinks"


class Scoring(Keywords, total=False):
    causal: bool
    scale: float | None
    mask: Array | None
    lengths: Array | None
    window: int | None
    softcap: float | None
    sinks: Array | None
    out_of_range: OutOfRange


class ScoringAndCache(Scoring, total=False):
    k_scale: Array | None
    v_scale: Array | None


@dataclass(frozen=True)
class _Inputs:
    """The arrays of either direction, checked, as the caller gave them."""

    q: Tensor
    k: Tensor
    v: Tensor
    mask: Tensor | None
    lengths: Tensor | None
    sinks: Tensor | None
    k_scale: Tensor | None
    v_scale: Tensor | None
    batch: Shape

    @property
    def rows(self) -> Shape:
        return (*self.batch, *self.q.shape[-3:-1])

    def as_rows(self, tensor: Tensor) -> Tensor:
        """[..., Hq, T, any] as [..., Hkv, T, Hq / Hkv, any]. Broadcast axes keep their size of one."""
        rank, key_heads = len(self.batch), self.k.shape[-3]
        tensor = _with_rank(tensor, rank + 3)
        heads = tensor.shape[rank]
        grouped = tensor.split(rank, *((1, 1) if heads == 1 else (key_heads, heads // max(1, key_heads))))
        return grouped.transposed([*range(rank + 1), rank + 2, rank + 1, rank + 3])

    def as_keys(self, tensor: Tensor) -> Tensor:
        return _with_rank(tensor, len(self.batch) + 3)

    def shared(self, args: Arguments, causal: bool, window: int | None, out_of_range: object) -> dict[str, Any]:
        """The fields that both problems have. The results must have been declared."""
        mask, lengths, sinks, heads = self.mask, self.lengths, self.sinks, (*self.batch, self.k.shape[-3])
        real = accumulator(*(slot.tensor.type for slot in args.slots if slot.tensor))
        cache = {"k": self.k, "v": self.v, "k_scale": self.k_scale, "v_scale": self.v_scale}
        return {
            "q": self.as_rows(self.q.broadcast((*self.rows, self.q.shape[-1]))),
            **{name: tensor and tensor.broadcast((*heads, *tensor.shape[-2:])) for name, tensor in cache.items()},
            "mask": mask and self.as_rows(mask.broadcast((*self.rows, self.k.shape[-2]))),
            "lengths": lengths and lengths.with_axis(lengths.ndim).broadcast(heads),
            "sinks": sinks and self.as_rows(sinks.with_axis(1).with_axis(2).broadcast((*self.rows, 1))),
            "checked": is_checked(out_of_range) and bool(lengths),
            "causal": causal,
            "window": window,
            **{
                name: run_time_scalar(name, real) if args.inputs[name].scalar else None for name in ("scale", "softcap")
            },
        }


def _with_rank(tensor: Tensor, rank: int) -> Tensor:
    return tensor.broadcast((1,) * (rank - tensor.ndim) + tensor.shape)


def _checked_cache(args: Arguments, name: str) -> tuple[Tensor, Tensor | None]:
    """`k` or `v`, with its scales if it is quantized. Only the forward direction has such inputs."""
    label = f"{name}_scale"
    if label not in args.inputs:
        return args.tensor(name, FLOATS), None
    tensor, scales = args.tensor(name, (*FLOATS, *EIGHT_BIT)), args.optional(label, FLOATS)
    if not scales:
        if tensor.type in EIGHT_BIT:
            raise InvalidProblemError(f"the dtype of {name} is {tensor.type.name!r}, which needs {label}")
        return tensor, None
    if tensor.type not in EIGHT_BIT:
        raise InvalidProblemError(f"{label} is given, but {name} is {tensor.type}; expected int8 or an 8-bit float")
    return tensor, shaped(args, label, (*tensor.shape[:-1], 1), f"a scale for each row of {name}")


def _checked_inputs(args: Arguments, causal: bool) -> _Inputs:
    q, (k, k_scale), (v, v_scale) = args.tensor("q", FLOATS), _checked_cache(args, "k"), _checked_cache(args, "v")
    mask, lengths = args.optional("mask", (BOOL, *FLOATS)), args.optional("lengths", INTEGERS)
    if q.ndim < 3:
        raise InvalidProblemError(f"q has shape {q.shape}; expected [..., Hq, T, D]")
    heads, queries, depth = q.shape[-3:]
    if k.ndim < 3 or k.shape[-1] != depth:
        raise InvalidProblemError(f"k has shape {k.shape}; expected [..., Hkv, S, {depth}] for q of shape {q.shape}")
    if v.shape[:-1] != k.shape[:-1]:
        raise InvalidProblemError(f"v has shape {v.shape}; expected that of k, {k.shape}, but for its last axis")
    key_heads, keys = k.shape[-3:-1]
    if heads // max(1, key_heads) * key_heads != heads:
        raise InvalidProblemError(f"k has {key_heads} heads; expected a number that divides the {heads} heads of q")
    if causal and queries > keys and not lengths:
        raise InvalidProblemError(f"q has {queries} queries and k has {keys} keys; with causal, T may not exceed S")
    try:
        batch = broadcast_shapes(q.shape[:-3], k.shape[:-3])
    except ValueError:
        raise InvalidProblemError(
            f"q has shape {q.shape} and k has shape {k.shape}; their batches do not broadcast"
        ) from None
    rows = math.prod(batch) * heads * queries
    if rows and v.shape[-1] and not keys and not lengths:
        raise InvalidProblemError(f"k has shape {k.shape}; expected at least one key")
    for tensor, shape in (mask, (*batch, heads, queries, keys)), (lengths, batch):
        if tensor and not tensor.broadcasts_to(shape):
            raise InvalidProblemError(f"{tensor.name} has shape {tensor.shape}; expected it to broadcast to {shape}")
    sinks = args.optional("sinks", FLOATS) and shaped(args, "sinks", (heads,), "one for each head of q")
    require_lengths(q, queries=rows)
    require_lengths(k, keys=keys)
    return _Inputs(q, k, v, mask, lengths, sinks, k_scale, v_scale, batch)


def _checked_scale(scale: Any) -> float:
    value = python_scalar(scale)
    if value is None or not abs(value) < 1e308:
        raise InvalidProblemError(f"scale is {scale!r}; expected a finite number, or None")
    return float(value)


def _checked_softcap(softcap: Any) -> float:
    value = python_scalar(softcap)
    if value is None or isinstance(value, bool) or not 1e-30 <= value <= 1e30:
        raise InvalidProblemError(f"softcap is {softcap!r}; expected a number from 1e-30 to 1e30, or None")
    return float(value)


def _describe_attention(
    args: Arguments, causal: bool, window: int | None, out_of_range: object, return_stats: bool
) -> Attention:
    given = _checked_inputs(args, causal)
    out = args.result((*given.rows, given.v.shape[-1]), args.asked_type(None, FLOATS) or given.q.type)
    real = accumulator(*(slot.tensor.type for slot in args.slots if slot.tensor))
    lse = args.result(given.rows, real).with_axis(len(given.rows)) if return_stats else None
    shared = given.shared(args, causal, window, out_of_range)
    return Attention(**shared, out=given.as_rows(out), lse=lse and given.as_rows(lse))


@overload
def attention(
    q: Array, k: Array, v: Array, *, return_stats: Literal[False] = ..., **keywords: Unpack[ScoringAndCache]
) -> Array: ...
@overload
def attention(
    q: Array, k: Array, v: Array, *, return_stats: Literal[True], **keywords: Unpack[ScoringAndCache]
) -> tuple[Array, Array]: ...
@overload
def attention(
    q: Array, k: Array, v: Array, *, return_stats: bool, **keywords: Unpack[ScoringAndCache]
) -> Array | tuple[Array, Array]: ...
@operation(_describe_attention, *_INPUTS, "k_scale", "v_scale")
def attention(
    q: Array,
    k: Array,
    v: Array,
    *,
    causal: bool = False,
    scale: float | None = None,
    mask: Array | None = None,
    lengths: Array | None = None,
    window: int | None = None,
    softcap: float | None = None,
    sinks: Array | None = None,
    k_scale: Array | None = None,
    v_scale: Array | None = None,
    out_of_range: OutOfRange = "raise",
    return_stats: bool = False,
    out: Array | Sequence[Array | None] | None = None,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[Array | tuple[Array, Array]]:
    """`softmax(scale * q @ k.T + mask) @ v` for `q[..., Hq, T, D]`, `k[..., Hkv, S, D]` and `v[..., Hkv, S, Dv]`.

    The result is `[..., Hq, T, Dv]`, typed as `q`. `Hkv` divides `Hq`, and head h uses key head `h // (Hq / Hkv)`. The
    leading axes of `q` and `k` broadcast, and `v` has those of `k`. Each array may have its own float type. Sums are
    float32, or float64 if any array is, the mask included. `out` may not overlap an input.

    - `scale` defaults to `1 / sqrt(D)`.
    - `mask` broadcasts to `[..., Hq, T, S]`, and holds floats to add or bools that say what is seen.
    - `lengths` holds each batch's number of keys L, which is otherwise S. Query t stands at `p = L - T + t`: `causal`
      sees the keys up to p, and `window` those above `p - window`. A query that sees nothing gives zeros.
    - `softcap=c`, from 1e-30 to 1e30, turns a scaled score s into `c * tanh(s / c)`, before the mask.
    - `sinks[Hq]` gives each softmax one more score, whose value is zero. It is not scaled, capped or masked, and has no
      effect if it is minus infinity.
    - With the floats `k_scale` and `v_scale`, `[..., Hkv, S, 1]`, `k` and `v` are int8, float8_e4m3fn or float8_e5m2,
      as `quantize` gives them.
    - `return_stats` also gives `lse[..., Hq, T]` for `attention_backward`, in the type of the sums. It is the log of
      each softmax's denominator, the sink included.
    """
    scale = None if scale is None else _checked_scale(scale)
    softcap = None if softcap is None else _checked_softcap(softcap)
    options = bool(causal), None if window is None else integer(window, "window", 1), out_of_range, bool(return_stats)
    inputs = q, k, v, mask, lengths, scale, softcap, sinks, k_scale, v_scale
    return Call(inputs, options, queue, wait_for, config, out)


def _describe_backward(
    args: Arguments, causal: bool, window: int | None, out_of_range: object, mask_grad: bool
) -> AttentionBackward:
    given = _checked_inputs(args, causal)
    dy, y = (shaped(args, name, (*given.rows, given.v.shape[-1]), "that of the result") for name in ("dy", "y"))
    lse = shaped(args, "lse", given.rows, "as return_stats gives it", (FLOAT32, FLOAT64))
    if mask_grad and not (given.mask and given.mask.type.is_float):
        raise InvalidProblemError(f"mask_grad needs a float mask, but mask is {given.mask and given.mask.type}")
    require_lengths(given.k, keys=math.prod(given.batch) * math.prod(given.k.shape[-3:-1]))

    def gradient(tensor: Tensor) -> Tensor:
        return args.result(tensor.shape, args.asked_type(None, FLOATS) or tensor.type)

    dq, dk, dv = gradient(given.q), gradient(given.k), gradient(given.v)
    dmask = given.as_rows(gradient(given.mask)) if mask_grad and given.mask else None
    return AttentionBackward(
        **given.shared(args, causal, window, out_of_range),
        dy=given.as_rows(dy),
        y=given.as_rows(y),
        lse=given.as_rows(lse.with_axis(lse.ndim)),
        dq=given.as_rows(dq),
        dk=given.as_keys(dk),
        dv=given.as_keys(dv),
        dmask=dmask,
    )


@overload
def attention_backward(
    dy: Array, q: Array, k: Array, v: Array, y: Array, lse: Array,
    *, mask_grad: Literal[False] = ..., **keywords: Unpack[Scoring],
) -> tuple[Array, Array, Array]: ...  # fmt: skip
@overload
def attention_backward(
    dy: Array, q: Array, k: Array, v: Array, y: Array, lse: Array,
    *, mask_grad: Literal[True], **keywords: Unpack[Scoring],
) -> tuple[Array, Array, Array, Array]: ...  # fmt: skip
@overload
def attention_backward(
    dy: Array, q: Array, k: Array, v: Array, y: Array, lse: Array, *, mask_grad: bool, **keywords: Unpack[Scoring]
) -> tuple[Array, ...]: ...
@operation(_describe_backward, "dy", "y", "lse", *_INPUTS)
def attention_backward(
    dy: Array,
    q: Array,
    k: Array,
    v: Array,
    y: Array,
    lse: Array,
    *,
    causal: bool = False,
    scale: float | None = None,
    mask: Array | None = None,
    lengths: Array | None = None,
    window: int | None = None,
    softcap: float | None = None,
    sinks: Array | None = None,
    out_of_range: OutOfRange = "raise",
    mask_grad: bool = False,
    out: Sequence[Array | None] | None = None,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[tuple[Array, ...]]:
    """`(dq, dk, dv)`, each shaped and typed as its input, from the gradient `dy` of `attention`'s result.

    `y` and `lse` are what `attention` returned with `return_stats`, and the other keywords are those that it had.
    `mask_grad` adds the gradient of a float `mask`, in the mask's shape.

    Gradients are summed over grouped heads and broadcast axes. Queries that see nothing, and keys that no query sees,
    get zeros. No gradient is given for `sinks`: it is the sum of `-exp(sink - lse) * dot(y, dy)` over each head's
    queries. Rows whose `lse` is beyond 256 in size, as under a mask of -1e9, take one more pass over their keys.
    """
    scale = None if scale is None else _checked_scale(scale)
    softcap = None if softcap is None else _checked_softcap(softcap)
    options = bool(causal), None if window is None else integer(window, "window", 1), out_of_range, bool(mask_grad)
    return Call((dy, y, lse, q, k, v, mask, lengths, scale, softcap, sinks), options, queue, wait_for, config, out)
