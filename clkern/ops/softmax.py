"""`softmax`, `log_softmax` and `cross_entropy`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from pyopencl.array import Array

from clkern.calls.call import Call, Config, Events, Operands, Queue
from clkern.calls.dispatch import operation
from clkern.dtypes import FLOATS, INTEGERS
from clkern.errors import InvalidProblemError
from clkern.expr.nodes import Node
from clkern.kernels.fusion import Formula
from clkern.kernels.norm import softmax as problems
from clkern.layout import Tensor
from clkern.ops.checks.common import OutOfRange, is_checked, some_axes
from clkern.ops.checks.expressions import epilogue_formula
from clkern.runtime.arguments import Arguments

MAX_CLASSES = 2**30


def _parts(
    args: Arguments, y_of: Callable[[Tensor], Node], axis: object, epilogue: object, dtype: object
) -> tuple[Tensor, tuple[int, ...], Formula]:
    """The input, the axes, and what is stored for each element."""
    x = args.tensor("x", FLOATS)
    axes = some_axes(axis, x.shape)
    out = args.result(x.shape, args.asked_type(dtype) or x.type)
    args.in_place.add("x")
    return x, axes, epilogue_formula(args, epilogue, y_of(x), out, [x])


def _describe_softmax(args: Arguments, *options: object) -> problems.Softmax:
    return problems.softmax(*_parts(args, problems.probability, *options))


@operation(_describe_softmax, "x")
def softmax(
    x: Array,
    axis: int | Sequence[int] | None = -1,
    *,
    epilogue: str | None = None,
    operands: Operands = None,
    dtype: Any = None,
    out: Array | None = None,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[Array]:
    """exp(x) over its sum along `axis`, without overflow. The result has the shape of `x`, and `out` may be `x`.

    Minus infinity gives exactly 0. A row that holds NaN or `+inf`, or nothing but `-inf`, is all NaN.
    """
    return Call((x,), (axis, epilogue, dtype), queue, wait_for, config, out, operands)


def _describe_log_softmax(args: Arguments, *options: object) -> problems.Softmax:
    return problems.log_softmax(*_parts(args, problems.log_probability, *options))


@operation(_describe_log_softmax, "x")
def log_softmax(
    x: Array,
    axis: int | Sequence[int] | None = -1,
    *,
    epilogue: str | None = None,
    operands: Operands = None,
    dtype: Any = None,
    out: Array | None = None,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[Array]:
    """The logarithm of `softmax(x, axis)`, which stays finite where that rounds to zero. `out` may be `x`."""
    return Call((x,), (axis, epilogue, dtype), queue, wait_for, config, out, operands)


def _describe_cross_entropy(args: Arguments, out_of_range: object) -> problems.Softmax:
    logits, labels = args.tensor("logits", FLOATS), args.tensor("labels", INTEGERS)
    if logits.ndim == 0 or not 0 < logits.shape[-1] <= MAX_CLASSES:
        raise InvalidProblemError(f"logits has shape {logits.shape}; expected [..., C] with C from 1 to {MAX_CLASSES}")
    if labels.shape != logits.shape[:-1]:
        raise InvalidProblemError(
            f"labels has shape {labels.shape}; expected {logits.shape[:-1]}, one for each row of logits"
        )
    loss = args.result((), args.asked_type(None, FLOATS) or logits.type)
    dlogits = args.result(logits.shape, args.asked_type(None, FLOATS) or logits.type)
    args.in_place.add("logits")
    return problems.cross_entropy(logits, labels, loss, dlogits, is_checked(out_of_range))


@operation(_describe_cross_entropy, "logits", "labels")
def cross_entropy(
    logits: Array,
    labels: Array,
    *,
    out_of_range: OutOfRange = "raise",
    out: Sequence[Array | None] | None = None,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[tuple[Array, Array]]:
    """`(loss, dlogits)` for `logits[..., C]` and integer `labels[...]`.

    The loss is 0-d: the mean of -log(softmax(logits)[label]) over the labels that are not negative. The other rows
    have a gradient of zero. A label of C or more gives NaN in its row, and so in the loss, and is an error at the
    next wait unless `out_of_range` is "ignore". `out` may have other float types, such as float32 for 16-bit logits.

    The loss is NaN if every label is negative. Both results have the type of `logits` by default.
    `out=(None, dlogits32)` keeps the small elements of a 16-bit gradient, for a loss scale.
    """
    return Call((logits, labels), (out_of_range,), queue, wait_for, config, out)
