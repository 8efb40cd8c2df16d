"""On a CPU, runs many launches as one, because waking a driver's threads takes longer than a small kernel does.

The kernels become functions of one program, and their arguments a table. templates/chain.mako tells how the threads
share the work.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyopencl as cl

from clkern.device import Device
from clkern.dtypes import UINT8, UINT32, UINT64
from clkern.errors import BuildError, UnsupportedError
from clkern.kernels.launch import Launch, Pointer, workspace
from clkern.render import with_distinct_names
from clkern.runtime.commands import Command, CompiledKernel
from clkern.runtime.target import Target

_SHORTEST = 8  # launches; fewer would not repay building their kernels a second time
_MOST_KERNELS = 24  # in one program
_BUFFER_SLOTS = (12, 60)  # each costs every launch, and 62 pointers fill the smallest room for arguments
_TASKS_PER_CORE = 4
_COUNTER_WORDS = 3


def chained(commands: Sequence[Command], target: Target) -> list[Command]:
    """`commands`, with each long run of them that a CPU can take as one replaced."""
    result: list[Command] = []
    for run in _runs(commands, target.device):
        try:
            result += _as_chains(run, target) if len(run) >= _SHORTEST else run
        except (BuildError, UnsupportedError):
            result += run
    return result


def _runs(commands: Sequence[Command], device: Device) -> Iterator[list[Command]]:
    """Stretches of commands that one program can serve. A command that cannot be chained stands alone."""
    run: list[Command] = []
    kernels: set[CompiledKernel] = set()
    for command in commands:
        kernel, _, _, buffers, _ = command
        can_chain = device.is_cpu and device.isa and kernel.launch.is_serial and len(buffers) <= _BUFFER_SLOTS[-1]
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


def _as_chains(run: Sequence[Command], target: Target) -> list[Command]:
    device = target.device
    kernels = sorted({command[0] for command in run}, key=lambda kernel: kernel.text)  # the same program in any order
    buffer_count = len({id(buffer) for command in run for buffer in command[3]})
    slots = next((slots for slots in _BUFFER_SLOTS if buffer_count <= slots), _BUFFER_SLOTS[-1])
    launch = _launch(kernels, slots, device)
    chain, commands = target.kernel(launch), []
    for part, buffers in _parts(run, slots):
        table = _table(part, kernels, list(buffers), device.compute_units)
        own = [_upload(target, table), _upload(target, np.zeros(_COUNTER_WORDS, np.uint32))]
        arguments = [*own, *buffers.values(), *[None] * (slots - len(buffers))]
        commands.append((chain, launch.global_size, launch.local_size, arguments, ([0] * len(arguments), (), ())))
    return commands  # type: ignore[return-value]


def _launch(kernels: Sequence[CompiledKernel], slots: int, device: Device) -> Launch:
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


def _parts(run: Sequence[Command], slots: int) -> Iterator[tuple[list[Command], dict[int, Any]]]:
    """Cuts `run` where its buffers would pass the slots of one launch. The buffers are keyed by their ids."""
    part: list[Command] = []
    buffers: dict[int, Any] = {}
    for command in run:
        own = {id(buffer): buffer for buffer in command[3]}
        if len(buffers | own) > slots:
            yield part, buffers
            part, buffers = [], {}
        part.append(command)
        buffers |= own
    yield part, buffers


def _table(part: Sequence[Command], kernels: list[CompiledKernel], buffer_ids: list[int], cores: int) -> Any:
    words: list[int] = []
    for kernel, global_size, _, buffers, (offsets, variables, constants) in part:
        items = math.prod(global_size)
        places = zip((buffer_ids.index(id(buffer)) for buffer in buffers), offsets, strict=True)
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
