"""The memory behind the device's tensors.

A storage has a made-up address, since PyTorch and its users tell storages apart by address. Its high bits number an
`Allocation` and its low bits are a byte offset, so a tensor's `data_ptr()` says all about where its elements are.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl
import torch
from pyopencl.array import Array

from clkern import InvalidProblemError
from clkern.torch.compat.private_api import NAME, move_storage, storage_at, tensor_maker, tensor_on
from clkern.torch.core import ALL_TYPES, current_recorder, new_array, recorders
from clkern.torch.runtime.pools import Lease, Pool, pool, pools

OFFSET_BITS = 40
OFFSET_MASK = (1 << OFFSET_BITS) - 1
_MAX_LAYOUTS = 4096

NUMPY_TYPES = {getattr(torch, scalar.name): scalar.dtype for scalar in ALL_TYPES}
TORCH_TYPES = {dtype: torch_type for torch_type, dtype in NUMPY_TYPES.items()}


class Layout(NamedTuple):
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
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


def result_buffer(nbytes: int, own: Pool) -> Any:
    """For what is about to be written. In a recording, the graph may place it or fuse it away."""
    if not (recorder := current_recorder()):
        return own.allocate(nbytes)
    if recorder.state.target.context != own.state.target.context:
        recorder.refuse(
            f"a tensor is made on {own.device} inside a capture of another device; "
            f"capture torch.{NAME}.current_stream({own.device.index}).queue instead"
        )
    try:
        return recorder.allocate(nbytes)
    except cl.Error as error:
        raise torch.OutOfMemoryError(f"{own.device} could not allocate {nbytes} bytes: {error}") from error


def storage_on(buffer: Any, nbytes: int, own: Pool) -> torch.UntypedStorage:
    lease = Lease(allocations, Allocation(buffer))
    storage = storage_at(lease.number << OFFSET_BITS, own.device, nbytes)
    storage.lease = lease
    return storage


def new_storage(nbytes: int, device: Any = None) -> torch.UntypedStorage:
    own = pool(device)
    return storage_on(result_buffer(nbytes, own), nbytes, own)


@lru_cache(_MAX_LAYOUTS)
def maker_of(device: torch.device, layout: Layout) -> Callable[[int, Lease], torch.Tensor]:
    return tensor_maker(device, layout)


def new_tensor(layout: Layout, device: Any = None) -> torch.Tensor:
    own = pool(device)
    lease = Lease(allocations, Allocation(result_buffer(layout.nbytes, own)))
    return maker_of(own.device, layout)(lease.number << OFFSET_BITS, lease)


def resize_storage(storage: torch.UntypedStorage, nbytes: int) -> None:
    """Keeps the leading bytes. Every view of the storage follows."""
    resized = new_storage(nbytes, storage.device)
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


def array_on(
    buffer: Any, offset: int, dtype: np.dtype[Any], shape: Sequence[int], strides: Sequence[int], device: Any = None
) -> Array:
    """`offset` and `strides` are in bytes."""
    own = pool(device)
    size = math.prod(shape)
    layout = tuple(shape), tuple(strides), size
    array = new_array(own.queue, own.state.target.context, layout, dtype, None, buffer if size else None)
    array.offset = offset if size else 0
    return array


def array_of(tensor: torch.Tensor) -> Array:
    """An array on the tensor's memory, for use on the device's queue alone."""
    (allocation, offset), dtype = locate(tensor), NUMPY_TYPES[tensor.dtype]
    strides = [n * dtype.itemsize for n in tensor.stride()]
    array = array_on(allocation.buffer, offset, dtype, tensor.shape, strides, tensor.get_device())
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
        allocation.events = [cl.enqueue_marker(pool(tensor.device).queue)]
    return array_of(tensor)


def as_tensor(array: Array) -> torch.Tensor:
    """A tensor on the memory of a pyopencl array, which must be in the context of one of the devices' queues."""
    if not isinstance(array, Array):
        raise TypeError(f"array is of type {type(array).__name__}; expected a pyopencl.array.Array")
    own = next((own for own in (pool(0), *pools.values()) if own.queue.context == array.context), None)
    if own is None:
        raise InvalidProblemError(
            f"array belongs to {array.context}; expected the context of default_queue(), "
            f"or of torch.{NAME}.current_stream(index).queue"
        )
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
    storage = storage_on(buffer, buffer.size if buffer else 0, own)
    allocations[storage.lease.number].events = array.events
    return tensor_on(storage, TORCH_TYPES[array.dtype], array.shape, [n // size for n in steps], array.offset // size)
