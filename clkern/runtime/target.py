"""What the library keeps for each device of a context, and for each queue."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from typing import Any, cast

import pyopencl as cl

from clkern.device import POCL
from clkern.errors import ClkernError
from clkern.kernels.launch import Launch
from clkern.runtime.bounded import BoundedCache
from clkern.runtime.build.parallel import together
from clkern.runtime.build.programs import build_program
from clkern.runtime.commands import CompiledKernel
from clkern.runtime.devices.probe import probe
from clkern.runtime.faults import FaultFlags, read_finished
from clkern.runtime.fork import use_opencl
from clkern.runtime.order import in_flight, is_in_order, last_uses, launching

MAX_PROGRAMS = 256
MAX_IDLE_SCRATCH = 128 << 20  # for all queues together
_MAX_KEPT_BUFFER = 64 << 20
_MAX_TARGETS = 32
_MAX_QUEUES = 64


class Target:
    """One device in one context, with the programs built for it."""

    def __init__(self, context: cl.Context, cl_device: cl.Device) -> None:
        self.context = context
        self.cl_device = cl_device
        self.device = probe(cl_device, context)
        self.kernels: BoundedCache[str, CompiledKernel] = BoundedCache(MAX_PROGRAMS)

    def kernel(self, launch: Launch) -> CompiledKernel:
        text = launch.text(self.device)
        return self.kernels.get(text) or self.kernels.add(text, self._build(launch, text))

    def build(self, launches: Iterable[Launch]) -> list[CompiledKernel | ClkernError]:
        """The kernel of each launch, or the driver's refusal. Those that are missing are built together."""
        texts = [(launch.text(self.device), launch) for launch in launches]
        found: dict[str, Any] = {text: self.kernels.get(text) for text, _ in texts}
        missing = {text: partial(self.kernel, launch) for text, launch in texts if not found[text]}
        found.update(zip(missing, together([*missing.values()]), strict=True))
        return [found[text] for text, _ in texts]

    def postpone(self, launch: Launch) -> None:
        """Gives a serial launch a kernel that is built at its first launch. A refusal is then raised there."""
        text = launch.text(self.device)
        build = partial(build_program, self.context, self.cl_device, self.device, launch)
        self.kernels.add(text, CompiledKernel(build, launch, text, group_limit=1))

    def _build(self, launch: Launch, text: str) -> CompiledKernel:
        program = build_program(self.context, self.cl_device, self.device, launch)
        kernel = cl.Kernel(program, launch.name)  # before pyopencl 2026.1.5, `all_kernels` leaks them
        limit = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self.cl_device)
        return CompiledKernel(lambda: program, launch, text, min(limit, self.device.kernel_group_limit or limit))


class QueueState:
    """A queue's target, its scratch buffers and its fault flags."""

    def __init__(self, queue: cl.CommandQueue, target: Target) -> None:
        self.queue = queue
        self.target = target
        self.in_order = is_in_order(queue)
        self.handle = queue.int_ptr
        self.is_lazy = target.device.platform != POCL  # a driver need not start a launch until its queue is flushed
        self.last_event: cl.Event | None = None  # of a call, if the queue's order makes the next one follow it

    @cached_property
    def fault_flags(self) -> FaultFlags:
        return FaultFlags(self.queue)

    @cached_property
    def profiling_queue(self) -> cl.CommandQueue:
        """A queue like this one, whose events have times."""
        properties = self.queue.properties | cl.command_queue_properties.PROFILING_ENABLE
        return cl.CommandQueue(
            self.target.context, self.target.cl_device, cast(cl.command_queue_properties, properties)
        )

    def scratch(self, sizes: Sequence[int]) -> list[cl.Buffer]:
        """A buffer for each size. OpenCL keeps a released buffer until its kernels end.

        An in-order queue reuses its buffers, since fresh memory costs a CPU device a page fault every 4 KiB.
        """
        buffers = []
        for slot, size in enumerate(sizes):
            held, buffer = _scratch.get((self, slot), (-1, None))
            if buffer is None or held < size:
                buffer = cl.Buffer(self.target.context, cl.mem_flags.READ_WRITE, max(size, 1))
                if self.in_order and size <= _MAX_KEPT_BUFFER:
                    _keep(self, slot, size, buffer)
            buffers.append(buffer)
        return buffers


_scratch: dict[tuple[QueueState, int], tuple[int, cl.Buffer]] = {}  # the oldest first
_targets: BoundedCache[tuple[int, int], Target] = BoundedCache(_MAX_TARGETS)
_targets.emptied_by_fork()
queue_states: BoundedCache[cl.CommandQueue, QueueState] = BoundedCache(_MAX_QUEUES)
queue_states.emptied_by_fork()


def _keep(state: QueueState, slot: int, size: int, buffer: cl.Buffer) -> None:
    with launching:
        _scratch.pop((state, slot), None)
        _scratch[state, slot] = size, buffer
        while idle_scratch_bytes() > MAX_IDLE_SCRATCH or len(_scratch) > 8 * _MAX_QUEUES:
            del _scratch[next(iter(_scratch))]


def idle_scratch_bytes() -> int:
    return sum(size for size, _ in _scratch.values())


def state_of(queue: cl.CommandQueue) -> QueueState:
    if queue is not None and not isinstance(queue, cl.CommandQueue):
        raise TypeError(f"queue is {queue!r}; expected a pyopencl.CommandQueue")
    if state := queue_states.get(queue):
        return state
    if queue is None:
        raise TypeError("queue is None; expected a pyopencl.CommandQueue")
    use_opencl()
    context, device = queue.context, queue.device
    key = context.int_ptr, device.int_ptr
    target = _targets.get(key) or _targets.add(key, Target(context, device))
    return queue_states.add(queue, QueueState(queue, target))


def drop_targets(context: cl.Context | None) -> None:
    def is_unwanted(target: Target) -> bool:
        return context is None or target.context == context

    queue_states.drop(lambda state: is_unwanted(state.target))
    _targets.drop(is_unwanted)
    with launching:
        in_flight.release(thoroughly=True)
        last_uses.release()
        read_finished()
        for key in [key for key in _scratch if is_unwanted(key[0].target)]:
            del _scratch[key]
