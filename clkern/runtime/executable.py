"""A problem compiled under one config. `Executable.run` is the path of every cached call: keep it short."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from operator import itemgetter
from typing import Any

import pyopencl as cl

from clkern.device import Device
from clkern.errors import InvalidProblemError, UnsupportedError
from clkern.kernels.base import Problem, why_not
from clkern.render import link
from clkern.runtime.arguments import Arguments
from clkern.runtime.commands import Command, enqueue
from clkern.runtime.lowered import Extents, Lowered
from clkern.runtime.order import checked_events, in_flight, last_uses, launching, to_wait_for
from clkern.runtime.overlap import handle, may_share_memory, place, refuse_overlap
from clkern.runtime.private_api import new_array
from clkern.runtime.profiling import enqueue_timed, profiles
from clkern.runtime.target import QueueState, Target

_SIZE, _STATUS = cl.mem_info.SIZE, cl.event_info.COMMAND_EXECUTION_STATUS
_MAX_REMEMBERED_OVERLAPS = 64


class GroupLimitError(UnsupportedError):
    """A kernel takes fewer work-items than its config gives it. `device` describes the device under that limit."""

    def __init__(self, message: str, device: Device) -> None:
        super().__init__(message)
        self.device = device


class Executable:
    """It is made in two steps, so that the programs of many can be built at once: the constructor builds nothing.

    `bind` makes commands from raw buffers. `run` checks a call's arrays, allocates, binds and enqueues.
    """

    def __init__(self, lowered: Lowered, origin: str, target: Target) -> None:
        self.lowered = lowered
        self.family = lowered.problem.family
        self.schedule = lowered.schedule
        self.device = lowered.device
        self.origin = origin
        self.target = target
        self.is_built = False
        self._kernels: list[tuple[Any, ...]] = []
        self._take(lowered.extents())
        self.wiring = lowered.wiring()
        self._returned = _returner(self.wiring.returned, lowered.args.returns)

    def built(self) -> Executable:
        """This one with its kernels. Where a kernel takes fewer items than it is given, one under that limit."""
        lowered, wiring = self.lowered, self.wiring
        kernels, self._kernels = self.target.build(lowered.running), []
        for n, (launch, kernel) in enumerate(zip(lowered.running, kernels, strict=True)):
            if isinstance(kernel, Exception):
                raise kernel
            if math.prod(launch.local_size) > (limit := kernel.group_limit):
                narrower = replace(lowered.device, max_group_size=limit)
                if why_not(lowered.problem, lowered.schedule, narrower):
                    message = f"{launch.name} has work-groups of {launch.local_size}; it can take {limit} items"
                    raise GroupLimitError(message, narrower)
                return Executable(replace(lowered, device=narrower), self.origin, self.target).built()
            self._kernels.append((kernel, launch.local_size, _picker(wiring.buffers[n]), wiring.variables[n]))
        self.is_built = True
        self._take(self.extents)
        return self

    def resized(self, extents: Extents, describe: Callable[[], tuple[Problem, Arguments]]) -> Executable:
        """The same kernels for other sizes. `describe` runs only if something asks for their problem."""
        other = object.__new__(Executable)
        vars(other).update(vars(self), _describe=describe)
        del other.lowered
        other._take(extents)
        return other

    @cached_property
    def lowered(self) -> Lowered:
        problem, args = vars(self)["_describe"]()
        return Lowered(problem, self.schedule, args, self.device)

    @property
    def problem(self) -> Problem:
        return self.lowered.problem

    @property
    def args(self) -> Arguments:
        return self.lowered.args

    @property
    def source(self) -> str:
        return link((launch.text(self.target.device) for launch in self.lowered.launches), self.target.device)

    def bind(self, buffers: Sequence[Any], offsets: Sequence[int], scalars: Mapping[str, Any]) -> list[Command]:
        """Commands on a buffer and a byte offset for each number of the wiring. It checks nothing."""
        commands: list[Command] = []
        for kernel, local_size, pick, variables, global_size, constants in self._steps:
            numbers = pick(offsets), variables and [variable.value(scalars) for variable in variables], constants
            commands.append((kernel, global_size, local_size, pick(buffers), numbers))
        return commands

    def run(self, values: list[Any], state: QueueState, wait_for: Any) -> Any:
        """Enqueues the launches on the call's `values`, and appends the new results to them. Returns the op's."""
        wiring, buffers, offsets, handles, lent = self.wiring, [], [], [], []
        for position, alignment, low, high in self.spans:
            array = values[position]
            buffer, offset = array.base_data, array.offset
            if not isinstance(buffer, cl.Buffer) or buffer.hostbuf is not None:  # `is_lent`, without the call
                self.check_bounds(values, position, alignment, low, high)
                lent.append(array)
                handles.append(handle(buffer))
            else:
                if offset & alignment or offset < -low or offset + high > buffer.get_info(_SIZE):
                    self.check_bounds(values, position, alignment, low, high)
                handles.append(buffer.int_ptr)
            buffers.append(buffer)
            offsets.append(offset)
        if wiring.pairs and may_share_memory(wiring.pairs, buffers, offsets):
            self.check_overlap([*map(place, buffers, offsets)])
        events = [] if wait_for is None else checked_events(wait_for, self.target.context)
        if not in_flight.is_empty:
            with launching:
                in_flight.release()
        if self.results or self.workspace:
            self._allocate(values, state, None, buffers, lent)
            offsets += [0] * (len(buffers) - len(offsets))
        if wiring.faults:
            buffers += [state.fault_flags] * len(wiring.faults)
            offsets += wiring.faults
        scalars: Any = wiring.scalars and {name: values[position] for name, position in wiring.scalars}
        if commands := self.bind(buffers, offsets, scalars):
            uploads: list[Any] = []
            with launching:
                for position in wiring.touched:
                    for event in values[position].events:
                        if event is not state.last_event and event.get_info(_STATUS):  # zero is complete
                            events.append(event)
                for number in wiring.overwritten:
                    events += last_uses.elsewhere(handles[number], state.handle)
                if lent:
                    events += in_flight.earlier_users(lent)
                if events:
                    events = to_wait_for(events, state.queue, state.in_order, uploads)
                if profiles:
                    events = enqueue_timed([(self, commands)], state, events)
                else:
                    events = enqueue(commands, state.queue, events)
                if state.in_order:
                    state.last_event = events[0]
                # The new event follows all that were listed, so it can stand for them. Views share the list.
                for position in wiring.written if state.in_order else wiring.touched:
                    values[position].events[:] = events
                last_uses.note(handles, state.handle, events[0])
                if wiring.faults:
                    buffers[-1].read_after(events[0])
                if state.is_lazy:
                    state.queue.flush()
                if uploads:
                    in_flight.hold(events[0], uploads)
                if lent:
                    in_flight.hold_memory(events[0], lent, state.queue, state.in_order)
        return self._returned(values)

    def prepare(self, values: list[Any], state: QueueState, allocate: Callable[[int], Any]) -> Any:
        """As `run`, but it launches nothing, and `allocate(nbytes)` gives the results' memory."""
        for span in self.spans:
            self.check_bounds(values, *span)
        if self.wiring.pairs:
            self.check_overlap([place(values[n].base_data, values[n].offset) for n, *_ in self.spans])
        self._allocate(values, state, allocate, [], [])
        return self._returned(values)

    def check_bounds(self, values: Sequence[Any], position: int, alignment: int, low: int, high: int) -> None:
        """Takes an entry of `spans`. pyopencl's own empty_like makes arrays that fail this, from strided views."""
        offset, room = values[position].offset, getattr(values[position].base_data, "size", None)
        if offset & alignment:
            fault = f"starts at byte offset {offset}; expected a multiple of {alignment + 1}"
        elif high and room and (offset + low < 0 or offset + high > room):
            fault = f"spans the bytes {offset + low} to {offset + high}, but its buffer has {room}"
        else:
            return
        raise InvalidProblemError(f"{next(s.label for s in self.args.slots if s.position == position)} {fault}")

    def check_overlap(self, places: Sequence[Any]) -> None:
        """Takes the `place` of each given array."""
        for n, m, may_coincide in self.wiring.pairs:
            (memory, start), (other_memory, other_start) = places[n], places[m]
            (*_, low, high), (*_, other_low, other_high) = self.spans[n], self.spans[m]
            distance = other_start - start
            spans_meet = memory == other_memory and low - other_high < distance < high - other_low
            if spans_meet and not (may_coincide and distance == 0) and (n, m, distance) not in self._harmless:
                refuse_overlap(self.lowered.given[n], self.lowered.given[m], distance)
                if len(self._harmless) < _MAX_REMEMBERED_OVERLAPS:
                    self._harmless.add((n, m, distance))

    def _take(self, extents: Extents) -> None:
        self.extents = extents
        self.spans, self.results, self.workspace, grids = extents
        self._steps = [kernel + grid for kernel, grid in zip(self._kernels, grids, strict=self.is_built)]
        self._harmless: set[tuple[int, int, int]] = set()

    def _allocate(
        self, values: list[Any], state: QueueState, allocate: Any, buffers: list[Any], lent: list[Any]
    ) -> None:
        allocator = values[self.spans[0][0]].allocator if self.spans else None
        try:
            for layout, dtype in zip(self.results, self.wiring.result_dtypes, strict=False):
                data = allocate and allocate(layout[2] * dtype.itemsize)
                values.append(array := new_array(state.queue, self.target.context, layout, dtype, allocator, data))
                buffers.append(array.base_data)
                if allocator is not None and data is None:
                    lent.append(array)
            if self.workspace and not allocate:
                buffers += state.scratch(self.workspace)
        except cl.Error as error:
            raise UnsupportedError(f"{self.target.device.name} could not allocate memory: {error}") from error


def _picker(indexes: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    return itemgetter(*indexes) if len(indexes) > 1 else itemgetter(slice(indexes[0], indexes[0] + 1))


def _returner(positions: Sequence[int], returns: Callable[[Sequence[Any]], Any] | None) -> Callable[[list[Any]], Any]:
    if returns:
        return lambda values: returns([values[position] for position in positions])
    return itemgetter(*positions) if positions else lambda values: None
