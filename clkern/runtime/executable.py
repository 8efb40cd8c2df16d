"""A problem compiled under one config. `Executable.run` is the path of every cached call: keep it short."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import pyopencl as cl
from pyopencl.array import Array

from clkern.errors import InvalidProblemError, UnsupportedError
from clkern.kernels.base import Problem, Schedule
from clkern.kernels.launch import WORKSPACE, Launch
from clkern.layout import Tensor, contiguous_strides
from clkern.render import link
from clkern.runtime.arguments import Arguments
from clkern.runtime.overlap import check_overlap, may_share_memory, pairs_to_check
from clkern.runtime.target import QueueState, SharedKernel, Target

# Kernel objects, scratch buffers and the arrays' event lists are all shared between threads.
_launching = threading.Lock()
_enqueue = cl.enqueue_nd_range_kernel


class _Step(NamedTuple):
    kernel: SharedKernel
    global_size: tuple[int, ...]
    local_size: tuple[int, ...]
    pick: Callable[[list[Any]], Any]  # its arguments that come from the call
    buffers: tuple[tuple[int, int], ...]  # each buffer's place in the kernel's arguments, and in the call's
    offsets: Callable[[list[Any]], Any] | None  # None if it has run-time scalars, which are always set
    constants: tuple[int | float, ...]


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
        self._returned = _returner([self.positions[slot.name] for slot in args.results], args.returns)
        self._scalars = [(slot.name, self.positions[slot.name]) for slot in given if slot.scalar]
        self._variables = [variable.scalar for launch in self.launches for variable in launch.variables]
        self._pairs = pairs_to_check(given, self.written, args.in_place)
        self._needs_preparing = bool(self._fresh or self.workspace or self._variables)

        for size in [*self.workspace, *(arrays[slot.name].nbytes for slot in fresh)]:
            _require_room(size, target)
        self._steps: list[Any] = [
            tuple(step) for step in self._compile([*arrays, *scratch])
        ]  # exact tuples unpack faster
        if not self._steps:
            self._written = self._touched = []

    @property
    def source(self) -> str:
        return link(launch.text(self.target.device) for launch in self.launches)

    def run(self, values: list[Any], state: QueueState, wait_for: Iterable[cl.Event] | None) -> Any:
        """Enqueues the launches on the call's `values`, and returns what the op returns."""
        if self._pairs and may_share_memory(self._pairs, values):
            check_overlap(self._pairs, values)
        extra = self._prepare(values, state) if self._needs_preparing else ()
        events = [] if wait_for is None else [*wait_for]
        arguments: list[Any] = []
        with _launching:
            for position, alignment in self._arrays:
                array = values[position]
                offset = array.offset
                if offset & alignment:
                    raise self._misaligned(position, array)
                arguments += array.base_data, offset
                events += array.events
            arguments += extra
            for kernel, global_size, local_size, pick, buffers, offsets, constants in self._steps:
                # Setting the numbers is a third of a launch's cost, and a loop's calls seldom change them.
                numbers = offsets and (offsets(arguments), constants)
                if numbers and numbers == kernel.numbers:
                    for index, position in buffers:
                        kernel.set_arg(index, arguments[position])
                else:
                    kernel.numbers = None
                    kernel.compiled.set_args(*pick(arguments), *constants)
                    kernel.numbers = numbers
                try:
                    events = [_enqueue(state.queue, kernel.compiled, global_size, local_size, None, events)]
                except (cl.Error, RuntimeError) as error:
                    raise _refusal(kernel, events, state, error) from error
            # The new event follows all that were listed, so it can stand for them. Views share the list.
            for position in self._written if state.in_order else self._touched:
                values[position].events[:] = events
        return self._returned(values)

    def _prepare(self, values: list[Any], state: QueueState) -> list[Any]:
        """Appends the new results to `values`. Returns the arguments for the workspace and the scalars."""
        try:
            for shape, dtype, keywords in self._fresh:
                allocator = None if self._first is None else values[self._first].allocator
                values.append(Array(None, shape, dtype, allocator=allocator, _queue=state.queue, **keywords))
            extra = state.scratch(self.workspace) if self.workspace else []
        except cl.Error as error:
            raise UnsupportedError(f"{self.target.device.name} could not allocate memory: {error}") from error
        if self._variables:
            scalars = {name: values[position] for name, position in self._scalars}
            extra += [variable.value(scalars) for variable in self._variables]
        return extra

    def _compile(self, names: Sequence[str]) -> Iterable[_Step]:
        variable = 2 * len(names)
        for launch in self.launches:
            buffers = [2 * names.index(pointer.tensor.name) for pointer in launch.pointers]
            variables = range(variable, variable + len(launch.variables))
            variable += len(variables)
            if all(launch.global_size):
                yield _Step(
                    self._kernel(launch),
                    launch.global_size,
                    launch.local_size,
                    itemgetter(*(buffer + part for buffer in buffers for part in (0, 1)), *variables),
                    tuple((2 * index, buffer) for index, buffer in enumerate(buffers)),
                    None if variables else itemgetter(*(buffer + 1 for buffer in buffers)),
                    tuple(constant.value for constant in launch.constants),
                )

    def _kernel(self, launch: Launch) -> SharedKernel:
        kernel = self.target.kernel(launch)
        # A kernel that needs many registers may take fewer items than the device does.
        limit = kernel.compiled.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self.target.cl_device)
        if math.prod(launch.local_size) > limit:
            raise UnsupportedError(f"{launch.name} has work-groups of {launch.local_size}; it can take {limit} items")
        return kernel

    def _misaligned(self, position: int, array: Array) -> InvalidProblemError:
        label = next(slot.label for slot in self.args.slots if slot.position == position)
        return InvalidProblemError(
            f"{label} starts at byte offset {array.offset}; expected a multiple of {array.dtype.itemsize}"
        )


def _refusal(kernel: SharedKernel, events: Sequence[Any], state: QueueState, error: Exception) -> Exception:
    for event in events:
        if not isinstance(event, cl.Event):
            return TypeError(f"wait_for holds {event!r}; expected pyopencl events")
        if (context := event.get_info(cl.event_info.CONTEXT)) != state.target.context:
            return InvalidProblemError(f"wait_for holds an event of {context}; expected the queue's context")
    # Many drivers allocate a buffer only when a kernel first uses it.
    return UnsupportedError(f"{state.target.device.name} could not launch {kernel.compiled.function_name}: {error}")


def _returner(positions: list[int], returns: Callable[[Sequence[Any]], Any] | None) -> Callable[[list[Any]], Any]:
    if returns:
        return lambda values: returns([values[position] for position in positions])
    return itemgetter(*positions) if positions else lambda values: None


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
