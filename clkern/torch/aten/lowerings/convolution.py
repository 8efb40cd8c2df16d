"""Convolution, plain and transposed, and its gradients."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import clkern as ck
from clkern.torch.aten.lowerings.table import blank, call, lowers, on_meta, per_axis, require_one_type
from clkern.torch.compat.private_api import aten, memory_format

Sizes = Sequence[int]


def _format(x: Tensor, weight: Tensor) -> torch.memory_format:
    """Channels come last in the results if they do in either argument."""
    return memory_format(weight) if memory_format(x) is torch.contiguous_format else memory_format(x)


def _geometry(x: Tensor, stride: Sizes, padding: Sizes, dilation: Sizes, groups: int) -> dict[str, Any]:
    sizes = {"stride": stride, "padding": padding, "dilation": dilation}
    return {name: per_axis(values, x.ndim - 2) for name, values in sizes.items()} | {"groups": groups}


def _result(x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
    require_one_type(x, weight, bias)
    return blank(on_meta(aten.convolution.default, x, weight, bias, *options).shape, x.dtype, _format(x, weight))


@lowers(aten.convolution.default, results=_result)
def _convolution(out: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> None:
    stride, padding, dilation, transposed, output_padding, groups = options
    geometry = _geometry(x, stride, padding, dilation, groups)
    if transposed:
        geometry["output_padding"] = per_axis(output_padding, x.ndim - 2)
    call(ck.conv_transpose if transposed else ck.conv, x, weight, bias, **geometry, out=out)


def _gradients(dy: Tensor, x: Tensor, weight: Tensor, *options: Any) -> list[Tensor | None]:
    require_one_type(dy, x, weight)
    results = [blank(tensor.shape, x.dtype, _format(x, weight)) for tensor in (x, weight)]
    results.append(blank(dy.shape[1:2], x.dtype))
    return [result if is_wanted else None for result, is_wanted in zip(results, options[-1], strict=True)]


@lowers(aten.convolution_backward.default, results=_gradients)
def _convolution_backward(outs: Any, dy: Tensor, x: Tensor, weight: Tensor, *options: Any) -> None:
    (dx, dweight, dbias), (_, stride, padding, dilation, transposed, _, groups, _) = outs, options
    geometry = _geometry(x, stride, padding, dilation, groups)
    if dx is not None and transposed:
        call(ck.conv, dy, weight, **geometry, out=dx)
    elif dx is not None:
        call(ck.conv_backward_input, dy, weight, tuple(x.shape), **geometry, out=dx)
    if dweight is not None:
        small, large = (x, dy) if transposed else (dy, x)
        call(ck.conv_backward_weight, small, large, tuple(weight.shape), **geometry, out=dweight)
    if dbias is not None:
        call(ck.reduce, "sum", dy, (0, *range(2, dy.ndim)), out=dbias)
