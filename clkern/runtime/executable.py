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
from clkern.kernels.base import Problem, Schedule, why_not
from clkern.render import link
from clkern.runtime.arguments import Arguments
from clkern.runtime.commands import Command, enqueue
from clkern.runtime.lowered import Extents, Lowered
from clkern.runtime.order import checked_events, in_flight, last_uses, launching, to_wait_for
from clkern.runtime.overlap import handle, may_share_memory, place, refuse_overlap
from clkern.runtime.private_api import new_array
from clkern.runtime.target import QueueState, Target

_SIZE, _STATUS = cl.mem_info.SIZE, cl.event_info.COMMAND_EXECUTION_STATUS
_MAX_REMEMBERED_OVERLAPS = 64


class GroupLimitError(UnsupportedError):
    """A kernel takes fewer work-items than its config gives it. `device` describes the device under that limit."""

    def __init__(self, message: str, device: Device) -> None:
        super().__init__(message)
        self.device = device


class Executable:
    """`bind` makes commands from raw buffers. `run` checks a call's arrays, allocates, binds and enqueues."""

    def __init__(
        self,
        problem: Problem,
        schedule: Schedule[Any],
        origin: str,
        args: Arguments,
        target: Target,
        device: Device | None = None,
    ) -> None:
        self.family = problem.family
        self.schedule = schedule
        self.origin = origin
        self.target = target
        self.lowered = _fitted(Lowered(problem, schedule, args, device or target.device), target)
        self.device = self.lowered.device
        self.wiring = wiring = self.lowered.wiring()
        self._returned = _returner(wiring.returned, args.returns)
        self._kernels = [
            (target.kernel(launch), launch.local_size, _picker(buffers), variables)
            for launch, buffers, variables in zip(self.lowered.running, wiring.buffers, wiring.variables, strict=True)
        ]
        self._take(self.lowered.extents())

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

    def run(self, values: list[Any], state: QueueState, wait_for: Any, allocate: Any = None) -> Any:
        """Enqueues the launches on the call's `values`, and returns what the op returns.

        The new results are appended to `values`. `allocate(nbytes)` gives their memory in place of their allocator.
        """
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
            self._allocate(values, state, allocate, buffers, lent)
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
        self._steps = [kernel + grid for kernel, grid in zip(self._kernels, grids, strict=True)]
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
            if self.workspace:
                buffers += state.scratch(self.workspace)
        except cl.Error as error:
            raise UnsupportedError(f"{self.target.device.name} could not allocate memory: {error}") from error


def _fitted(lowered: Lowered, target: Target) -> Lowered:
    """Builds the kernels. Where one takes fewer items than it is given, it lowers again under that limit."""
    lowered.extents()  # refuses a buffer that is too large, before anything is built
    for launch in lowered.running:
        if math.prod(launch.local_size) > (limit := target.kernel(launch).group_limit):
            narrower = replace(lowered.device, max_group_size=limit)
            if why_not(lowered.problem, lowered.schedule, narrower):
                message = f"{launch.name} has work-groups of {launch.local_size}; it can take {limit} items"
                raise GroupLimitError(message, narrower)
            return _fitted(replace(lowered, device=narrower), target)
    return lowered


def _picker(indexes: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    return itemgetter(*indexes) if len(indexes) > 1 else itemgetter(slice(indexes[0], indexes[0] + 1))


def _returner(positions: Sequence[int], returns: Callable[[Sequence[Any]], Any] | None) -> Callable[[list[Any]], Any]:
    if returns:
        return lambda values: returns([values[position] for position in positions])
    return itemgetter(*positions) if positions else lambda values: None
