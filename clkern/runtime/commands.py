"""Kernels with their arguments. A call enqueues its commands once, and a `Replay` many times."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pyopencl as cl

from clkern.errors import UnsupportedError
from clkern.kernels.launch import Launch

_enqueue = cl.enqueue_nd_range_kernel


class CompiledKernel:
    """A program's one kernel, which many plans share. Set its arguments and enqueue it only under `launching`.

    `build` gives the program when it is first needed, so a kernel that runs only inside chains never has one.
    """

    def __init__(self, build: Callable[[], cl.Program], launch: Launch, text: str, group_limit: int) -> None:
        self._build = build
        self.launch = launch  # the first that needed it; all others differ only in their numbers
        self.text = text
        self.group_limit = group_limit  # a kernel that needs many registers takes fewer items than the device does
        self.numbers: Numbers | None = None  # that are set on `shared` now

    @cached_property
    def program(self) -> cl.Program:
        return self._build()

    @cached_property
    def shared(self) -> cl.Kernel:
        return self.instance()

    @cached_property
    def set_arg(self) -> Callable[[int, Any], None]:
        return self.shared.set_arg

    def instance(self) -> cl.Kernel:
        """A new kernel object, whose arguments are its own. `Kernel.clone` would need OpenCL 2.1."""
        kernel = cl.Kernel(self.program, self.launch.name)
        numbers = [number.type.dtype for number in self.launch.numbers]
        types = [np.dtype(np.uint8) if dtype == np.bool_ else dtype for dtype in numbers]
        kernel.set_scalar_arg_dtypes([None, np.dtype(np.uint64)] * len(self.launch.pointers) + types)
        return kernel


Numbers = tuple[Sequence[int], Sequence[Any], Sequence[Any]]  # a byte offset for each buffer, variables, constants
Grid = tuple[int, ...]
# The kernel, the global and local sizes, the buffers and the numbers. Every call makes these, so they are plain tuples.
Command = tuple[CompiledKernel, Grid, Grid, Sequence[Any], Numbers]


def set_arguments(kernel: cl.Kernel, buffers: Sequence[Any], numbers: Numbers) -> None:
    offsets, variables, constants = numbers
    kernel.set_args(*chain.from_iterable(zip(buffers, offsets, strict=True)), *variables, *constants)


def enqueue(commands: Iterable[Command], queue: cl.CommandQueue, events: list[cl.Event]) -> list[cl.Event]:
    """Enqueues the commands one after another, after `events`. Returns the event that follows them all."""
    for kernel, global_size, local_size, buffers, numbers in commands:
        # Setting the numbers is a third of a launch's cost, and a loop's calls seldom change them. A zero may
        # have changed its sign unseen, and an older pyopencl's `set_arg` refuses the None of an empty array.
        if numbers == kernel.numbers and 0 not in numbers[1] and all(buffers):
            index, set_arg = 0, kernel.set_arg
            for buffer in buffers:
                set_arg(index, buffer)
                index += 2
        else:
            kernel.numbers = None
            set_arguments(kernel.shared, buffers, numbers)
            kernel.numbers = numbers
        try:
            events = [_enqueue(queue, kernel.shared, global_size, local_size, None, events or None)]
        except (cl.Error, RuntimeError) as error:
            raise launch_error(queue, kernel.launch.name, error) from error
    return events


def launch_error(queue: cl.CommandQueue, kernel_name: str, error: Exception) -> UnsupportedError:
    """Many drivers allocate a buffer only when a kernel first uses it."""
    return UnsupportedError(f"{queue.device.name} could not launch {kernel_name}: {error}")
