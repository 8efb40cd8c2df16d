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

_CALIBRATION_S = 0.03
_tick_seconds: dict[int, float] = {}  # by device


def timing_state(target: Target) -> QueueState:
    """A private queue whose events have times."""
    return QueueState(_profiling_queue(target.context, target.cl_device), target)


def seconds_per_call(queue: cl.CommandQueue, calls: Iterable[Sequence[Command]]) -> float:
    """The median time from the start of a call's first launch to the end of its last."""
    started = time.perf_counter()
    with launching:
        events = [[enqueue([command], queue, [])[0] for command in commands] for commands in calls]
    queue.finish()
    on_host = (time.perf_counter() - started) / len(events)
    # A driver may have no clock, or one too coarse for the call.
    ticks = statistics.median(map(_ticks, events))
    on_device = ticks and ticks * tick_seconds(queue)
    return on_device if on_device > 0 else on_host


def tick_seconds(queue: cl.CommandQueue) -> float:
    """The unit of event times, set against the host's clock once. Apple Silicon's is 125/3 ns, not OpenCL's 1 ns."""
    if (device := queue.device.int_ptr) not in _tick_seconds:
        queue = _profiling_queue(queue.context, queue.device)
        try:
            first_s, first_tick = _both_clocks(queue)
            time.sleep(_CALIBRATION_S)
            last_s, last_tick = _both_clocks(queue)
            measured = (last_s - first_s) / (last_tick - first_tick)
        except (cl.Error, ZeroDivisionError):  # it has no clock
            measured = 0
        _tick_seconds[device] = 1e-9 if 0.5e-9 < measured < 2e-9 else measured
    return _tick_seconds[device]


def _profiling_queue(context: cl.Context, device: cl.Device) -> cl.CommandQueue:
    profiling = cl.command_queue_properties.PROFILING_ENABLE & device.queue_properties
    return cl.CommandQueue(context, device, cast(cl.command_queue_properties, profiling))


def _both_clocks(queue: cl.CommandQueue) -> tuple[float, int]:
    """The host's time and the device's, at the end of the quickest of a few tiny copies."""
    source, target = (cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, 4) for _ in range(2))
    readings = []
    for _ in range(5):
        before = time.perf_counter()
        (event := cl.enqueue_copy(queue, target, source)).wait()
        after = time.perf_counter()
        readings.append((after - before, (before + after) / 2, event.profile.end))
    return min(readings)[1:]


def _ticks(events: Sequence[cl.Event]) -> int:
    try:
        return int(events[-1].profile.end - events[0].profile.start) if events else 0
    except cl.Error:
        return 0
