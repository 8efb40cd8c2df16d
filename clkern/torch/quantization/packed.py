"""The operators on a packed weight. They take it as a tensor of its bytes, and its layout as JSON."""

from __future__ import annotations

import json
from collections.abc import Mapping
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

import clkern as ck
from clkern.torch.aten.lowerings.table import call, lowers, on_meta
from clkern.torch.compat.private_api import NAME, Op, define, own_library
from clkern.torch.core import PackedLayout, _from_codes, _to_codes, _weight_values, described_layout
from clkern.torch.runtime.checks import in_range
from clkern.torch.runtime.memory import NUMPY_TYPES, array_on, as_tensor, locate
from clkern.torch.runtime.pools import index_of, pools


def taken_apart(weight: ck.PackedWeight, device: torch.device) -> tuple[Tensor, str]:
    """A copy of its bytes as a tensor, and its layout as JSON. That has their `order`, as a tensor may be moved."""
    data = torch.empty(weight.nbytes, dtype=torch.int8, device=device)
    text = json.dumps({**weight._description(), "order": [weight._layout.lanes, weight._layout.panel]})
    ck.copy(weight._storage, out=put_together(data, text)._storage)
    return data, text


def put_together(data: Tensor, text: str, any_order: bool = False) -> ck.PackedWeight:
    """A PackedWeight on the same memory. One in the order of another device serves only to read its codes."""
    if data.device.type != NAME:
        raise RuntimeError(f"a quantized layer is on {data.device}; expected {NAME!r}")
    if not (any_order or suits(text, data.device)):
        raise RuntimeError(f"a quantized layer was packed for another device than {data.device}; move it with `to`")
    layout = _layout(text, data.device.index)
    lanes, panel = json.loads(text).get("order", (layout.lanes, layout.panel))
    layout = layout._replace(lanes=lanes, panel=panel)
    words = layout.storage("data")
    if (data.dtype, data.shape, data.stride(), data.storage_offset()) != (torch.int8, (4 * words.size,), (1,), 0):
        raise RuntimeError(f"a quantized layer's weight was replaced, by {data.dtype} of shape {tuple(data.shape)}")
    strides = (4 * layout.words, 4)[-words.ndim :]
    storage = array_on(locate(data)[0].buffer, 0, np.dtype(np.uint32), words.shape, strides, data.device)
    return ck.PackedWeight(storage, layout)


def pack(floats: Tensor, format: str | None = None, **options: Any) -> tuple[Tensor, str]:
    return taken_apart(call(ck.pack_weight, floats, format, **options), floats.device)


def is_rounded(text: str) -> bool:
    """False for a weight that is held as floats, as after a write to it."""
    return json.loads(text)["group_size"] is not None


def description(text: str) -> dict[str, Any]:
    """What of a layout is the same on every device."""
    return {name: value for name, value in json.loads(text).items() if name != "order"}


def to_parts(data: Tensor, text: str) -> dict[str, Tensor]:
    """Its codes and scales, or its floats, in the plain layout that is the same on every device."""
    data = on_device(data)
    weight = put_together(data, text, any_order=True)
    if not is_rounded(text):
        return {"values": as_tensor(_weight_values(weight, weight.format))}
    arrays = zip(("codes", "scales"), _to_codes(weight), strict=False)
    return {name: as_tensor(array) for name, array in arrays if array is not None}  # mxfp4's codes hold its scales


def from_parts(parts: Mapping[str, Tensor], text: str, device: torch.device) -> tuple[Tensor, str]:
    if not is_rounded(text):
        return pack(parts["values"].to(device))
    codes, scales = (parts[name].to(device) if name in parts else None for name in ("codes", "scales"))
    return taken_apart(call(partial(_from_codes, layout=_layout(text, index_of(device))), codes, scales), device)


def on_device(tensor: Tensor) -> Tensor:
    return tensor if tensor.device.type == NAME else tensor.to(NAME)


def byte_order(text: str, device: Any = None) -> tuple[int, int]:
    """All that a layout takes from a device."""
    layout = _layout(text, index_of(device))
    return layout.lanes, layout.panel


def suits(text: str, device: torch.device) -> bool:
    own = [*byte_order(text, device)]
    return json.loads(text).get("order", own) == own


@cache
def _layout(text: str, index: int) -> PackedLayout:
    return described_layout(pools[index].state.target.device, json.loads(text))


def _product(axis: int, x: Tensor, data: Tensor, layout: str, *others: Any) -> Tensor:
    shape = json.loads(layout)["shape"][-2:]
    if not x.ndim or x.shape[-1] != shape[1 - axis] or not x.is_floating_point():
        raise RuntimeError(f"the input is {x.dtype} {tuple(x.shape)}; expected floats, [..., {shape[1 - axis]}]")
    return x.new_empty(*x.shape[:-1], shape[axis])


def _routed_product(axis: int, x: Tensor, data: Tensor, layout: str, experts: Tensor, *others: Any) -> Tensor:
    return x.new_empty(*experts.shape, _product(axis, x, data, layout).shape[-1])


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
expert_linear = define(
    "packed_expert_linear(Tensor x, Tensor data, str layout, Tensor experts, str? activations) -> Tensor",
    lambda *inputs: _routed_product(0, *inputs),
)
expert_linear_backward = define(
    "packed_expert_linear_backward(Tensor dy, Tensor data, str layout, Tensor experts) -> Tensor",
    lambda *inputs: _routed_product(1, *inputs),
)
values = define(
    "packed_values(Tensor data, str layout, ScalarType dtype) -> Tensor",
    lambda data, layout, dtype: data.new_empty(json.loads(layout)["shape"], dtype=dtype),
)


@lowers(linear)
def _linear(out: Tensor, x: Tensor, data: Tensor, layout: str, bias: Any, latent: Any, activations: Any) -> None:
    activations = activations if is_rounded(layout) else None
    call(ck.linear, x, put_together(data, layout), bias, activations=activations, out=out)


@lowers(linear_backward)
def _linear_backward(out: Tensor, dy: Tensor, data: Tensor, layout: str) -> None:
    call(ck.linear_backward_input, dy, put_together(data, layout), out=out)


@lowers(expert_linear)
def _expert_linear(out: Tensor, x: Tensor, data: Tensor, layout: str, experts: Tensor, activations: Any) -> None:
    activations = activations if is_rounded(layout) else None
    call(ck.expert_linear, x, put_together(data, layout), experts, activations=activations, out=out)


@lowers(expert_linear_backward)
def _expert_linear_backward(out: Tensor, dy: Tensor, data: Tensor, layout: str, experts: Tensor) -> None:
    call(ck.expert_linear_backward_input, dy, put_together(data, layout), experts, out=out)


@lowers(values)
def _values(out: Tensor, data: Tensor, layout: str, dtype: torch.dtype) -> None:
    call(_weight_values, put_together(data, layout), NUMPY_TYPES[dtype].name, out=out)


def _are_rows(ids: Tensor, data: Tensor, layout: str, dtype: torch.dtype) -> bool:
    if not in_range(ids, 0, json.loads(layout)["shape"][0]):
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


def _save_routing(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, data, ctx.layout, experts, *_ = inputs
    ctx.shape = x.shape
    ctx.save_for_backward(data, experts)


def _routed_gradients(ctx: Any, dy: Tensor) -> tuple[Any, ...]:
    data, experts = ctx.saved_tensors
    return expert_linear_backward(dy, data, ctx.layout, experts).sum_to_size(ctx.shape), None, None, None, None


def _second_routed_gradients(ctx: Any, ddx: Tensor) -> tuple[Any, ...]:
    data, experts = ctx.saved_tensors
    return expert_linear(ddx, data, ctx.layout, experts, None), None, None, None


def _refuse(op: Op, *inputs: Any) -> None:
    """The kernel for the CPU. A bad call on the device falls back to it, and gets the meta kernel's error."""
    on_meta(op, *inputs)
    raise RuntimeError(f"a quantized layer runs only on {NAME!r}, with its weight as `quantize` left it")


def register() -> None:
    for op in (linear, linear_backward, embedding, expert_linear, expert_linear_backward, values):
        own_library.impl(op, partial(_refuse, op), "CPU")
    for op, gradients, save in [
        (linear, _gradients, _save),
        (linear_backward, _second_gradients, _save_backward),
        (expert_linear, _routed_gradients, _save_routing),
        (expert_linear_backward, _second_routed_gradients, _save_routing),
    ]:
        torch.library.register_autograd(op, gradients, setup_context=save, lib=own_library)
