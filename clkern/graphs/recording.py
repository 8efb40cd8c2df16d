"""Calls, written down in place of being run, and without keeping the arrays that they made alive."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from threading import get_ident
from typing import Any, NoReturn, cast

import pyopencl as cl
from numpy.typing import NDArray
from pyopencl.array import Array

from clkern.calls.cache import draft_for, plans
from clkern.calls.dispatch import Operation
from clkern.calls.packed import Packed
from clkern.dtypes import FLOAT64
from clkern.errors import CaptureError
from clkern.runtime.executable import Executable
from clkern.runtime.order import checked_events
from clkern.runtime.overlap import place
from clkern.runtime.private_api import new_array
from clkern.runtime.recorders import Access, recorders
from clkern.runtime.target import QueueState


class Memory:
    """A buffer that recorded calls use. It is the `base_data` of their arrays.

    One that the program cannot reach after the block is an intermediate. It has no `buffer`; the graph places it.
    """

    def __init__(self, buffer: Any = None, nbytes: int = 0) -> None:
        self.buffer = buffer
        self.nbytes = nbytes

    @property
    def allocation(self) -> int:
        """Equal for two that may share bytes."""
        return id(self) if self.buffer is None else place(self.buffer, 0)[0]

    def place(self, offset: int) -> tuple[int, int]:
        return (id(self), offset) if self.buffer is None else place(self.buffer, offset)


@dataclass(frozen=True, eq=False)
class Recorded:
    """One call, on arrays whose `base_data` is a Memory."""

    op: Operation
    arguments: Mapping[str, Any]  # by the names of the public function
    key: Any  # in the plan cache; None for the call of a Plan, which keeps its config
    executable: Executable  # perhaps not built yet
    values: list[Any]  # as `Executable.run` leaves them: the new results are at the end

    @property
    def arrays(self) -> list[Any]:
        return [self.values[position] for position in self.executable.wiring.touched]

    @property
    def written(self) -> list[Any]:
        return [self.values[position] for position in self.executable.wiring.written]

    @property
    def is_wide(self) -> bool:
        """One float64 array widens all of a call's arithmetic, so it must not join another."""
        return self.executable.problem.accumulator is FLOAT64 or any(a.dtype == FLOAT64.dtype for a in self.arrays)

    def restated(self, **changes: Any) -> Recorded:
        return self.as_call_of(self.op, {**self.arguments, **changes})

    def as_call_of(self, op: Operation, arguments: Mapping[str, Any]) -> Recorded:
        """Another call in its place, whose arguments must give `out`. Raises what that call itself would raise."""
        key, values, _ = op.key(replace(op.call_of(**arguments), arithmetic=self.executable.problem.arithmetic))
        executable = plans.get(key) or draft_for(key)
        given = [values[position] for position, *_ in executable.spans]
        executable.check_overlap([array.base_data.place(array.offset) for array in given])
        return Recorded(op, arguments, key, executable, values)

    def with_memory(self, memory_for: Callable[[Any], Memory]) -> Recorded:
        """On `memory_for(base_data)` in place of each array's `base_data`."""
        arguments, values = _moved((self.arguments, self.values), memory_for)
        return Recorded(self.op, arguments, self.key, self.executable, values)


def _moved(value: Any, memory_for: Callable[[Any], Memory]) -> Any:
    if isinstance(value, Array):
        layout, memory = (value.shape, value.strides, value.size), memory_for(value.base_data)
        array = new_array(value.queue, value.context, layout, value.dtype, None, memory)
        array.offset, array.events = value.offset, value.events
        return array
    if type(value) in Packed._types:
        packed = copy.copy(value)
        packed._storage = _moved(value._storage, memory_for)
        return packed
    if isinstance(value, (list, tuple)):
        kind = getattr(value, "_make", list if isinstance(value, list) else tuple)
        return kind(_moved(entry, memory_for) for entry in value)
    return {key: _moved(entry, memory_for) for key, entry in value.items()} if isinstance(value, Mapping) else value


@dataclass
class Recording:
    calls: list[Recorded] = field(default_factory=list)
    # Inputs that the host makes anew for each replay, in this order, such as seeds.
    feeds: dict[Memory, Callable[[], NDArray[Any]]] = field(default_factory=dict)
    # What the host does before each replay of a Graph. An action may raise, to refuse the replay.
    actions: dict[Any, Callable[[], object]] = field(default_factory=dict)


class _Result(cl.Buffer):
    """The buffer of a recorded result. Unlike pyopencl's own, it can be watched by a weak reference."""

    keep: Callable[[Any], None]

    def get_sub_region(self, *args: Any, **kwargs: Any) -> cl.Buffer:
        self.keep(self)  # a sub-buffer reaches the memory without holding this object
        return super().get_sub_region(*args, **kwargs)

    def __getitem__(self, region: slice) -> cl.Buffer:
        self.keep(self)
        return super().__getitem__(region)


class Recorder:
    """Implements `runtime.recorders.Records`. It refuses every transfer; `capture` has a subclass that allows some."""

    def __init__(self, state: QueueState) -> None:
        self.state = state
        self.recording = Recording()
        self.wait_for: list[cl.Event] = []
        self._memories: dict[int, tuple[Callable[[], Any], Memory]] = {}  # by a buffer's id
        self._drafts: dict[Any, Executable] = {}
        self._feeds: dict[bytes, Any] = {}
        self._kept: list[Any] = []

    def record(self, op: Operation, args: Any, kwargs: Any, plan: Executable | None = None) -> Any:
        key, values, state = op.key(op.call_of(*args, **kwargs))
        self.require_queue(state, f"{op.name} is called")
        executable = plan or plans.get(key) or self._drafts.get(key) or self._drafts.setdefault(key, draft_for(key))
        arguments = {**op.signature.bind(*args, **kwargs).arguments, "queue": state.queue}
        if (wait_for := arguments.pop("wait_for", None)) is not None:
            self.wait_for += checked_events(wait_for, state.target.context)
        if executable.origin == "explicit":  # as a Plan's may be
            arguments["config"] = executable.schedule.config
        result = executable.prepare(values, state, self.allocate)
        if executable.wiring.touched:
            self.add(Recorded(op, arguments, None if plan else key, executable, values).with_memory(self._memory_of))
        return result

    def add(self, call: Recorded) -> None:
        self.recording.calls.append(call)

    def include(self, other: Recording) -> None:
        """Records the calls of another graph, with intermediates of their own."""
        own: dict[Memory, Memory] = {}

        def memory_for(memory: Memory) -> Memory:
            if memory.buffer is not None:
                return self._memory_of(memory.buffer)
            return own.setdefault(memory, Memory(None, memory.nbytes))

        self.recording.feeds |= {memory_for(memory): make for memory, make in other.feeds.items()}
        self.recording.actions |= other.actions
        for call in other.calls:
            self.add(call.with_memory(memory_for))

    def feed(self, first: NDArray[Any], make: Callable[[], NDArray[Any]]) -> Any:
        """A buffer that holds `first` in the first run and a new `make()` in each later one. Recorded calls read it.

        Equal first values share a feed, so code that rewinds its generator to repeat a draw repeats it in every replay.
        """
        if (key := first.tobytes()) not in self._feeds:
            self._feeds[key] = buffer = self.allocate(first.nbytes)
            unused = [first]
            self.recording.feeds[self._memory_of(buffer)] = lambda: unused.pop() if unused else make()
        return self._feeds[key]

    def allocate(self, nbytes: int) -> cl.Buffer | None:
        if not nbytes:
            return None
        buffer = _Result(self.state.target.context, cl.mem_flags.READ_WRITE, nbytes)
        buffer.keep = self._kept.append
        self._memories[id(buffer)] = weakref.ref(buffer), Memory(None, nbytes)
        return buffer

    def finish(self) -> Recording:
        """From here on, the results that are still alive belong to the recording too."""
        for current, memory in self._memories.values():
            if memory not in self.recording.feeds:
                memory.buffer = current()
        self._kept.clear()
        return self.recording

    def notice(self, access: Access, buffers: Iterable[Any]) -> None:
        if access != "allocation":
            self.refuse(f"the host's {access} cannot be recorded")

    def notice_elsewhere(self, buffers: Iterable[Any]) -> None:
        pass

    def refuse(self, reason: str) -> NoReturn:
        raise CaptureError(reason)

    def require_queue(self, state: QueueState, what: str) -> None:
        if state.queue != self.state.queue:
            self.refuse(
                f"{what} on another queue inside capture; expected the captured queue, which can be passed as queue="
            )

    def _memory_of(self, buffer: Any) -> Memory:
        if buffer is None:
            return Memory()
        known = self._memories.get(id(buffer))
        if known is None or known[0]() is not buffer:  # a dead result's id may have been given out again
            known = self._memories[id(buffer)] = (lambda: buffer), Memory(buffer)
        return known[1]


def current_recorder() -> Recorder | None:
    return cast("Recorder | None", recorders.get(get_ident())) if recorders else None
