"""Operators that run as other operators: PyTorch's own decompositions, and a few that it lacks."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pyopencl as cl
import torch
from torch import Tensor

from clkern import ClkernError
from clkern.torch.aten import ctc
from clkern.torch.aten.indexed_writes import IN_PLACE, without_masks
from clkern.torch.aten.lowerings.experts import products_of_runs
from clkern.torch.aten.lowerings.table import Declined, Function, require
from clkern.torch.aten.schemas import written
from clkern.torch.compat.private_api import Op, aten, is_composite, overloads, pytorchs_decomposition
from clkern.torch.runtime.checks import all_hold, in_range

_PYTORCHS = """
    _addmm_activation _fused_rms_norm_backward _prelu_kernel_backward _upsample_nearest_exact1d
    _upsample_nearest_exact2d _upsample_nearest_exact3d addr aminmax binary_cross_entropy_backward channel_shuffle
    col2im count_nonzero embedding_dense_backward glu glu_backward huber_loss huber_loss_backward im2col
    isin linalg_cross log_sigmoid_backward log_sigmoid_forward logit_backward mse_loss
    mse_loss_backward multi_margin_loss mvlgamma nansum nll_loss2d_backward nll_loss2d_forward nll_loss_backward
    nll_loss_forward pixel_shuffle pixel_unshuffle renorm roll smooth_l1_loss smooth_l1_loss_backward trace
    unfold_backward upsample_bicubic2d upsample_bilinear2d upsample_linear1d upsample_nearest1d upsample_nearest2d
    upsample_nearest3d upsample_trilinear3d"""
_KEEP_STRIDES = (aten._index_put_impl.default, aten.put.default, aten.index_fill.int_Scalar, aten.index_fill.int_Tensor)

DECOMPOSITIONS: dict[Op, Function] = {
    op: decomposition
    for name in _PYTORCHS.split()
    for op in overloads(name)
    if not (written(op) or is_composite(op)) and (decomposition := pytorchs_decomposition(op))
}


def decomposed(decomposition: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Declines a call that it cannot serve, so that the CPU runs it or raises PyTorch's error. A fault is raised."""
    try:
        return decomposition(*args, **kwargs)
    except (Declined, ClkernError, cl.Error, MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        raise Declined(f"its decomposition raised {error!r}") from error


def _on_a_copy(write: Function, memory_format: torch.memory_format) -> Function:
    def functional(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        write(x := x.clone(memory_format=memory_format), *args, **kwargs)
        return x

    return functional


DECOMPOSITIONS |= ctc.DECOMPOSITIONS
DECOMPOSITIONS |= {
    op: _on_a_copy(write, torch.preserve_format if op in _KEEP_STRIDES else torch.contiguous_format)
    for op, write in IN_PLACE.items()
}


def _decomposes(*ops: Op) -> Callable[[Function], Function]:
    def add(function: Function) -> Function:
        DECOMPOSITIONS.update(dict.fromkeys(ops, function))
        return function

    return add


# Results whose size depends on the elements


@_decomposes(aten.nonzero.default)
def _nonzero(x: Tensor) -> Tensor:
    is_set = (x != 0).flatten()
    ranks = is_set.cumsum(0)
    count = int(ranks[-1]) if x.numel() else 0
    places = torch.searchsorted(ranks, torch.arange(1, count + 1, device=x.device))
    coordinates = places.new_empty(x.ndim, count)
    for axis in reversed(range(x.ndim if count else 0)):
        coordinates[axis] = places % x.shape[axis] if axis else places
        places = places // x.shape[axis] if axis else places
    return coordinates.t()


@_decomposes(aten.index.Tensor)
def _index_by_mask(x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    return aten.index(x, without_masks(x, indices))


@_decomposes(aten.take.default)
def _take(x: Tensor, index: Tensor) -> Tensor:
    """Flattening a view copies it, so a few elements of a large one are found by their coordinates."""
    require(index.dtype is torch.int64)
    if x.is_contiguous() or x.numel() <= 16 * index.numel():
        return x.flatten()[index.flatten()].view(index.shape)
    require(in_range(index, -x.numel(), x.numel()))
    places = index.flatten()
    coordinates = [places // math.prod(x.shape[axis + 1 :]) % size for axis, size in enumerate(x.shape)]
    return x[tuple(coordinates)].view(index.shape)


@_decomposes(aten.masked_select.default)
def _masked_select(x: Tensor, mask: Tensor) -> Tensor:
    require(mask.dtype is torch.bool)
    x, mask = torch.broadcast_tensors(x, mask)
    return x.flatten()[mask.flatten()]


@_decomposes(aten.masked_scatter.default)
def _masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    require(mask.dtype is torch.bool and x.dtype is source.dtype)
    x, mask = torch.broadcast_tensors(x, mask)
    places = (mask.flatten().cumsum(0) - 1).clamp_min(0)
    return torch.where(mask, source.take(places).view(x.shape), x).contiguous()


@_decomposes(aten.repeat_interleave.Tensor)
def _repeat_interleave(repeats: Tensor, *, output_size: int | None = None) -> Tensor:
    require(repeats.ndim == 1 and in_range(repeats, 0, 2**62))
    ends = repeats.cumsum(0)
    total = int(ends[-1]) if len(ends) else 0
    require(output_size in (None, total))
    return torch.searchsorted(ends, torch.arange(total, device=ends.device), right=True).to(repeats.dtype)


@_decomposes(aten.bincount.default)
def _bincount(x: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    require(x.ndim == 1 and minlength >= 0)
    require(weights is None or (weights.shape == x.shape and weights.dtype in (torch.float32, torch.float64)))
    weights = torch.ones_like(x, dtype=torch.int64) if weights is None else weights
    return weights.new_zeros(max(minlength, int(x.max()) + 1)).scatter_add_(0, x, weights)


@_decomposes(aten.histc.default)
def _histogram(x: Tensor, bins: int = 100, low: float = 0, high: float = 0) -> Tensor:
    """It takes integers, as on CUDA. Mixture-of-experts layers count each expert's tokens with it."""
    if low == high and x.numel():
        low, high = x.min().item(), x.max().item()
    require(bins > 0 and -math.inf < low < high < math.inf and x.dtype is not torch.bool)
    values = x.flatten() if x.is_floating_point() else x.flatten().long()
    is_inside = (values >= low) & (values <= high)
    scaled = (values.masked_fill(~is_inside, low) - low) * bins
    places = (scaled / (high - low)).long() if scaled.is_floating_point() else scaled // (high - low)
    return places.new_zeros(bins).scatter_add_(0, places.clamp(0, bins - 1), is_inside.long()).to(x.dtype)


def _runs(line: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The value of each run of equal elements, the run of each element, and the runs' lengths."""
    is_first = torch.ones_like(line, dtype=torch.bool)
    is_first[1:] = line[1:] != line[:-1]
    starts = is_first.nonzero()[:, 0]
    return line[starts], is_first.cumsum(0) - 1, starts.diff(append=starts.new_full((1,), len(line)))


@_decomposes(aten.unique_consecutive.default)
def _unique_consecutive(x: Tensor, inverse: bool = False, counts: bool = False, dim: int | None = None) -> Any:
    require(dim is None)
    values, runs, lengths = _runs(x.flatten())
    return values, runs.view(x.shape) if inverse else runs.new_empty(0), lengths if counts else runs.new_empty(0)


@_decomposes(aten._unique2.default)
def _unique(x: Tensor, is_sorted: bool = True, inverse: bool = False, counts: bool = False) -> Any:
    ordered, order = x.flatten().sort()
    values, runs, lengths = _unique_consecutive(ordered, inverse, counts)
    return values, runs.scatter(0, order, runs).view(x.shape) if inverse else runs, lengths


@_decomposes(aten.equal.default)
def _equal(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and bool((a == b).all())


# Order


@_decomposes(aten.bucketize.Tensor)
def _bucketize(x: Tensor, boundaries: Tensor, **options: bool) -> Tensor:
    require(boundaries.ndim == 1)
    return torch.searchsorted(boundaries, x, **options)


def _ranked(x: Tensor, ranks: Tensor, dim: int, keepdim: bool) -> tuple[Tensor, ...]:
    """The values and indices at `ranks` in the order along `dim`."""
    kept = (part.gather(dim, ranks) for part in x.sort(dim=dim, stable=True))
    return tuple(part if keepdim else part.squeeze(dim) for part in kept)


@_decomposes(aten.kthvalue.default)
def _kth_value(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, ...]:
    shape = x.narrow(dim, 0, 1).shape if x.ndim else ()
    return _ranked(x, x.new_full(shape, k - 1, dtype=torch.int64), dim, keepdim)


@_decomposes(aten.median.dim)
def _medians(x: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, ...]:
    numbers, length = (x == x).sum(dim, keepdim=True), x.shape[dim] if x.ndim else 1
    return _ranked(x, numbers.masked_fill(numbers == length, (length - 1) // 2), dim, keepdim)  # or the first NaN


@_decomposes(aten.nanmedian.dim)
def _medians_of_numbers(x: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, ...]:
    return _ranked(x, ((x == x).sum(dim, keepdim=True) - 1).clamp_min(0) // 2, dim, keepdim)


# Other spellings of lowered operators


@_decomposes(aten.adaptive_max_pool2d.default, aten.adaptive_max_pool3d.default)
def _adaptive_max_pool(x: Tensor, size: list[int]) -> Any:
    sizes = list(zip(x.shape[-len(size) :], size, strict=True))
    require(not any(cells % windows for cells, windows in sizes))
    return getattr(aten, f"max_pool{len(size)}d_with_indices")(x, [cells // windows for cells, windows in sizes])


def _unpool(rank: int, y: Tensor, indices: Tensor, size: Sequence[int], accumulate: bool = False) -> Tensor:
    require(y.shape == indices.shape and y.ndim - rank in (1, 2) and len(size) == rank and y.numel())
    x = y.new_zeros(*y.shape[:-rank], *size)
    scatter = Tensor.scatter_add_ if accumulate else Tensor.scatter_
    scatter(x.flatten(-rank), -1, indices.flatten(-rank), y.flatten(-rank))
    return x


@_decomposes(aten.addbmm.default)
def _add_summed_products(bias: Tensor, a: Tensor, b: Tensor, **factors: Any) -> Tensor:
    require(a.ndim == b.ndim == 3 and len(a) == len(b))
    return torch.addmm(bias, a.transpose(0, 1).flatten(1), b.flatten(0, 1), **factors)


@_decomposes(aten.norm.ScalarOpt_dim, aten.norm.ScalarOpt_dim_dtype)
def _norm(x: Tensor, p: float | None, dim: list[int], keepdim: bool = False, dtype: Any = None) -> Tensor:
    return torch.linalg.vector_norm(x, 2 if p is None else p, dim or None, keepdim, dtype=dtype)


@_decomposes(aten.binary_cross_entropy.default)
def _binary_cross_entropy(p: Tensor, target: Tensor, *others: Any) -> Tensor:
    for tensor in p, target:
        require(all_hold((tensor >= 0) & (tensor <= 1), "an input or target of binary_cross_entropy is outside [0, 1]"))
    return pytorchs_decomposition(aten.binary_cross_entropy.default)(p, target, *others)


@_decomposes(aten._weight_norm_interface.default)
def _weight_norm(v: Tensor, g: Tensor, dim: int = 0) -> tuple[Tensor, Tensor]:
    norms = torch.norm_except_dim(v.to(torch.promote_types(v.dtype, torch.float32)), 2, dim)
    return (v * (g / norms)).to(v.dtype), norms


@_decomposes(aten._nested_tensor_from_mask_left_aligned.default)
def _is_left_aligned(x: Tensor, mask: Tensor) -> bool:
    """nn.TransformerEncoder asks this before it finds that the device has no nested tensors."""
    return not (mask[:, 1:] > mask[:, :-1]).any()


DECOMPOSITIONS |= {
    aten.adaptive_max_pool2d_backward.default: lambda dy, x, indices: _unpool(2, dy, indices, x.shape[-2:], True),
    aten.adaptive_max_pool3d_backward.default: lambda dy, x, indices: _unpool(3, dy, indices, x.shape[-3:], True),
    aten.max_unpool2d.default: lambda y, indices, size: _unpool(2, y, indices, size),
    aten.max_unpool3d.default: lambda y, indices, size, stride, padding: _unpool(3, y, indices, size),
    aten.narrow_copy.default: lambda x, *run: x.narrow(*run).clone(memory_format=torch.contiguous_format),
    aten._unique.default: lambda *args: _unique(*args)[:2],
    aten.median.default: lambda x: x.flatten().median(0).values,
    aten.nanmedian.default: lambda x: x.flatten().nanmedian(0).values,
    aten._grouped_mm.default: products_of_runs,
    aten._convolution.default: lambda *args: aten.convolution(*args[:9]),
    aten._native_batch_norm_legit.default: aten.native_batch_norm,
    aten._native_batch_norm_legit.no_stats: lambda x, weight, bias, *options: aten.native_batch_norm(
        x, weight, bias, None, None, *options
    ),
    aten._weight_norm_interface_backward.default: aten._weight_norm_differentiable_backward,
}
