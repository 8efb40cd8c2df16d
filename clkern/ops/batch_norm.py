"""`batch_norm` and its gradient."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, overload

from pyopencl.array import Array
from typing_extensions import Unpack

from clkern.calls.call import Call, Config, EpilogueKeywords, Events, Operands, Queue
from clkern.calls.dispatch import operation
from clkern.dtypes import FLOATS, ScalarType, accumulator
from clkern.errors import InvalidProblemError
from clkern.kernels.base import Problem
from clkern.kernels.norm.batch import Statistics
from clkern.kernels.norm.forward import Norm, normalise, normalised
from clkern.kernels.reduce.reduction import formula_over
from clkern.ops.checks.common import shaped
from clkern.ops.checks.expressions import epilogue_formula, run_time_scalar
from clkern.ops.checks.grouping import Grouping, by_batches, checked_eps
from clkern.runtime.arguments import Arguments


class BatchNormKeywords(EpilogueKeywords, total=False):
    mean: Array | None
    var: Array | None
    channels_last: bool


def _statistics(args: Arguments, grouping: Grouping, working: ScalarType) -> Statistics:
    mean, var = grouping.statistic(args, "mean"), grouping.statistic(args, "var")
    return Statistics(mean, var, grouping.parameter(args, "weight"), run_time_scalar("eps", working), working)


def _describe_batch_norm(
    args: Arguments, channels_last: bool, return_stats: bool, epilogue: object, dtype: object
) -> Problem:
    x = args.tensor("x", FLOATS)
    grouping, working = by_batches(x, channels_last), x.type.computed
    weight, bias = grouping.parameter(args, "weight"), grouping.parameter(args, "bias")
    missing = [name for name in ("mean", "var") if args.optional(name, FLOATS) is None]
    if len(missing) == 1:
        raise InvalidProblemError(f"{missing[0]} is None; expected both of mean and var, or neither")
    given = None if missing else _statistics(args, grouping, working)
    out = args.result(x.shape, args.asked_type(dtype) or x.type)
    stats = [grouping.placed(args.result(grouping.stats_shape, working)) for _ in range(2 * return_stats)]

    y = given.normalised(x, bias) if given else normalised(x, True, weight, bias)
    fused = epilogue_formula(args, epilogue, y, out)
    sources = [x, *filter(None, (weight, bias)), *((given.mean, given.scale) if given else ()), *fused.sources]
    sweep = replace(formula_over(x.shape, sources, {}, fused.roots), sinks=fused.sinks)
    grouping.allow_in_place(args)
    if given:
        return given.forward(sweep, stats)
    saved = dict(zip(("mean", "var"), stats, strict=False))
    return Norm("batch_norm", (normalise(x, grouping.axes, True, run_time_scalar("eps", working), sweep, saved),))


@overload
def batch_norm(
    x: Array, weight: Array | None = ..., bias: Array | None = ..., eps: float = ...,
    *, return_stats: Literal[False] = ..., **keywords: Unpack[BatchNormKeywords],
) -> Array: ...  # fmt: skip
@overload
def batch_norm(
    x: Array, weight: Array | None = ..., bias: Array | None = ..., eps: float = ...,
    *, return_stats: Literal[True], **keywords: Unpack[BatchNormKeywords],
) -> tuple[Array, Array, Array]: ...  # fmt: skip
@overload
def batch_norm(
    x: Array, weight: Array | None = ..., bias: Array | None = ..., eps: float = ...,
    *, return_stats: bool, **keywords: Unpack[BatchNormKeywords],
) -> Array | tuple[Array, Array, Array]: ...  # fmt: skip
@operation(_describe_batch_norm, "x", "weight", "bias", "eps", "mean", "var")
def batch_norm(
    x: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
    *,
    mean: Array | None = None,
    var: Array | None = None,
    channels_last: bool = False,
    return_stats: bool = False,
    epilogue: str | None = None,
    operands: Operands = None,
    dtype: Any = None,
    out: Array | Sequence[Array | None] | None = None,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[Array | tuple[Array, Array, Array]]:
    """Normalises each channel of `x[N, C, *spatial]`, or of `x[N, *spatial, C]`, over the whole batch.

    It uses `mean` and `var` if they are given, and else the batch's own. They, `weight` and `bias` are `[C]`.
    `return_stats` gives `(y, mean, var)`; the variance is the biased one.

    There are up to six spatial axes, or none. `out` may be `x`.
    """
    options = bool(channels_last), bool(return_stats), epilogue, dtype
    return Call((x, weight, bias, checked_eps(eps), mean, var), options, queue, wait_for, config, out, operands)


def _describe_batch_norm_backward(args: Arguments, frozen: bool, channels_last: bool) -> Norm:
    x = args.tensor("x", FLOATS)
    dy, grouping = shaped(args, "dy", x.shape, "that of x"), by_batches(x, channels_last)
    statistics = _statistics(args, grouping, accumulator(x.type, dy.type))
    shapes = x.shape, grouping.parameter_shape, grouping.parameter_shape
    dx, *dparameters = (args.result(shape, args.asked_type(None, FLOATS) or x.type) for shape in shapes)
    args.in_place.update(("dy", "x"))
    return statistics.backward(dy, x, grouping.axes, [dx, *map(grouping.placed, dparameters)], frozen)


@operation(_describe_batch_norm_backward, "dy", "x", "mean", "var", "weight", "eps")
def batch_norm_backward(
    dy: Array,
    x: Array,
    mean: Array,
    var: Array,
    weight: Array | None = None,
    eps: float = 1e-5,
    *,
    frozen: bool = False,
    channels_last: bool = False,
    out: Sequence[Array | None] | None = None,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[tuple[Array, Array, Array]]:
    """`(dx, dweight, dbias)` of `batch_norm`, from the `mean` and `var` `[C]` that it returned.

    `frozen` says that they were given to it instead, and so do not depend on `x`. `dy` and `dx` have the shape of
    `x`; `weight`, `dweight` and `dbias` are `[C]`. A missing weight counts as ones.
    """
    inputs = dy, x, mean, var, weight, checked_eps(eps)
    return Call(inputs, (bool(frozen), bool(channels_last)), queue, wait_for, config, out)
