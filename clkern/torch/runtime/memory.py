"""The memory behind the device's tensors.

A storage has a made-up address, since PyTorch and its users tell storages apart by address. Its high bits number an
`Allocation` and its low bits are a byte offset, so a tensor's `data_ptr()` says all about where its elements are.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl
import torch
from pyopencl.array import Array
from pyopencl.tools import ImmediateAllocator, MemoryPool

from clkern import InvalidProblemError, default_queue
from clkern.torch.compat.private_api import NAME, move_storage, storage_at, tensor_on
from clkern.torch.core import ALL_TYPES, QueueState, after_fork, current_recorder, new_array, recorders, state_of

OFFSET_BITS = 40
OFFSET_MASK = (1 << OFFSET_BITS) - 1
_NUMBERS = range(1 << 20, 1 << 23)  # no process has memory at their addresses
_MIN_IDLE_BYTES = 256 << 20

NUMPY_TYPES = {getattr(torch, scalar.name): scalar.dtype for scalar in ALL_TYPES}
TORCH_TYPES = {dtype: torch_type for torch_type, dtype in NUMPY_TYPES.items()}


class Layout(NamedTuple):
    dtype: torch.dtype
    shape: Sequence[int]
    strides: Sequence[int]
    nbytes: int

    @classmethod
    def of(cls, tensor: torch.Tensor) -> Layout:
        return cls(tensor.dtype, tuple(tensor.shape), tensor.stride(), span(tensor))


class Allocation:
    """A buffer. It has `events` once an array shares it, since other queues may then use it.

    `packed` holds the forms that compiled graphs have made of a weight in it, until it is next written.
    """

    __slots__ = ("buffer", "events", "packed")

    def __init__(self, buffer: Any) -> None:
        self.buffer = buffer
        self.events: list[cl.Event] | None = None
        self.packed: dict[Hashable, Any] = {}


class _Allocations(dict[int, Allocation]):
    def __missing__(self, number: int) -> Allocation:
        raise RuntimeError(f"this {NAME} tensor has no memory: its storage was freed, or made from a bare address")


allocations = _Allocations({0: Allocation(None)})  # an empty tensor's address is 0
_counter = itertools.count()


class _Lease:
    """Keeps an entry in a dict while this object lives. Its finalizer is C code: Python's would swallow a Ctrl-C."""

    __slots__ = ("__del__", "number")

    def __init__(self, listed: dict[int, Any], value: Any) -> None:
        while (number := _NUMBERS[next(_counter) % len(_NUMBERS)]) in listed:
            pass
        self.number = number
        self.__del__ = partial(listed.pop, number, None)
        listed[number] = value


class _UnpooledBuffer(cl.Buffer):
    lease: _Lease


class Pool:
    """The device's queue, and the pool of its memory. The queue is in order, so freed memory is reused at once."""

    def __init__(self) -> None:
        self.queue = default_queue()
        self.state: QueueState = state_of(self.queue)
        self.memory = MemoryPool(ImmediateAllocator(self.queue))
        self.unpooled: dict[int, int] = {}  # the sizes of the buffers that were too large for the pool
        self.peak = self.peak_reserved = 0

    def allocate(self, nbytes: int) -> Any:
        if not nbytes:
            return None
        memory, device = self.memory, self.state.target.device
        try:
            buffer = memory.allocate(nbytes) if 2 * nbytes < device.max_allocation else self._allocate_large(nbytes)
        except (cl.Error, MemoryError) as error:
            raise torch.OutOfMemoryError(f"{device.name} could not allocate {nbytes} bytes: {error}") from error
        active, reserved = memory.active_bytes, memory.managed_bytes
        if self.unpooled:
            active, reserved = (count + sum(self.unpooled.values()) for count in (active, reserved))
        if active > self.peak:
            self.peak = active
        if reserved > self.peak_reserved:
            self.peak_reserved = reserved
        if reserved > 2 * self.peak + _MIN_IDLE_BYTES:  # sizes that keep changing leave idle blocks behind
            memory.free_held()
        return buffer

    def _allocate_large(self, nbytes: int) -> Any:
        """The pool rounds sizes up, which can pass the device's limit. Such a buffer bypasses the pool."""
        memory, limit = self.memory, self.state.target.device.max_allocation
        if nbytes > limit:
            raise MemoryError(f"it allows {limit} in one buffer")
        if memory.alloc_size(memory.bin_number(nbytes)) <= limit:
            return memory.allocate(nbytes)
        memory.free_held()
        buffer = _UnpooledBuffer(self.queue.context, cl.mem_flags.READ_WRITE, nbytes)
        buffer.lease = _Lease(self.unpooled, nbytes)
        return buffer


pool = cache(Pool)
_inherited: list[Pool] = []


def _forget_pool() -> None:
    if pool.cache_info().currsize:
        _inherited.append(pool())  # releasing the parent's objects could hang
        pool.cache_clear()


after_fork(_forget_pool)


def result_buffer(nbytes: int) -> Any:
    """For what is about to be written. In a recording, the graph may place it or fuse it away."""
    if not (recorder := current_recorder()):
        return pool().allocate(nbytes)
    try:
        return recorder.allocate(nbytes)
    except cl.Error as error:
        raise torch.OutOfMemoryError(f"the {NAME} device could not allocate {nbytes} bytes: {error}") from error


def new_storage(buffer: Any, nbytes: int) -> torch.UntypedStorage:
    lease = _Lease(allocations, Allocation(buffer))
    storage = storage_at(lease.number << OFFSET_BITS, nbytes)
    storage.lease = lease
    return storage


def new_tensor(layout: Layout, buffer: Any) -> torch.Tensor:
    dtype, shape, strides, nbytes = layout
    return tensor_on(new_storage(buffer, nbytes), dtype, shape, strides)


def resize_storage(storage: torch.UntypedStorage, nbytes: int) -> None:
    """Keeps the leading bytes. Every view of the storage follows."""
    resized = new_storage(result_buffer(nbytes), nbytes)
    if kept := min(nbytes, storage.nbytes()):
        tensor_on(resized, torch.uint8, (kept,), (1,)).copy_(tensor_on(storage, torch.uint8, (kept,), (1,)))
    if nbytes < storage.nbytes():  # Its views may reach past the end. With events, calls take the path that checks.
        allocations[resized.lease.number].events = []
    move_storage(resized, storage)
    storage.lease = resized.lease


def span(tensor: torch.Tensor) -> int:
    """The bytes from its first element to the end of its last."""
    if not tensor.numel():
        return 0
    return (1 + sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))) * tensor.itemsize


def flat_span(tensor: torch.Tensor) -> torch.Tensor:
    """A 1-d view of the memory from its first element to its last, gaps included."""
    return tensor.as_strided((span(tensor) // tensor.itemsize,), (1,))


def overlaps_itself(tensor: torch.Tensor) -> bool:
    """Whether two of its elements may share memory, as after `expand` or `unfold`."""
    reach = 0
    for step, n in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if n > 1 and step <= reach:
            return tensor.numel() > 0
        reach += (n - 1) * step
    return False


def locate(tensor: torch.Tensor) -> tuple[Allocation, int]:
    """Its allocation, and the byte offset of its first element."""
    address = tensor.data_ptr()
    if span(tensor) > max(0, tensor.untyped_storage().nbytes() - tensor.storage_offset() * tensor.itemsize):
        raise RuntimeError(f"this {NAME} tensor of shape {tuple(tensor.shape)} reaches past the end of its storage")
    return allocations[address >> OFFSET_BITS], address & OFFSET_MASK


def drop_packed(tensor: torch.Tensor) -> None:
    """Call it before the tensor is written. A graph that writes it does the same before each replay."""
    if allocation := allocations.get(tensor.data_ptr() >> OFFSET_BITS):
        allocation.packed.clear()
        if recorders and (recorder := current_recorder()):
            recorder.recording.actions[id(allocation.packed)] = allocation.packed.clear


def array_on(buffer: Any, offset: int, dtype: np.dtype[Any], shape: Sequence[int], strides: Sequence[int]) -> Array:
    """`offset` and `strides` are in bytes."""
    own = pool()
    size = math.prod(shape)
    layout = tuple(shape), tuple(strides), size
    array = new_array(own.queue, own.state.target.context, layout, dtype, None, buffer if size else None)
    array.offset = offset if size else 0
    return array


def array_of(tensor: torch.Tensor) -> Array:
    """An array on the tensor's memory, for use on the device's queue alone."""
    (allocation, offset), dtype = locate(tensor), NUMPY_TYPES[tensor.dtype]
    array = array_on(allocation.buffer, offset, dtype, tensor.shape, [n * dtype.itemsize for n in tensor.stride()])
    if allocation.events is not None:
        array.events = allocation.events
    return array


def as_array(tensor: torch.Tensor) -> Array:
    """A pyopencl array on the memory of a tensor of the device. Each sees what is written through the other."""
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"tensor is of type {type(tensor).__name__}; expected a torch.Tensor")
    if tensor.device.type != NAME:
        raise InvalidProblemError(f"tensor is on {tensor.device}; expected {NAME}, where tensor.to({NAME!r}) puts it")
    if tensor.dtype not in NUMPY_TYPES:
        raise InvalidProblemError(f"tensor is {tensor.dtype}; expected one of {', '.join(map(str, NUMPY_TYPES))}")
    if tensor.is_neg():
        raise InvalidProblemError("tensor is a lazily negated view; expected tensor.resolve_neg()")
    allocation, _ = locate(tensor)
    if allocation.events is None and tensor.numel():
        allocation.events = [cl.enqueue_marker(pool().queue)]
    return array_of(tensor)


def as_tensor(array: Array) -> torch.Tensor:
    """A tensor of the device on the memory of a pyopencl array, which must be in the context of `default_queue()`."""
    if not isinstance(array, Array):
        raise TypeError(f"array is of type {type(array).__name__}; expected a pyopencl.array.Array")
    if array.context != pool().queue.context:
        raise InvalidProblemError(f"array belongs to {array.context}; expected the context of default_queue()")
    if array.dtype not in TORCH_TYPES:
        raise InvalidProblemError(f"array is {array.dtype}; expected one of {', '.join(map(str, TORCH_TYPES))}")
    size = array.dtype.itemsize
    steps = [step if n > 1 else abs(step) for n, step in zip(array.shape, array.strides, strict=True)]
    if any(step < 0 or step % size for step in [*steps, array.offset]):
        raise InvalidProblemError(
            f"array has the strides {array.strides} and the offset {array.offset}; a tensor needs multiples of "
            f"{size} bytes that are not negative, as ck.copy(array) has"
        )
    buffer: Any = array.base_data
    storage = new_storage(buffer, buffer.size if buffer else 0)
    allocations[storage.lease.number].events = array.events
    return tensor_on(storage, TORCH_TYPES[array.dtype], array.shape, [n // size for n in steps], array.offset // size)
