"""On a CPU, runs many launches as one, because waking a driver's threads takes longer than a small kernel does.

The kernels become functions of one program, and their arguments a table. templates/chain.mako tells how the threads
share the work.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyopencl as cl

from clkern.device import Device
from clkern.dtypes import UINT8, UINT32, UINT64
from clkern.errors import UnsupportedError
from clkern.kernels.launch import Launch, Pointer, workspace
from clkern.render import with_distinct_names
from clkern.runtime.commands import Command, CompiledKernel
from clkern.runtime.target import Target

SHORTEST = 8  # launches; fewer would not repay a program that only this run can use
_MOST_KERNELS = 24  # in one program
_BUFFER_SLOTS = (12, 60)  # each costs every launch, and 62 pointers fill the smallest room for arguments
_TASKS_PER_CORE = 4
_COUNTER_WORDS = 3


def chained(commands: Sequence[Command], target: Target, slot_of: Callable[[Any], int]) -> list[Command]:
    """Replaces each long run of commands that a CPU can take as one. Buffers are slot numbers, from `slot_of`."""
    runs = [*_runs(commands, target.device)]
    launches: dict[int, Launch] = {}
    for n, run in enumerate(runs):
        if len(run) >= SHORTEST:
            with suppress(UnsupportedError):
                launches[n] = _launch(run, target.device)
    for (n, launch), chain in zip(launches.items(), target.build(launches.values()), strict=True):
        if isinstance(chain, CompiledKernel):
            runs[n] = _as_chains(runs[n], chain, launch, target, slot_of)
    return [*itertools.chain(*runs)]


def is_link(launch: Launch, device: Device) -> bool:
    """Whether it can be part of a chain."""
    return bool(device.is_cpu and device.isa and launch.is_serial and len(launch.pointers) <= _BUFFER_SLOTS[-1])


def _runs(commands: Sequence[Command], device: Device) -> Iterator[list[Command]]:
    """Runs of commands that one program can serve. A command that cannot be chained stands alone."""
    run: list[Command] = []
    kernels: set[CompiledKernel] = set()
    for command in commands:
        kernel = command[0]
        can_chain = is_link(kernel.launch, device)
        together = kernels | {kernel}
        private_bytes = sum(each.launch.private_bytes for each in together)
        if not can_chain or len(together) > _MOST_KERNELS or private_bytes > device.private_bytes:
            yield run
            run, together = [], {kernel}
        run.append(command)
        kernels = together
        if not can_chain:
            yield run
            run, kernels = [], set()
    yield run


def _kernels(run: Sequence[Command]) -> list[CompiledKernel]:
    return sorted({command[0] for command in run}, key=lambda kernel: kernel.text)  # the same program in any order


def _as_chains(
    run: Sequence[Command], chain: CompiledKernel, launch: Launch, target: Target, slot_of: Callable[[Any], int]
) -> list[Command]:
    commands: list[Command] = []
    kernels, slots = _kernels(run), launch.arguments["slots"]
    for part, buffers in _parts(run, slots):
        table = _table(part, kernels, buffers, target.device.compute_units)
        own = [slot_of(_upload(target, host)) for host in (table, np.zeros(_COUNTER_WORDS, np.uint32))]
        arguments = [*own, *buffers, *[slot_of(None)] * (slots - len(buffers))]
        commands.append((chain, launch.global_size, launch.local_size, arguments, ([0] * len(arguments), (), ())))
    return commands


def _launch(run: Sequence[Command], device: Device) -> Launch:
    kernels, buffer_count = _kernels(run), len({buffer for command in run for buffer in command[3]})
    slots = next((slots for slots in _BUFFER_SLOTS if buffer_count <= slots), _BUFFER_SLOTS[-1])
    functions = [kernel.launch.as_function(f"link{n}", device) for n, kernel in enumerate(kernels)]
    texts = with_distinct_names(function.text for function in functions)
    links = tuple(function._replace(text=text) for function, text in zip(functions, texts, strict=True))
    pointers = [
        Pointer("table", workspace("table", UINT64)),
        Pointer("counters", workspace("counters", UINT32), writes=True),
        *(Pointer(f"slot{n}", workspace("slot", UINT8), writes=True) for n in range(slots)),
    ]
    arguments = {"links": links, "slots": slots, "cores": device.compute_units}
    return Launch("chain", "chain", arguments, pointers, items=(device.compute_units,), local_size=(1,))


def _parts(run: Sequence[Command], slots: int) -> Iterator[tuple[list[Command], list[int]]]:
    """Cuts `run` where its buffers would pass the slots of one launch. Each part comes with its buffers."""
    part: list[Command] = []
    buffers: set[int] = set()
    for command in run:
        if len(buffers.union(command[3])) > slots:
            yield part, [*buffers]
            part, buffers = [], set()
        part.append(command)
        buffers.update(command[3])
    yield part, [*buffers]


def _table(part: Sequence[Command], kernels: list[CompiledKernel], slots: list[int], cores: int) -> Any:
    words: list[int] = []
    for kernel, global_size, _, buffers, (offsets, variables, constants) in part:
        items = math.prod(global_size)
        places = zip(map(slots.index, buffers), offsets, strict=True)
        numbers = zip(kernel.launch.numbers, [*variables, *constants], strict=True)
        arguments = [*itertools.chain(*places), *(_bits(value, number.type.dtype) for number, value in numbers)]
        width, height, *_ = *global_size, 1
        words += min(items, _TASKS_PER_CORE * cores), len(arguments), kernels.index(kernel), items, width, height
        words += arguments
    return np.array([*words, 0], np.uint64)


def _bits(value: Any, dtype: np.dtype[Any]) -> int:
    return int(np.array(value, dtype).view(f"u{dtype.itemsize}"))


def _upload(target: Target, host: Any) -> cl.Buffer:
    return cl.Buffer(target.context, cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR, hostbuf=host)
