"""The few changes to a traced graph that only a view of the whole allows. Fusion is left to clkern's graphs."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx

import clkern as ck
from clkern.torch.aten.lowerings.images import max_pool_options
from clkern.torch.aten.lowerings.table import call, on_meta, per_axis, sum_type
from clkern.torch.aten.schemas import named
from clkern.torch.aten.tensors import is_computed
from clkern.torch.compat.private_api import NAME, aten, memory_format, traced_sizes
from clkern.torch.compiler import weights
from clkern.torch.compiler.nodes import Node, is_on_device, traced
from clkern.torch.compiler.strides import restore_strides

own = torch.ops.clkern
_VIEWS = (aten.view.default, aten._unsafe_view.default)
_PUTS = {aten.index_put.default, aten.index_copy.default}


def _frozen_batch_norm(x: Tensor, weight: Any, bias: Any, mean: Tensor, var: Tensor, _: float, eps: float) -> Any:
    """As a scale and a shift, which then join the epilogue of the layer before."""
    if x.device.type != NAME:
        return NotImplemented
    dtype, shape = sum_type(x.dtype), (-1, *[1] * (x.ndim - 2))
    scale = (var.to(dtype) + eps).rsqrt()
    scale = scale if weight is None else scale * weight
    shift = -mean * scale if bias is None else bias - mean * scale
    y = torch.addcmul(shift.view(shape), x, scale.view(shape)).to(x.dtype)
    return y, x.new_empty(0, dtype=dtype), x.new_empty(0, dtype=dtype)


DECOMPOSITIONS = {aten._native_batch_norm_legit_no_training.default: _frozen_batch_norm}


def rewrite(graph: fx.Graph, constant_inputs: Sequence[int], visible_results: int | None) -> None:
    """Inputs at the places `constant_inputs` seldom change. Results past `visible_results` may have any strides.

    That count is None for a backward graph, whose inputs are such results.
    """
    inputs = graph.find_nodes(op="placeholder")
    constants = {inputs[place] for place in constant_inputs}
    for node in inputs:
        node.meta["has_traced_strides"] = visible_results is not None
    for node in [node for node in graph.nodes if node.op == "call_function" and is_on_device(node)]:
        if node.target in _VIEWS:
            node.target = aten.reshape.default  # a view wherever the true strides allow one
        elif node.target in (aten.mm.default, aten.addmm.default):
            _pack_weight(node, constants)
        elif node.target is aten.convolution.default:
            _put_channels_last(node, constants)
        elif node.target is aten.max_pool2d_with_indices.default:
            _drop_indices(node)
        elif node.target is own.attention.default:
            _share_heads(node)
        elif node.target is aten.copy_.default:
            _put_in_place(node)
    if visible_results is None or any(node.target in (_channels_last, weights.convolution) for node in graph.nodes):
        restore_strides(graph, visible_results)
    graph.eliminate_dead_code()


def _inserted(before: Node, function: Callable[..., Any], *args: Any) -> Node:
    with before.graph.inserting_before(before):
        return before.graph.call_function(function, args)


def _become(node: Node, function: Callable[..., Any], *args: Any) -> None:
    node.target, node.args, node.kwargs = function, args, {}


def _suits(*nodes: Node | None) -> bool:
    """Whether they are of one float type that the device computes in, and none is empty."""
    tensors = [traced(node) for node in nodes if node is not None]
    dtype = tensors[0].dtype
    is_alike = all(tensor.dtype == dtype for tensor in tensors)
    is_empty = any(0 in traced_sizes(tensor.shape) for tensor in tensors)
    return dtype.is_floating_point and is_alike and not is_empty and is_computed(dtype, tensors[0].device)


def _pack_weight(node: Node, constants: set[Node]) -> None:
    *bias, x, matrix = node.args
    is_transposed = matrix.target is not aten.t.default
    weight = matrix if is_transposed else matrix.args[0]
    has_plain_bias = not bias or traced_sizes(traced(bias[0]).shape) == traced_sizes(traced(matrix).shape[1:])
    if weight in constants and has_plain_bias and not node.kwargs and _suits(x, weight, *bias):
        packed = _inserted(node, weights.packed_weight, weight, is_transposed)
        _become(node, weights.linear, x, packed, bias[0] if bias else None)


def _put_channels_last(node: Node, constants: set[Node]) -> None:
    x, weight, bias, stride, padding, dilation, is_transposed, _, groups = node.args
    if not _suits(x, weight, bias) or traced(x).ndim != traced(weight).ndim:
        return
    shape = traced(weight).shape
    if weight in constants and not is_transposed and all(type(size) is int for size in (*shape, groups)):
        packed = _inserted(node, weights.packed_filter, weight, groups)
        x, pairs = _with_outer_padding(x, per_axis(padding, len(shape) - 2))
        _become(node, weights.convolution, x, packed, bias, stride, pairs, dilation, groups, tuple(shape))
    elif len(shape) == 4:
        node.update_arg(0, _inserted(node, _channels_last, x))


def _with_outer_padding(x: Node, padding: Sequence[Any]) -> tuple[Node, list[tuple[Any, Any]]]:
    """A convolution's input, and its padding before and after each axis, which takes in an `F.pad` with zeros."""
    outer = [0] * 2 * len(padding)  # from the last axis back, as PyTorch lists it
    if x.target is aten.constant_pad_nd.default:
        inner, widths, value = named(x.target, x.args, x.kwargs).values()
        is_plain = all(type(width) is int and width >= 0 for width in (*widths, *padding))
        if is_plain and value == 0 and len(widths) <= len(outer) and _suits(inner):
            x, outer[: len(widths)] = inner, widths
    pairs = reversed([*zip(outer[::2], outer[1::2], strict=True)])
    # The convolution's own padding may be a symbol's node, to which not even 0 can be added.
    return x, [(own + a, own + b) if a or b else (own, own) for own, (a, b) in zip(padding, pairs, strict=True)]


def _channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last)


def _drop_indices(node: Node) -> None:
    are_unused = all(user.target is operator.getitem and (user.args[1] == 0 or not user.users) for user in node.users)
    if are_unused and _suits(node.args[0]) and traced(node.args[0]).ndim == 4:
        _become(node, _max_pool, *named(node.target, node.args, node.kwargs).values())


def _max_pool(x: Tensor, *options: Any) -> tuple[Tensor, None]:
    shape = on_meta(aten.max_pool2d_with_indices.default, x, *options)[0].shape
    y = torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=memory_format(x))
    call(ck.max_pool, x, **max_pool_options(2, *options), out=y)
    return y, None


def _share_heads(node: Node) -> None:
    """Transformers copies each head of the keys and values for every query head that shares it."""
    k, v = (_unrepeated(node.args[place]) for place in (1, 2))
    if k and v and traced_sizes(traced(k).shape[:-1]) == traced_sizes(traced(v).shape[:-1]):
        node.args = (node.args[0], k, v, *node.args[3:])


def _unrepeated(node: Node) -> Node | None:
    """`x`, if `node` is `x[:, :, None].expand(B, H, n, S, D).reshape(B, H * n, S, D)`."""
    steps = [node]
    for target in (aten.reshape.default, aten.clone.default, aten.expand.default, aten.unsqueeze.default):
        if steps[-1].target is not target:
            return None
        steps.append(steps[-1].args[0])
    joined, _, expanded, widened, x = (traced_sizes(traced(step).shape) for step in steps)
    if len(x) != 4 or len(expanded) != 5 or steps[3].args[1] != 2:
        return None
    is_repeat = (*expanded[:2], 1, *expanded[3:]) == widened and joined == (x[0], x[1] * expanded[2], *x[2:])
    return steps[-1] if is_repeat else None


def _put_in_place(copy: Node) -> None:
    """An input that is written at some indices, as a cache is, comes traced as a changed copy that is copied back."""
    target, put = copy.args[:2]
    if put.target not in _PUTS or put.args[0] is not target or put.all_input_nodes.count(target) != 1:
        return
    if set(target.users) != {put, copy} or _reaches_a_result(put, copy):
        return
    if put.target is aten.index_copy.default:
        _, dim, index, source = put.args
        if not traced(index).ndim == 1 <= traced(source).ndim:
            return
        _become(put, aten.index_put_.default, target, [None] * (dim % traced(target).ndim) + [index], source)
    else:
        put.target = aten.index_put_.default
    copy.replace_all_uses_with(put)
    copy.graph.erase_node(copy)


def _reaches_a_result(node: Node, but: Node) -> bool:
    """Whether a result may be a view of it, which a later write to the input would then change."""
    users = [user for user in node.users if user is not but]
    views = (user for user in users if getattr(user.target, "is_view", False) or user.target is operator.getitem)
    return any(user.op == "output" for user in users) or any(_reaches_a_result(view, but) for view in views)
