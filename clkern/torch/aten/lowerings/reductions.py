"""Reductions, softmax, running sums and order."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

import clkern as ck
from clkern.torch.aten.lowerings.table import blank, call, cast, lowers, require, require_one_type, sum_type
from clkern.torch.aten.tensors import is_computed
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
    """No dims mean all. A 0-d tensor has a dim 0 for PyTorch."""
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
    if dims == []:  # only here does that mean none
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


def _spread(epilogue: str, outs: Tensor | Pair, x: Tensor, dims: Dims, correction: Any, keepdim: bool) -> None:
    """It measures from each line's first element, so that equal elements give exactly zero."""
    require(x.is_floating_point())
    out, axes, first = outs[0] if isinstance(outs, tuple) else outs, _axes(x, dims), x
    for axis in axes or range(x.ndim):
        require(x.shape[axis])
        first = first.narrow(axis, 0, 1)
    operands, dtype = {"x": x, "first": first}, NUMPY_TYPES[sum_type(x.dtype)]
    operands["shift"] = call(ck.reduce, "mean", "x - first", axes, keepdims=True, operands=operands, dtype=dtype)
    operands["freedom"] = max(0.0, float(x.numel() // out.numel() - (1 if correction is None else correction)))
    squares = "(x - first - shift) ** 2"
    call(ck.reduce, "sum", squares, axes, keepdims=keepdim, operands=operands, epilogue=epilogue, out=out)
    if isinstance(outs, tuple):
        _reduce("mean", outs[1], x, dims, keepdim)


lowers(aten.var.correction, aten.var_mean.correction)(partial(_spread, "y / freedom"))
lowers(aten.std.correction, aten.std_mean.correction)(partial(_spread, "sqrt(y / freedom)"))


@lowers(aten.linalg_vector_norm.default)
def _vector_norm(out: Tensor, x: Tensor, order: float, dims: Dims, keepdim: bool, dtype: Any) -> None:
    name, term, epilogue = _NORMS.get(order, ("sum", "abs({}) ** p", "y ** (1 / p)"))
    text, operands = term.format(cast("x", x.dtype, out.dtype)), {"x": x, "p": float(order)}
    call(ck.reduce, name, text, _axes(x, dims), keepdims=keepdim, operands=operands, epilogue=epilogue, out=out)


def _lines(*tensors: Tensor) -> list[Tensor]:
    return [tensor if tensor.ndim else tensor[None] for tensor in tensors]


def _softmax_result(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    _lines(x)[0].size(dim)
    require(x.is_floating_point())
    return blank(x.shape, torch.float32 if half_to_float else x.dtype)


def _softmax(op: Any, out: Tensor, x: Tensor, dim: int, half_to_float: bool) -> None:
    out, x = _lines(out, x)
    call(op, x, dim, out=out)


def _softmax_gradient(term: str, formula: str, out: Tensor, dy: Tensor, y: Tensor, dim: int, dtype: Any) -> None:
    require_one_type(dy, y)
    out, dy, y = _lines(out, dy, y)
    operands = {"dy": dy, "p": y}
    total = call(ck.reduce, "sum", term, dim, keepdims=True, operands=operands, dtype=NUMPY_TYPES[sum_type(y.dtype)])
    call(ck.elementwise, formula, {**operands, "total": total}, out=out)


lowers(aten._softmax.default, results=_softmax_result)(partial(_softmax, ck.softmax))
lowers(aten._log_softmax.default, results=_softmax_result)(partial(_softmax, ck.log_softmax))
lowers(aten._softmax_backward_data.default)(partial(_softmax_gradient, "dy * p", "p * (dy - total)"))
lowers(aten._log_softmax_backward_data.default)(partial(_softmax_gradient, "dy", "dy - exp(p) * total"))


def _running_result(x: Tensor, dim: int, dtype: torch.dtype | None) -> Tensor:
    _lines(x)[0].size(dim)
    return blank(x.shape, dtype or (x.dtype if x.is_floating_point() else torch.int64))


@lowers(aten.cumsum.default, results=_running_result, in_place=True)
def _cumsum(out: Tensor, x: Tensor, dim: int, dtype: Any) -> None:
    out, x = _lines(out, x if out.dtype is torch.int64 and not x.is_floating_point() else x.to(out.dtype))
    call(ck.cumsum, x, dim, out=out)


def _scan(formula: str, x: Tensor, dim: int) -> Tensor:
    """In place. Each pass doubles the number of elements that a place has taken in."""
    (line,), reach = _lines(x), 1
    while (count := line.shape[dim] - reach) > 0:
        earlier, later = line.narrow(dim, 0, count), line.narrow(dim, reach, count)
        call(ck.copy, call(ck.elementwise, formula, {"a": earlier, "b": later}), out=later)
        reach *= 2
    return x


@lowers(aten.cumprod.default, results=_running_result)
def _cumprod(out: Tensor, x: Tensor, dim: int, dtype: Any) -> None:
    working = sum_type(out.dtype) if out.is_floating_point() else out.dtype
    out.copy_(_scan("a * b", out.copy_(x).to(working), dim))


@lowers(aten._logcumsumexp.default, results=lambda x, dim: _softmax_result(x, dim, False))
def _log_cumsum_exp(out: Tensor, x: Tensor, dim: int) -> None:
    """As wide as it can be, since its gradient exponentiates the roundings of large sums."""
    working = torch.float64 if is_computed(torch.float64) else torch.float32
    out.copy_(_scan("logaddexp(a, b)", x.to(working, copy=True), dim))


def _running_extreme(name: str, outs: Pair, x: Tensor, dim: int) -> None:
    """Its place is the last one so far that holds it."""
    values, places, x = _lines(*outs, x)
    _scan(f"{name}(a, b)", values.copy_(x), dim)
    text = f"where((x == best) | (x != x), index({dim}), 0)"
    call(ck.elementwise, text, {"x": x, "best": values}, out=places)
    _scan("maximum(a, b)", places, dim)


def _running_extreme_results(x: Tensor, dim: int) -> Pair:
    return _running_result(x, dim, x.dtype), _running_result(x, dim, torch.int64)


lowers(aten.cummax.default, results=_running_extreme_results)(partial(_running_extreme, "maximum"))
lowers(aten.cummin.default, results=_running_extreme_results)(partial(_running_extreme, "minimum"))


@lowers(aten.sort.stable)
def _sort(outs: Pair, x: Tensor, stable: bool | None, dim: int, descending: bool) -> None:
    x, *lines = _lines(x, *outs)
    call(ck.sort, x, dim, descending=descending, out=tuple(lines))


@lowers(aten.topk.default)
def _top_k(outs: Pair, x: Tensor, k: int, dim: int, largest: bool, is_sorted: bool) -> None:
    x, *lines = _lines(x, *outs)
    call(ck.top_k, x, k, dim, largest=largest, out=tuple(lines))
