"""A run of operators that one replay serves, on the tensors of each call and into new ones."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import torch

import clkern as ck
from clkern.torch import core
from clkern.torch.aten.schemas import mapped, tensors_in
from clkern.torch.compat.private_api import aten, tensor_on
from clkern.torch.compiler.nodes import Node, Values, evaluate
from clkern.torch.runtime.generators import default_generator
from clkern.torch.runtime.memory import OFFSET_BITS, OFFSET_MASK, allocations, drop_packed, storage_on
from clkern.torch.runtime.pools import pool, using
from clkern.torch.runtime.recipes import buffers_at, replay_cache, replay_of, signature

MAX_GRAPHS = 16  # for each segment
_MAX_SEEN = 256


class Unrecordable(BaseException):
    """`node` needs the host in the middle of its work. It is no Exception, so that no decomposition catches it."""

    node: Node


class _Recorder(core.Recorder):
    def refuse(self, reason: str) -> NoReturn:
        raise Unrecordable(reason)


class _View(NamedTuple):
    """A result, without its memory."""

    storage: int  # those of the input tensors come first, then the new ones
    dtype: torch.dtype
    shape: Sequence[int]
    strides: Sequence[int]
    offset: int
    is_conj: bool
    is_neg: bool

    @classmethod
    def of(cls, t: torch.Tensor, storage: int) -> _View:
        return cls(storage, t.dtype, t.shape, t.stride(), t.storage_offset(), t.is_conj(), t.is_neg())

    def on(self, storage: torch.UntypedStorage) -> torch.Tensor:
        tensor: torch.Tensor = tensor_on(storage, *self[1:5])
        tensor = tensor.conj() if self.is_conj else tensor
        return aten._neg_view(tensor) if self.is_neg else tensor


class Segment:
    def __init__(self, nodes: Sequence[Node], last_uses: Mapping[Node, Node], device: torch.device | None) -> None:
        own = set(nodes)
        self.nodes = nodes
        self.device = device
        self.graphs: core.BoundedCache[Hashable, _Graph] = replay_cache(MAX_GRAPHS)
        self._last_uses = last_uses
        self._inputs = [*{used: None for node in nodes for used in node.all_input_nodes if used not in own}]
        self._outputs = [node for node in nodes if last_uses.get(node, node) not in own]
        self._dropped = [node for node in self._inputs if last_uses[node] in own]
        self._seen: core.BoundedCache[Hashable, object] = core.BoundedCache(_MAX_SEEN)

    def __call__(self, values: Values) -> None:
        """If it raises Unrecordable, nothing has run."""
        with using(self.device):
            self._run(values)

    def _run(self, values: Values) -> None:
        inputs = [values[node] for node in self._inputs]
        addresses: list[int] = []
        key = signature(inputs, [], addresses)
        packed = [value._storage.base_data for value in inputs if type(value) in core.Packed._types]
        # A chained launch has the offsets built in, and two layers may or may not share a packed weight.
        key = key, *(address & OFFSET_MASK for address in addresses), *_first_places(packed)
        buffers = buffers_at(addresses)
        if buffers is None or core.current_recorder() or not (self.graphs.peek(key) or self._repays(key)):
            evaluate(self.nodes, values, self._last_uses)
            return
        tensors = [value for value in inputs if isinstance(value, torch.Tensor)]
        if len(tensors) < len(addresses):
            tensors = tensors_in(inputs)
        buffers += packed
        graph = self.graphs.get(key) or self.graphs.add(key, self._recorded(dict(values), tensors, buffers))
        values.update(zip(self._outputs, graph(tensors, buffers), strict=True))
        for node in self._dropped:
            del values[node]

    def _repays(self, key: Hashable) -> bool:
        """Sizes that come only once would not repay a recording, so only the first and the repeated ones get one."""
        is_worthy = bool(self._seen.get(key)) or not len(self._seen)
        self._seen.add(key, object())
        return is_worthy

    def _recorded(self, values: Values, tensors: list[torch.Tensor], buffers: list[Any]) -> _Graph:
        random_state = default_generator().get_state()
        with core.recorded_by(recorder := _Recorder(core.state_of(pool().queue))):
            for node in self.nodes:
                try:
                    evaluate([node], values, self._last_uses)
                except Unrecordable as stop:
                    default_generator().set_state(random_state)
                    stop.node = node
                    raise
        return _Graph(recorder, tensors, buffers, [values[node] for node in self._outputs])


class _Graph:
    """It holds none of a call's memory, so no call can overwrite the results of another."""

    def __init__(self, recorder: core.Recorder, tensors: list[torch.Tensor], buffers: list[Any], results: Any) -> None:
        numbers = {id(tensor.untyped_storage()): n for n, tensor in enumerate(tensors)}
        storages = (tensor.untyped_storage() for tensor in tensors_in(results))
        made = [*{id(storage): storage for storage in storages if id(storage) not in numbers}.values()]
        numbers |= {id(storage): n for n, storage in enumerate(made, len(tensors))}
        self._sizes = [storage.nbytes() for storage in made]
        self._results = mapped(lambda tensor: _View.of(tensor, numbers[id(tensor.untyped_storage())]), results)
        made_buffers = [allocations[storage.data_ptr() >> OFFSET_BITS].buffer for storage in made]
        self.replay = replay_of(recorder, [*buffers, *made_buffers], is_whole_graph=True)
        self._written = [n for n in self.replay.written if n < len(tensors)]

    def __call__(self, tensors: list[torch.Tensor], buffers: list[Any]) -> Any:
        own = pool()
        made = [*map(own.allocate, self._sizes)]
        for n in self._written:
            drop_packed(tensors[n])
        self.replay(buffers + made)
        if self.replay.fault_flags:
            ck.synchronize(own.queue)
        storages = [storage_on(buffer, size, own) for buffer, size in zip(made, self._sizes, strict=True)]
        return _on_storages(self._results, tensors, storages)


def _on_storages(value: Any, tensors: list[torch.Tensor], made: list[torch.UntypedStorage]) -> Any:
    if type(value) is _View:
        n = value.storage
        return value.on(tensors[n].untyped_storage() if n < len(tensors) else made[n - len(tensors)])
    return type(value)(_on_storages(each, tensors, made) for each in value) if type(value) in (list, tuple) else value


def _first_places(buffers: Sequence[Any]) -> list[int]:
    firsts: dict[int, int] = {}
    return [firsts.setdefault(id(buffer), n) for n, buffer in enumerate(buffers)]
