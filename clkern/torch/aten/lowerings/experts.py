"""`_grouped_mm`, the grouped GEMM of a mixture of experts. `ends` holds the end of each expert's run of rows."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

import clkern as ck
from clkern.torch.aten.lowerings.table import blank, call, lowers, require
from clkern.torch.compat.private_api import aten

_TYPES = (torch.float32, torch.float16, torch.bfloat16)


def _require_valid(a: Tensor, b: Tensor, ends: Tensor | None, bias: Tensor | None, dtype: Any) -> None:
    require(a.dtype is b.dtype and a.dtype in _TYPES and dtype in (None, a.dtype) and bias is None)
    require({a.ndim, b.ndim} <= {2, 3} and a.shape[-1] == b.shape[-2] and (ends is None) == (a.ndim == b.ndim == 3))
    require(ends is None or (ends.ndim == 1 and ends.dtype is torch.int32))
    require(all(len(stack) == len(a if ends is None else ends) for stack in (a, b) if stack.ndim == 3))


def _result(a: Tensor, b: Tensor, ends: Tensor | None, bias: Tensor | None, dtype: Any) -> Tensor:
    _require_valid(a, b, ends, bias, dtype)
    require(3 in (a.ndim, b.ndim))
    return blank((*(a.shape[:1] if ends is None else ()), a.shape[-2], b.shape[-1]), a.dtype)


@lowers(aten._grouped_mm.default, results=_result)
def _grouped_product(out: Tensor, a: Tensor, b: Tensor, ends: Tensor | None, bias: None, dtype: Any) -> None:
    """Rows past the last end belong to no expert. PyTorch leaves them unset, and here they are zero."""
    if ends is None:
        call(ck.matmul, a, b, out=out)
        return
    out, rows, weight = (out, a, b.mT) if a.ndim == 2 else (out.T, b.T, a)
    experts = ends.new_empty(len(rows), 1)
    operands = {"ends": ends.expand(len(rows), -1)}
    call(ck.reduce, "sum", "index(0) >= ends", 1, keepdims=True, operands=operands, out=experts)
    zeroing = {"epilogue": "where(e < count, y, 0)", "operands": {"e": experts[..., None], "count": len(ends)}}
    call(ck.expert_linear, rows[:, None], weight, experts, out_of_range="ignore", **zeroing, out=out[:, None])


def products_of_runs(a: Tensor, b: Tensor, ends: Tensor, bias: Tensor | None = None, dtype: Any = None) -> Tensor:
    """The form with two matrices, which is the weights' gradient. The runs set each product's K, so it reads `ends`."""
    _require_valid(a, b, ends, bias, dtype)
    require(a.ndim == b.ndim == 2)
    out, start = a.new_empty(len(ends), len(a), b.shape[1]), 0
    for product, end in zip(out, ends.tolist(), strict=True):
        call(ck.matmul, a[:, start:end], b[start:end], out=product)  # not through PyTorch, which would record each K
        start = end
    return out
