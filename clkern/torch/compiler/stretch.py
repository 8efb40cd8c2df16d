"""A run of operators that one graph replays, on the tensors of each call and into new ones."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

import clkern as ck
from clkern.calls.packed import Packed
from clkern.graphs.rebinding import Rebindable
from clkern.runtime.bounded import BoundedCache
from clkern.torch.aten.random import drawn_seed
from clkern.torch.aten.schemas import mapped, tensors_in
from clkern.torch.compat.private_api import tensor_on
from clkern.torch.compiler.nodes import Node, Values, evaluate
from clkern.torch.runtime.memory import OFFSET_BITS, OFFSET_MASK, Allocation, allocations, new_storage, pool, recorder
from clkern.torch.runtime.replaying import Needs, Unrecordable, gathering_needs

MAX_GRAPHS = 16  # for each stretch
_MAX_SEEN = 256


class Stopped(Exception):
    """A stretch has run up to `node`, which no graph can record."""

    def __init__(self, node: Node) -> None:
        self.node = node


class _Inputs(NamedTuple):
    key: Hashable  # all that a graph of them depends on
    tensors: list[Tensor]
    allocations: list[Allocation]  # of each tensor
    buffers: list[Any]  # of each tensor, and then of each packed weight


class _View(NamedTuple):
    """A result, without its memory."""

    storage: int  # those of the input tensors come first, then the new ones
    dtype: torch.dtype
    shape: Sequence[int]
    strides: Sequence[int]
    offset: int


class Stretch:
    def __init__(self, nodes: Sequence[Node], last_uses: Mapping[Node, Node]) -> None:
        own = set(nodes)
        self.nodes = nodes
        self.graphs: BoundedCache[Hashable, _Recording] = BoundedCache(MAX_GRAPHS)
        self._last_uses = last_uses
        self._inputs = [*{used: None for node in nodes for used in node.all_input_nodes if used not in own}]
        self._outputs = [node for node in nodes if last_uses.get(node, node) not in own]
        self._dropped = [node for node in self._inputs if last_uses[node] in own]
        self._seen: BoundedCache[Hashable, object] = BoundedCache(_MAX_SEEN)

    def __call__(self, values: Values) -> None:
        inputs = _described([values[node] for node in self._inputs])
        if inputs is None or recorder():
            evaluate(self.nodes, values, self._last_uses)
        elif recording := self.graphs.get(inputs.key):
            results = recording.replay(inputs)
            recording.check()
            values.update(zip(self._outputs, results, strict=True))
            for node in self._dropped:
                del values[node]
        elif self._seen.get(inputs.key) or not len(self._seen):
            self._seen.add(inputs.key, object())
            self.graphs.add(inputs.key, recording := self._recorded(inputs, values))
            recording.check()
        else:  # sizes that come only once would not repay a capture
            self._seen.add(inputs.key, object())
            evaluate(self.nodes, values, self._last_uses)

    def _recorded(self, inputs: _Inputs, values: Values) -> _Recording:
        with gathering_needs() as needs, ck.capture(pool().queue) as graph:
            for node in self.nodes:
                try:
                    evaluate([node], values, self._last_uses)
                except Unrecordable:
                    needs.check()
                    raise Stopped(node) from None
        return _Recording(graph, needs, inputs, [values[node] for node in self._outputs])


class _Recording:
    """It holds none of a call's memory, so no call can overwrite the results of another."""

    def __init__(self, graph: ck.Graph, needs: Needs, inputs: _Inputs, results: list[Any]) -> None:
        numbers = {id(tensor.untyped_storage()): n for n, tensor in enumerate(inputs.tensors)}
        storages = (tensor.untyped_storage() for tensor in tensors_in(results))
        made = [*{id(storage): storage for storage in storages if id(storage) not in numbers}.values()]
        numbers |= {id(storage): n for n, storage in enumerate(made, len(inputs.tensors))}
        self._sizes = [storage.nbytes() for storage in made]
        self._results = mapped(
            lambda t: _View(numbers[id(t.untyped_storage())], t.dtype, t.shape, t.stride(), t.storage_offset()), results
        )
        self._seed_count, self.check = len(needs.seeds), needs.check
        made_buffers = [allocations[storage.data_ptr() >> OFFSET_BITS].buffer for storage in made]
        self.graph = Rebindable(graph, [*inputs.buffers, *made_buffers, *(seed.base_data for seed in needs.seeds)])
        self._written = [n for n in self.graph.written if n < len(inputs.tensors)]

    def replay(self, inputs: _Inputs) -> list[Any]:
        allocate = pool().allocate
        made = [*map(allocate, self._sizes)]
        seeds = [drawn_seed().base_data for _ in range(self._seed_count)]
        self.graph([*inputs.buffers, *made, *seeds, *map(allocate, self.graph.arena_sizes)])
        for n in self._written:
            inputs.allocations[n].packed.clear()
        storages, count = [*map(new_storage, made, self._sizes)], len(inputs.tensors)

        def result(value: Any) -> Any:
            if type(value) is _View:
                n = value.storage
                return tensor_on(storages[n - count] if n >= count else inputs.tensors[n].untyped_storage(), *value[1:])
            return type(value)(map(result, value)) if type(value) in (list, tuple) else value

        return result(self._results)


def _described(values: Sequence[Any]) -> _Inputs | None:
    """None where a tensor shares its memory with an array, whose events only the plain calls look after."""
    key: list[Any] = [torch.get_default_dtype()]
    tensors, own, packed = [], [], []
    for value in values:
        if isinstance(value, Tensor):
            address = value.data_ptr()
            key.append((value.dtype, value.shape, value.stride(), address & OFFSET_MASK))
            tensors.append(value)
            own.append(allocation := allocations[address >> OFFSET_BITS])
            if allocation.events is not None:
                return None
        elif type(value) in Packed._types:
            key.append(value._layout)
            packed.append(value._storage.base_data)
        elif tensors_in(value):
            return None
        else:
            key.append(repr(value))  # unlike ==, this tells -0.0 from 0.0 and True from 1
    buffers = [allocation.buffer for allocation in own] + packed
    firsts: dict[int, int] = {}
    key += [firsts.setdefault(id(buffer), n) for n, buffer in enumerate(buffers)]  # which of them share memory
    return _Inputs(tuple(key), tensors, own, buffers)
