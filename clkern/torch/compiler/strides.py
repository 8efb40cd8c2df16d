"""Restores the strides that PyTorch traced wherever they can be seen, after convolutions have put channels last."""

from __future__ import annotations

import operator
from collections.abc import Sequence

import torch
from torch import Tensor, fx

from clkern.torch.compat.private_api import NAME, aten, traced_order
from clkern.torch.compiler.nodes import Node, is_on_device, traced

_NEED_STRIDES = {aten.view.dtype, aten.view_copy.dtype, aten.view_as_complex.default, aten.sym_stride.int}


def restore_strides(graph: fx.Graph, visible_results: int | None) -> None:
    """For the first `visible_results`, the operators that address memory themselves, and whatever runs eagerly.

    A view is made again from its restored base, so that views of one base go on sharing memory.
    """
    restored: dict[Node, Node] = {}

    def restore(node: Node) -> Node:
        if node not in restored:
            restored[node] = _remade(node, restore(node.args[0])) if _is_view(node) else _restored_base(node)
        return restored[node]

    for node in [*graph.nodes]:
        if node.op == "output":
            results = node.args[0]
            visible = fx.map_arg(tuple(results[:visible_results]), restore)
            node.args = ((*visible, *results[len(visible) :]),)
        elif node.op == "call_function" and _sees_strides(node):
            node.args, node.kwargs = fx.map_arg((node.args, node.kwargs), restore)


def _sees_strides(node: Node) -> bool:
    return node.target in _NEED_STRIDES or "as_strided" in str(node.target) or not is_on_device(node)


def _is_view(node: Node) -> bool:
    is_part = node.target is operator.getitem and _is_view(node.args[0])  # as of a `split`
    # The gradient of a complex product also takes the conjugate of a plain number.
    return is_part or (getattr(node.target, "is_view", False) and isinstance(node.args[0], fx.Node))


def _remade(view: Node, base: Node) -> Node:
    if base is view.args[0]:
        return view
    with view.graph.inserting_after(view):
        return view.graph.node_copy(view, lambda used: base if used is view.args[0] else used)


def _restored_base(node: Node) -> Node:
    tensor = traced(node)
    is_ours = isinstance(tensor, Tensor) and tensor.device.type == NAME and node.target is not _in_order
    if not is_ours or node.meta.get("has_traced_strides") or (order := traced_order(tensor)) is None:
        return node
    with node.graph.inserting_after(node if node.op != "placeholder" else node.graph.find_nodes(op="placeholder")[-1]):
        restored = node.graph.call_function(_in_order, (node, order))
    restored.meta["val"] = tensor
    return restored


def _in_order(x: Tensor, order: Sequence[int]) -> Tensor:
    strides = torch.empty_permuted(x.shape, order, device="meta").stride()
    if all(n == 1 or a == b for n, a, b in zip(x.shape, x.stride(), strides, strict=True)):
        return x.as_strided(x.shape, strides)
    return x.new_empty_strided(x.shape, strides).copy_(x)
