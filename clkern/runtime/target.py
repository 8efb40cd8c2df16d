"""What the library keeps for each device of a context, and for each queue."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyopencl as cl

from clkern.kernels.launch import Launch
from clkern.runtime.bounded import BoundedCache
from clkern.runtime.fork import use_opencl
from clkern.runtime.probe import probe
from clkern.runtime.programs import build_program

MAX_PROGRAMS = 256
_MAX_TARGETS = 32
_MAX_QUEUES = 64
_MAX_KEPT_SCRATCH = 64 << 20


class SharedKernel:
    """A compiled kernel that many plans use. Set its arguments and enqueue it only under the launch lock."""

    __slots__ = ("compiled", "numbers", "set_arg")

    def __init__(self, compiled: cl.Kernel) -> None:
        self.compiled = compiled
        self.set_arg = compiled.set_arg
        self.numbers: object = None  # stands for the offsets and constants that are set now


class Target:
    """One device in one context, with the programs built for it."""

    def __init__(self, context: cl.Context, cl_device: cl.Device) -> None:
        self.context = context
        self.cl_device = cl_device
        self.device = probe(cl_device, context)
        self.kernels: BoundedCache[str, SharedKernel] = BoundedCache(MAX_PROGRAMS)

    def kernel(self, launch: Launch) -> SharedKernel:
        text = launch.text(self.device)
        return self.kernels.get(text) or self.kernels.add(text, SharedKernel(self._build(launch, text)))

    def _build(self, launch: Launch, text: str) -> cl.Kernel:
        program = build_program(self.context, self.cl_device, self.device, launch.name, text)
        kernel = cl.Kernel(program, launch.name)
        numbers = [v.type.dtype for v in launch.variables] + [c.type.dtype for c in launch.constants]
        types = [np.dtype(np.uint8) if dtype == np.bool_ else dtype for dtype in numbers]
        kernel.set_scalar_arg_dtypes([None, np.dtype(np.uint64)] * len(launch.pointers) + types)
        return kernel


class QueueState:
    """A queue's target and its scratch buffers."""

    def __init__(self, queue: cl.CommandQueue, target: Target) -> None:
        self.queue = queue
        self.target = target
        self.in_order = not queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
        self._kept: dict[int, tuple[int, cl.Buffer]] = {}

    def scratch(self, sizes: Sequence[int]) -> list[Any]:
        """A buffer and a zero offset for each size. OpenCL keeps a released buffer until its kernels end.

        An in-order queue reuses its buffers, since fresh memory costs a CPU device a page fault every 4 KiB.
        """
        arguments: list[Any] = []
        for slot, size in enumerate(sizes):
            held, buffer = self._kept.get(slot, (-1, None))
            if buffer is None or held < size:
                buffer = cl.Buffer(self.target.context, cl.mem_flags.READ_WRITE, max(size, 1))
                if self.in_order and size <= _MAX_KEPT_SCRATCH:
                    self._kept[slot] = size, buffer
            arguments += buffer, 0
        return arguments


_targets: BoundedCache[tuple[int, int], Target] = BoundedCache(_MAX_TARGETS)
_targets.emptied_by_fork()
queue_states: BoundedCache[cl.CommandQueue, QueueState] = BoundedCache(_MAX_QUEUES)
queue_states.emptied_by_fork()


def state_of(queue: cl.CommandQueue) -> QueueState:
    if state := queue_states.get(queue):
        return state
    if not isinstance(queue, cl.CommandQueue):
        raise TypeError(f"queue is {queue!r}; expected a pyopencl.CommandQueue")
    use_opencl()
    context, device = queue.context, queue.device
    key = context.int_ptr, device.int_ptr
    target = _targets.get(key) or _targets.add(key, Target(context, device))
    return queue_states.add(queue, QueueState(queue, target))


def drop_targets(context: cl.Context | None) -> None:
    queue_states.drop(lambda state: context is None or state.target.context == context)
    _targets.drop(lambda target: context is None or target.context == context)
