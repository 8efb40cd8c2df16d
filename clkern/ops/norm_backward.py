"""The gradients of `group_norm`, `layer_norm` and `rms_norm`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from pyopencl.array import Array

from clkern.calls.call import Call, Config, Events, Queue
from clkern.calls.dispatch import operation
from clkern.dtypes import FLOATS, accumulator
from clkern.errors import InvalidProblemError
from clkern.kernels.norm.backward import Gradients
from clkern.kernels.norm.forward import Norm
from clkern.layout import Shape, Tensor
from clkern.ops.checks.grouping import Grouping, by_groups, by_trailing_axes
from clkern.runtime.arguments import Arguments

Outs = Sequence[Array | None] | None


def _describe(grouped_by: Callable[..., Grouping], args: Arguments, *options: object) -> Norm:
    x = args.tensor("x", FLOATS)
    grouping, dy = grouped_by(x, *options), args.tensor("dy", FLOATS)
    if dy.shape != x.shape:
        raise InvalidProblemError(f"dy has shape {dy.shape}; expected that of x, {x.shape}")
    stats = [grouping.statistic(args, name) for name in ("mean", "rstd") if name in args.inputs]
    weight = grouping.parameter(args, "weight")

    def result(shape: Shape) -> Tensor:
        return args.result(shape, args.asked_type(None, FLOATS) or x.type)

    dx = result(x.shape)
    dparameters = [grouping.placed(result(grouping.parameter_shape)) for _ in stats]
    # dweight and dbias are written before dx, so they must not pass for a result in place.
    if not x.broadcasts_to(grouping.parameter_shape) or all(slot.position is None for slot in args.results[1:]):
        args.in_place.update(("dy", "x"))
    working = accumulator(x.type, dy.type)
    dy, x, dx = map(grouping.grouped, (dy, x, dx))
    gradients = Gradients(dy, x, stats, weight, dx, dparameters, working)
    return gradients.problem(args.op_name, grouping.axes, grouping.batch_axes)


@operation(partial(_describe, by_groups), "dy", "x", "mean", "rstd", "weight")
def group_norm_backward(
    dy: Array,
    x: Array,
    num_groups: int,
    mean: Array,
    rstd: Array,
    weight: Array | None = None,
    *,
    channels_last: bool = False,
    out: Outs = None,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[tuple[Array, Array, Array]]:
    """`(dx, dweight, dbias)` of `group_norm`, from the `mean` and `rstd` `[N, num_groups]` that it returned.

    `dy` and `dx` have the shape of `x`; `weight`, `dweight` and `dbias` are `[C]`. A missing weight counts as ones.
    """
    return Call((dy, x, mean, rstd, weight), (num_groups, channels_last), queue, wait_for, config, out)


@operation(partial(_describe, by_trailing_axes), "dy", "x", "mean", "rstd", "weight")
def layer_norm_backward(
    dy: Array,
    x: Array,
    mean: Array,
    rstd: Array,
    weight: Array | None = None,
    *,
    axis: int = -1,
    out: Outs = None,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[tuple[Array, Array, Array]]:
    """`(dx, dweight, dbias)` of `layer_norm`, from the `mean` and `rstd` `x.shape[:axis]` that it returned.

    `dy` and `dx` have the shape of `x`, and the others `x.shape[axis:]`. A missing weight counts as ones.
    """
    return Call((dy, x, mean, rstd, weight), (axis,), queue, wait_for, config, out)


@operation(partial(_describe, by_trailing_axes), "dy", "x", "rstd", "weight")
def rms_norm_backward(
    dy: Array,
    x: Array,
    rstd: Array,
    weight: Array | None = None,
    *,
    axis: int = -1,
    out: Outs = None,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[tuple[Array, Array]]:
    """`(dx, dweight)` of `rms_norm`, from the `rstd` `x.shape[:axis]` that it returned.

    `dy` and `dx` have the shape of `x`, and the others `x.shape[axis:]`. A missing weight counts as ones.
    """
    return Call((dy, x, rstd, weight), (axis,), queue, wait_for, config, out)
