"""Calls, written down without keeping the arrays that they made alive."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import pyopencl as cl
from pyopencl.array import Array

from clkern.calls.cache import plan_for, plans
from clkern.calls.dispatch import Operation
from clkern.calls.packed import Packed
from clkern.errors import InvalidProblemError
from clkern.runtime.executable import Executable
from clkern.runtime.overlap import place
from clkern.runtime.private_api import new_array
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
    executable: Executable
    values: list[Any]  # as `Executable.run` leaves them: the new results are at the end

    @property
    def arrays(self) -> list[Any]:
        return [self.values[position] for position in self.executable.wiring.touched]

    @property
    def written(self) -> list[Any]:
        return [self.values[position] for position in self.executable.wiring.written]

    def restated(self, **changes: Any) -> Recorded:
        """The call with other arguments, which must give `out`. Raises what the call itself would raise."""
        op, arguments = self.op, {**self.arguments, **changes}
        key, values, _ = op.key(op.call_of(**arguments))
        executable = plans.get(key) or plan_for(key, values)
        given = [values[position] for position, *_ in executable.spans]
        executable.check_overlap([array.base_data.place(array.offset) for array in given])
        return Recorded(op, arguments, executable, values)

    def with_memory(self, memory_for: Callable[[Any], Memory]) -> Recorded:
        """On `memory_for(base_data)` in place of each array's `base_data`."""

        def moved(value: Any) -> Any:
            if isinstance(value, Array):
                layout, memory = (value.shape, value.strides, value.size), memory_for(value.base_data)
                array = new_array(value.queue, value.context, layout, value.dtype, None, memory)
                array.offset, array.events = value.offset, value.events
                return array
            if isinstance(value, Packed):
                packed = copy.copy(value)
                packed._storage = moved(value._storage)
                return packed
            if isinstance(value, Mapping):
                return {key: moved(entry) for key, entry in value.items()}
            if isinstance(value, (list, tuple)):
                return (list if isinstance(value, list) else tuple)(map(moved, value))
            return value

        return replace(self, arguments=moved(self.arguments), values=moved(self.values))


class _Result(cl.Buffer):
    """The buffer of a result made in a capture. Unlike pyopencl's own, it can be watched by a weak reference."""

    keep: Callable[[Any], None] | None = None

    def get_sub_region(self, *args: Any, **kwargs: Any) -> cl.Buffer:
        if self.keep:  # a sub-buffer reaches the memory without holding this object
            self.keep(self)
        return super().get_sub_region(*args, **kwargs)

    def __getitem__(self, region: slice) -> cl.Buffer:
        if self.keep:
            self.keep(self)
        return super().__getitem__(region)


class Recorder:
    def __init__(self, state: QueueState) -> None:
        self.state = state
        self._calls: list[Recorded] = []
        self._memories: dict[int, tuple[Callable[[], Any], Memory]] = {}  # by a buffer's id
        self._kept: list[Any] = []

    def run(
        self, op: Operation, args: Any, kwargs: Any, executable: Executable, values: list[Any], state: QueueState
    ) -> Any:
        """Runs one call as usual, and records it."""
        self.require_queue(state, f"{op.name} is called")
        arguments = op.signature.bind(*args, **kwargs).arguments
        result = executable.run(values, state, arguments.pop("wait_for", None), self.allocate)
        if executable.origin == "explicit":  # as a Plan's may be
            arguments["config"] = executable.schedule.config
        if executable.wiring.touched:
            call = Recorded(op, {**arguments, "queue": state.queue}, executable, values)
            self._calls.append(call.with_memory(self._memory_of))
        return result

    def include(self, calls: list[Recorded]) -> None:
        """Records the calls of another graph, with intermediates of their own."""
        own: dict[Memory, Memory] = {}

        def memory_for(memory: Memory) -> Memory:
            if memory.buffer is not None:
                return self._memory_of(memory.buffer)
            return own.setdefault(memory, Memory(None, memory.nbytes))

        self._calls += [call.with_memory(memory_for) for call in calls]

    def require_queue(self, state: QueueState, what: str) -> None:
        if state.queue != self.state.queue:
            raise InvalidProblemError(
                f"{what} on another queue inside capture; expected the captured queue, which can be passed as queue="
            )

    def finish(self) -> list[Recorded]:
        """The calls. From here on, the results that are still alive belong to them too."""
        for current, memory in self._memories.values():
            memory.buffer = current()
        self._kept.clear()
        return self._calls

    def allocate(self, nbytes: int) -> cl.Buffer | None:
        if not nbytes:
            return None
        buffer = _Result(self.state.target.context, cl.mem_flags.READ_WRITE, nbytes)
        buffer.keep = self._kept.append
        self._memories[id(buffer)] = weakref.ref(buffer), Memory(None, nbytes)
        return buffer

    def _memory_of(self, buffer: Any) -> Memory:
        if buffer is None:
            return Memory()
        known = self._memories.get(id(buffer))
        if known is None or known[0]() is not buffer:  # a dead result's id may have been given out again
            known = self._memories[id(buffer)] = (lambda: buffer), Memory(buffer)
        return known[1]
