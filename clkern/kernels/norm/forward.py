"""Normalising: reduce each group to its statistics, then sweep over it again."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clkern.expr.nodes import Apply, Input, Node, walk
from clkern.kernels.fusion import Formula
from clkern.kernels.reduce import Reductions
from clkern.kernels.reduce.formulas import read_as, typed
from clkern.kernels.reduce.reducers import Reducer
from clkern.kernels.reduce.reduction import Reduction, count_as, element, formula_over, kept_shape
from clkern.kernels.reduce.rescue import or_rescued, unit_of, with_rescue
from clkern.layout import Tensor

# An empty group's mean is NaN.
_SAVED = {"mean": "mean / unit * (count / count)", "var": "var / unit / unit", "rstd": "rstd * unit"}


@dataclass(frozen=True)
class Norm(Reductions):
    family = "norm"

    def sample(self, tensor: Tensor, count: int, rng: np.random.Generator) -> NDArray[Any]:
        """Variances are positive, or the tuner would time the slow path that rescues lost ones."""
        values = super().sample(tensor, count, rng)
        return np.abs(values) + values.dtype.type(0.5) if tensor.name == "var" else values


def normalised(x: Tensor, centred: bool, weight: Tensor | None, bias: Tensor | None) -> Node:
    """An element of `x` after normalising and the affine step, for the sweep of `normalise` to build on."""
    working = x.type.computed
    carried = {name: Input(name, working) for name in ("mean", "nudge", "rstd")}
    symbols = {"x": read_as(x, working), "unit": unit_of(x.type, working), **carried}
    if centred:
        distance = Apply("multiply add", (symbols["x"], symbols["unit"], typed("-mean", **symbols)), working)
        y: Node = Apply("multiply add", (distance, symbols["rstd"], symbols["nudge"]), working)
    else:
        y = typed("x * unit * rstd", **symbols)
    if bias:
        return Apply("multiply add", (y, read_as(weight, working), read_as(bias, working)), working)
    return Apply("*", (y, read_as(weight, working)), working) if weight else y


def normalise(
    x: Tensor, axes: tuple[int, ...], centred: bool, eps: Node, sweep: Formula, stats: Mapping[str, Tensor]
) -> Reduction:
    """`stats` has the tensors that take any of "mean", "var" and "rstd". They have the rank of `x`."""
    working, kept = x.type.computed, kept_shape(x.shape, axes)
    reducer = Reducer("moments", "moments", working) if centred else Reducer("squares", "sum", working)
    value = typed("x" if centred else "x * x", x=read_as(x, working))
    var = typed("squares / count", squares=reducer["squares" if centred else "value"], count=count_as(working))
    # These and all that is carried are the statistics of `x * unit`.
    scaled = {"var": or_rescued(x.type, var, "squares / count" if centred else "squares / count + mean * mean")}
    scaled |= {"unit": unit_of(x.type, working), "eps": eps, "count": count_as(working)}
    scaled["rstd"] = typed("1 / sqrt(var + eps * unit * unit)", **scaled)
    if centred:
        scaled |= {name: or_rescued(x.type, reducer[name], name) for name in ("mean", "rest")}
        scaled["nudge"] = typed("-rest * rstd", **scaled)  # makes up for the digits that the mean cannot hold
    carried = [name for name in ("mean", "nudge", "rstd", "unit") if Input(name, working) in walk(sweep.roots)]
    reduction = Reduction(
        x.shape,
        axes,
        (reducer,),
        read=formula_over(x.shape, [x], {}, [value]),
        finish=formula_over(kept, (), {out: typed(_SAVED[name], **scaled) for name, out in stats.items()}),
        carry=formula_over(kept, (), {}, [scaled[name] for name in carried]),
        carried=tuple(Input(name, working) for name in carried),
        sweep=sweep,
    )
    return with_rescue(reduction, element(x), [x], var, eps)
