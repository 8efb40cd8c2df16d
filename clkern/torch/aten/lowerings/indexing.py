"""Reads and writes at indices. Their range is checked first, by PyTorch's rules, which differ from clkern's."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

import clkern as ck
from clkern.torch.aten.lowerings.table import blank, call, cast, lowers, require, require_one_type
from clkern.torch.compat.private_api import aten
from clkern.torch.runtime.checks import INDEX_TYPES, in_range
from clkern.torch.runtime.memory import flat_span, overlaps_itself

Indices = Sequence[Tensor | None]

_NEXT_START, _NEXT_END = "where(is_past, start, minimum(middle + 1, end))", "where(is_past, middle, end)"
_ACCUMULATIONS = {None: False, "sum": "sum", "mean": "sum", "prod": "prod", "amax": "max", "amin": "min"}
_MOST_SWEPT = 64  # places for each index; up to here, a mean divides all of them in one pass

_put = partial(call, ck.put_along_axis, out_of_range="ignore")


def _unexpanded(indices: Tensor, but: int | None = None) -> Tensor:
    """With one element along each axis that only repeats them."""
    if all(strides := indices.stride()):
        return indices
    sizes = enumerate(indices.shape)
    return indices.as_strided([n if strides[axis] or axis == but else min(n, 1) for axis, n in sizes], strides)


def _fits_axis(x: Tensor, dim: int, indices: Tensor, *others: Any) -> bool:
    shape, indices = x.shape or (1,), _unexpanded(indices)
    return -len(shape) <= dim < len(shape) and in_range(indices, 0, shape[dim])


def _fits_axes(x: Tensor, indices: Indices, *others: Any) -> bool:
    return all(index is None or in_range(index, -size, size) for index, size in zip(indices, x.shape, strict=False))


def _selected(x: Tensor, dim: int, indices: Tensor) -> Tensor:
    require(indices.ndim <= 1 and (x.ndim or indices.numel() == 1))
    return blank([indices.numel() if axis == dim % x.ndim else size for axis, size in enumerate(x.shape)], x.dtype)


@lowers(aten.index_select.default, results=_selected, check=_fits_axis)
def _index_select(out: Tensor, x: Tensor, dim: int, indices: Tensor) -> None:
    out, x, indices = torch.atleast_1d(out, x, indices)
    call(ck.take, x, indices, dim, out_of_range="ignore", out=out)


def _corner(x: Tensor, shape: Sequence[int], but: int | None = None) -> Tensor:
    """PyTorch's indices do not broadcast: they reach the leading part of the other axes."""
    require(x.ndim == len(shape))
    for axis, size in enumerate(shape):
        if but is None or axis != but % x.ndim:
            require(size <= x.shape[axis])
            x = x.narrow(axis, 0, size)
    return x


@lowers(aten.gather.default, results=lambda x, dim, indices, sparse: blank(indices.shape, x.dtype), check=_fits_axis)
def _gather(out: Tensor, x: Tensor, dim: int, indices: Tensor, sparse: bool) -> None:
    out, x, indices = torch.atleast_1d(out, x, indices)
    call(ck.take_along_axis, _corner(x, indices.shape, dim), indices, dim, out_of_range="ignore", out=out)


def _start_from(out: Tensor, x: Tensor) -> None:
    if out.data_ptr() != x.data_ptr():
        out.copy_(x)


def _apart_from(out: Tensor, tensor: Tensor) -> Tensor:
    """A copy if it lies in the storage that is being written, as in `x[rows] = x[0]`."""
    return tensor.clone() if tensor.untyped_storage() is out.untyped_storage() else tensor


def _scatter(out: Tensor, x: Tensor, dim: int, indices: Tensor, values: Any, how: Any = None, own: bool = True) -> None:
    """`how` is PyTorch's name of the reduction, if there is one. With `own`, that includes what `x` holds."""
    values = values if isinstance(values, Tensor) else x.new_full((), values).expand(indices.shape)
    require_one_type(x, values)
    require(how in _ACCUMULATIONS and not (how == "mean" and x.dtype is torch.bool))
    target, indices, values = torch.atleast_1d(out, _apart_from(out, indices), _apart_from(out, values))
    if indices.numel():
        target, values = _corner(target, indices.shape, dim), _corner(values, indices.shape)
    _start_from(out, x)
    if not indices.numel():
        return
    if not own:
        _put(target, indices, _identity(how, x.dtype), dim)
    if how == "mean":
        _put_means(target, indices, values, dim % target.ndim, own)
    else:
        _put(target, indices, values, dim, accumulate=_ACCUMULATIONS[how])


def _identity(how: str, dtype: torch.dtype) -> Any:
    if dtype.is_floating_point:
        low, high = -math.inf, math.inf
    else:
        low, high = (False, True) if dtype is torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    return {"prod": True, "amax": low, "amin": high}.get(how, False)


def _put_means(x: Tensor, indices: Tensor, values: Tensor, dim: int, own: bool) -> None:
    quotient = "y / float32(count)" if x.is_floating_point() else "y // count"
    _put(x, indices, values, dim, accumulate=True)
    lines = _unexpanded(indices, but=dim)
    if x.shape[dim] <= _MOST_SWEPT * indices.shape[dim]:
        counts = lines.new_full([x.shape[dim] if axis == dim else n for axis, n in enumerate(lines.shape)], own)
        _put(counts, lines, 1, dim, accumulate=True)
        call(ck.elementwise, f"where(count > 1, {quotient}, y)", {"y": x, "count": counts}, out=x)
    else:  # few places are named, so each index counts its equals in the sorted line
        ordered, wanted = lines.movedim(dim, -1).sort().values, lines.movedim(dim, -1)
        counts = torch.searchsorted(ordered, wanted, right=True) - torch.searchsorted(ordered, wanted) + own
        dividing = {"epilogue": quotient, "operands": {"count": counts.movedim(-1, dim)}}
        _put(x, indices, call(ck.take_along_axis, x, indices, dim, out_of_range="ignore", **dividing), dim)


_scatters = partial(lowers, results=lambda x, *others: blank(x.shape, x.dtype), check=_fits_axis, in_place=True)
_scatters(aten.scatter.src, aten.scatter.value)(_scatter)
_scatters(aten.scatter_add.default)(partial(_scatter, how="sum"))


@_scatters(aten.scatter_reduce.two)
def _scatter_reduce(out: Tensor, x: Tensor, dim: int, indices: Tensor, values: Tensor, how: str, own: bool) -> None:
    _scatter(out, x, dim, indices, values, {"max": "amax", "min": "amin"}.get(how, how), own)


@_scatters(aten.scatter.reduce, aten.scatter.value_reduce)
def _scatter_with(out: Tensor, x: Tensor, dim: int, indices: Tensor, values: Any, how: str) -> None:
    _scatter(out, x, dim, indices, values, {"add": "sum", "multiply": "prod"}.get(how, "unknown"))


class _Selection:
    """Advanced indexing, as one index into the first axis of a view."""

    def __init__(self, x: Tensor, indices: Indices) -> None:
        self.indices = {axis: index for axis, index in enumerate(indices) if index is not None}
        require(self.indices and len(indices) <= x.ndim and all(i.dtype in INDEX_TYPES for i in self.indices.values()))
        self.axes = axes = list(self.indices)
        self.shape = torch.broadcast_shapes(*(index.shape for index in self.indices.values()))
        self.rest = [size for axis, size in enumerate(x.shape) if axis not in axes]
        self.place = axes[0] if axes[-1] - axes[0] < len(axes) else 0  # of the indices' axes in the result
        self.result_shape = (*self.rest[: self.place], *self.shape, *self.rest[self.place :])

    def selected_first(self, result: Tensor) -> Tensor:
        count = len(self.shape)
        return result.movedim(list(range(self.place, self.place + count)), list(range(count)))

    def joined(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """That view of `x`, and that index. The view overlaps itself if other axes lie between the indexed ones."""
        count, (first, *others) = len(self.axes), self.indices.values()
        x = x.movedim(self.axes, list(range(count)))
        if not others:
            return x, first
        strides = [stride if size > 1 else 0 for size, stride in zip(x.shape[:count], x.stride(), strict=False)]
        unit = math.gcd(*strides) or 1
        length = 1 + sum((size - 1) * stride // unit for size, stride in zip(x.shape, strides, strict=False))
        operands: dict[str, Any] = {"length": length}
        for n, index in enumerate(self.indices.values()):
            operands |= {f"i{n}": index, f"n{n}": x.shape[n], f"step{n}": strides[n] // unit}
        place = " + ".join(f"int64(where(i{n} < 0, i{n} + n{n}, i{n})) * step{n}" for n in range(count))
        is_inside = " & ".join(f"(i{n} >= -n{n}) & (i{n} < n{n})" for n in range(count))
        places = first.new_empty(self.shape, dtype=torch.int64)
        call(ck.elementwise, f"where({is_inside}, {place}, length)", operands, out=places)
        return x.as_strided((length, *self.rest), (unit, *x.stride()[count:])), places


@lowers(
    aten.index.Tensor, results=lambda x, indices: blank(_Selection(x, indices).result_shape, x.dtype), check=_fits_axes
)
def _index(out: Tensor, x: Tensor, indices: Indices) -> None:
    selection = _Selection(x, indices)
    call(ck.take, *selection.joined(x), 0, out_of_range="ignore", out=selection.selected_first(out))


def _put_result(x: Tensor, indices: Indices, values: Tensor, *options: bool) -> Tensor:
    require_one_type(x, values)
    values.expand(_Selection(x, indices).result_shape)
    return torch.empty_like(x, device="meta")


@lowers(aten._index_put_impl.default, results=_put_result, check=_fits_axes, in_place=True)
def _index_put(out: Tensor, x: Tensor, indices: Indices, values: Tensor, accumulate: bool, unsafe: bool) -> None:
    selection = _Selection(x, [index if index is None else _apart_from(out, index) for index in indices])
    values = _apart_from(out, values).expand(selection.result_shape)
    _start_from(out, x)
    if not values.numel():
        return
    target, places = selection.joined(out)
    places = places.reshape(-1, *[1] * len(selection.rest))
    rows = selection.selected_first(values).reshape(len(places), *selection.rest)
    if overlaps_itself(target):  # then each element gets an index of its own
        operands = {f"step{axis}": step for axis, step in enumerate(target.stride())} | {"place": places}
        text = " + ".join(["place * step0", *(f"index({axis}) * step{axis}" for axis in range(1, target.ndim))])
        call(ck.elementwise, text, operands, out=(places := places.new_empty(rows.shape)))
        target, places, rows = flat_span(target), places.flatten(), rows.flatten()
    _put(target, places, rows, 0, accumulate=accumulate)


def _search_result(line: Tensor, x: Tensor, narrow: bool, right: bool, side: str | None, sorter: Any) -> Tensor:
    require(line.ndim == 1 or (line.ndim and x.ndim and line.shape[:-1] == x.shape[:-1]))
    require(sorter is None and (side in (None, "right") or (side == "left" and not right)))
    return blank(x.shape, torch.int32 if narrow else torch.int64)


@lowers(aten.searchsorted.Tensor, results=_search_result)
def _search(out: Tensor, line: Tensor, x: Tensor, narrow: bool, right: bool, side: str | None, sorter: None) -> None:
    """Bisects as PyTorch does, so that a NaN in `line` misleads both alike."""
    dtype, length = torch.result_type(line, x), line.shape[-1]
    found, wanted = cast("y", line.dtype, dtype), cast("x", x.dtype, dtype)
    epilogue = f"{found} {'>' if right or side == 'right' else '>='} {wanted}"
    take = partial(ck.take, axis=0) if line.ndim == 1 else partial(ck.take_along_axis, axis=-1)
    start, end = out.zero_(), torch.full_like(out, length)
    middle, is_past = end >> 1, torch.empty_like(out, dtype=torch.bool)
    texts = [_NEXT_START, _NEXT_END, f"({_NEXT_START} + {_NEXT_END}) >> 1"]
    for _ in range(length.bit_length()):
        call(take, line, middle, out_of_range="ignore", epilogue=epilogue, operands={"x": x}, out=is_past)
        operands = {"start": start, "end": end, "middle": middle, "is_past": is_past}
        call(ck.elementwise, texts, operands, out=(start, end, middle))
