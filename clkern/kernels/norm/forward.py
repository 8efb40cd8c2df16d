"""Normalising: reduce each group to its statistics, then sweep over it again."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from clkern.dtypes import ScalarType
from clkern.expr.nodes import Input, Node
from clkern.kernels.fusion import Formula
from clkern.kernels.norm.formulas import read_as, typed
from clkern.kernels.reduce.problem import Reductions
from clkern.kernels.reduce.reducers import Reducer
from clkern.kernels.reduce.reduction import Reduction, count_as, formula_over, kept_shape, with_axes
from clkern.layout import Tensor


@dataclass(frozen=True)
class Norm(Reductions):
    family = "norm"


def normalised(x: Tensor, centred: bool) -> Node:
    """An element of `x` after normalising, for the sweep of `normalise` to build on."""
    working = x.type.computed
    carried = {value.name: value for value in _carried(working, centred)}
    return typed("(x - mean - rest) * rstd" if centred else "x * rstd", x=read_as(x, working), **carried)


def normalise(
    x: Tensor, axes: tuple[int, ...], centred: bool, eps: Node, sweep: Formula, stats: Sequence[Tensor]
) -> Reduction:
    """`stats` is empty, or takes the mean if `centred` and then rstd. They lack `axes`."""
    working, kept = x.type.computed, kept_shape(x.shape, axes)
    value = read_as(x, working)
    if centred:
        reducer = Reducer("moments", "moments", working)
        squares, centre = reducer["squares"], [reducer["mean"], reducer["rest"]]
    else:
        reducer, value = Reducer("squares", "sum", working), typed("x * x", x=value)
        squares, centre = reducer["value"], []
    count = count_as(working)
    rstd = typed("1 / sqrt(squares / count + eps)", squares=squares, count=count, eps=eps)
    # An empty group has no mean.
    saved = [typed("mean * (count / count)", mean=centre[0], count=count), rstd] if centred else [rstd]
    return Reduction(
        x.shape,
        axes,
        (reducer,),
        read=formula_over(x.shape, [x], {}, [value]),
        finish=formula_over(kept, (), {with_axes(t, axes): node for t, node in zip(stats, saved, strict=False)}),
        carry=formula_over(kept, (), {}, [*centre, rstd]),
        carried=_carried(working, centred),
        sweep=sweep,
    )


def _carried(working: ScalarType, centred: bool) -> tuple[Input, ...]:
    return tuple(Input(name, working) for name in (("mean", "rest", "rstd") if centred else ("rstd",)))
