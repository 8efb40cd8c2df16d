"""`solve_triangular`. A large system is halved, so that products do most of the work."""

from __future__ import annotations

import torch
from torch import Tensor

import clkern as ck
from clkern.torch.aten.lowerings.table import blank, call, lowers, require
from clkern.torch.compat.private_api import aten

_MOST_UNKNOWNS = 128  # of one substitution


def _result(a: Tensor, b: Tensor, upper: bool, left: bool, unit: bool) -> Tensor:
    """Its columns are contiguous, as LAPACK's are."""
    require(a.dtype is b.dtype and a.is_floating_point() and a.shape[-1] == a.shape[-2] == b.shape[-2 if left else -1])
    return blank((*torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]), b.shape[-1], b.shape[-2]), b.dtype).mT


@lowers(aten.linalg_solve_triangular.default, results=_result)
def _solve(out: Tensor, a: Tensor, b: Tensor, upper: bool, left: bool, unit: bool) -> None:
    if not left:
        out, a, b, upper = out.mT, a.mT, b.mT, not upper
    if (count := a.shape[-1]) <= _MOST_UNKNOWNS:
        call(ck.solve_triangular, a, b, upper=upper, unit_diagonal=unit, out=out)
        return
    first, last = (slice(count // 2), slice(count // 2, count))[:: -1 if upper else 1]
    _solve(known := out[..., first, :], a[..., first, first], b[..., first, :], upper, True, unit)
    rest = out[..., last, :]
    call(ck.matmul, a[..., last, first], known, epilogue="b - y", operands={"b": b[..., last, :]}, out=rest)
    _solve(rest, a[..., last, last], rest, upper, True, unit)
