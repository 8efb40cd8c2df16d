"""Pools, interpolation and `grid_sample`, and their gradients."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

import clkern as ck
from clkern.torch.aten.lowerings.table import blank, call, lowers, on_meta, per_axis, require, sum_type
from clkern.torch.compat.private_api import Op, aten, memory_format, overloads
from clkern.torch.runtime.memory import NUMPY_TYPES

Sizes = Sequence[int]

# Output `i` of an adaptive pool from `n` cells to `m` covers the cells from floor(i * n / m) to ceil((i + 1) * n / m).
# With `n` and `m` swapped, these are the outputs that cover cell `i`, which is what the gradient needs.
_START, _END = "({i} * {n} // {m})", "((({i} + 1) * {n} + {m} - 1) // {m})"
# The mode of each operator, and whether it antialiases.
_RESIZES = {
    **{f"upsample_nearest{rank}d": ("nearest", False) for rank in (1, 2, 3)},
    **{f"upsample_{name}": ("linear", False) for name in ("linear1d", "bilinear2d", "trilinear3d")},
    "upsample_bicubic2d": ("cubic", False),
    "_upsample_bilinear2d_aa": ("linear", True),
    "_upsample_bicubic2d_aa": ("cubic", True),
    "_upsample_lanczos2d_aa": ("lanczos", True),
}
_GRID_MODES = dict(enumerate(("linear", "nearest", "cubic")))
_GRID_PADDINGS = dict(enumerate(("zeros", "border", "reflection")))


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


def _resize_options(mode: str, antialias: bool, options: Sequence[Any]) -> dict[str, Any]:
    align_corners, *scales = (False, *options) if mode == "nearest" else options
    factors = tuple(scale if scale and scale > 0 and not align_corners else None for scale in scales)
    return {"mode": mode, "align_corners": align_corners, "antialias": antialias, "scale_factor": factors}


def _resize(mode: str, antialias: bool, out: Tensor, x: Tensor, size: Sizes, *options: Any) -> None:
    call(ck.resize, x, tuple(size), **_resize_options(mode, antialias, options), out=out)


def _resize_backward(
    mode: str, antialias: bool, out: Tensor, dy: Tensor, _: Sizes, shape: Sizes, *options: Any
) -> None:
    call(ck.resize_backward, dy, tuple(shape), **_resize_options(mode, antialias, options), out=out)


def _sampling(x: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool) -> dict[str, Any]:
    require(x.dtype is grid.dtype and mode in _GRID_MODES and padding in _GRID_PADDINGS and (x.ndim, mode) != (5, 2))
    return {"mode": _GRID_MODES[mode], "padding": _GRID_PADDINGS[padding], "align_corners": align_corners}


def _samples(rank: int, x: Tensor, grid: Tensor, *options: Any) -> Tensor:
    require(x.ndim == grid.ndim == rank + 2 and (len(grid), grid.shape[-1]) == (len(x), rank) and all(x.shape[2:]))
    return blank((*x.shape[:2], *grid.shape[1:-1]), x.dtype)


def _grid_sample(out: Tensor, x: Tensor, grid: Tensor, *options: Any) -> None:
    call(ck.grid_sample, x, grid, **_sampling(x, grid, *options), out=out)


def _grid_gradients(dy: Tensor, x: Tensor, grid: Tensor, *options: Any) -> tuple[Tensor | None, Tensor]:
    return blank(x.shape, x.dtype) if options[-1][0] else None, blank(grid.shape, grid.dtype)


@lowers(aten.grid_sampler_2d_backward.default, aten.grid_sampler_3d_backward.default, results=_grid_gradients)
def _grid_sample_backward(outs: Any, dy: Tensor, x: Tensor, grid: Tensor, *options: Any) -> None:
    """PyTorch wants a tensor for the grid's gradient even where it has no use for it."""
    (dx, dgrid), sampling = outs, _sampling(x, grid, *options[:-1])
    if dx is not None:
        call(ck.grid_sample_backward_input, dy, grid, tuple(x.shape), **sampling, out=dx)
    if options[-1][1]:
        call(ck.grid_sample_backward_grid, dy, x, grid, **sampling, out=dgrid)
    else:
        dgrid.zero_()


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
    lowers(_op(f"grid_sampler_{_rank}d"), results=partial(_samples, _rank))(_grid_sample)
for _name, _how in _RESIZES.items():
    for _suffix, _fill in (("", _resize), ("_backward", _resize_backward)):
        if overloads(_name):  # older versions of PyTorch lack Lanczos
            _resizer = _op(_name + _suffix)
            lowers(_resizer, results=partial(_in_format_of_first, _resizer))(partial(_fill, *_how))
