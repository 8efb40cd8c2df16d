"""Cumulative sums, products and extremes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

import clkern as ck
from clkern.torch.aten.lowerings.table import blank, call, lowers, require, sum_type
from clkern.torch.aten.tensors import is_computed
from clkern.torch.compat.private_api import aten

Pair = tuple[Tensor, Tensor]

# Two factors between 1 / radix and radix have a product that the type can hold.
_RADIX = {torch.float32: 2.0**62, torch.float64: 2.0**510}


def _running_result(x: Tensor, dim: int, dtype: torch.dtype | None) -> Tensor:
    torch.atleast_1d(x).size(dim)
    return blank(x.shape, dtype or (x.dtype if x.is_floating_point() else torch.int64))


@lowers(aten.cumsum.default, results=_running_result, in_place=True)
def _cumsum(out: Tensor, x: Tensor, dim: int, dtype: Any) -> None:
    out, x = torch.atleast_1d(out, x if out.dtype is torch.int64 and not x.is_floating_point() else x.to(out.dtype))
    call(ck.cumsum, x, dim, out=out)


def _scan(formulas: Sequence[str], dim: int, *, radix: float = 0.0, **lines: Tensor) -> None:
    """A Hillis-Steele scan of `lines`, in place. For a line `x`, formulas join the earlier `x0` with the later `x1`."""
    reach, length = 1, next(iter(lines.values())).shape[dim]
    while (count := length - reach) > 0:
        earlier = {f"{name}0": line.narrow(dim, 0, count) for name, line in lines.items()}
        later = {f"{name}1": line.narrow(dim, reach, count) for name, line in lines.items()}
        joined = call(ck.elementwise, formulas, {**earlier, **later, "radix": radix})
        for result, target in zip(joined, later.values(), strict=True):
            call(ck.copy, result, out=target)
        reach *= 2


def _rescaled(mantissa: str, exponent: str) -> list[str]:
    """The same `mantissa * radix ** exponent`, with the mantissa a step nearer to 1 if it is out of its range."""
    is_large, is_small = f"abs({mantissa}) > radix", f"abs({mantissa}) < 1 / radix"
    return [
        f"{mantissa} * where({is_large}, 1 / radix, where({is_small}, radix, 1))",
        f"{exponent} + int32({is_large}) - int32({is_small})",
    ]


@lowers(aten.cumprod.default, results=_running_result)
def _cumprod(out: Tensor, x: Tensor, dim: int, dtype: Any) -> None:
    """A scan multiplies inner stretches, which may overflow where no result does. So floats carry an exponent."""
    out = torch.atleast_1d(out).copy_(x)
    if not out.is_floating_point():
        _scan(["x0 * x1"], dim, x=out)
        return
    parts = {"m": out.to(sum_type(out.dtype)), "e": torch.zeros_like(out, dtype=torch.int32)}
    radix = _RADIX[parts["m"].dtype]
    for _ in range(2):  # two steps bring any number into range
        call(ck.elementwise, _rescaled("m", "e"), {**parts, "radix": radix}, out=tuple(parts.values()))
    _scan(_rescaled("m0 * m1", "e0 + e1"), dim, radix=radix, **parts)
    factors = (f"where(e >= {n}, radix, where(e <= -{n}, 1 / radix, 1))" for n in range(1, 5))
    call(ck.elementwise, " * ".join(["m", *factors]), {**parts, "radix": radix}, out=out)


@lowers(aten._logcumsumexp.default, results=lambda x, dim: _running_result(x, dim, x.dtype))
def _log_cumsum_exp(out: Tensor, x: Tensor, dim: int) -> None:
    """It works in float64 where it can, since its gradient exponentiates the rounding errors of large sums."""
    require(x.is_floating_point())
    line = torch.atleast_1d(x).to(torch.float64 if is_computed(torch.float64) else torch.float32, copy=True)
    _scan(["logaddexp(x0, x1)"], dim, x=line)
    out.copy_(line.view(out.shape))


def _running_extreme(name: str, outs: Pair, x: Tensor, dim: int) -> None:
    """The index that goes with a running extreme is the last so far that holds it."""
    values, places, x = torch.atleast_1d(*outs, x)
    _scan([f"{name}(x0, x1)"], dim, x=values.copy_(x))
    text = f"where((x == best) | (x != x), index({dim}), 0)"
    call(ck.elementwise, text, {"x": x, "best": values}, out=places)
    _scan(["maximum(x0, x1)"], dim, x=places)


def _running_extreme_results(x: Tensor, dim: int) -> Pair:
    return _running_result(x, dim, x.dtype), _running_result(x, dim, torch.int64)


lowers(aten.cummax.default, results=_running_extreme_results)(partial(_running_extreme, "maximum"))
lowers(aten.cummin.default, results=_running_extreme_results)(partial(_running_extreme, "minimum"))
