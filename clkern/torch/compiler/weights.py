"""Layers on weights that are packed once. The packed form lives with the weight's memory, and a write drops it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

import clkern as ck
from clkern.torch.aten.lowerings.table import call, per_axis
from clkern.torch.compiler.nodes import Node
from clkern.torch.core import current_recorder
from clkern.torch.runtime.memory import OFFSET_BITS, allocations

Sizes = Sequence[int]


def packed_weight(weight: Tensor, is_transposed: bool) -> Any:
    return _kept(weight, ck.pack_weight, is_transposed)


def packed_filter(weight: Tensor, groups: int) -> Any:
    return _kept(weight, ck.pack_filter, False, groups=groups)


def is_packer(node: Node) -> bool:
    return node.target in (packed_weight, packed_filter)


def linear(x: Tensor, weight: ck.PackedWeight | Tensor, bias: Tensor | None) -> Tensor:
    y = x.new_empty(len(x), weight.shape[0])
    call(ck.linear, x, weight, bias, out=y)
    return y


def convolution(x: Tensor, weight: ck.PackedFilter | Tensor, bias: Tensor | None, *options: Any) -> Tensor:
    """Its padding is a pair for each axis, and its result has its channels last."""
    stride, padding, dilation, groups, (outputs, _, *kernel) = options
    stride, dilation = per_axis(stride, len(kernel)), per_axis(dilation, len(kernel))
    axes = zip(x.shape[2:], kernel, stride, padding, dilation, strict=True)
    size = [(cells + sum(pad) - spacing * (taps - 1) - 1) // step + 1 for cells, taps, step, pad, spacing in axes]
    y = torch.empty(len(x), *size, outputs, dtype=x.dtype, device=x.device).movedim(-1, 1)
    call(ck.conv, x, weight, bias, stride, padding, dilation, groups, out=y)
    return y


def _kept(weight: Tensor, pack: Callable[..., Any], is_transposed: bool, **options: Any) -> Any:
    """The weight stays as it is where a write could go unseen: through an array, or between a graph's replays."""
    address = weight.data_ptr()
    allocation = allocations[address >> OFFSET_BITS]
    if allocation.events is not None or current_recorder():
        return weight.t() if is_transposed else weight
    key = address, weight.dtype, weight.shape, weight.stride(), is_transposed, *options.values()
    if key not in allocation.packed:
        allocation.packed[key] = call(pack, weight.t() if is_transposed else weight, **options)
    return allocation.packed[key]
