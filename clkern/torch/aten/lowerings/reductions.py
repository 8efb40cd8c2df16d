"""Reductions, softmax and sorting."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

import clkern as ck
from clkern.torch.aten.lowerings.table import blank, call, cast, lowers, require, require_one_type, sum_type
from clkern.torch.compat.private_api import aten
from clkern.torch.runtime.memory import NUMPY_TYPES

Dims = Sequence[int] | int | None
Pair = tuple[Tensor, Tensor]

_NORMS = {
    0: ("sum", "{} != 0", None),
    1: ("sum", "abs({})", None),
    2: ("sum", "{} ** 2", "sqrt(y)"),
    math.inf: ("max", "abs({})", None),
    -math.inf: ("min", "abs({})", None),
}


def _axes(x: Tensor, dims: Dims) -> tuple[int, ...] | None:
    """None means all axes, as an empty list does for PyTorch. PyTorch also accepts dim 0 of a 0-d tensor."""
    dims = [dims] if isinstance(dims, int) else dims
    return tuple(dims) if dims and x.ndim else None


def _reduce(name: str, out: Tensor, x: Tensor, dims: Dims = None, keepdim: bool = False) -> None:
    call(ck.reduce, name, x, _axes(x, dims), keepdims=keepdim, out=out)


def _accumulate(name: str, out: Tensor, x: Tensor, dims: Dims, keepdim: bool, dtype: Any) -> None:
    text = cast("x", x.dtype, out.dtype)
    call(ck.reduce, name, text, _axes(x, dims), keepdims=keepdim, operands={"x": x}, out=out)


def _extreme_and_place(name: str, outs: Pair, x: Tensor, dim: int, keepdim: bool) -> None:
    _reduce(name, outs[0], x, dim, keepdim)
    _reduce(f"arg{name}", outs[1], x, dim, keepdim)


def _truth(name: str, out: Tensor, x: Tensor, dims: Dims = None, keepdim: bool = False) -> None:
    if dims == []:  # for `any` and `all` alone, an empty list means no axes
        out.copy_(x != 0)
    else:
        _reduce(name, out, x, dims, keepdim)


for _name in ("max", "min"):
    lowers(getattr(aten, _name).default, getattr(aten, f"a{_name}").default)(partial(_reduce, _name))
    lowers(getattr(aten, f"arg{_name}").default)(partial(_reduce, f"arg{_name}"))
    lowers(getattr(aten, _name).dim)(partial(_extreme_and_place, _name))
lowers(aten.any.default, aten.any.dim, aten.any.dims)(partial(_truth, "any"))
lowers(aten.all.default, aten.all.dim, aten.all.dims)(partial(_truth, "all"))
lowers(aten.sum.dim_IntList)(partial(_accumulate, "sum"))
lowers(aten.mean.dim)(partial(_accumulate, "mean"))
lowers(aten.prod.dim_int)(partial(_accumulate, "prod"))
lowers(aten.prod.default)(lambda out, x, dtype: _accumulate("prod", out, x, None, False, dtype))


def _spread(is_root: bool, outs: Tensor | Pair, x: Tensor, dims: Dims, correction: Any, keepdim: bool) -> None:
    """The variance or its root. Measuring from each line's first element makes equal elements give exactly zero."""
    require(x.is_floating_point())
    out, axes, first = outs[0] if isinstance(outs, tuple) else outs, _axes(x, dims), x
    if not x.numel():
        for result in outs if isinstance(outs, tuple) else [outs]:
            result.fill_(math.nan)
        return
    for axis in axes or range(x.ndim):
        first = first.narrow(axis, 0, 1)
    operands: dict[str, Any] = {"x": x, "first": first}
    per_line = partial(call, ck.reduce, axis=axes, keepdims=True, dtype=NUMPY_TYPES[sum_type(x.dtype)])
    operands["shift"] = per_line("mean", "x - first", operands=operands)
    freedom = x.numel() // out.numel() - (1 if correction is None else correction)
    operands["share"] = 1 / freedom if freedom > 0 else 1.0
    divided = "y" if freedom > 0 else "y * inf"
    if is_root:  # in units of the widest distance, since the squares may leave the type's range where the root does not
        operands["unit"] = per_line("maxabs", "x - first", operands=operands, epilogue="where(y > 0, y, 1)")
        terms, epilogue = "((x - first - shift) / unit) ** 2", f"sqrt({divided} * share) * unit"
    else:
        terms, epilogue = "(x - first - shift) * share * (x - first - shift)", divided
    kept = out.view(first.shape)
    call(ck.reduce, "sum", terms, axes, keepdims=True, operands=operands, epilogue=epilogue, out=kept)
    if isinstance(outs, tuple):
        _reduce("mean", outs[1], x, dims, keepdim)


lowers(aten.var.correction, aten.var_mean.correction)(partial(_spread, False))
lowers(aten.std.correction, aten.std_mean.correction)(partial(_spread, True))


def norm_of(element: str, order: float) -> tuple[str, str, str | None]:
    """The reduction, its terms and its epilogue. They may use `order` as the operand `p`."""
    name, term, epilogue = _NORMS.get(order, ("sum", "abs({}) ** p", "y ** (1 / p)"))
    return name, term.format(element), epilogue


@lowers(aten.linalg_vector_norm.default)
def _vector_norm(out: Tensor, x: Tensor, order: float, dims: Dims, keepdim: bool, dtype: Any) -> None:
    name, text, epilogue = norm_of(cast("x", x.dtype, out.dtype), order)
    operands = {"x": x, "p": float(order)}
    call(ck.reduce, name, text, _axes(x, dims), keepdims=keepdim, operands=operands, epilogue=epilogue, out=out)


def _softmax_result(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    torch.atleast_1d(x).size(dim)
    require(x.is_floating_point())
    return blank(x.shape, torch.float32 if half_to_float else x.dtype)


def _softmax(op: Any, out: Tensor, x: Tensor, dim: int, half_to_float: bool) -> None:
    out, x = torch.atleast_1d(out, x)
    call(op, x, dim, out=out)


def _softmax_gradient(term: str, formula: str, out: Tensor, dy: Tensor, y: Tensor, dim: int, dtype: Any) -> None:
    require_one_type(dy, y)
    out, dy, y = torch.atleast_1d(out, dy, y)
    operands = {"dy": dy, "p": y}
    total = call(ck.reduce, "sum", term, dim, keepdims=True, operands=operands, dtype=NUMPY_TYPES[sum_type(y.dtype)])
    call(ck.elementwise, formula, {**operands, "total": total}, out=out)


lowers(aten._softmax.default, results=_softmax_result)(partial(_softmax, ck.softmax))
lowers(aten._log_softmax.default, results=_softmax_result)(partial(_softmax, ck.log_softmax))
lowers(aten._softmax_backward_data.default)(partial(_softmax_gradient, "dy * p", "p * (dy - total)"))
lowers(aten._log_softmax_backward_data.default)(partial(_softmax_gradient, "dy", "dy - exp(p) * total"))


@lowers(aten.sort.stable)
def _sort(outs: Pair, x: Tensor, stable: bool | None, dim: int, descending: bool) -> None:
    x, *lines = torch.atleast_1d(x, *outs)
    x = x != 0 if x.dtype is torch.bool else x  # a sort compares bits, and a view may hold true bytes other than 1
    call(ck.sort, x, dim, descending=descending, out=tuple(lines))


@lowers(aten.topk.default)
def _top_k(outs: Pair, x: Tensor, k: int, dim: int, largest: bool, is_sorted: bool) -> None:
    x, *lines = torch.atleast_1d(x, *outs)
    call(ck.top_k, x, k, dim, largest=largest, out=tuple(lines))
