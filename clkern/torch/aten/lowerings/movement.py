"""Operators that join, flip, pad and mask."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

import clkern as ck
from clkern.torch.aten.lowerings.table import blank, call, lowers, require
from clkern.torch.compat.private_api import aten
from clkern.torch.runtime.memory import array_of

# For each index along a padded axis, the index of the input that it copies.
_SOURCES = {
    "reflection": "last - abs(last - abs(index(0) - before))",
    "replication": "clip(index(0) - before, 0, last)",
}


@lowers(aten.cat.default)
def _cat(out: Tensor, parts: Sequence[Tensor], dim: int) -> None:
    start = 0
    for part in parts:
        if part.numel():
            call(ck.copy, part, out=out.narrow(dim, start, part.shape[dim]))
            start += part.shape[dim]


@lowers(aten.flip.default)
def _flip(out: Tensor, x: Tensor, dims: Sequence[int]) -> None:
    flipped = array_of(x)
    for axis in {dim % x.ndim for dim in dims if x.ndim}:
        flipped = flipped[(slice(None),) * axis + (slice(None, None, -1),)]
    call(ck.copy, flipped, out=out)


def _triangle_result(x: Tensor, diagonal: int) -> Tensor:
    require(x.ndim >= 2)
    return blank(x.shape, x.dtype)


def _triangle(comparison: str, out: Tensor, x: Tensor, diagonal: int) -> None:
    text = f"where(index(-1) - index(-2) {comparison} diagonal, x, False)"
    call(ck.elementwise, text, {"x": x, "diagonal": diagonal}, out=out)


lowers(aten.tril.default, results=_triangle_result, in_place=True)(partial(_triangle, "<="))
lowers(aten.triu.default, results=_triangle_result, in_place=True)(partial(_triangle, ">="))


def _padded_axes(mode: str, x: Tensor, y: Tensor, padding: Sequence[int]) -> Iterator[tuple[int, Tensor]]:
    for count, before in enumerate(padding[::2], 1):
        sources = x.new_empty(y.shape[-count], dtype=torch.int64)
        call(ck.elementwise, _SOURCES[mode], {"before": before, "last": x.shape[-count] - 1}, out=sources)
        yield x.ndim - count, sources


def _pad(mode: str, out: Tensor, x: Tensor, padding: Sequence[int]) -> None:
    padded: Any = x
    for axis, sources in _padded_axes(mode, x, out, padding):
        is_last = axis == x.ndim - len(padding) // 2
        padded = call(ck.take, padded, sources, axis, out_of_range="ignore", out=out if is_last else None)


def _pad_backward(mode: str, out: Tensor, dy: Tensor, x: Tensor, padding: Sequence[int]) -> None:
    for axis, sources in _padded_axes(mode, x, dy, padding):
        dx = dy.new_zeros(dy.shape[:axis] + x.shape[axis:])
        sources = sources.view(*[1] * axis, -1, *[1] * (x.ndim - axis - 1))
        call(ck.put_along_axis, dx, sources, dy, axis, accumulate=True, out_of_range="ignore")
        dy = dx
    out.copy_(dy)


for _mode in _SOURCES:
    for _name in (f"{_mode}_pad{rank}d" for rank in (1, 2, 3)):
        lowers(getattr(aten, _name).default)(partial(_pad, _mode))
        lowers(getattr(aten, f"{_name}_backward").default, results=lambda dy, x, padding: blank(x.shape, x.dtype))(
            partial(_pad_backward, _mode)
        )
