"""`adamw_step`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from pyopencl.array import Array

from clkern.calls.call import Call, Config, Events, Queue
from clkern.calls.checks import shaped
from clkern.calls.dispatch import operation
from clkern.calls.expressions import run_time_scalar
from clkern.calls.signature import python_scalar
from clkern.dtypes import FLOAT64, FLOATS, accumulator
from clkern.errors import InvalidProblemError
from clkern.expr.inference import Typer, convert
from clkern.expr.nodes import Input, Node
from clkern.expr.parser import parse
from clkern.kernels.adamw import AdamW
from clkern.kernels.fusion import Formula
from clkern.runtime.arguments import Arguments

# The host works these out in float64: 1 - 0.999 in float32 would be wrong from its fifth digit.
_SCALARS = ("beta1", "rest1", "beta2", "rest2", "decay", "step_size", "correction", "eps")
_UPDATES = {  # in order; each sees the new values of those before it
    "m": "beta1 * m + rest1 * grad",
    "v": "beta2 * v + rest2 * grad * grad",
    "param": "decay * param - step_size * (m / (sqrt(v) * correction + eps))",
}


def _describe_adamw(args: Arguments) -> AdamW:
    shape = args.tensor("param", FLOATS).shape
    tensors = {name: shaped(args, name, shape, "that of param") for name in ("param", "grad", "m", "v")}
    real = accumulator(*(tensor.type for tensor in tensors.values()))
    values: dict[str, Node] = {name: convert(Input(name, tensor.type), real) for name, tensor in tensors.items()}
    values |= {name: run_time_scalar(name, real) for name in _SCALARS}
    for name, text in _UPDATES.items():
        values[name] = Typer(values, wide=real is FLOAT64).node(parse(text, name))
    sinks = tuple(args.writable(tensors[name], name) for name in reversed(_UPDATES))
    roots = tuple(convert(values[sink.name], sink.type) for sink in sinks)
    return AdamW("adamw", (Formula(roots, tuple(tensors.values()), sinks),))


def _below(limit: float, value: Any, argument: str) -> float:
    number = value if type(value) is float else python_scalar(value)
    if number is None or not 0 <= number < min(limit, 1e308):
        expected = "a finite number that is not negative" if limit == math.inf else f"0 or more, and under {limit}"
        raise InvalidProblemError(f"{argument} is {value!r}; expected {expected}")
    return float(number)


def _scalars(step: Any, lr: Any, betas: Any, eps: Any, weight_decay: Any) -> tuple[float, ...]:
    count = step if type(step) is int else python_scalar(step)
    if type(count) is not int or not 1 <= count < 2**63:
        raise InvalidProblemError(f"step is {step!r}; expected an integer that counts from 1")
    try:
        first, second = betas
    except (TypeError, ValueError):
        raise InvalidProblemError(f"betas is {betas!r}; expected a pair of numbers") from None
    beta1, beta2, rate = _below(1, first, "betas[0]"), _below(1, second, "betas[1]"), _below(math.inf, lr, "lr")
    decay = 1 - rate * _below(math.inf, weight_decay, "weight_decay")
    step_size, correction = rate / (1 - beta1**count), 1 / math.sqrt(1 - beta2**count)
    return beta1, 1 - beta1, beta2, 1 - beta2, decay, step_size, correction, _below(math.inf, eps, "eps")


@operation(_describe_adamw, "param", "grad", "m", "v", *_SCALARS)
def adamw_step(
    param: Array,
    grad: Array,
    m: Array,
    v: Array,
    *,
    step: int,
    lr: float = 1e-3,
    betas: Sequence[float] = (0.9, 0.999),
    eps: float = 1e-8,
    weight_decay: float = 0.01,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[None]:
    """One step of PyTorch's AdamW, in place on `param` and its moments `m` and `v`, which start as zeros.

    The four arrays have one shape and any float types. `step` counts from 1. A new `step` or `lr` needs no new plan.
    """
    return Call((param, grad, m, v, *_scalars(step, lr, betas, eps, weight_decay)), (), queue, wait_for, config)
