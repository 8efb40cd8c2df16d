"""Decompositions that write in place at indices, so that their work follows the indices and not the whole tensor.

Each checks its arguments before its first write, since the CPU runs a call that it declines.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from clkern.torch.aten.lowerings.table import Function, require
from clkern.torch.compat.private_api import Op, aten
from clkern.torch.core import current_recorder
from clkern.torch.runtime.checks import in_range
from clkern.torch.runtime.memory import flat_span

FILLS = (aten.fill_.Scalar, aten.fill_.Tensor, aten.zero_.default)
_MASK_TYPES = (torch.bool, torch.uint8)
_MAX_SWEPT = 1 << 20  # Up to this many elements, a pass over all of them is quicker than finding a mask's rows.


def fill_overlapping(x: Tensor, value: Any = 0) -> Tensor:
    """`fill_` of a view whose elements share memory, which clkern's ops refuse to write."""
    offsets = x.new_zeros((), dtype=torch.int64)
    for n, step in zip(x.shape, x.stride(), strict=True):
        if step:
            offsets = offsets[..., None] + torch.arange(0, n * step, step, device=x.device)
    flat_span(x).index_put_([offsets], x.new_empty(()).fill_(value))
    return x


def without_masks(x: Tensor, indices: Sequence[Tensor | None]) -> list[Tensor | None]:
    """The same selection, with integers for each boolean mask."""
    require(any(index is not None and index.dtype in _MASK_TYPES for index in indices))
    plain: list[Tensor | None] = []
    for index in indices:
        if index is None or index.dtype not in _MASK_TYPES:
            plain.append(index)
        else:
            require(index.ndim and index.shape == x.shape[len(plain) : len(plain) + index.ndim])
            plain += index.nonzero().to(x.device).unbind(1)
    return plain


def _put_by_mask(x: Tensor, indices: Any, values: Tensor, accumulate: bool = False, unsafe: bool = False) -> None:
    mask = indices[0]
    is_one_mask = len(indices) == 1 and mask.dtype is torch.bool and mask.shape == x.shape[: mask.ndim]
    is_fill = is_one_mask and not values.ndim and not accumulate
    if is_fill and (current_recorder() or x.numel() <= max(_MAX_SWEPT, 16 * mask.numel())):
        x.masked_fill_(mask.to(x.device)[(..., *[None] * (x.ndim - mask.ndim))], values)
    else:
        x.index_put_(without_masks(x, indices), values, accumulate)


def _slices(x: Tensor, dim: int, index: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """`x` and `values` with `dim` first, once it is clear that `values` has a slice for each index."""
    require(index.ndim <= 1 and x.ndim == values.ndim)
    x, values = (tensor.movedim(dim, 0) for tensor in torch.atleast_1d(x, values))
    require(values.shape == (index.numel(), *x.shape[1:]) and in_range(index, 0, len(x)))
    return x, values


def _index_copy(x: Tensor, dim: int, index: Tensor, values: Tensor, accumulate: bool = False) -> None:
    x, values = _slices(x, dim, index, values)
    x.index_put_([index.flatten()], values, accumulate)


def _index_add(x: Tensor, dim: int, index: Tensor, values: Tensor, *, alpha: Any = 1) -> None:
    _index_copy(x, dim, index, values if alpha == 1 else values * alpha, accumulate=True)


def _index_fill(x: Tensor, dim: int, index: Tensor, value: Any) -> None:
    require(index.ndim <= 1 and index.dtype is torch.int64)
    torch.atleast_1d(x).movedim(dim, 0).index_put_([index.flatten()], x.new_empty(()).fill_(value))


def _index_reduce(x: Tensor, dim: int, index: Tensor, values: Tensor, reduce: str, include_self: bool = True) -> None:
    require(reduce != "sum")
    x, values = _slices(x, dim, index, values)
    index = index.long().view(-1, *[1] * (x.ndim - 1)).expand(values.shape)
    x.scatter_reduce_(0, index, values, reduce, include_self=include_self)


def _put(x: Tensor, index: Tensor, values: Tensor, accumulate: bool = False) -> None:
    require(index.dtype is torch.int64 and index.numel() == values.numel())
    if x.is_contiguous():
        x.view(-1).index_put_([index.flatten()], values.flatten(), accumulate)
    else:
        require(in_range(index, -x.numel(), x.numel()))
        x.index_put_(torch.unravel_index(index.flatten() % x.numel(), x.shape), values.flatten(), accumulate)


def _embedding_renorm(table: Tensor, ids: Tensor, max_norm: float, order: float) -> None:
    require(table.ndim == 2)
    rows = table[ids]
    norms = torch.linalg.vector_norm(rows, order, -1, keepdim=True)
    table[ids] = torch.where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows)


# Each is listed under its operator's functional form, which runs it on a copy.
IN_PLACE: dict[Op, Function] = {
    aten._index_put_impl.default: _put_by_mask,
    aten.embedding_renorm.default: _embedding_renorm,
    aten.index_add.default: _index_add,
    aten.index_copy.default: _index_copy,
    aten.index_fill.int_Scalar: _index_fill,
    aten.index_fill.int_Tensor: _index_fill,
    aten.index_reduce.default: _index_reduce,
    aten.put.default: _put,
}
