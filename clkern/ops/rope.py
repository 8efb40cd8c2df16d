"""`rope`."""

from __future__ import annotations

import math
from typing import Any

from pyopencl.array import Array

from clkern.calls.call import Call, Config, Events, Queue
from clkern.calls.checks import require_lengths
from clkern.calls.dispatch import operation
from clkern.calls.expressions import run_time_scalar
from clkern.calls.signature import python_scalar
from clkern.dtypes import FLOAT64, FLOATS, INT64, accumulator
from clkern.errors import InvalidProblemError
from clkern.kernels.launch import Variable
from clkern.kernels.rope import LOG_THETA_ONE, Rope
from clkern.runtime.arguments import Arguments

MAX_POSITION = 2**53
_THETA_RANGE = 1e-30, 1e30


def _describe_rope(args: Arguments, interleaved: bool) -> Rope:
    x = args.tensor("x", FLOATS)
    if x.ndim < 2 or x.shape[-1] % 2:
        raise InvalidProblemError(f"x has shape {x.shape}; expected [..., T, D] with an even D")
    require_lengths(x, heads=math.prod(x.shape[:-2]), tokens=x.shape[-2], columns=x.shape[-1])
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
) -> Call[Array]:
    """Rotary position embedding of `x[..., T, D]`, whose row t is at `position + t`. `out` may be `x`.

    Pair i turns by `(position + t) * theta**(-2i / D)`. It is the columns `(i, i + D/2)`, or `(2i, 2i + 1)`
    when `interleaved`. A new `position` or `theta` needs no new plan.
    """
    return Call((x, *_angles(position, theta)), (bool(interleaved),), queue, wait_for, config, out)
