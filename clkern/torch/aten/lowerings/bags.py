"""`embedding_bag` and its gradients: the rows are taken, and then joined at the numbers of their bags."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch import Tensor

import clkern as ck
from clkern.torch.aten.lowerings.table import blank, call, lowers, require, require_one_type, sum_type
from clkern.torch.compat.private_api import aten
from clkern.torch.runtime.checks import INDEX_TYPES, all_hold, in_range
from clkern.torch.runtime.memory import NUMPY_TYPES

_SUM, _MEAN, _MAX = range(3)
_DROPPED = 2**31 - 1  # an index past every array, so that a write there does nothing

_take = partial(call, ck.take, out_of_range="ignore")
_put = partial(call, ck.put_along_axis, axis=0, out_of_range="ignore")


def _are_in_range(table: Tensor, ids: Tensor, starts: Tensor, *options: Any) -> bool:
    if not (table.ndim == 2 and starts.ndim == 1 and starts.dtype in INDEX_TYPES and in_range(ids, 0, len(table))):
        return False
    if not len(starts):
        return True
    holds = torch.cat([starts[:1] == 0, starts[1:] >= starts[:-1], starts[-1:] <= ids.numel()])
    return all_hold(holds, "the offsets of embedding_bag do not rise from 0 within the indices")


def _results(table: Tensor, ids: Tensor, starts: Tensor, *options: Any) -> list[Tensor]:
    """The bags; the bag of each id; the bags' sizes; and the id that each maximum came from."""
    _, mode, _, factors, has_end, _ = options
    require(table.is_floating_point() and ids.ndim == 1 and len(starts) >= has_end and mode in (_SUM, _MEAN, _MAX))
    require(factors is None or (mode == _SUM and (factors.shape, factors.dtype) == (ids.shape, table.dtype)))
    shape = len(starts) - has_end, table.shape[1]
    numbers = (blank(each, ids.dtype) for each in (ids.shape, starts.shape, shape if mode == _MAX else (0,)))
    return [blank(shape, table.dtype), *numbers]


@lowers(aten._embedding_bag.default, aten._embedding_bag_forward_only.default, results=_results, check=_are_in_range)
def _bags(outs: tuple[Tensor, ...], table: Tensor, ids: Tensor, starts: Tensor, *options: Any) -> None:
    (out, bags, sizes, winners), (_, mode, _, factors, _, padding) = outs, options
    _put(bags.zero_(), starts, 1, accumulate=True)
    call(ck.cumsum, bags, epilogue="y - 1", out=bags)
    places = call(
        ck.elementwise, f"where(id == padding, {_DROPPED}, bag)", {"id": ids, "bag": bags, "padding": padding}
    )
    _put(sizes.zero_(), places, 1, accumulate=True)
    sums, size, places = sum_type(table.dtype), sizes[: len(out), None], places.reshape(len(ids), 1)
    scaling = {} if factors is None else {"epilogue": "y * factor", "operands": {"factor": factors[:, None]}}
    rows = _take(table, ids, dtype=NUMPY_TYPES[sums], **scaling)
    totals = out.new_full(out.shape, -torch.inf if mode == _MAX else 0, dtype=sums)
    _put(totals, places, rows, accumulate="max" if mode == _MAX else "sum")
    total = "total / float32(size)" if mode == _MEAN else "total"
    call(ck.elementwise, f"where(size > 0, {total}, 0)", {"total": totals, "size": size}, out=out)
    if mode == _MAX:  # of equal rows, the first one wins
        own = f"where((row == y) | isnan(row), index(0), {_DROPPED})"
        entries = _take(totals, bags, epilogue=own, operands={"row": rows}, dtype="int32")
        _put(firsts := torch.full_like(winners, _DROPPED), places, entries, accumulate="min")
        _take(ids, firsts, out=winners)


def _gradient_result(dy: Tensor, ids: Tensor, starts: Tensor, *others: Any) -> Tensor:
    *_, count, _, _, is_sparse, _, _ = others
    require(not is_sparse)
    return blank((count, dy.shape[1]), dy.dtype)


@lowers(aten._embedding_bag_backward.default, results=_gradient_result)
def _gradient(out: Tensor, dy: Tensor, ids: Tensor, starts: Tensor, *others: Any) -> None:
    bags, sizes, winners, _, by_frequency, mode, _, factors, padding = others
    out.zero_()
    if mode == _MAX:
        _put(out, winners.masked_fill(sizes[: len(dy), None] == 0, _DROPPED), dy, accumulate=True)
        return
    text, operands = ("y", {}) if factors is None else ("y * factor", {"factor": factors[:, None]})
    if mode == _MEAN:
        text, operands["size"] = f"{text} / float32(size)", _take(sizes, bags[:, None])
    if by_frequency:
        _put(counts := ids.new_zeros(len(out)), ids, 1, accumulate=True)
        text, operands["count"] = f"{text} / float32(count)", _take(counts, ids[:, None])
    rows = _take(dy, bags, epilogue=text, operands=operands)
    _put(out, ids.masked_fill((ids == padding) | (bags >= len(dy)), _DROPPED)[:, None], rows, accumulate=True)


@lowers(aten._embedding_bag_per_sample_weights_backward.default)
def _factors_gradient(out: Tensor, dy: Tensor, table: Tensor, ids: Tensor, starts: Tensor, *others: Any) -> None:
    bags, _, padding = others
    require_one_type(dy, table)
    operands = {"row": _take(table, ids), "dy": _take(dy, bags), "id": ids, "bag": bags}
    epilogue = "where((id != padding) & (bag < count), y, 0)"
    operands |= {"padding": padding, "count": len(dy)}
    call(ck.reduce, "sum", "row * dy", 1, epilogue=epilogue, operands=operands, out=out)
