"""Launches commands so that their events have times, while any profile is open."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

import pyopencl as cl

from clkern.runtime.commands import Command, enqueue
from clkern.runtime.fork import after_fork
from clkern.runtime.target import QueueState


class Profiles(Protocol):
    def describe(self, executable: Any, op: Any, arguments: Any, values: Sequence[Any]) -> None:
        """Told of the public call that an executable is about to serve."""

    def note(self, executable: Any, queue: cl.CommandQueue, events: list[cl.Event]) -> None:
        """Told of one call, with an event for each of its launches. It is called under the launch lock."""


profiles: list[Profiles] = []  # testing it for emptiness is all that a launch pays
after_fork(profiles.clear)


def enqueue_timed(calls: Sequence[tuple[Any, Sequence[Command]]], state: QueueState, events: Any) -> list[cl.Event]:
    """As `enqueue`, for the commands of some executables.

    Most queues keep no times. So the launches go to a twin that does, and markers keep both queues in one order.
    """
    queue, twin = state.queue, state.profiling_queue
    events = [cl.enqueue_marker(queue, events or None)] if state.in_order or events else []
    queue.flush()
    for executable, commands in calls:
        timed = [(events := enqueue([command], twin, events))[0] for command in commands]
        for profile in profiles:
            profile.note(executable, queue, timed)
    twin.flush()
    return [cl.enqueue_marker(queue, events)]
