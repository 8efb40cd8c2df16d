"""A graph that runs on other buffers at each replay, for a caller whose arrays come and go."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from clkern.graphs.graph import Graph
from clkern.runtime.order import launching


class Rebindable:
    """It takes `graph` over, and lets go of `buffers` and of the graph's own memory.

    The queue must be in order, as no array's events are read or set.
    """

    def __init__(self, graph: Graph, buffers: Sequence[Any]) -> None:
        written = {id(array.base_data.buffer) for call in graph._calls for array in call.written}
        self.written = [n for n, buffer in enumerate(buffers) if id(buffer) in written]
        self.arena_sizes = [buffer.size for buffer in graph._arena]
        self._queue, self._replay = graph._state.queue, graph._compiled()
        self._slots = self._replay.let_go_of([*buffers, *graph._arena])

    @property
    def launches(self) -> int:
        return self._replay.launches

    def __call__(self, buffers: Sequence[Any]) -> None:
        """Takes one in place of each of the first `buffers`, used at the same offsets, then one of each arena size."""
        with launching:
            for set_arg, index, number in self._slots:
                set_arg(index, buffers[number])
            self._replay.enqueue(self._queue, None, in_order=True)
