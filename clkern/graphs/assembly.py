"""From a recording to its replay: plans and builds the calls, places their memory, and numbers the buffers."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pyopencl as cl

from clkern.calls.cache import autotune_budget, draft_for, drop_plans, plan_for, plans
from clkern.calls.signature import Signature
from clkern.errors import BuildError, UnsupportedError
from clkern.graphs.arena import placed
from clkern.graphs.chain import SHORTEST, chained, is_link
from clkern.graphs.fusion import fused
from clkern.graphs.recording import Memory, Recorded, Recording
from clkern.graphs.relay import relayed, with_plain_head_norms
from clkern.graphs.siblings import with_siblings_joined
from clkern.runtime.replay import Replay
from clkern.runtime.target import QueueState, Target

T = TypeVar("T")


def fused_for_many_runs(calls: list[Recorded], target: Target, assemble: Callable[[list[Recorded]], T]) -> T:
    """`assemble` of the fused and planned calls. A kernel that ends up in a chain is not built alone as well."""
    try:
        return assemble(planned(calls, target, fuse=True, postpone=True))
    except (BuildError, UnsupportedError):
        # Some plans may hold a kernel that the driver refuses. Built at once, it gives way to another config.
        target.kernels.drop(lambda kernel: is_link(kernel.launch, target.device))
        drop_plans(lambda plan: plan.target is target)
        return assemble(planned(calls, target, fuse=True))


def planned(calls: list[Recorded], target: Target, fuse: bool, postpone: bool = False) -> list[Recorded]:
    """The calls under today's plans. The programs that they lack are built together.

    With `postpone`, a kernel that may join a chain is built only if it comes to be launched alone.
    """
    if fuse:
        with suppress(BuildError, UnsupportedError):  # a driver may refuse a fused kernel, and take its parts
            joined = fused(calls)
            if not target.device.is_cpu:  # a CPU's chains hide its launches
                joined = [*with_plain_head_norms(with_siblings_joined(joined))]
            return planned(joined, target, False, postpone)
    keys = [call.key and Signature._make(call.key)._replace(target=target) for call in calls]
    if not autotune_budget():
        missing = {key: call.executable for key, call in zip(keys, calls, strict=True) if key and not plans.peek(key)}
        drafts = [draft_for(key) if known.is_built else known for key, known in missing.items()]
        launches = [launch for draft in drafts if not draft.is_built for launch in draft.lowered.running]
        for launch in launches:
            if postpone and len(calls) >= SHORTEST and is_link(launch, target.device):
                target.postpone(launch)
        target.build(launches)
    return [
        replace(call, key=key, executable=plans.get(key) or plan_for(key, call.values)) if key else call
        for key, call in zip(keys, calls, strict=True)
    ]


def assembled(
    recording: Recording,
    state: QueueState,
    given: Sequence[Any] = (),
    allocate: Callable[[int], Any] | None = None,
    for_many_runs: bool = True,
) -> tuple[Replay, int]:
    """The replay of planned calls, and the bytes of its intermediates and workspaces.

    Each call of the replay takes other buffers in place of `given`. With `allocate`, it gets new intermediates each
    time, and holds no memory in between. `for_many_runs` spends time on chaining and binding, to save it later.
    """
    places = [
        [
            *((array.base_data, array.offset) for array in call.arrays),
            *((Memory(None, nbytes), 0) for nbytes in call.executable.workspace),
            *((Memory(state.fault_flags), offset) for offset in call.executable.wiring.faults),
        ]
        for call in recording.calls
    ]
    target, feeds = state.target, recording.feeds
    uses = [[m for m, _ in own if m.buffer is None and m.nbytes and m not in feeds] for own in places]
    where, sizes = placed(uses, target.device.max_allocation)
    fed, fed_sizes = placed([[*feeds]], 1 << 62)  # all in one buffer, which is one upload
    makers = [partial(_fed, recording.feeds, fed, size, target) for size in fed_sizes]
    makers += [partial(allocate, size) for size in sizes] if allocate else []
    fixed = [] if allocate else [_buffer(target, size) for size in sizes]
    first_fixed = len(given) + len(makers)
    slots = {id(buffer): n for n, buffer in reversed([*enumerate(given)]) if buffer is not None}

    def located(memory: Memory, offset: int) -> tuple[int, int]:
        if memory in fed:
            return len(given), offset + fed[memory][1]
        if memory in where:
            return len(given) + len(fed_sizes) + where[memory][0], offset + where[memory][1]
        if id(memory.buffer) not in slots:
            slots[id(memory.buffer)] = first_fixed + len(fixed)
            fixed.append(memory.buffer)
        return slots[id(memory.buffer)], offset

    calls = []
    for call, own in zip(recording.calls, places, strict=True):
        scalars = {name: call.values[position] for name, position in call.executable.wiring.scalars}
        numbers, offsets = zip(*(located(*entry) for entry in own), strict=True)
        calls.append((call, call.executable.bind(numbers, offsets, scalars)))
    commands = [command for _, own in calls for command in own]
    written = {located(array.base_data, 0)[0] for call in recording.calls for array in call.written}
    if for_many_runs:
        commands = chained(relayed(calls, target), target, lambda buffer: located(Memory(buffer), 0)[0])
    replay = Replay(state, commands, calls, makers, fixed, [slot for slot in written if slot < len(given)])
    if for_many_runs:
        replay.bind(len(given))
    for memory, _ in itertools.chain(*places):  # the replay keeps the calls, but must not keep what was given
        if slots.get(id(memory.buffer), first_fixed) < len(given):
            memory.buffer = None
    return replay, sum(sizes)


def _fed(feeds: dict[Memory, Callable[[], Any]], places: dict[Memory, Any], size: int, target: Target) -> cl.Buffer:
    host = np.zeros(size, np.uint8)
    for memory, make in feeds.items():
        host[places[memory][1] :][: memory.nbytes] = make().reshape(-1).view(np.uint8)
    return _buffer(target, size, cl.mem_flags.COPY_HOST_PTR, host)


def _buffer(target: Target, size: int, flags: int = 0, host: Any = None) -> cl.Buffer:
    try:
        return cl.Buffer(target.context, cl.mem_flags.READ_WRITE | flags, size, host)
    except cl.Error as error:
        raise UnsupportedError(f"{target.device.name} could not allocate a graph's memory: {error}") from error
