"""Records work on tensors once, and replays it on any others with the same signature."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import torch

from clkern.torch import core
from clkern.torch.runtime.memory import OFFSET_BITS, OFFSET_MASK, Allocation, Layout, allocations, maker_of
from clkern.torch.runtime.pools import Lease, pool

T = TypeVar("T")
_Tensor = torch.Tensor
_default_dtype, _arithmetic = torch.get_default_dtype, core.current_arithmetic
_NO_RESULT = 0, lambda address, lease: None  # as for a gradient that nobody asked for
_PACKED = core.Packed._types


def signature(values: Iterable[Any], key: list[Any], addresses: list[int]) -> Hashable:
    """`key` with all that a replay depends on in `values`, but for offsets. Tensors' addresses join `addresses`."""
    key += _default_dtype(), _arithmetic()
    _describe(values, key, addresses)
    if len(addresses) > 1:  # how the tensors overlap
        firsts: dict[int, int] = {}
        for n, address in enumerate(addresses):
            if (first := firsts.setdefault(address >> OFFSET_BITS, n)) != n:
                key.append((n, first, address - addresses[first]))
    return tuple(key)


def _describe(values: Iterable[Any], key: list[Any], addresses: list[int]) -> None:
    for value in values:
        kind = type(value)
        if kind is int or value is None:
            key.append(value)
        elif kind is _Tensor or (kind is not float and isinstance(value, _Tensor)):  # a failing isinstance is slow
            if (index := value.get_device()) < 0:
                key.append((value.dtype, value.ndim or repr(value.item())))
            else:
                key += value.dtype, value.shape, value.stride(), index
                addresses.append(value.data_ptr())
        elif kind is list or kind is tuple:
            key.append((len(value),))
            _describe(value, key, addresses)
        else:
            key.append(value._layout if kind in _PACKED else repr(value))  # repr tells -0.0 from 0.0, and True from 1


def buffers_at(addresses: Iterable[int]) -> list[Any] | None:
    """None if an array shares any of them, since a replay does not look after its events."""
    buffers = []
    for address in addresses:
        allocation = allocations[address >> OFFSET_BITS]
        if allocation.events is not None:
            return None
        buffers.append(allocation.buffer)
    return buffers


def replay_cache(capacity: int) -> core.BoundedCache[Hashable, T]:
    """It is emptied whenever plans are dropped, as by tuning and `clear_caches`."""
    cache: core.BoundedCache[Hashable, T] = core.BoundedCache(capacity)
    core.dependents[cache] = lambda own: own.drop(lambda _: True)
    return cache


def replay_of(recorder: core.Recorder, given: Sequence[Any], is_whole_graph: bool) -> core.Replay:
    """Each call of it takes buffers in place of `given`, and its temporaries from the current device's pool."""
    recording, state = recorder.finish(), recorder.state

    def assemble(calls: list[Any]) -> core.Replay:
        return core.assembled(replace(recording, calls=calls), state, given, pool().allocate, is_whole_graph)[0]

    if is_whole_graph:
        return core.fused_for_many_runs(recording.calls, state.target, assemble)
    return assemble(core.planned(recording.calls, state.target, fuse=False))


class Recipe:
    """The launches of one eager operator. Every such operator ends in `__call__`: keep it short."""

    def __init__(
        self, lower: Callable[[], object], addresses: list[int], made: Sequence[Any], is_whole_graph: bool = False
    ) -> None:
        """`lower` reads the tensors at `addresses`, and fills `made`. It is recorded, and does not run.

        The recipe of a whole graph is fused and chained, and serves only the offsets that it was recorded at.
        """
        own = pool()
        self.layouts = [None if tensor is None else Layout.of(tensor) for tensor in made]
        self._makers = [(each.nbytes, maker_of(own.device, each)) if each else _NO_RESULT for each in self.layouts]
        self._allocate = own.allocate
        self._offsets = [address & OFFSET_MASK for address in addresses]
        with core.recorded_by(recorder := core.Recorder(core.state_of(own.queue))):
            lower()
        given = buffers_at([*addresses, *(0 if tensor is None else tensor.data_ptr() for tensor in made)])
        self._replay = replay_of(recorder, given or [], is_whole_graph)

    def __call__(self, addresses: list[int]) -> list[Any] | None:
        """The new tensors, or None where the call has to take the public path."""
        buffers, offsets, results = [], [], []
        for address in addresses:
            allocation = allocations[address >> OFFSET_BITS]
            if allocation.events is not None:  # `buffers_at`, without the call
                return None
            buffers.append(allocation.buffer)
            offsets.append(address & OFFSET_MASK)
        for nbytes, make in self._makers:
            buffers.append(buffer := self._allocate(nbytes))
            lease = Lease(allocations, Allocation(buffer))
            results.append(make(lease.number << OFFSET_BITS, lease))
        self._replay(buffers, () if offsets == self._offsets else [*map(operator.sub, offsets, self._offsets)])
        return results
