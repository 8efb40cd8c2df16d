"""`capture` and `Graph`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from threading import get_ident
from typing import Any

import pyopencl as cl

from clkern.calls.dispatch import recorders
from clkern.errors import InvalidProblemError, UnsupportedError
from clkern.graphs.arena import placed
from clkern.graphs.chain import chained
from clkern.graphs.fusion import fused
from clkern.graphs.recording import Memory, Recorded, Recorder
from clkern.runtime.commands import Command, Replay
from clkern.runtime.devices.listing import default_queue
from clkern.runtime.fork import use_opencl
from clkern.runtime.order import checked_events, in_flight, is_lent, launching, to_wait_for
from clkern.runtime.target import QueueState, state_of


@contextmanager
def capture(queue: cl.CommandQueue | None = None) -> Iterator[Graph]:
    """Runs the block once, and records this thread's clkern calls on `queue` as a Graph.

    Nothing else is recorded: not pyopencl's own arithmetic, not `to_device`, `set` or `get`.
    """
    state = state_of(default_queue() if queue is None else queue)
    if get_ident() in recorders:
        raise InvalidProblemError("capture is called inside another capture; call the inner graph there instead")
    graph, recorder, thread = Graph(state), Recorder(state), get_ident()
    recorders[thread] = recorder
    try:
        yield graph
    finally:
        del recorders[thread]
    graph._compile(recorder.finish())


class Graph:
    """Recorded calls. Calling it enqueues them again, on the same arrays and with the same Python scalars.

    `capture` makes one.
    """

    def __init__(self, state: QueueState) -> None:
        self._state = state
        self._replay: Replay | None = None
        self._listed: dict[int, cl.Event] = {}  # what the arrays' events were at the last replay, by id
        self._lent: list[Any] = []

    def __call__(self, *, wait_for: Iterable[cl.Event] | None = None) -> cl.Event:
        """Enqueues one replay, after `wait_for` and its arrays' events. Returns the event of its end."""
        use_opencl()
        replay, state = self._compiled(), self._state
        events = [] if wait_for is None else checked_events(wait_for, state.target.context)
        if recorder := recorders.get(get_ident()):
            recorder.require_queue(state, "a graph is called")
            recorder.include(self._calls)
        with launching:
            if not in_flight.is_empty:
                in_flight.release()
            # Most arrays list what they did last time, and the last replay has waited for that.
            listed = {id(event): event for events in self._read_events for event in events}
            events += [listed[key] for key in listed.keys() - self._listed.keys()]
            uploads: list[Any] = []
            events = to_wait_for(events, state.queue, state.in_order, uploads)
            event = replay.enqueue(state.queue, events, state.in_order)
            self._listed = listed
            if self._has_flags:
                state.fault_flags.read_after(event)
            for events in self._written_events:
                events[:] = (event,)
            if uploads or self._lent:
                in_flight.hold(event, (uploads, self._lent))
        return event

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
        return sum(buffer.size for buffer in self._arena)

    def _compiled(self) -> Replay:
        if self._replay is None:
            raise InvalidProblemError("this graph's capture block has raised or has not ended; capture it again")
        return self._replay

    def _compile(self, calls: list[Recorded]) -> None:
        self._calls = calls = fused(calls)
        commands, self._arena = _bound(calls, self._state)
        self._has_flags = any(call.executable.wiring.faults for call in calls)
        read = [array for call in calls for array in call.arrays if array.base_data.buffer is not None]
        written = [array for call in calls for array in call.written if array.base_data.buffer is not None]
        own: list[cl.Event] = []  # orders the replays, which share the intermediates
        self._read_events = _event_lists(read, own)
        self._written_events = _event_lists(written if self._state.in_order else read, own)
        self._lent = [array.base_data.buffer for array in read if is_lent(array.base_data.buffer)]
        self._replay = Replay(chained(commands, self._state.target))


def _event_lists(arrays: Iterable[Any], own: list[cl.Event]) -> list[list[cl.Event]]:
    return [*{id(array.events): array.events for array in arrays}.values(), own]


def _bound(calls: Sequence[Recorded], state: QueueState) -> tuple[list[Command], list[cl.Buffer]]:
    """The commands of `calls`, and the buffers that were allocated for them."""
    target = state.target
    places = [
        [
            *((array.base_data, array.offset) for array in call.arrays),
            *((Memory(None, nbytes), 0) for nbytes in call.executable.workspace),
            *((Memory(state.fault_flags), offset) for offset in call.executable.wiring.faults),
        ]
        for call in calls
    ]
    uses = [[memory for memory, _ in own if memory.buffer is None and memory.nbytes] for own in places]
    where, sizes = placed(uses, target.device.max_allocation)
    try:
        arena = [cl.Buffer(target.context, cl.mem_flags.READ_WRITE, size) for size in sizes]
    except cl.Error as error:
        raise UnsupportedError(f"{target.device.name} could not allocate a graph's memory: {error}") from error
    commands = []
    for call, own in zip(calls, places, strict=True):
        buffers = [arena[where[memory][0]] if memory in where else memory.buffer for memory, _ in own]
        offsets = [offset + where[memory][1] if memory in where else offset for memory, offset in own]
        scalars = {name: call.values[position] for name, position in call.executable.wiring.scalars}
        commands += call.executable.bind(buffers, offsets, scalars)
    return commands, arena
