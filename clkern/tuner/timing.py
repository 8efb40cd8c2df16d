"""Times commands by the device's own clock. On a GPU the host's would show mostly the cost of asking."""

from __future__ import annotations

import statistics
import time
from collections.abc import Iterable, Sequence
from typing import cast

import pyopencl as cl

from clkern.runtime.commands import Command, enqueue
from clkern.runtime.order import launching
from clkern.runtime.target import QueueState, Target


def timing_state(target: Target) -> QueueState:
    """A private queue whose events have times."""
    profiling = cl.command_queue_properties.PROFILING_ENABLE & target.cl_device.queue_properties
    queue = cl.CommandQueue(target.context, target.cl_device, cast(cl.command_queue_properties, profiling))
    return QueueState(queue, target)


def seconds_per_call(queue: cl.CommandQueue, calls: Iterable[Sequence[Command]]) -> float:
    """The median time from the start of a call's first launch to the end of its last."""
    started = time.perf_counter()
    with launching:
        events = [[enqueue([command], queue, [])[0] for command in commands] for commands in calls]
    queue.finish()
    on_host = (time.perf_counter() - started) / len(events)
    # A driver may have no clock, or one too coarse for the call.
    on_device = statistics.median(map(_nanoseconds, events)) * 1e-9
    return on_device if on_device > 0 else on_host


def _nanoseconds(events: Sequence[cl.Event]) -> int:
    try:
        return int(events[-1].profile.end - events[0].profile.start) if events else 0
    except cl.Error:
        return 0
