"""A problem compiled under one config. `Executable.run` is the path of every cached call: keep it short."""

from __future__ import annotations

import math
import threading
from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import Any

import pyopencl as cl
from pyopencl.array import Array

from clkern.errors import InvalidProblemError, UnsupportedError
from clkern.kernels.base import Problem, Schedule
from clkern.kernels.launch import WORKSPACE, Launch
from clkern.layout import Tensor, contiguous_strides
from clkern.render import link
from clkern.runtime.arguments import Arguments
from clkern.runtime.overlap import check_overlap, pairs_to_check
from clkern.runtime.target import QueueState, Target

# Kernel objects, scratch buffers and the arrays' event lists are all shared between threads.
_launching = threading.Lock()


class Executable:
    def __init__(self, problem: Problem, schedule: Schedule[Any], origin: str, args: Arguments, target: Target):
        self.problem = problem
        self.schedule = schedule
        self.origin = origin
        self.args = args
        self.target = target
        self.launches = schedule.lower(problem, target.device)

        pointers = [pointer for launch in self.launches for pointer in launch.pointers]
        self.written = {pointer.tensor.name for pointer in pointers if pointer.writes}
        scratch: dict[str, int] = {}
        for tensor in (pointer.tensor for pointer in pointers if pointer.tensor.name.startswith(WORKSPACE)):
            scratch[tensor.name] = max(scratch.get(tensor.name, 0), tensor.span[1] * tensor.type.size)
        self.workspace = list(scratch.values())

        # `run` appends the new results to the call's values, and lists the kernels' arguments in this order:
        # a buffer and an offset for each array and each workspace, then the run-time scalars.
        given = [slot for slot in args.slots if slot.position is not None]
        fresh = [slot for slot in args.results if slot.position is None]
        self.value_count = len(args.inputs) + len(args.operands) + len(args.outs or ())
        self.positions = {slot.name: slot.position for slot in given if slot.position is not None}
        self.positions.update((slot.name, self.value_count + n) for n, slot in enumerate(fresh))
        arrays = {slot.name: slot.tensor for slot in given + fresh if slot.tensor}
        self._fresh = [_fresh_array(arrays[slot.name], target) for slot in fresh]
        self._arrays = [(self.positions[name], tensor.type.size - 1) for name, tensor in arrays.items()]
        self._first = self._arrays[0][0] if any(slot.tensor for slot in given) else None
        self._written = [self.positions[name] for name in arrays if name in self.written]
        self._touched = [position for position, _ in self._arrays]
        self._results = [self.positions[slot.name] for slot in args.results]
        self._scalars = [(slot.name, self.positions[slot.name]) for slot in given if slot.scalar]
        self._variables = [variable.scalar for launch in self.launches for variable in launch.variables]
        self._pairs = pairs_to_check(given, self.written, args.in_place)
        self._paired = sorted({position for pair in self._pairs for position in pair.positions})

        for size in [*self.workspace, *(arrays[slot.name].nbytes for slot in fresh)]:
            _require_room(size, target)
        self._steps = list(self._compile([*arrays, *scratch]))

    @property
    def source(self) -> str:
        return link(launch.text(self.target.device) for launch in self.launches)

    def run(self, values: list[Any], state: QueueState, wait_for: Iterable[cl.Event] | None) -> Any:
        """Enqueues the launches on the call's `values`, and returns what the op returns."""
        queue = state.queue
        if self._pairs:
            check_overlap(self._pairs, self._paired, values)
        try:
            for shape, dtype, keywords in self._fresh:
                allocator = None if self._first is None else values[self._first].allocator
                values.append(Array(None, shape, dtype, allocator=allocator, _queue=queue, **keywords))
            arguments: list[Any] = []
            for position, alignment in self._arrays:
                array = values[position]
                if array.offset & alignment:
                    raise self._misaligned(position, array)
                arguments += array.base_data, array.offset
            if self.workspace:
                arguments += state.scratch(self.workspace)
        except cl.Error as error:
            raise UnsupportedError(f"{self.target.device.name} could not allocate memory: {error}") from error
        if self._variables:
            scalars = {name: values[position] for name, position in self._scalars}
            arguments += [variable.value(scalars) for variable in self._variables]

        if self._steps:
            events = [] if wait_for is None else list(wait_for)
            with _launching:
                for position in self._touched:
                    events += values[position].events
                for kernel, global_size, local_size, pick, constants in self._steps:
                    events = [kernel(queue, global_size, local_size, *pick(arguments), *constants, wait_for=events)]
                # The new event follows all that were listed, so it can stand for them. Views share the list.
                for position in self._written if state.in_order else self._touched:
                    values[position].events[:] = events

        if self.args.returns:
            return self.args.returns([values[position] for position in self._results])
        if len(self._results) == 1:
            return values[self._results[0]]
        return tuple(values[position] for position in self._results) or None

    def _compile(self, buffers: Sequence[str]) -> Iterable[tuple[Any, ...]]:
        variable = 2 * len(buffers)
        for launch in self.launches:
            picked = [2 * buffers.index(p.tensor.name) + part for p in launch.pointers for part in (0, 1)]
            picked += range(variable, variable + len(launch.variables))
            variable += len(launch.variables)
            if all(launch.global_size):
                constants = tuple(constant.value for constant in launch.constants)
                yield (
                    self._kernel(launch),
                    launch.global_size,
                    launch.local_size,
                    itemgetter(*picked),
                    constants,
                )

    def _kernel(self, launch: Launch) -> cl.Kernel:
        kernel = self.target.kernel(launch)
        # A kernel that needs many registers may take fewer items than the device does.
        limit = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self.target.cl_device)
        if math.prod(launch.local_size) > limit:
            raise UnsupportedError(f"{launch.name} has work-groups of {launch.local_size}; it can take {limit} items")
        return kernel

    def _misaligned(self, position: int, array: Array) -> InvalidProblemError:
        label = next(slot.label for slot in self.args.slots if slot.position == position)
        return InvalidProblemError(
            f"{label} starts at byte offset {array.offset}; expected a multiple of {array.dtype.itemsize}"
        )


def _require_room(size: int, target: Target) -> None:
    if size > target.device.max_allocation:
        raise UnsupportedError(
            f"this call needs a buffer of {size} bytes; {target.device.name} allows {target.device.max_allocation}"
        )


def _fresh_array(tensor: Tensor, target: Target) -> tuple[Any, ...]:
    """Arguments for Array's fast constructor. The checked one takes five times as long as a launch."""
    strides = tuple(stride * tensor.type.size for stride in contiguous_strides(tensor.shape))
    keywords = {"strides": strides, "_fast": True, "_size": tensor.size, "_context": target.context}
    return tensor.shape, tensor.type.dtype, keywords
