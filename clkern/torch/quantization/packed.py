"""The operators on a packed weight. They take it as a tensor of its bytes, and its layout as JSON."""

from __future__ import annotations

import json
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

import clkern as ck
from clkern.torch.aten.lowerings.table import call, lowers, on_meta
from clkern.torch.compat.private_api import NAME, Op, define, own_library
from clkern.torch.core import PackedLayout, _from_codes, _to_codes, described_layout
from clkern.torch.runtime.checks import in_range
from clkern.torch.runtime.memory import array_of, array_on, as_tensor, locate
from clkern.torch.runtime.pools import pool


def taken_apart(weight: ck.PackedWeight) -> tuple[Tensor, str]:
    """A copy of its bytes as a tensor, and its layout as JSON."""
    data = torch.empty(weight.nbytes, dtype=torch.int8, device=NAME)
    text = json.dumps(weight._description())
    ck.copy(weight._storage, out=put_together(data, text)._storage)
    return data, text


def put_together(data: Tensor, text: str) -> ck.PackedWeight:
    """A PackedWeight on the same memory."""
    layout = _layout(text)
    if data.device.type != NAME:
        raise RuntimeError(f"a quantized layer is on {data.device}; expected {NAME!r}")
    if (data.dtype, data.shape, data.stride(), data.storage_offset()) != (torch.int8, (4 * layout.words,), (1,), 0):
        raise RuntimeError(f"a quantized layer's weight was replaced, by {data.dtype} of shape {tuple(data.shape)}")
    return ck.PackedWeight(array_on(locate(data)[0].buffer, 0, np.dtype(np.uint32), (layout.words,), (4,)), layout)


def to_codes(data: Tensor, text: str) -> dict[str, Tensor]:
    """Its codes and scales, in the plain layout that is the same on every device."""
    codes, scales, *_ = _to_codes(put_together(data.to(NAME), text))
    return {"codes": as_tensor(codes), "scales": as_tensor(scales)}


def from_codes(codes: Tensor, scales: Tensor, text: str) -> Tensor:
    codes, scales = codes.to(NAME), scales.to(NAME)
    return taken_apart(_from_codes(array_of(codes), array_of(scales), _layout(text)))[0]


def byte_order(text: str) -> tuple[int, int]:
    """All that a layout takes from the device."""
    return _layout(text).lanes, _layout(text).panel


@cache
def _layout(text: str) -> PackedLayout:
    return described_layout(pool().state.target.device, json.loads(text))


def _product(axis: int, x: Tensor, data: Tensor, layout: str, *others: Any) -> Tensor:
    shape = json.loads(layout)["shape"]
    if not x.ndim or x.shape[-1] != shape[1 - axis] or not x.is_floating_point():
        raise RuntimeError(f"the input is {x.dtype} {tuple(x.shape)}; expected floats, [..., {shape[1 - axis]}]")
    return x.new_empty(*x.shape[:-1], shape[axis])


linear = define(
    "packed_linear(Tensor x, Tensor data, str layout, Tensor? bias, Tensor? latent, str? activations) -> Tensor",
    lambda *inputs: _product(0, *inputs),
)
linear_backward = define(
    "packed_linear_backward(Tensor dy, Tensor data, str layout) -> Tensor", lambda *inputs: _product(1, *inputs)
)
embedding = define(
    "packed_embedding(Tensor ids, Tensor data, str layout, ScalarType dtype) -> Tensor",
    lambda ids, data, layout, dtype: ids.new_empty(*ids.shape, json.loads(layout)["shape"][1], dtype=dtype),
)


@lowers(linear)
def _linear(out: Tensor, x: Tensor, data: Tensor, layout: str, bias: Any, latent: Any, activations: Any) -> None:
    call(ck.linear, x, put_together(data, layout), bias, activations=activations, out=out)


@lowers(linear_backward)
def _linear_backward(out: Tensor, dy: Tensor, data: Tensor, layout: str) -> None:
    call(ck.linear_backward_input, dy, put_together(data, layout), out=out)


def _are_rows(ids: Tensor, data: Tensor, layout: str, dtype: torch.dtype) -> bool:
    if not in_range(ids, 0, _layout(layout).n):
        raise IndexError("index out of range in self")
    return True


@lowers(embedding, check=_are_rows)
def _embedding(out: Tensor, ids: Tensor, data: Tensor, layout: str, dtype: torch.dtype) -> None:
    call(ck.embedding, put_together(data, layout), ids, out_of_range="ignore", out=out)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, data, ctx.layout, *_ = inputs
    ctx.needs = [isinstance(value, Tensor) and value.requires_grad for value in inputs]
    ctx.save_for_backward(x if ctx.needs[4] else None, data)


def _gradients(ctx: Any, dy: Tensor) -> tuple[Any, ...]:
    """The straight-through estimator: the latent weight gets the gradient that the rounded one would."""
    (x, data), rows = ctx.saved_tensors, dy.reshape(-1, dy.shape[-1])
    dx = linear_backward(dy, data, ctx.layout) if ctx.needs[0] else None
    dbias = rows.sum(0) if ctx.needs[3] else None
    dlatent = rows.t() @ x.reshape(-1, x.shape[-1]) if ctx.needs[4] else None
    return dx, None, None, dbias, dlatent, None


def _save_backward(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.layout = inputs[2]
    ctx.save_for_backward(inputs[1])


def _second_gradients(ctx: Any, ddx: Tensor) -> tuple[Any, ...]:
    return linear(ddx, *ctx.saved_tensors, ctx.layout, None, None, None), None, None


def _refuse(op: Op, *inputs: Any) -> None:
    """The kernel for the CPU. A bad call on the device falls back to it, and gets the meta kernel's error."""
    on_meta(op, *inputs)
    raise RuntimeError(f"a quantized layer runs only on {NAME!r}, with its weight as `quantize` left it")


def register() -> None:
    for op in (linear, linear_backward, embedding):
        own_library.impl(op, partial(_refuse, op), "CPU")
    torch.library.register_autograd(linear, _gradients, setup_context=_save, lib=own_library)
    torch.library.register_autograd(linear_backward, _second_gradients, setup_context=_save_backward, lib=own_library)
