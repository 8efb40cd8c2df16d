"""The devices by their indexes, each with its queue and the pool of its memory, and which one is current.

A device is probed and opened when it is first named, so a program that uses one pays nothing for the others.
"""

from __future__ import annotations

import itertools
import operator
import threading
from functools import partial
from typing import Any

import pyopencl as cl
import torch
from pyopencl.tools import ImmediateAllocator, MemoryPool

import clkern as ck
from clkern.torch.compat import current_device
from clkern.torch.compat.private_api import NAME
from clkern.torch.core import QueueState, after_fork, state_of, working_devices

_NUMBERS = range(1 << 20, 1 << 23)  # A storage's address begins with one. No process has memory there.
_MIN_IDLE_BYTES = 256 << 20
_next_number = itertools.chain.from_iterable(itertools.repeat(_NUMBERS)).__next__


class Lease:
    """Keeps an entry in a dict while this object lives. Its finalizer is C code: Python's would swallow a Ctrl-C."""

    __slots__ = ("__del__", "number")

    def __init__(self, listed: dict[int, Any], value: Any) -> None:
        while (number := _next_number()) in listed:
            pass
        self.number = number
        self.__del__ = partial(listed.pop, number, None)
        listed[number] = value


class _UnpooledBuffer(cl.Buffer):
    lease: Lease


class Pool:
    """A device's queue, and the pool of its memory. The queue is in order, so freed memory is reused at once."""

    def __init__(self, index: int, queue: cl.CommandQueue) -> None:
        self.device = torch.device(NAME, index)
        self.queue = queue
        self.state: QueueState = state_of(queue)
        self.memory = MemoryPool(ImmediateAllocator(queue))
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
        buffer.lease = Lease(self.unpooled, nbytes)
        return buffer


class _Pools(dict[int, Pool]):
    def __missing__(self, index: int) -> Pool:
        queue = _queue_at(index) if index else ck.default_queue()
        return self.setdefault(index, Pool(index, queue))  # another thread may have come first


class _Current(threading.local):
    index = 0


pools, current = _Pools(), _Current()
_kept: list[object] = []


def _queue_at(index: int) -> cl.CommandQueue:
    if (device := next(itertools.islice(working_devices(), index, None), None)) is None:
        listed = ", ".join(f"{NAME}:{n} ({each.name.strip()})" for n, each in enumerate(working_devices()))
        raise RuntimeError(f"there is no device {NAME}:{index}; this machine has {listed}")
    current_device.install(lambda: current.index, using)
    _kept.append(context := cl.Context([device]))  # Intel's runtime needs this object to outlive the queue
    return cl.CommandQueue(context)


def index_of(device: Any) -> int:
    """The index of a `torch.device`, its name or a number. None and a bare "opencl" stand for the current device."""
    if isinstance(device, str):
        device = torch.device(device)
    if isinstance(device, torch.device):
        if device.type != NAME:
            raise ValueError(f"expected an {NAME} device, but got {device}")
        device = device.index
    if device is None or (index := operator.index(device)) < 0:  # PyTorch's C++ spells "no index" as -1
        return current.index
    if index:  # The first is left unopened, so that naming it does not keep a program from forking.
        pools[index]
    return index


def pool(device: Any = None) -> Pool:
    return pools[index_of(device)]


class using:
    """Makes a device the current one of this thread, for a block."""

    def __init__(self, device: Any) -> None:
        self._device = device

    def __enter__(self) -> None:
        self._outer, current.index = current.index, index_of(self._device)

    def __exit__(self, *exception: object) -> None:
        current.index = self._outer


def _forget_pools() -> None:
    _kept.extend(pools.values())  # releasing the parent's objects could hang
    pools.clear()


after_fork(_forget_pools)
