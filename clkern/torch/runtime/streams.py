"""Streams and events. Every stream of a device is its one queue, so work always runs in the program's order."""

from __future__ import annotations

from typing import Any

import pyopencl as cl
import torch

import clkern as ck
from clkern.torch.compat.private_api import DEVICE_TYPE, NAME
from clkern.torch.core import current_recorder, has_passed, in_flight, launching, refuse_if_recording, tick_seconds
from clkern.torch.runtime.pools import Pool, index_of, pool, using


class Stream(torch.Stream):
    def __new__(cls, device: Any = None, priority: int = 0) -> Stream:
        stream = super().__new__(cls, stream_id=0, device_index=index_of(device), device_type=DEVICE_TYPE)
        stream._blocks = []
        return stream

    @property
    def queue(self) -> cl.CommandQueue:
        """For clkern's ops and `capture`."""
        return pool(self.device).queue

    def synchronize(self) -> None:
        ck.synchronize(self.queue)
        with launching:
            in_flight.release(thoroughly=True)

    def query(self) -> bool:
        """It waits. A marker that is enqueued to find out need not have passed yet, even on an idle queue."""
        self.synchronize()
        return True

    def is_capturing(self) -> bool:
        recorder = current_recorder()
        return recorder is not None and recorder.state.queue == self.queue

    def record_event(self, event: Any = None) -> Any:
        (event := event or Event()).record(self)
        return event

    def wait_event(self, event: Any) -> None:
        event.wait(self)

    def wait_stream(self, other: torch.Stream) -> None:
        if other.device != self.device:
            Stream(other.device).synchronize()

    def __enter__(self) -> Stream:
        self._blocks.append(block := using(self.device))
        block.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._blocks.pop().__exit__()


class Event(torch.Event):
    """A point in a device's queue. With `enable_timing`, it notes the device's clock there."""

    _pool: Pool | None = None
    _event: cl.Event | None = None

    def __new__(cls, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False) -> Event:
        if interprocess:
            raise NotImplementedError(f"an {NAME} event cannot be shared between processes")
        event = super().__new__(cls, NAME)
        event._is_timed = enable_timing
        return event

    @property
    def device(self) -> torch.device:
        return self._pool.device if self._pool else torch.device(NAME)

    def record(self, stream: torch.Stream | None = None) -> None:
        own = pool(stream.device if stream else None)
        if self._is_timed:
            refuse_if_recording("a timed event is recorded inside capture, which no replay repeats; time the replay")
        self._pool, self._event = own, _clock_reading(own) if self._is_timed else cl.enqueue_marker(own.queue)
        own.queue.flush()

    def query(self) -> bool:
        return self._event is None or has_passed(self._event)

    def synchronize(self) -> None:
        refuse_if_recording("an event is waited for inside capture, whose calls run only when the block ends")
        if self._event is not None:
            self._event.wait()

    def wait(self, stream: torch.Stream | None = None) -> None:
        """Devices have contexts of their own, so the host waits on another device's behalf."""
        if self._pool is not pool(stream.device if stream else None):
            self.synchronize()

    def elapsed_time(self, end_event: Event) -> float:
        """The milliseconds from this event to `end_event`. It waits for both."""
        if not (self._is_timed and getattr(end_event, "_is_timed", False)):
            raise ValueError("both events must be made with enable_timing=True")
        if not (self._pool and self._event and end_event._event):
            raise ValueError("both events must be recorded before their times are compared")
        if self._pool is not end_event._pool:
            raise ValueError(f"the events are on {self.device} and {end_event.device}, whose clocks differ")
        if not (tick := tick_seconds(self._pool.queue)):
            raise ck.UnsupportedError(f"{self._pool.queue.device.name} has no clock to time events with")
        self.synchronize()
        end_event.synchronize()
        return 1e3 * tick * (end_event._event.profile.end - self._event.profile.end)


def _clock_reading(own: Pool) -> cl.Event:
    """The device's queue keeps no times, and some drivers time no marker. So it waits for a tiny fill on its twin."""
    queue, twin = own.queue, own.state.profiling_queue
    word = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, 4)
    with launching:
        before = cl.enqueue_marker(queue)
        queue.flush()
        reading = cl.enqueue_fill_buffer(twin, word, bytes(4), 0, 4, [before])
        twin.flush()
        cl.enqueue_marker(queue, [reading])
    return reading
