"""Constant folding. What follows from a model's weights alone is computed once, and kept until one is written."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx

import clkern as ck
from clkern.torch.aten.schemas import named, tensors_in, written
from clkern.torch.compat.private_api import NAME, is_higher_order
from clkern.torch.compiler.nodes import Node, is_on_device, traced
from clkern.torch.core import current_arithmetic, current_recorder
from clkern.torch.runtime.memory import OFFSET_BITS, allocations
from clkern.torch.runtime.pools import pool

_LARGEST_BYTES = 4 << 20  # of one result; a larger one is computed in every call, to spare the memory
Run = Callable[[list[Any]], Any]


class _Kept(NamedTuple):
    key: list[Any]
    results: Sequence[Any]


class Folded:
    """Gives the folded values for a call's inputs. Each weight's memory holds them, so a write to any drops them."""

    def __init__(self, compute: Run, places: Sequence[int]) -> None:
        self._compute, self._places, self._name = compute, places, object()

    def __call__(self, inputs: Sequence[Any]) -> Sequence[Any]:
        weights = [inputs[place] for place in self._places]
        key: list[Any] = [(weight.data_ptr(), weight.dtype, weight.shape, weight.stride()) for weight in weights]
        holders = [allocations[each[0] >> OFFSET_BITS] for each in key]
        key.append(current_arithmetic())  # what was multiplied in half must not serve outside that block
        # A write through an array, or between a graph's replays, would go unseen.
        if current_recorder() or any(holder.events is not None for holder in holders):
            return self._compute(weights)
        kept = holders[0].packed.get(self._name)
        if not kept or kept.key != key or any(holder.packed.get(self._name) is not kept for holder in holders):
            kept = _Kept(key, self._compute(weights))
            for device in {result.device for result in tensors_in(kept.results)}:
                ck.synchronize(pool(device).queue)  # what comes of a bad index must raise, and not be kept
            for holder in holders:
                holder.packed[self._name] = kept
        return kept.results


def fold(graph: fx.Graph, constant_inputs: Sequence[int], compiled: Callable[[fx.Graph], Run]) -> Folded | None:
    """Takes the work on the inputs at `constant_inputs` out of `graph`, which gets its results as further inputs."""
    inputs = graph.find_nodes(op="placeholder")
    exposed = _storages(_exposed(graph))
    weights = {inputs[place] for place in constant_inputs if _is_steady(inputs[place], exposed)}
    # Constants that follow from no weight, as an `arange` does, have no memory to be kept with.
    constant, weighted = set(weights), set(weights)
    for node in graph.nodes:
        if _is_pure(node) and _is_steady(node, exposed) and constant.issuperset(node.all_input_nodes):
            constant.add(node)
            if weighted.intersection(node.all_input_nodes):
                weighted.add(node)

    # Views stay, since they cost nothing, and a weight that held a view of itself would never be freed.
    staying, results = set(graph.nodes) - constant, []
    for node in reversed(graph.nodes):
        if node in constant - weights and staying.intersection(node.users):
            if node in weighted and not _storages([node]) & _storages(node.all_input_nodes):
                results.append(node)
            else:
                staying.add(node)
    if not results:
        return None

    own, copies = fx.Graph(), dict[Node, Node]()
    for node in graph.nodes:
        if node in constant:
            copies[node] = own.node_copy(node, copies.__getitem__)
    own.output([copies[node] for node in results])
    own.eliminate_dead_code()
    for node in weights:
        if not copies[node].users:
            own.erase_node(copies.pop(node))
    with graph.inserting_before(inputs[-1].next):
        for node in results:
            node.replace_all_uses_with(graph.placeholder(f"folded_{node.name}"), propagate_meta=True)
    graph.eliminate_dead_code()
    return Folded(compiled(own), [place for place, node in enumerate(inputs) if node in copies])


def _exposed(graph: fx.Graph) -> Iterable[Node]:
    """The nodes that are written, or that the caller gets and may write."""
    yield from graph.output_node().all_input_nodes
    for node in graph.nodes:
        if hasattr(node.target, "namespace") and not is_higher_order(node.target):
            arguments = named(node.target, node.args, node.kwargs)
            yield from (arguments[name] for name in written(node.target) if isinstance(arguments[name], fx.Node))


def _storages(nodes: Iterable[Node]) -> set[torch.UntypedStorage]:
    return {tensor.untyped_storage() for tensor in tensors_in([*map(traced, nodes)]) if tensor.device.type == NAME}


def _is_pure(node: Node) -> bool:
    if node.target is operator.getitem:
        return True
    is_aten = getattr(node.target, "namespace", "") == "aten"
    return is_aten and not node.is_impure() and torch.Tag.nondeterministic_seeded not in node.target.tags


def _is_steady(node: Node, exposed: set[torch.UntypedStorage]) -> bool:
    """Whether it gives tensors of the device whose sizes are fixed, and that nobody else writes."""
    tensors = tensors_in(traced(node))
    is_fixed = all(type(tensor.numel()) is int and tensor.numel() for tensor in tensors)
    if not (tensors and is_fixed and is_on_device(node)) or exposed & _storages([node]):
        return False
    is_new = node.op == "call_function" and not _storages([node]) & _storages(node.all_input_nodes)
    return not is_new or sum(tensor.nbytes for tensor in tensors) <= _LARGEST_BYTES
