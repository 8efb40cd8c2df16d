"""`capture` and `Graph`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import pyopencl as cl

from clkern.calls.cache import dependents
from clkern.errors import ClkernError, InvalidProblemError
from clkern.graphs.assembly import assembled, fused_for_many_runs, planned
from clkern.graphs.guard import GuardedRecorder, watching
from clkern.graphs.recording import Recorded, Recording, current_recorder
from clkern.runtime.devices.listing import default_queue
from clkern.runtime.fork import use_opencl
from clkern.runtime.order import checked_events, in_flight, is_lent, last_uses, launching, to_wait_for
from clkern.runtime.overlap import handle
from clkern.runtime.recorders import recorded_by, refuse_if_recording
from clkern.runtime.replay import Replay
from clkern.runtime.target import state_of


@contextmanager
def capture(queue: cl.CommandQueue | None = None) -> Iterator[Graph]:
    """Records this thread's clkern calls on `queue` as a Graph, and runs them once when the block ends.

    What a replay could not repeat is refused: a read of the device, and other work on the graph's arrays.

    `queue` defaults to `default_queue()`. The programs that the fused calls lack are built when the block
    ends. If the block raises, the calls before the error still run, once.
    """
    refuse_if_recording("capture is called inside another capture; call the inner graph there instead")
    state = state_of(default_queue() if queue is None else queue)
    graph, recorder = Graph(state.queue), GuardedRecorder(state)
    try:
        with watching(), recorded_by(recorder):
            yield graph
    except BaseException:
        with suppress(ClkernError):  # the calls that came before the error take effect, as they would outside
            Graph(state.queue)._start(recorder.finish(), recorder.wait_for)
        raise
    graph._start(recorder.finish(), recorder.wait_for)


class Graph:
    """Recorded calls. Calling it enqueues them again, on the same arrays and with the same Python scalars.

    `capture` makes one.

    After `tune`, `autotune` or `clear_caches`, the next replay uses the current plans.
    """

    def __init__(self, queue: cl.CommandQueue) -> None:
        self._queue = queue
        self._recording = Recording()
        self._replay: Replay | None = None
        self._is_stale = False
        self._listed: dict[int, cl.Event] = {}  # what the arrays' events were at the last replay, by id
        self._own_events: list[cl.Event] = []  # orders the replays, which share the intermediates

    def __call__(self, *, wait_for: Iterable[cl.Event] | None = None) -> cl.Event:
        """Enqueues one replay, after `wait_for` and its arrays' events. Returns the event of its end.

        Inside another capture, it records its calls there.
        """
        use_opencl()
        self._compiled()
        events = [] if wait_for is None else checked_events(wait_for, self._state.target.context)
        for action in self._recording.actions.values():
            action()
        if recorder := current_recorder():
            recorder.require_queue(self._state, "a graph is called")
            recorder.include(self._recording)
            recorder.wait_for += events
            return cl.enqueue_marker(self._queue)
        if self._is_stale:
            self._take(planned(self._recording.calls, state_of(self._queue).target, fuse=False))
        return self._enqueue(events)

    def __repr__(self) -> str:
        return f"<Graph: {self.launches} launch(es), {self.nbytes} bytes>" if self._replay else "<Graph: unfinished>"

    @property
    def launches(self) -> int:
        """The kernel launches in one replay."""
        return self._compiled().launches

    @property
    def nbytes(self) -> int:
        """The memory that the graph alone holds: its intermediates and its workspaces."""
        self._compiled()
        return self._nbytes

    def _compiled(self) -> Replay:
        if self._replay is None:
            raise InvalidProblemError("this graph's capture block has raised or has not ended; capture it again")
        return self._replay

    def _start(self, recording: Recording, events: list[cl.Event]) -> None:
        """The first run skips the recording's actions, as the block itself has done their work."""
        self._recording = recording
        fused_for_many_runs(recording.calls, state_of(self._queue).target, self._take)
        dependents[self] = Graph._expire
        self._enqueue(events)

    def _expire(self) -> None:
        self._is_stale = True

    def _take(self, calls: list[Recorded]) -> None:
        self._is_stale = False
        if self._replay and all(
            a.executable is b.executable for a, b in zip(calls, self._recording.calls, strict=True)
        ):
            return
        state, recording = state_of(self._queue), replace(self._recording, calls=calls)
        replay, nbytes = assembled(recording, state)
        used = [array for call in calls for array in call.arrays if array.base_data.buffer is not None]
        written = [array for call in calls for array in call.written if array.base_data.buffer is not None]
        with launching:
            self._state, self._recording, self._replay, self._nbytes = state, recording, replay, nbytes
            self._read_events = self._event_lists(used)
            self._written_events = self._event_lists(written if state.in_order else used)
            self._used, self._written = ({handle(a.base_data.buffer) for a in arrays} for arrays in (used, written))
            self._lent = [array.base_data.buffer for array in used if is_lent(array.base_data.buffer)]

    def _event_lists(self, arrays: Iterable[Any]) -> list[list[cl.Event]]:
        return [*{id(array.events): array.events for array in arrays}.values(), self._own_events]

    def _enqueue(self, events: list[cl.Event]) -> cl.Event:
        state = self._state
        with launching:
            if not in_flight.is_empty:
                in_flight.release()
            # Most arrays list what they did last time, and the last replay has waited for that.
            listed = {id(event): event for events in self._read_events for event in events}
            events += [listed[key] for key in listed.keys() - self._listed.keys()]
            events += [event for buffer in self._written for event in last_uses.elsewhere(buffer, state.handle)]
            uploads: list[Any] = []
            event = self._compiled()([], (), to_wait_for(events, state.queue, state.in_order, uploads))
            self._listed = listed
            last_uses.note(self._used, state.handle, event)
            for events in self._written_events:
                events[:] = (event,)
            if uploads or self._lent:
                in_flight.hold(event, (uploads, self._lent))
        return event
