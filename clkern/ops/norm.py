"""`group_norm`, `instance_norm`, `layer_norm` and `rms_norm`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, overload

from pyopencl.array import Array
from typing_extensions import Unpack

from clkern.calls.call import Call, Config, EpilogueKeywords, Events, Operands, Queue
from clkern.calls.dispatch import operation
from clkern.dtypes import FLOATS
from clkern.kernels.norm.forward import Norm, normalise, normalised
from clkern.kernels.reduce.reduction import formula_over, with_axes
from clkern.ops.checks.expressions import epilogue_formula, run_time_scalar
from clkern.ops.checks.grouping import Grouping, by_groups, by_instances, by_trailing_axes, checked_eps
from clkern.runtime.arguments import Arguments

Outs = Array | Sequence[Array | None] | None


class ByChannels(EpilogueKeywords, total=False):
    channels_last: bool


class ByAxis(EpilogueKeywords, total=False):
    axis: int


def _describe(grouped_by: Callable[..., Grouping], args: Arguments, *options: object) -> Norm:
    *grouping_options, return_stats, epilogue, dtype = options
    given, centred = args.tensor("x", FLOATS), args.op_name != "rms_norm"
    grouping = grouped_by(given, *grouping_options)
    x, working = grouping.grouped(given), given.type.computed
    weight, bias = grouping.parameter(args, "weight"), grouping.parameter(args, "bias")
    out = args.result(given.shape, args.asked_type(dtype) or x.type)
    saved = ("mean", "rstd")[not centred :] if return_stats else ()
    stats = {name: with_axes(args.result(grouping.stats_shape, working), grouping.axes) for name in saved}

    fused = epilogue_formula(args, epilogue, normalised(x, centred, weight, bias), out).map(grouping.grouped)
    sources = [x, *filter(None, (weight, bias)), *fused.sources]
    sweep = replace(formula_over(x.shape, sources, {}, fused.roots), sinks=fused.sinks)
    grouping.allow_in_place(args)
    return Norm(args.op_name, (normalise(x, grouping.axes, centred, run_time_scalar("eps", working), sweep, stats),))


@overload
def group_norm(
    x: Array, num_groups: int, weight: Array | None = ..., bias: Array | None = ..., eps: float = ...,
    *, return_stats: Literal[False] = ..., **keywords: Unpack[ByChannels],
) -> Array: ...  # fmt: skip
@overload
def group_norm(
    x: Array, num_groups: int, weight: Array | None = ..., bias: Array | None = ..., eps: float = ...,
    *, return_stats: Literal[True], **keywords: Unpack[ByChannels],
) -> tuple[Array, Array, Array]: ...  # fmt: skip
@overload
def group_norm(
    x: Array, num_groups: int, weight: Array | None = ..., bias: Array | None = ..., eps: float = ...,
    *, return_stats: bool, **keywords: Unpack[ByChannels],
) -> Array | tuple[Array, Array, Array]: ...  # fmt: skip
@operation(partial(_describe, by_groups), "x", "weight", "bias", "eps")
def group_norm(
    x: Array,
    num_groups: int,
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
    *,
    channels_last: bool = False,
    return_stats: bool = False,
    epilogue: str | None = None,
    operands: Operands = None,
    dtype: Any = None,
    out: Outs = None,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[Array | tuple[Array, Array, Array]]:
    """Normalises each of `num_groups` groups of channels of `x[N, C, *spatial]`, or of `x[N, *spatial, C]`.

    `weight` and `bias` are `[C]`. `return_stats` gives `(y, mean, rstd)`, the last two shaped `[N, num_groups]`.

    `x` has a rank from 2 to 8.
    """
    options = num_groups, channels_last, return_stats, epilogue, dtype
    return Call((x, weight, bias, checked_eps(eps)), options, queue, wait_for, config, out, operands)


@overload
def instance_norm(
    x: Array, weight: Array | None = ..., bias: Array | None = ..., eps: float = ...,
    *, return_stats: Literal[False] = ..., **keywords: Unpack[ByChannels],
) -> Array: ...  # fmt: skip
@overload
def instance_norm(
    x: Array, weight: Array | None = ..., bias: Array | None = ..., eps: float = ...,
    *, return_stats: Literal[True], **keywords: Unpack[ByChannels],
) -> tuple[Array, Array, Array]: ...  # fmt: skip
@overload
def instance_norm(
    x: Array, weight: Array | None = ..., bias: Array | None = ..., eps: float = ...,
    *, return_stats: bool, **keywords: Unpack[ByChannels],
) -> Array | tuple[Array, Array, Array]: ...  # fmt: skip
@operation(partial(_describe, by_instances), "x", "weight", "bias", "eps")
def instance_norm(
    x: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
    *,
    channels_last: bool = False,
    return_stats: bool = False,
    epilogue: str | None = None,
    operands: Operands = None,
    dtype: Any = None,
    out: Outs = None,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[Array | tuple[Array, Array, Array]]:
    """Normalises each channel of each sample of `x[N, C, *spatial]`, or of `x[N, *spatial, C]`.

    `weight` and `bias` are `[C]`. `return_stats` gives `(y, mean, rstd)`, the last two shaped `[N, C]`.

    `x` has a rank from 2 to 8. For the gradient, call `group_norm_backward` with one group for each channel.
    """
    options = channels_last, return_stats, epilogue, dtype
    return Call((x, weight, bias, checked_eps(eps)), options, queue, wait_for, config, out, operands)


@overload
def layer_norm(
    x: Array, weight: Array | None = ..., bias: Array | None = ..., eps: float = ...,
    *, return_stats: Literal[False] = ..., **keywords: Unpack[ByAxis],
) -> Array: ...  # fmt: skip
@overload
def layer_norm(
    x: Array, weight: Array | None = ..., bias: Array | None = ..., eps: float = ...,
    *, return_stats: Literal[True], **keywords: Unpack[ByAxis],
) -> tuple[Array, Array, Array]: ...  # fmt: skip
@overload
def layer_norm(
    x: Array, weight: Array | None = ..., bias: Array | None = ..., eps: float = ...,
    *, return_stats: bool, **keywords: Unpack[ByAxis],
) -> Array | tuple[Array, Array, Array]: ...  # fmt: skip
@operation(partial(_describe, by_trailing_axes), "x", "weight", "bias", "eps")
def layer_norm(
    x: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
    *,
    axis: int = -1,
    return_stats: bool = False,
    epilogue: str | None = None,
    operands: Operands = None,
    dtype: Any = None,
    out: Outs = None,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[Array | tuple[Array, Array, Array]]:
    """Normalises `x` over `axis` and all the axes after it.

    `weight` and `bias` are `x.shape[axis:]`. `return_stats` gives `(y, mean, rstd)`, the last two `x.shape[:axis]`.
    """
    options = axis, return_stats, epilogue, dtype
    return Call((x, weight, bias, checked_eps(eps)), options, queue, wait_for, config, out, operands)


@overload
def rms_norm(
    x: Array, weight: Array | None = ..., eps: float = ...,
    *, return_stats: Literal[False] = ..., **keywords: Unpack[ByAxis],
) -> Array: ...  # fmt: skip
@overload
def rms_norm(
    x: Array, weight: Array | None = ..., eps: float = ...,
    *, return_stats: Literal[True], **keywords: Unpack[ByAxis],
) -> tuple[Array, Array]: ...  # fmt: skip
@overload
def rms_norm(
    x: Array, weight: Array | None = ..., eps: float = ...,
    *, return_stats: bool, **keywords: Unpack[ByAxis],
) -> Array | tuple[Array, Array]: ...  # fmt: skip
@operation(partial(_describe, by_trailing_axes), "x", "weight", "eps")
def rms_norm(
    x: Array,
    weight: Array | None = None,
    eps: float = 1e-6,
    *,
    axis: int = -1,
    return_stats: bool = False,
    epilogue: str | None = None,
    operands: Operands = None,
    dtype: Any = None,
    out: Outs = None,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[Array | tuple[Array, Array]]:
    """Divides `x` by its root mean square over `axis` and all the axes after it.

    `weight` is `x.shape[axis:]`. `return_stats` gives `(y, rstd)`, with `rstd` shaped `x.shape[:axis]`.
    """
    return Call(
        (x, weight, checked_eps(eps)), (axis, return_stats, epilogue, dtype), queue, wait_for, config, out, operands
    )
