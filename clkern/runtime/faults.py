"""Errors that only the device can see. A kernel sets a flag, and the next wait on its queue raises the error once."""

from __future__ import annotations

import atexit
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from clkern.errors import InvalidProblemError
from clkern.runtime.fork import after_fork
from clkern.runtime.order import has_passed, is_in_order, launching

_MAX_FAULTS = 256  # kinds of them; each has a word in every queue's flags
_MAX_UNREAD = 64  # queues
_PATIENCE_AT_EXIT_S = 10  # a launch may wait for a user event that never comes


class Fault(NamedTuple):
    message: str
    error: type[InvalidProblemError] = InvalidProblemError

    @property
    def offset(self) -> int:
        """The byte offset of its word in a queue's flags."""
        with launching:
            assert self in _offsets or len(_offsets) < _MAX_FAULTS
            return _offsets.setdefault(self, 4 * len(_offsets))


class FaultFlags(cl.Buffer):
    """One queue's flags."""

    def __init__(self, queue: cl.CommandQueue) -> None:
        access = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
        super().__init__(queue.context, access, hostbuf=np.zeros(_MAX_FAULTS, np.uint32))
        self.queue = queue
        self.in_order = is_in_order(queue)

    def read_after(self, event: cl.Event) -> None:
        """Notes a launch that may set a flag. Call it under the launch lock."""
        if len(_unread) > _MAX_UNREAD:
            read_finished()
        _unread[self] = event if self.in_order else cl.enqueue_marker(self.queue)


_offsets: dict[Fault, int] = {}
_unread: dict[FaultFlags, cl.Event] = {}  # with the last launch that may set one
_unraised: dict[cl.CommandQueue, list[Fault]] = {}
_inherited: list[object] = []


@contextmanager
def raising_faults(queue: cl.CommandQueue) -> Iterator[None]:
    """Wraps a blocking read. The flags are read beside it, so that the host waits only once."""
    with _reading([(flags, queue) for flags in [*_unread] if flags.queue == queue]):
        yield
    if _unraised and (faults := _unraised.pop(queue, None)):
        raise faults[0].error("; ".join(dict.fromkeys(fault.message for fault in faults)))


def raise_faults(queue: cl.CommandQueue) -> None:
    with raising_faults(queue):
        pass


def read_finished() -> None:
    """Reads the flags whose launches have ended, and so lets go of queues that nothing waits on.

    It uses new queues, as the old ones may be busy.
    """
    finished = [flags for flags, event in [*_unread.items()] if has_passed(event)]
    with _reading([(flags, cl.CommandQueue(flags.context, flags.queue.device)) for flags in finished]):
        pass


@contextmanager
def _reading(wanted: list[tuple[FaultFlags, cl.CommandQueue]]) -> Iterator[None]:
    reads = []
    with launching:
        for flags, queue in wanted:
            if last := _unread.get(flags):
                words, is_final = np.empty(len(_offsets), np.uint32), flags.in_order or has_passed(last)
                event = cl.enqueue_copy(queue, words, flags, is_blocking=False)
                reads.append((flags, queue, words, event, last if is_final else None))
    yield
    for flags, queue, words, event, last in reads:
        event.wait()
        if words.any():
            faults = [fault for fault, word in zip([*_offsets], words, strict=False) if word]
            _unraised.setdefault(flags.queue, []).extend(faults)
            for fault in faults:
                cl.enqueue_copy(queue, flags, np.zeros(1, np.uint32), dst_offset=fault.offset)
        with launching:
            if _unread.get(flags) is last:  # unless another thread has launched since
                del _unread[flags]


@atexit.register
def _report_uncollected() -> None:
    deadline = time.monotonic() + _PATIENCE_AT_EXIT_S
    with suppress(cl.Error):
        for flags, event in [*_unread.items()]:
            flags.queue.flush()
            while not has_passed(event) and time.monotonic() < deadline:
                time.sleep(0.002)
        read_finished()
    for message in dict.fromkeys(fault.message for faults in _unraised.values() for fault in faults):
        print(f"clkern: an error was never collected: {message}", file=sys.stderr)


def _forget() -> None:
    _inherited.append([*_unread.items(), *_unraised])  # releasing the parent's objects could hang
    _unread.clear()
    _unraised.clear()


after_fork(_forget)
