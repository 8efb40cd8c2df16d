"""What a launch waits for, and what must stay alive until it has run."""

from __future__ import annotations

import threading
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from typing import Any

import pyopencl as cl

from clkern.errors import InvalidProblemError
from clkern.runtime.fork import after_fork

_QUEUE = cl.event_info.COMMAND_QUEUE
_MAX_SPARE_BYTES = 16 << 20
_MAX_POOLS = 1024
_MIN_REMEMBERED = 128  # buffers

# Kernel objects, scratch buffers and the arrays' event lists are all shared between threads.
launching = threading.RLock()


def is_in_order(queue: cl.CommandQueue) -> bool:
    return not queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE


def checked_events(wait_for: Any, context: cl.Context) -> list[cl.Event]:
    if not isinstance(wait_for, Iterable) or isinstance(wait_for, str):
        raise TypeError(f"wait_for is {wait_for!r}; expected a list of pyopencl events")
    events = list(wait_for)
    for event in events:
        if not isinstance(event, cl.Event):
            raise TypeError(f"wait_for holds {event!r}; expected pyopencl events")
        if (own := event.get_info(cl.event_info.CONTEXT)) != context:
            raise InvalidProblemError(f"wait_for holds an event of {own}; expected the queue's context")
    return events


def to_wait_for(events: Iterable[cl.Event], queue: cl.CommandQueue, in_order: bool, uploads: list[Any]) -> list[Any]:
    """The events that `queue`'s own order does not cover. Those that wait when they are freed join `uploads`."""
    waits = []
    for event in events:
        if type(event) is cl.NannyEvent:
            uploads.append(event)
        own: Any = event.get_info(_QUEUE)
        if own is None:
            waits.append(event)
        elif own != queue:
            own.flush()  # a driver need not start what was never flushed
            waits.append(event)
        elif not in_order:
            waits.append(event)
    return waits


def is_lent(buffer: Any) -> bool:
    """Whether its memory may be reused as soon as the object is freed, though kernels still need it."""
    return not isinstance(buffer, cl.Buffer) or buffer.hostbuf is not None


def has_passed(event: cl.Event) -> bool:
    return bool(event.command_execution_status <= cl.command_execution_status.COMPLETE)


class InFlight:
    """Holds objects until an event has passed. Use it only under the launch lock.

    OpenCL keeps a released buffer for its kernels. But a pool hands its memory out again at once, host memory
    behind a buffer is freed, and the event of an upload blocks in its destructor.
    """

    def __init__(self) -> None:
        self.is_empty = True
        self._needed: deque[tuple[cl.Event, Any, int]] = deque()
        # Within one in-order queue a pool's reuse is safe, and keeps a loop's memory small. So its memory is held
        # only up to a limit, in case a second queue is about to use the pool.
        self._spare: deque[tuple[cl.Event, Any, int]] = deque()
        self._spare_bytes = 0
        self._queue_of_pool: dict[int, int | None] = {}
        self._given_back: dict[int, cl.Event] = {}  # by pool: the last launch whose memory it got back too early
        after_fork(self._leak)

    def hold(self, event: cl.Event, things: Any) -> None:
        self._needed.append((event, things, 0))
        self.is_empty = False

    def hold_memory(self, event: cl.Event, arrays: Sequence[Any], queue: cl.CommandQueue, in_order: bool) -> None:
        memories = [(id(array.allocator), array.base_data) for array in arrays]
        alone = [self._has_pool_to_itself(array, queue.int_ptr) for array in arrays]
        if not (in_order and all(alone)):
            self.hold(event, memories)
            return
        size = sum(array.nbytes for array in arrays)
        self._spare.append((event, memories, size))
        self._spare_bytes += size
        self.is_empty = False
        while self._spare_bytes > _MAX_SPARE_BYTES:
            event, memories, size = self._spare.popleft()
            self._spare_bytes -= size
            self._given_back |= {pool: event for pool, _ in memories}

    def earlier_users(self, arrays: Sequence[Any]) -> list[cl.Event]:
        """The launches that may still need the memory of these pooled arrays, on whichever queue."""
        return [event for array in arrays if (event := self._given_back.get(id(array.allocator)))]

    def release(self, thoroughly: bool = False) -> None:
        """Lets go of what is no longer needed. A call stops at the first that still is, and tries it again last."""
        for held in (self._needed, self._spare):
            for _ in range(len(held)):
                if has_passed(held[0][0]):
                    self._spare_bytes -= held.popleft()[2]
                    continue
                if thoroughly or held is self._needed:
                    held.rotate(-1)
                if not thoroughly:
                    break
        self._given_back = {pool: event for pool, event in self._given_back.items() if not has_passed(event)}
        self.is_empty = not (self._needed or self._spare or self._given_back)

    def _has_pool_to_itself(self, array: Any, queue: int) -> bool:
        if array.allocator is None or array.queue is None or array.queue.int_ptr != queue:
            queue = -1
        pool = id(array.allocator)
        if len(self._queue_of_pool) > _MAX_POOLS:
            self._queue_of_pool.clear()
        if self._queue_of_pool.setdefault(pool, queue) != queue:
            self._queue_of_pool[pool] = None
        return self._queue_of_pool[pool] == queue != -1

    def _leak(self) -> None:
        self._inherited = vars(self).copy()  # a forked child must not release the parent's objects
        self._needed, self._spare, self._given_back, self._spare_bytes, self.is_empty = deque(), deque(), {}, 0, True


class LastUses:
    """Each queue's last launch on each buffer, so that a write on one queue can wait for a read on another.

    An array's `.events` list only its writes: if they listed reads, two queues could not read one weight at once.
    A buffer is known by its handle, which a driver cannot give out again while a launch still needs the buffer.
    Use it only under the launch lock.
    """

    def __init__(self) -> None:
        self._uses: defaultdict[int, dict[int, cl.Event]] = defaultdict(dict)
        self._room = _MIN_REMEMBERED
        after_fork(self._leak)

    def note(self, handles: Iterable[int], queue: int, event: cl.Event) -> None:
        uses = self._uses
        for handle in handles:
            uses[handle][queue] = event
        if len(uses) > self._room:
            self.release()

    def elsewhere(self, handle: int, queue: int) -> Sequence[cl.Event]:
        """The launches on other queues than `queue` that may still use the buffer."""
        uses = handle and self._uses.get(handle)
        if not uses or (len(uses) == 1 and queue in uses):
            return ()
        self._uses[handle] = uses = _pending(uses)
        return [event for other, event in uses.items() if other != queue]

    def release(self) -> None:
        self._uses = defaultdict(dict, {handle: own for handle, uses in self._uses.items() if (own := _pending(uses))})
        self._room = _MIN_REMEMBERED + 2 * len(self._uses)

    def _leak(self) -> None:
        self._inherited, self._uses = self._uses, defaultdict(dict)


def _pending(uses: dict[int, cl.Event]) -> dict[int, cl.Event]:
    return {queue: event for queue, event in uses.items() if not has_passed(event)}


in_flight, last_uses = InFlight(), LastUses()
