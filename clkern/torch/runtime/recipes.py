"""Remembers the launches that a lowering made, so that a call with the same signature only binds raw buffers."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from threading import get_ident
from typing import Any, NamedTuple

import torch

from clkern.calls.dispatch import recorders
from clkern.runtime.commands import enqueue
from clkern.runtime.executable import Executable
from clkern.runtime.order import launching
from clkern.runtime.target import QueueState
from clkern.torch.runtime.memory import OFFSET_BITS, OFFSET_MASK, Layout, allocations, locate, new_tensor, pool

_Tensor = torch.Tensor


def signature(op: Any, args: Sequence[Any], kwargs: dict[str, Any], addresses: list[int]) -> Hashable:
    """All that a lowering can see of a call. The address of each tensor of the device joins `addresses`."""
    key = [id(op), torch.get_default_dtype()]
    _describe(args, key, addresses)
    if kwargs:
        key += kwargs
        _describe(kwargs.values(), key, addresses)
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
            if value.is_cpu:
                key.append((value.dtype, value.ndim or repr(value.item())))
            else:
                key.append((value.dtype, value.shape, value.stride()))
                addresses.append(value.data_ptr())
        elif kind is list:
            key.append((len(value),))
            _describe(value, key, addresses)
        else:
            key.append(repr(value))  # unlike ==, this tells -0.0 from 0.0 and True from 1


class _Step(NamedTuple):
    executable: Executable
    slots: list[int]  # of its buffers: the arguments' come first, then the results', then the temporaries'
    shifts: list[int]  # in bytes, from the offset of each slot's tensor
    scalars: dict[str, Any]


class Recipe:
    """It is a recorder, as `capture` has, for the one run that it learns from."""

    def __init__(self, layouts: Sequence[Layout | None]) -> None:
        self.layouts = layouts  # of the new tensors
        self._steps: list[_Step] = []
        self._temporaries: list[int] = []
        self._places: dict[int, tuple[int, int, Any]] = {}  # by a buffer's id: its slot, its tensor's offset, and it
        self._tensor_count = 0

    def learn(self, lower: Callable[[], None], tensors: Sequence[torch.Tensor | None]) -> None:
        """Runs `lower`, which works on `tensors`: the call's, in the order of its signature, and the new ones."""
        self._tensor_count = len(tensors)
        for slot, tensor in enumerate(tensors):
            if tensor is not None:
                allocation, offset = locate(tensor)
                self._places.setdefault(id(allocation.buffer), (slot, offset, allocation.buffer))
        recorders[get_ident()] = self
        try:
            lower()
        finally:
            del recorders[get_ident()]
            self._places.clear()

    def allocate(self, nbytes: int) -> Any:
        if (buffer := pool().allocate(nbytes)) is not None:
            self._places[id(buffer)] = self._tensor_count + len(self._temporaries), 0, buffer
            self._temporaries.append(nbytes)
        return buffer

    def run(self, op: Any, args: Any, kwargs: Any, executable: Executable, values: list[Any], state: QueueState) -> Any:
        result = executable.run(values, state, None, self.allocate)
        given = [values[position] for position, *_ in executable.spans]
        made = values[len(values) - len(executable.results) :]
        step = _Step(executable, [], [], {name: values[position] for name, position in executable.wiring.scalars})
        for array in given + made:
            slot, offset, _ = self._places[id(array.base_data)] if array.size else (-1, 0, None)
            step.slots.append(slot)
            step.shifts.append(array.offset - offset)
        self._steps.append(step)
        return result

    def replay(self, addresses: list[int]) -> list[Any] | None:
        """The new tensors, or None where the call has to take the public path."""
        buffers, offsets, results = [], [], []
        for address in addresses:
            allocation = allocations[address >> OFFSET_BITS]
            if allocation.events is not None:
                return None
            buffers.append(allocation.buffer)
            offsets.append(address & OFFSET_MASK)
        own = pool()
        for layout in self.layouts:
            buffers.append(buffer := layout and own.allocate(layout[3]))
            results.append(layout and new_tensor(layout, buffer))
        buffers += map(own.allocate, self._temporaries)
        buffers.append(None)  # for empty arrays
        offsets += [0] * (len(buffers) - len(offsets))
        for executable, slots, shifts, scalars in self._steps:
            used = [buffers[slot] for slot in slots]
            starts = [offsets[slot] + shift for slot, shift in zip(slots, shifts, strict=True)]
            if executable.workspace:
                used += own.state.scratch(executable.workspace)
                starts += [0] * len(executable.workspace)
            used += [own.state.fault_flags] * len(executable.wiring.faults)
            starts += executable.wiring.faults
            with launching:
                enqueue(executable.bind(used, starts, scalars), own.queue, [])
        return results
