"""The one replay: of a graph, of a PyTorch operator that was seen before, and of a compiled model."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import pyopencl as cl

from clkern.runtime.commands import Command, enqueue, launch_error, set_arguments
from clkern.runtime.faults import FaultFlags
from clkern.runtime.order import launching
from clkern.runtime.profiling import enqueue_timed, profiles
from clkern.runtime.target import QueueState

_enqueue = cl.enqueue_nd_range_kernel


class Replay:
    """Commands whose buffers are slot numbers. It checks nothing, and neither reads nor sets any array's events.

    The slots are numbered in this order: those that each call gives, those that `makers` fill anew for each call, and
    the `fixed` buffers. `written` lists the given slots that the commands write. `calls` are the recorded calls, each
    with its commands as they were before any chaining; a profile runs those.
    """

    def __init__(
        self,
        state: QueueState,
        commands: Sequence[Command],
        calls: Sequence[tuple[Any, Sequence[Command]]],
        makers: Sequence[Callable[[], Any]],
        fixed: list[Any],
        written: Sequence[int],
    ) -> None:
        self.launches = len(commands)
        self.written = written
        self.fault_flags = [buffer for buffer in fixed if isinstance(buffer, FaultFlags)]
        self._state, self._commands, self._makers, self._fixed = state, commands, makers, fixed
        self._calls = calls
        self._bound: list[tuple[cl.Kernel, Any, Any]] = []
        self._setters: list[tuple[Callable[[int, Any], None], int, int]] = []  # with the argument's index and its slot

    def bind(self, given_count: int) -> None:
        """Gives each command a kernel object of its own, so that a call sets only the buffers that change.

        That takes half a millisecond for each command, and the given buffers' offsets can no longer move.
        """
        slots = [None] * (first_fixed := given_count + len(self._makers)) + self._fixed
        for kernel, global_size, local_size, used, numbers in self._commands:
            set_arguments(own := kernel.instance(), [slots[slot] for slot in used], numbers)
            self._bound.append((own, global_size, local_size))
            self._setters += [(own.set_arg, 2 * n, slot) for n, slot in enumerate(used) if slot < first_fixed]

    def __call__(self, buffers: list[Any], shifts: Sequence[int] = (), events: Any = None) -> cl.Event:
        """Enqueues the commands after `events`. `shifts` move the offsets in the first slots, in bytes."""
        state = self._state
        if self._makers:
            buffers = buffers + [make() for make in self._makers]
        with launching:
            if profiles and self._commands:
                event = self._enqueue_timed(buffers + self._fixed, shifts, events)
            elif self._bound:
                event = self._enqueue_bound(buffers, events)
            elif self._commands:
                event = enqueue(_placed(self._commands, buffers + self._fixed, shifts), state.queue, events)[0]
            else:
                event = cl.enqueue_marker(state.queue, events)
            for flags in self.fault_flags:
                flags.read_after(event)
        if state.is_lazy:
            state.queue.flush()
        return event

    def _enqueue_timed(self, buffers: list[Any], shifts: Sequence[int], events: Any) -> cl.Event:
        for profile in profiles:
            for call, _ in self._calls:
                profile.describe(call.executable, call.op, call.arguments, call.values)
        calls = [(call.executable, _placed(commands, buffers, shifts)) for call, commands in self._calls]
        return enqueue_timed(calls, self._state, events)[0]

    def _enqueue_bound(self, buffers: list[Any], events: Any) -> cl.Event:
        queue, in_order = self._state.queue, self._state.in_order
        for set_arg, index, slot in self._setters:
            set_arg(index, buffers[slot])
        try:
            for kernel, global_size, local_size in self._bound:
                event = _enqueue(queue, kernel, global_size, local_size, None, events)
                events = None if in_order else [event]
        except (cl.Error, RuntimeError) as error:
            raise launch_error(queue, kernel.function_name, error) from error
        return event


def _placed(commands: Sequence[Command], buffers: list[Any], shifts: Sequence[int]) -> list[Command]:
    """With buffers in place of the slot numbers."""
    placed: list[Command] = []
    is_shifted, buffer_in = any(shifts), buffers.__getitem__
    for kernel, global_size, local_size, slots, numbers in commands:
        if is_shifted:
            moves = [shifts[slot] if slot < len(shifts) else 0 for slot in slots]
            numbers = [offset + move for offset, move in zip(numbers[0], moves, strict=True)], *numbers[1:]
        placed.append((kernel, global_size, local_size, [*map(buffer_in, slots)], numbers))
    return placed
