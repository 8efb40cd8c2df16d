"""Normalising: reduce each group to its statistics, then sweep over it again."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from clkern.dtypes import ScalarType
from clkern.expr.nodes import Apply, Input, Node
from clkern.kernels.fusion import Formula
from clkern.kernels.norm.formulas import read_as, typed
from clkern.kernels.reduce import Reductions
from clkern.kernels.reduce.reducers import Reducer
from clkern.kernels.reduce.reduction import Reduction, count_as, formula_over, kept_shape, with_axes
from clkern.layout import Tensor


@dataclass(frozen=True)
class Norm(Reductions):
    family = "norm"


def normalised(x: Tensor, centred: bool, weight: Tensor | None, bias: Tensor | None) -> Node:
    """An element of `x` after normalising and the affine step, for the sweep of `normalise` to build on."""
    working = x.type.computed
    y, (*centre, rstd) = read_as(x, working), _carried(working, centred)
    if centred:
        mean, nudge = centre
        y = Apply("multiply add", (typed("x - mean", x=y, mean=mean), rstd, nudge), working)
    else:
        y = Apply("*", (y, rstd), working)
    if bias:
        return Apply("multiply add", (y, read_as(weight, working), read_as(bias, working)), working)
    return Apply("*", (y, read_as(weight, working)), working) if weight else y


def normalise(
    x: Tensor, axes: tuple[int, ...], centred: bool, eps: Node, sweep: Formula, stats: Sequence[Tensor]
) -> Reduction:
    """`stats` is empty, or takes the mean if `centred` and then rstd. They lack `axes`."""
    working, kept = x.type.computed, kept_shape(x.shape, axes)
    reducer = Reducer("moments", "moments", working) if centred else Reducer("squares", "sum", working)
    value = typed("x" if centred else "x * x", x=read_as(x, working))
    symbols = {"squares": reducer["squares" if centred else "value"], "count": count_as(working), "eps": eps}
    rstd = typed("1 / sqrt(squares / count + eps)", **symbols)
    saved, carry = [rstd], [rstd]
    if centred:
        saved.insert(0, typed("mean * (count / count)", mean=reducer["mean"], **symbols))  # NaN for an empty group
        # `nudge` makes up for the digits of the mean that a float cannot hold.
        carry[:0] = reducer["mean"], typed("-rest * rstd", rest=reducer["rest"], rstd=rstd)
    return Reduction(
        x.shape,
        axes,
        (reducer,),
        read=formula_over(x.shape, [x], {}, [value]),
        finish=formula_over(kept, (), {with_axes(t, axes): node for t, node in zip(stats, saved, strict=False)}),
        carry=formula_over(kept, (), {}, carry),
        carried=_carried(working, centred),
        sweep=sweep,
    )


def _carried(working: ScalarType, centred: bool) -> tuple[Input, ...]:
    return tuple(Input(name, working) for name in (("mean", "nudge", "rstd") if centred else ("rstd",)))
