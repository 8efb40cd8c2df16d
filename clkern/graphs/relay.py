"""On a GPU, one work-group runs several small kernels in turn, such as a token's `rope` and its writes to the cache.

Each of them would take less time than its launch does. They keep their own code, arguments and order.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain

from clkern.device import Device
from clkern.errors import ClkernError
from clkern.graphs.recording import Recorded
from clkern.graphs.views import overlaps
from clkern.kernels.joint import Joint
from clkern.layout import next_power_of_two
from clkern.runtime.commands import Command, CompiledKernel
from clkern.runtime.target import Target

_GROUP = 512  # with more items, each has too few registers
_MOST_ROUNDS = 8  # of the work-group over one kernel's items; each waits for memory once
_MOST_BYTES = 512 << 10  # one compute unit moves them in the time of a launch
_MOST_KERNELS = 8
_LONGEST_HEAD = 256
_FAMILIES = {"elementwise", "norm", "put", "rope", "rows", "take"}  # whose time goes by their bytes
_NEEDS_ITS_OWN_GRID = re.compile(r"sub_group|get_(?:local_size|global_size|num_groups)")


def with_plain_head_norms(calls: Sequence[Recorded]) -> Iterator[Recorded]:
    """Gives each head of a norm before `rope` to one work-item. Without barriers, it can join the relay."""
    for n, call in enumerate(calls):
        is_free = call.op.name == "rms_norm" and call.key and call.arguments.get("config") is None
        if is_free and len(call.written) == 1 and call.arguments.get("axis", -1) == -1:
            (heads,), ropes = call.written, (later for later in calls[n + 1 : n + 4] if later.op.name == "rope")
            is_rotated = any(overlaps(heads, rope.arguments["x"]) and _is_small(rope) for rope in ropes)
            if is_rotated and heads.shape[-1] <= _LONGEST_HEAD and _is_small(call):
                with suppress(ClkernError):
                    call = call.restated(config={"schedule": "item"}, out=heads)
        yield call


def relayed(calls: Sequence[tuple[Recorded, Sequence[Command]]], target: Target) -> list[Command]:
    """The calls' commands, with one in place of each run of small ones."""
    runs = [*_runs(calls, target.device)]
    launches = {n: _launch(run, target.device) for n, run in enumerate(runs) if len(run) > 1}
    for (n, launch), kernel in zip(launches.items(), target.build(launches.values()), strict=True):
        if isinstance(kernel, CompiledKernel) and kernel.group_limit >= launch.local_size[0]:
            runs[n] = [_command(runs[n], kernel, launch)]
    return [*chain(*runs)]


def _runs(calls: Sequence[tuple[Recorded, Sequence[Command]]], device: Device) -> Iterator[list[Command]]:
    run: list[Command] = []
    for call, command in ((call, command) for call, commands in calls for command in commands):
        if not (_is_small(call) and _can_take_turns(command, device)):
            yield from (run, [command])
            run = []
        elif len(run) == _MOST_KERNELS or _launch([*run, command], device).why_not(device):
            yield run
            run = [command]
        else:
            run.append(command)
    yield run


def _is_small(call: Recorded) -> bool:
    """Whether a GPU's one work-group can do the call's work in the time of a launch."""
    plan = call.executable
    if plan.device.is_cpu or plan.family not in _FAMILIES:
        return False
    return sum(plan.problem.bytes_touched(slot.tensor) for slot in plan.args.slots if slot.tensor) <= _MOST_BYTES


def _can_take_turns(command: Command, device: Device) -> bool:
    kernel, (items, *other_axes), *_ = command
    is_short = items <= _MOST_ROUNDS * device.fit_group(_GROUP)[0] and math.prod(other_axes) == 1
    return is_short and not kernel.launch.local_bytes and not _NEEDS_ITS_OWN_GRID.search(kernel.text)


def _launch(run: Sequence[Command], device: Device) -> Joint:
    items = [global_size[0] for _, global_size, *_ in run]
    (group,) = device.fit_group(min(_GROUP, next_power_of_two(max(items))))
    while group > min(kernel.group_limit for kernel, *_ in run):
        group //= 2
    return Joint("relay", "relay", [kernel.launch for kernel, *_ in run], (group,), group)


def _command(run: Sequence[Command], kernel: CompiledKernel, launch: Joint) -> Command:
    _, global_sizes, local_sizes, buffers, numbers = zip(*run, strict=True)
    offsets, variables, constants = ([*chain(*kind)] for kind in zip(*numbers, strict=True))
    groups = [items[0] // group[0] for items, group in zip(global_sizes, local_sizes, strict=True)]
    return kernel, launch.global_size, launch.local_size, [*chain(*buffers)], (offsets, variables, constants + groups)
