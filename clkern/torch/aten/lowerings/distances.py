"""`cdist` and its gradient. Each is one reduction, which never stores the differences."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

import clkern as ck
from clkern.torch.aten.lowerings.reductions import norm_of
from clkern.torch.aten.lowerings.table import blank, call, lowers, require_one_type
from clkern.torch.compat.private_api import aten

# The derivative of the distance for an element of `a`, by the order of the norm.
_SLOPES = {
    0: "0 * (a != b)",
    1: "sign(a - b)",
    2: "where(distance == 0, 0, (a - b) / distance)",
    math.inf: "where(abs(a - b) == distance, sign(a - b), 0)",
}
_SLOPE = "where((distance == 0) | (a == b), 0, sign(a - b) * (abs(a - b) / distance) ** (p - 1))"


def _pairs(a: Tensor, b: Tensor, order: float) -> dict[str, Any]:
    require_one_type(a, b)
    return {"a": a.unsqueeze(-2), "b": b.unsqueeze(-3), "p": float(order)}


@lowers(aten._cdist_forward.default)
def _distances(out: Tensor, a: Tensor, b: Tensor, order: float, mode: int | None) -> None:
    name, terms, epilogue = norm_of("(a - b)", order)
    if a.shape[-1]:
        call(ck.reduce, name, terms, -1, operands=_pairs(a, b, order), epilogue=epilogue, out=out)
    else:
        out.zero_()


def _gradient_result(dy: Tensor, a: Tensor, b: Tensor, order: float, distances: Tensor) -> Tensor:
    return blank((*torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]), *a.shape[-2:]), a.dtype)


@lowers(aten._cdist_backward.default, results=_gradient_result)
def _gradient(out: Tensor, dy: Tensor, a: Tensor, b: Tensor, order: float, distances: Tensor) -> None:
    operands = _pairs(a, b, order) | {"dy": dy[..., None], "distance": distances[..., None]}
    call(ck.reduce, "sum", f"dy * ({_SLOPES.get(order, _SLOPE)})", -2, operands=operands, out=out)
