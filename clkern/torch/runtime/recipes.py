"""Records work on tensors once, and replays it on any others with the same signature."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar

import torch

from clkern.torch import core
from clkern.torch.compat.private_api import tensor_on
from clkern.torch.runtime.memory import OFFSET_BITS, OFFSET_MASK, Layout, allocations, storage_on
from clkern.torch.runtime.pools import pool

T = TypeVar("T")
_Tensor = torch.Tensor
_PACKED = core.Packed._types


def signature(values: Iterable[Any], key: list[Any], addresses: list[int]) -> Hashable:
    """`key` with all that a replay depends on in `values`, but for offsets. Tensors' addresses join `addresses`."""
    key += torch.get_default_dtype(), core.current_arithmetic()
    _describe(values, key, addresses)
    numbers = [address >> OFFSET_BITS for address in addresses]
    if len(set(numbers)) < len(numbers):  # how the tensors overlap
        firsts = [numbers.index(number) for number in numbers]
        key += [(first, address - addresses[first]) for first, address in zip(firsts, addresses, strict=True)]
    return tuple(key)


def _describe(values: Iterable[Any], key: list[Any], addresses: list[int]) -> None:
    for value in values:
        kind = type(value)
        if kind is int or value is None:
            key.append(value)
        elif isinstance(value, _Tensor):
            if (index := value.get_device()) < 0:
                key.append((value.dtype, value.ndim or repr(value.item())))
            else:
                key.append((value.dtype, value.shape, value.stride(), index))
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
    recording = recorder.finish()
    recording.calls = core.planned(recording.calls, recorder.state.target, fuse=is_whole_graph)
    return core.assembled(recording, recorder.state, given, pool().allocate, for_many_runs=is_whole_graph)[0]


class Recipe:
    """The launches of one eager operator."""

    def __init__(self, lower: Callable[[], None], addresses: list[int], made: Sequence[torch.Tensor | None]) -> None:
        """`lower` reads the tensors at `addresses`, and fills `made`. It is recorded, and does not run."""
        self.layouts = [None if tensor is None else Layout.of(tensor) for tensor in made]
        self._pool = pool()
        self._offsets = [address & OFFSET_MASK for address in addresses]
        with core.recorded_by(recorder := core.Recorder(core.state_of(pool().queue))):
            lower()
        given = buffers_at([*addresses, *(0 if tensor is None else tensor.data_ptr() for tensor in made)])
        self._replay = replay_of(recorder, given or [], is_whole_graph=False)

    def __call__(self, addresses: list[int]) -> list[Any] | None:
        """The new tensors, or None where the call has to take the public path."""
        if (buffers := buffers_at(addresses)) is None:
            return None
        results, own = [], self._pool
        for layout in self.layouts:
            buffers.append(buffer := layout and own.allocate(layout[3]))
            results.append(layout and tensor_on(storage_on(buffer, layout[3], own), *layout[:3]))
        offsets = self._offsets
        self._replay(buffers, [(address & OFFSET_MASK) - offsets[n] for n, address in enumerate(addresses)])
        return results
