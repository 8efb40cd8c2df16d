"""`adamw_step`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from pyopencl.array import Array

from clkern.calls.call import Call, Config, Events, Queue
from clkern.calls.dispatch import operation
from clkern.calls.signature import python_scalar
from clkern.dtypes import FLOAT64, FLOATS, INTEGERS, ScalarType, accumulator
from clkern.errors import InvalidProblemError
from clkern.expr.inference import Typer, convert
from clkern.expr.nodes import Input, Node
from clkern.expr.parser import parse
from clkern.kernels.adamw import AdamW
from clkern.kernels.fusion import Formula
from clkern.kernels.launch import workspace
from clkern.layout import Tensor
from clkern.ops.checks.common import shaped
from clkern.ops.checks.expressions import run_time_scalar
from clkern.runtime.arguments import Arguments
from clkern.runtime.recorders import refuse_if_recording

# The host works these out in float64: 1 - 0.999 in float32 would be wrong from its fifth digit.
_SCALARS = ("beta1", "rest1", "beta2", "rest2", "eps", "log_beta1", "log_beta2", "weight_decay")
# So it does these, unless `step` or `lr` is on the device. Then a launch of one work-item comes first.
_SCHEDULED = {
    "decay": "1 - lr * weight_decay",
    "step_size": "lr / -expm1(step * log_beta1)",
    "correction": "1 / sqrt(-expm1(step * log_beta2))",
}
_UPDATES = {  # in order; each sees the new values of those before it
    "m": "beta1 * m + rest1 * grad",
    "v": "beta2 * v + rest2 * grad * grad",
    "param": "decay * param - step_size * (m / (sqrt(v) * correction + eps))",
}
_LOG_OF_ZERO = -1000.0


def _describe_adamw(args: Arguments) -> AdamW:
    shape = args.tensor("param", FLOATS).shape
    tensors = {name: shaped(args, name, shape, "that of param") for name in ("param", "grad", "m", "v")}
    real = accumulator(*(tensor.type for tensor in tensors.values()))
    values: dict[str, Node] = {name: run_time_scalar(name, real) for name in (*_SCALARS, *_SCHEDULED)}
    first = [] if args.inputs["decay"].scalar else [_scheduling(args, values, real)]
    if first:
        tensors |= {name: sink.broadcast(shape) for name, sink in zip(_SCHEDULED, first[0].sinks, strict=True)}
    values |= {name: convert(Input(tensor.name, tensor.type), real) for name, tensor in tensors.items()}
    for name, text in _UPDATES.items():
        values[name] = Typer(values, wide=real is FLOAT64).node(parse(text, name))
    sinks = tuple(args.writable(tensors[name], name) for name in reversed(_UPDATES))
    roots = tuple(convert(values[sink.name], sink.type) for sink in sinks)
    return AdamW("adamw", (*first, Formula(roots, tuple(tensors.values()), sinks)))


def _scheduling(args: Arguments, scalars: dict[str, Node], real: ScalarType) -> Formula:
    values, sources = dict(scalars), []
    for name, accepted in ("step", (*INTEGERS, *FLOATS)), ("lr", FLOATS):
        values[name] = run_time_scalar(name, real)
        if not args.inputs[name].scalar:
            if (tensor := args.tensor(name, accepted)).size != 1:
                raise InvalidProblemError(f"{name} has shape {tensor.shape}; expected one element")
            sources.append(Tensor(name, tensor.type, (), ()))
            values[name] = convert(Input(name, tensor.type), real)
    roots = tuple(Typer(values, wide=real is FLOAT64).node(parse(text, name)) for name, text in _SCHEDULED.items())
    return Formula(roots, tuple(sources), tuple(workspace(name, real) for name in _SCHEDULED))


def _below(limit: float, value: Any, argument: str) -> float:
    number = value if type(value) is float else python_scalar(value)
    if number is None or not 0 <= number < min(limit, 1e308):
        expected = "a finite number that is not negative" if limit == math.inf else f"0 or more, and under {limit}"
        raise InvalidProblemError(f"{argument} is {value!r}; expected {expected}")
    return float(number)


def _scalars(step: Any, lr: Any, betas: Any, eps: Any, weight_decay: Any) -> tuple[Any, ...]:
    """`step`, `lr`, and the values of `_SCALARS` and `_SCHEDULED`."""
    count = step if type(step) is int or isinstance(step, Array) else python_scalar(step)
    if not isinstance(count, Array) and (type(count) is not int or not 1 <= count < 2**63):
        raise InvalidProblemError(f"step is {step!r}; expected an integer that counts from 1, or a device array of one")
    try:
        first, second = betas
    except (TypeError, ValueError):
        raise InvalidProblemError(f"betas is {betas!r}; expected a pair of numbers") from None
    beta1, beta2 = _below(1, first, "betas[0]"), _below(1, second, "betas[1]")
    rate = lr if isinstance(lr, Array) else _below(math.inf, lr, "lr")
    weight_decay = _below(math.inf, weight_decay, "weight_decay")
    logs = math.log(beta1) if beta1 else _LOG_OF_ZERO, math.log(beta2) if beta2 else _LOG_OF_ZERO
    scalars = count, rate, beta1, 1 - beta1, beta2, 1 - beta2, _below(math.inf, eps, "eps"), *logs, weight_decay
    if isinstance(count, Array) or isinstance(rate, Array):
        return *scalars, None, None, None
    return *scalars, 1 - rate * weight_decay, rate / (1 - beta1**count), 1 / math.sqrt(1 - beta2**count)


@operation(_describe_adamw, "param", "grad", "m", "v", "step", "lr", *_SCALARS, *_SCHEDULED)
def adamw_step(
    param: Array,
    grad: Array,
    m: Array,
    v: Array,
    *,
    step: int | Array,
    lr: float | Array = 1e-3,
    betas: Sequence[float] = (0.9, 0.999),
    eps: float = 1e-8,
    weight_decay: float = 0.01,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[None]:
    """One step of PyTorch's AdamW, in place on `param` and its moments `m` and `v`, which start as zeros.

    The four arrays have one shape and any float types. `step` counts from 1. A new `step` or `lr` needs no new plan.
    Either may be a device array of one element, so that it can change between the replays of a graph.

    The decay is decoupled, and the moments are corrected for their bias:

        m     = beta1 * m + (1 - beta1) * grad
        v     = beta2 * v + (1 - beta2) * grad**2
        param = (1 - lr * weight_decay) * param - lr * (m / (1 - beta1**step)) / (sqrt(v / (1 - beta2**step)) + eps)

    `lr`, `eps` and `weight_decay` are finite and not negative, and each of `betas` is in [0, 1). All are passed at run
    time. The arrays must not overlap. The step is one launch, in float32 unless an array is float64, and tuning never
    repeats it on your arrays. Keep `param` and `v` in float32 where you can: 16 bits round small updates away, and the
    square of a small gradient underflows in float16.
    """
    if not isinstance(step, Array):
        refuse_if_recording("step is a Python number, which every replay would repeat; pass a device array that counts")
    return Call((param, grad, m, v, *_scalars(step, lr, betas, eps, weight_decay)), (), queue, wait_for, config)
