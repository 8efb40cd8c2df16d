"""Pools and interpolation, and their gradients."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

import clkern as ck
from clkern.torch.aten.lowerings.table import blank, call, lowers, on_meta, per_axis, require, sum_type
from clkern.torch.compat.private_api import Op, aten, memory_format
from clkern.torch.runtime.memory import NUMPY_TYPES

Sizes = Sequence[int]

# Output `i` of an adaptive pool from `n` cells to `m` covers the cells from floor(i * n / m) to ceil((i + 1) * n / m).
# With `n` and `m` swapped, these are the outputs that cover cell `i`, which is what the gradient needs.
_START, _END = "({i} * {n} // {m})", "((({i} + 1) * {n} + {m} - 1) // {m})"


def _batched(rank: int, *tensors: Tensor) -> list[Tensor]:
    return [tensor if tensor.ndim == rank + 2 else tensor[None] for tensor in tensors]


def _window(rank: int, kernel: Sizes, stride: Sizes, padding: Sizes) -> list[tuple[int, ...]]:
    return [per_axis(sizes, rank) for sizes in (kernel, stride or kernel, padding)]


def max_pool_options(rank: int, *options: Any) -> dict[str, Any]:
    *window, dilation, ceil_mode = options
    sizes = zip(("kernel", "stride", "padding"), _window(rank, *window), strict=True)
    return {**dict(sizes), "dilation": per_axis(dilation, rank), "ceil_mode": ceil_mode}


def _max_pool(rank: int, outs: Any, x: Tensor, *options: Any) -> None:
    x, y, indices = _batched(rank, x, *outs)
    call(ck.max_pool, x, **max_pool_options(rank, *options), return_indices=True, out=(y, indices))


def _max_pool_backward(rank: int, out: Tensor, dy: Tensor, x: Tensor, *options: Any) -> None:
    *window, dilation, _, indices = options
    dx, dy, indices = _batched(rank, out, dy, indices)
    window = _window(rank, *window)
    keywords = {"dilation": per_axis(dilation, rank), "out_of_range": "ignore"}
    call(ck.max_pool_backward, dy, indices, tuple(dx.shape), *window, **keywords, out=dx)


def _avg_pool(rank: int, out: Tensor, x: Tensor, *options: Any) -> None:
    (*window, ceil_mode, counts_padding, divisor), (y, x) = options, _batched(rank, out, x)
    require(divisor is None)
    call(ck.avg_pool, x, *_window(rank, *window), ceil_mode=ceil_mode, count_include_pad=counts_padding, out=y)


def _avg_pool_backward(rank: int, out: Tensor, dy: Tensor, x: Tensor, *options: Any) -> None:
    (*window, ceil_mode, counts_padding, divisor), (dx, dy) = options, _batched(rank, out, dy)
    require(divisor is None)
    keywords = {"ceil_mode": ceil_mode, "count_include_pad": counts_padding}
    call(ck.avg_pool_backward, dy, tuple(dx.shape), *_window(rank, *window), **keywords, out=dx)


def _adaptive_avg_pool(rank: int, is_gradient: bool, out: Tensor, source: Tensor, _: Any) -> None:
    require(source.is_floating_point() and source.numel())
    x, y = _batched(rank, *((out, source) if is_gradient else (source, out)))
    axes = list(zip(x.shape[2:], y.shape[2:], strict=True))
    if not any(cells % windows for cells, windows in axes):
        kernel = tuple(cells // windows for cells, windows in axes)
        if is_gradient:
            call(ck.avg_pool_backward, y, tuple(x.shape), kernel, out=x)
        else:
            call(ck.avg_pool, x, kernel, out=y)
        return
    start, end = (bound.format(i="index(0)", n="n", m="m") for bound in (_START, _END))
    place = f"({start} + index(1))"
    window = {"i": place, "n": "m", "m": "n"} if is_gradient else {"i": "index(0)", "n": "n", "m": "m"}
    size = f"where({place} < {end}, {_END.format(**window)} - {_START.format(**window)}, 0)"
    for axis in range(-rank, 0):  # each output gathers its few inputs along this axis
        n, m = source.shape[axis], out.shape[axis]
        places, sizes = (source.new_empty(m, -(-n // m) + 1, dtype=torch.int64) for _ in range(2))
        call(ck.elementwise, [f"minimum({place}, n - 1)", size], {"n": n, "m": m}, out=(places, sizes))
        taken = call(ck.take, source, places, axis, out_of_range="ignore")
        source = source.new_empty(taken.shape[:axis] + taken.shape[axis:][1:], dtype=sum_type(source.dtype))
        operands = {"x": taken, "size": sizes[(..., *[None] * (-1 - axis))]}
        terms = f"where(size > 0, x / {NUMPY_TYPES[source.dtype]}(size), 0)"
        call(ck.reduce, "sum", terms, axis, operands=operands, out=source)
    out.copy_(source)


def _resize_options(mode: str, x: Tensor, y: Tensor, options: Sequence[Any]) -> dict[str, Any]:
    """Declines a scale factor that is not the ratio of the sizes: PyTorch then samples where `ck.resize` does not."""
    align_corners, *scales = options if mode == "linear" else (False, *options)
    sizes = zip(scales, x.shape[2:], y.shape[2:], strict=True)
    require(align_corners or all(scale is None or scale * size == resized for scale, size, resized in sizes))
    return {"mode": mode, "align_corners": align_corners}


def _resize(mode: str, out: Tensor, x: Tensor, size: Sizes, *options: Any) -> None:
    call(ck.resize, x, tuple(size), **_resize_options(mode, x, out, options), out=out)


def _resize_backward(mode: str, out: Tensor, dy: Tensor, size: Sizes, shape: Sizes, *options: Any) -> None:
    call(ck.resize_backward, dy, tuple(shape), **_resize_options(mode, out, dy, options), out=out)


def _in_format_of_first(op: Op, *inputs: Any) -> Tensor:
    result = on_meta(op, *inputs)
    return blank(result.shape, result.dtype, memory_format(inputs[0]))


def _op(name: str) -> Op:
    return getattr(aten, name).default


for _rank in (2, 3):
    lowers(_op(f"max_pool{_rank}d_with_indices"))(partial(_max_pool, _rank))
    lowers(_op(f"max_pool{_rank}d_with_indices_backward"))(partial(_max_pool_backward, _rank))
    lowers(_op(f"avg_pool{_rank}d"))(partial(_avg_pool, _rank))
    lowers(_op(f"avg_pool{_rank}d_backward"))(partial(_avg_pool_backward, _rank))
    lowers(_op(f"_adaptive_avg_pool{_rank}d"))(partial(_adaptive_avg_pool, _rank, False))
    lowers(_op(f"_adaptive_avg_pool{_rank}d_backward"))(partial(_adaptive_avg_pool, _rank, True))
for _mode, _names in {
    "nearest": ("nearest1d", "nearest2d", "nearest3d"),
    "linear": ("linear1d", "bilinear2d", "trilinear3d"),
}.items():
    for _name in _names:
        _forward, _backward = _op(f"upsample_{_name}"), _op(f"upsample_{_name}_backward")
        lowers(_forward, results=partial(_in_format_of_first, _forward))(partial(_resize, _mode))
        lowers(_backward, results=partial(_in_format_of_first, _backward))(partial(_resize_backward, _mode))
