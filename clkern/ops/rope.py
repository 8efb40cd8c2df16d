"""`rope`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from pyopencl.array import Array

from clkern.calls.call import Call, Config, Events, Queue
from clkern.calls.dispatch import operation
from clkern.calls.signature import python_scalar
from clkern.dtypes import FLOAT64, FLOATS, INT64, INTEGERS, accumulator
from clkern.errors import InvalidProblemError
from clkern.kernels.launch import Variable
from clkern.kernels.rope import LOG_THETA_ONE, Rope
from clkern.layout import Tensor
from clkern.ops.checks.common import require_lengths, shaped
from clkern.ops.checks.expressions import run_time_scalar
from clkern.runtime.arguments import Arguments

MAX_POSITION = 2**53
_THETA_RANGE = 1e-30, 1e30


def _describe_rope(args: Arguments, interleaved: bool, inverse: bool) -> Rope:
    x = args.tensor("x", FLOATS)
    if x.ndim < 2 or x.shape[-1] % 2:
        raise InvalidProblemError(f"x has shape {x.shape}; expected [..., T, D] with an even D")
    require_lengths(x, heads=math.prod(x.shape[:-2]), tokens=x.shape[-2], columns=x.shape[-1])
    out = args.result(x.shape, args.asked_type(None, FLOATS) or x.type)
    args.in_place.add("x")
    return Rope(x, out, interleaved, inverse, _position(args, x), _rates(args, x, out))


def _position(args: Arguments, x: Tensor) -> Variable | Tensor:
    if args.inputs["position"].scalar:
        return Variable("position", run_time_scalar("position", INT64))
    position, leading = args.tensor("position", INTEGERS), x.shape[:-2]
    if not position.broadcasts_to(leading):
        raise InvalidProblemError(
            f"position has shape {position.shape}; expected one that broadcasts to {leading}, the leading axes of x"
        )
    return position.broadcast(leading)


def _rates(args: Arguments, x: Tensor, out: Tensor) -> Variable | Tensor:
    if args.optional("frequencies", FLOATS):
        return shaped(args, "frequencies", (x.shape[-1] // 2,), "one for each pair of columns")
    name, scalar = ("theta", FLOAT64) if accumulator(x.type, out.type) is FLOAT64 else ("log_theta", INT64)
    return Variable(name, run_time_scalar(name, scalar))


def _checked_position(position: Any) -> Any:
    if isinstance(position, (Array, np.ndarray)):
        return position
    start = position if type(position) is int else python_scalar(position)
    if type(start) is not int or abs(start) > MAX_POSITION:
        raise InvalidProblemError(
            f"position is {position!r}; expected an integer from -2**53 to 2**53, or a device array of integers"
        )
    return start


def _checked_theta(theta: Any) -> tuple[float, int]:
    base = theta if type(theta) is float else python_scalar(theta)
    if base is None or not _THETA_RANGE[0] <= base <= _THETA_RANGE[1]:
        raise InvalidProblemError(f"theta is {theta!r}; expected a positive number, from 1e-30 to 1e30")
    return float(base), int(math.log2(base) * LOG_THETA_ONE)


@operation(_describe_rope, "x", "position", "theta", "log_theta", "frequencies")
def rope(
    x: Array,
    position: int | Array = 0,
    *,
    theta: float = 10000.0,
    interleaved: bool = False,
    frequencies: Array | None = None,
    inverse: bool = False,
    out: Array | None = None,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[Array]:
    """Rotary position embedding of `x[..., T, D]`, whose row t is at `position + t`. `out` may be `x`.

    `position` is an integer, or an array of them that broadcasts to `x.shape[:-2]`. Pair i rotates by
    `(position + t) * frequencies[i]` radians, where `frequencies[D/2]` defaults to `theta**(-2i / D)`. It is the
    columns `(i, i + D/2)`, or `(2i, 2i + 1)` when `interleaved`. `inverse` rotates back, which is also the gradient.

    Hugging Face checkpoints use the first pairing. D must be even; to rotate only some columns, pass the view
    `x[..., :n]` as both `x` and `out`. `out` may also be any other float view, such as a slice of a cache.
    `frequencies` is a float device array, as scaled RoPE needs. `position` may be negative, and up to 2^53 in size, and
    `theta` is from 1e-30 to 1e30. One plan serves all their values.

    Each angle is held as a 64-bit fraction of a revolution. So a float32 result is still within 4e-6 of the largest
    value at position 2^31, also on a device without float64. If any array is float64, so is the arithmetic.
    """
    inputs = x, _checked_position(position), *_checked_theta(theta), frequencies
    return Call(inputs, (bool(interleaved), bool(inverse)), queue, wait_for, config, out)
