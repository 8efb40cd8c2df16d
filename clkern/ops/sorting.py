"""`sort`, `top_k` and `sample`."""

from __future__ import annotations

import math
from typing import Any

from pyopencl.array import Array

from clkern.calls.call import Call, Config, Events, Queue
from clkern.calls.dispatch import operation
from clkern.calls.signature import python_scalar
from clkern.dtypes import ALL_TYPES, FLOAT32, FLOATS, INT64, UINT64
from clkern.errors import InvalidProblemError
from clkern.kernels.launch import Variable
from clkern.kernels.sorting.sample import Sample
from clkern.kernels.sorting.sort import Sort
from clkern.ops.checks.common import integer, one_axis, require_lengths
from clkern.ops.checks.expressions import run_time_scalar
from clkern.runtime.arguments import Arguments

Outs = tuple[Array | None, Array | None] | None

_TEMPERATURE_RANGE = 1e-37, 1e37  # so that its inverse is a normal float32
_JUST_UNDER = 2.0**64 * (1 - 2**-50)  # the double nearest to 0.1 is above it, yet one of ten equal tokens reaches it


def _first_in_order(args: Arguments, axis: object, descending: bool, k: int | None) -> Sort:
    x = args.tensor("x", ALL_TYPES)
    along = one_axis(axis, x.shape)
    others = [other for other in range(x.ndim) if other != along]
    require_lengths(x, rows=x.extent(others), columns=x.shape[along])
    if k is not None and k > x.shape[along]:
        raise InvalidProblemError(f"k is {k}; expected at most {x.shape[along]}, as x has shape {x.shape}")
    shape = x.shape if k is None else (*x.shape[:along], k, *x.shape[along + 1 :])
    tensors = x, args.result(shape, x.type), args.result(shape, INT64)
    x, values, indices = (tensor.transposed([*others, along]) for tensor in tensors)
    return Sort(x, values, indices, descending)


def _describe_sort(args: Arguments, axis: object, descending: bool) -> Sort:
    return _first_in_order(args, axis, descending, None)


@operation(_describe_sort, "x")
def sort(
    x: Array,
    axis: int = -1,
    *,
    descending: bool = False,
    out: Outs = None,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[tuple[Array, Array]]:
    """`(values, indices)`: `x` sorted along `axis`, and where each value was, as int64.

    Ties keep their order in both directions. -0 equals 0, and NaN is largest.
    """
    return Call((x,), (axis, bool(descending)), queue, wait_for, config, out)


def _describe_top_k(args: Arguments, k: object, axis: object, largest: bool) -> Sort:
    return _first_in_order(args, axis, largest, integer(k, "k", 0))


@operation(_describe_top_k, "x")
def top_k(
    x: Array,
    k: int,
    axis: int = -1,
    *,
    largest: bool = True,
    out: Outs = None,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[tuple[Array, Array]]:
    """`(values, indices)`: the first `k` of `sort(x, axis, descending=largest)`, without sorting the rest.

    `k` is from 0 to the length of the axis.
    """
    return Call((x,), (k, axis, bool(largest)), queue, wait_for, config, out)


def _describe_sample(args: Arguments, top_k: object, is_greedy: bool) -> Sample:
    logits, uniform = args.tensor("logits", FLOATS), args.tensor("uniform", FLOATS)
    if logits.ndim == 0 or logits.shape[-1] == 0:
        raise InvalidProblemError(f"logits has shape {logits.shape}; expected [..., V] with at least one token")
    shape, keep = logits.shape[:-1], logits.shape[-1]
    require_lengths(logits, rows=math.prod(shape), tokens=keep)
    if not uniform.broadcasts_to(shape):
        raise InvalidProblemError(f"uniform has shape {uniform.shape}; expected {shape}, one for each row of logits")
    if top_k is not None:
        keep = min(keep, integer(top_k, "top_k", 1))
    inverse_temperature = Variable("inverse_temperature", run_time_scalar("temperature", logits.type.computed))
    nucleus = Variable("nucleus", run_time_scalar("top_p", UINT64)) if args.inputs["top_p"].scalar else None
    min_p = Variable("min_p", run_time_scalar("min_p", FLOAT32)) if args.inputs["min_p"].scalar else None
    tokens, keep = args.result(shape, INT64), 1 if is_greedy else keep
    return Sample(logits, uniform.broadcast(shape), tokens, keep, inverse_temperature, nucleus, min_p)


def _coldness(temperature: Any) -> float:
    number = python_scalar(temperature)
    if number is None or not 0 <= number < math.inf:
        raise InvalidProblemError(f"temperature is {temperature!r}; expected a finite number that is not negative")
    return 1 / min(max(number, _TEMPERATURE_RANGE[0]), _TEMPERATURE_RANGE[1])


def _nucleus(top_p: Any) -> int | None:
    if top_p is None:
        return None
    share = python_scalar(top_p)
    if share is None or not 0 < share <= 1:
        raise InvalidProblemError(f"top_p is {top_p!r}; expected None, or a number above 0 and at most 1")
    return int(share * _JUST_UNDER)


def _least_share(min_p: Any) -> float | None:
    share = python_scalar(min_p)
    if min_p is not None and (share is None or not 0 <= share <= 1):
        raise InvalidProblemError(f"min_p is {min_p!r}; expected None, or a number from 0 to 1")
    return None if share is None else float(share)


@operation(_describe_sample, "logits", "uniform", "temperature", "top_p", "min_p")
def sample(
    logits: Array,
    uniform: Array,
    *,
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float | None = None,
    min_p: float | None = None,
    out: Array | None = None,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[Array]:
    """An int64 token for each row of `logits[..., V]`, drawn by that row's `uniform[...]`, a float in [0, 1).

    It ranks the row by falling logit, keeps the first `top_k`, takes their softmax over `temperature`, and keeps the
    shortest head whose mass reaches `top_p`, less the tokens under `min_p` times the likeliest. The token is the first
    whose running share of the kept mass is above `uniform`. Temperature 0 is argmax.

    `uniform` is a device array that broadcasts to `logits.shape[:-1]`, and values outside [0, 1) are clamped. `top_p`
    is above 0 and at most 1. New values of `top_p`, `min_p` and a positive `temperature` need no new plan.

    A logit of minus infinity is never drawn unless the whole row is. If a row's highest logit is infinite or NaN, the
    tokens that have it share all the mass equally, so the result is always a token of the row.
    """
    inputs = logits, uniform, _coldness(temperature), _nucleus(top_p), _least_share(min_p)
    return Call(inputs, (top_k, bool(temperature == 0)), queue, wait_for, config, out)
