"""Places a graph's intermediates and workspaces, so that those that are never needed together share memory."""

from __future__ import annotations

from collections.abc import Sequence

from clkern.graphs.recording import Memory
from clkern.layout import round_up

_ALIGNMENT = 256  # as a driver aligns a buffer; packed weights count on it

Place = tuple[int, int]  # the number of a buffer, and a byte offset in it


def placed(uses: Sequence[Sequence[Memory]], max_allocation: int) -> tuple[dict[Memory, Place], list[int]]:
    """The place of each memory, and the sizes of the buffers. `uses` has the memories of each call in turn."""
    last_use = {memory: step for step, memories in enumerate(uses) for memory in memories}
    places: dict[Memory, Place] = {}
    sizes: list[int] = []
    live: list[tuple[Place, Memory]] = []
    for step, memories in enumerate(uses):
        for memory in sorted(memories, key=lambda memory: -memory.nbytes):
            if memory not in places:
                places[memory] = buffer, offset = _first_gap(live, memory.nbytes, max_allocation)
                live.append((places[memory], memory))
                sizes += [1] * (buffer + 1 - len(sizes))
                sizes[buffer] = max(sizes[buffer], offset + memory.nbytes)
        live = [entry for entry in live if last_use[entry[1]] > step]
    return places, sizes


def _first_gap(live: list[tuple[Place, Memory]], nbytes: int, max_allocation: int) -> Place:
    buffer = offset = 0
    for (taken_buffer, start), memory in sorted(live, key=lambda entry: entry[0]):
        while buffer < taken_buffer and offset + nbytes > max_allocation:
            buffer, offset = buffer + 1, 0
        if buffer < taken_buffer or offset + nbytes <= start:
            return buffer, offset
        offset = max(offset, round_up(start + memory.nbytes, _ALIGNMENT))
    return (buffer, offset) if offset + nbytes <= max_allocation else (buffer + 1, 0)
