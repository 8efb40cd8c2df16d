"""The gradients of a norm. With n the normalised x, and g = dy * weight:

dweight = sum(dy * n) and dbias = sum(dy), over the axes that the weight is broadcast along
dx = rstd * (g - mean(g) - n * mean(g * n)), over each group; without mean(g) where nothing is centred
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from clkern.dtypes import ScalarType
from clkern.expr.inference import convert
from clkern.expr.nodes import Input
from clkern.kernels.launch import workspace
from clkern.kernels.norm.formulas import read_as, typed
from clkern.kernels.reduce.reducers import Reducer
from clkern.kernels.reduce.reduction import Reduction, Step, count_as, element, formula_over, kept_shape
from clkern.layout import Tensor

_MIN_SPREAD_SHARE = 16  # keeps spread statistics far smaller than the input


def gradients(
    dy: Tensor,
    x: Tensor,
    stats: Sequence[Tensor],
    weight: Tensor | None,
    dx: Tensor,
    dparameters: Sequence[Tensor],
    axes: tuple[int, ...],
    batch_axes: tuple[int, ...],
    working: ScalarType,
) -> tuple[Step, ...]:
    """`stats` is (mean, rstd) or (rstd,), and `dparameters` (dweight, dbias) or (dweight,). All have x's rank.

    dx comes last, so it may overwrite dy or x.
    """
    spreading, spread = _spread(stats, x, axes, batch_axes, working)
    centred = len(stats) == 2
    symbols = dict(zip(("rstd", "mean"), (read_as(tensor, working) for tensor in reversed(spread)), strict=False))
    symbols |= {"dy": read_as(dy, working), "x": read_as(x, working), "weight": read_as(weight, working)}
    symbols["n"] = typed("(x - mean) * rstd" if centred else "x * rstd", **symbols)
    symbols["g"] = typed("dy * weight" if weight else "dy", **symbols)
    tensors = [x, dy, *spread, *([weight] if weight else [])]
    sums = tuple(Reducer(name, "sum", working) for name in ("slope", "level")[: len(stats)])

    terms = [typed("dy * n", **symbols), symbols["dy"]][: len(sums)]
    totals = {out: convert(total["value"], out.type) for out, total in zip(dparameters, sums, strict=True)}
    of_parameters = Reduction(
        x.shape,
        batch_axes,
        sums,
        read=formula_over(x.shape, tensors, {}, terms),
        finish=formula_over(kept_shape(x.shape, batch_axes), (), totals),
    )

    terms = [typed("g * n", **symbols), symbols["g"]][: len(sums)]
    means = [typed("total / count", total=total["value"], count=count_as(working)) for total in sums]
    carried = {total.name: Input(total.name, working) for total in sums}
    result = typed("rstd * (g - level - n * slope)" if centred else "rstd * (g - n * slope)", **symbols, **carried)
    of_input = Reduction(
        x.shape,
        axes,
        sums,
        read=formula_over(x.shape, tensors, {}, terms),
        carry=formula_over(kept_shape(x.shape, axes), (), {}, means),
        carried=tuple(carried.values()),
        sweep=formula_over(x.shape, tensors, {dx: convert(result, dx.type)}),
    )
    return *spreading, of_parameters, of_input


def _spread(
    stats: Sequence[Tensor], x: Tensor, axes: Sequence[int], batch_axes: Sequence[int], working: ScalarType
) -> tuple[list[Step], Sequence[Tensor]]:
    """Where channels are adjacent in memory, a copy of each statistic for every channel, so that vectors can cross
    from one group into the next."""
    spatial = [axis for axis in axes if axis in batch_axes]
    channels_adjacent = any(x.strides[axis] == 1 for axis in axes if axis not in batch_axes)
    if not channels_adjacent or math.prod(x.shape[axis] for axis in spatial) < _MIN_SPREAD_SHARE:
        return [], stats
    shape = kept_shape(x.shape, spatial)
    copies = {workspace(f"spread_{t.name}", working, *shape): convert(element(t), working) for t in stats}
    return [formula_over(shape, stats, copies)], list(copies)
