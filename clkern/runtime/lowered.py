"""A problem lowered for a call's arguments, in two halves: what its sizes change, and what they leave alone."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from clkern.device import Device
from clkern.errors import UnsupportedError
from clkern.expr.nodes import HostScalar
from clkern.kernels.base import Problem, Schedule
from clkern.kernels.faults import FAULT
from clkern.kernels.launch import WORKSPACE, Launch
from clkern.layout import Tensor, contiguous_strides
from clkern.runtime.arguments import Arguments, Slot
from clkern.runtime.faults import Fault
from clkern.runtime.overlap import Pair, pairs_to_check
from clkern.runtime.private_api import ArrayLayout

Extents = tuple[
    tuple[tuple[int, int, int, int], ...],  # each given array's position, element size less one, and span in bytes
    tuple[ArrayLayout, ...],  # the results to allocate
    tuple[int, ...],  # the bytes of each workspace
    tuple[tuple[tuple[int, ...], tuple[Any, ...]], ...],  # each launch's global size and constants
]


@dataclass(frozen=True, slots=True)
class Wiring:
    """A call's buffers are numbered in this order: given arrays, new results, workspaces, fault flags."""

    buffers: tuple[tuple[int, ...], ...]  # of each launch
    variables: tuple[tuple[HostScalar, ...], ...]  # of each launch
    scalars: tuple[tuple[str, int], ...]  # the call's Python scalars: their names, and their positions
    written: tuple[int, ...]  # the positions of arrays; new results follow the call's values
    touched: tuple[int, ...]
    returned: tuple[int, ...]
    result_dtypes: tuple[Any, ...]
    pairs: tuple[Pair, ...]
    overwritten: tuple[int, ...]  # the numbers of the given arrays that are written
    faults: tuple[int, ...]  # the byte offset of each flag among its queue's


@dataclass
class Lowered:
    problem: Problem
    schedule: Schedule[Any]
    args: Arguments
    device: Device

    @cached_property
    def launches(self) -> list[Launch]:
        return self.schedule.lower(self.problem, self.device)

    @cached_property
    def running(self) -> list[Launch]:
        """The launches that have any work-items."""
        return [launch for launch in self.launches if all(launch.global_size)]

    @cached_property
    def given(self) -> list[Slot]:
        return [slot for slot in self.args.slots if slot.position is not None and slot.tensor]

    @cached_property
    def fresh(self) -> list[Tensor]:
        """The results that the call allocates."""
        return [slot.tensor for slot in self.args.results if slot.position is None and slot.tensor]

    @cached_property
    def workspace(self) -> dict[str, int]:
        nbytes: dict[str, int] = {}
        for tensor in (pointer.tensor for launch in self.launches for pointer in launch.pointers):
            if tensor.name.startswith(WORKSPACE):
                nbytes[tensor.name] = max(nbytes.get(tensor.name, 0), tensor.span[1] * tensor.type.size)
        return nbytes

    @cached_property
    def written(self) -> set[str]:
        return {pointer.tensor.name for launch in self.launches for pointer in launch.pointers if pointer.writes}

    @property
    def value_count(self) -> int:
        return len(self.args.inputs) + len(self.args.operands) + len(self.args.outs or ())

    @cached_property
    def positions(self) -> dict[str, int]:
        """Where each argument stands among the call's values, which the new results are appended to."""
        positions = {slot.name: slot.position for slot in self.args.slots if slot.position is not None}
        return positions | {tensor.name: self.value_count + n for n, tensor in enumerate(self.fresh)}

    def wiring(self) -> Wiring:
        arrays = [*(slot.name for slot in self.given), *(tensor.name for tensor in self.fresh)]
        flags = sorted(name for name in self.written if name.startswith(FAULT))
        names, positions = [*arrays, *self.workspace, *flags], self.positions
        return Wiring(
            tuple(tuple(names.index(pointer.tensor.name) for pointer in launch.pointers) for launch in self.running),
            tuple(tuple(variable.scalar for variable in launch.variables) for launch in self.running),
            tuple((slot.name, positions[slot.name]) for slot in self.args.slots if slot.scalar),
            tuple(positions[name] for name in arrays if name in self.written and self.running),
            tuple(positions[name] for name in arrays if self.running),
            tuple(positions[slot.name] for slot in self.args.results),
            tuple(tensor.type.dtype for tensor in self.fresh),
            pairs_to_check(self.given, self.written, self.args.in_place),
            tuple(n for n, slot in enumerate(self.given) if slot.name in self.written),
            tuple(Fault(f"{self.args.op_name.lstrip('_')}: {name.removeprefix(FAULT)}").offset for name in flags),
        )

    def extents(self) -> Extents:
        for size in [*self.workspace.values(), *(tensor.nbytes for tensor in self.fresh)]:
            if size > self.device.max_allocation:
                raise UnsupportedError(
                    f"this call needs a buffer of {size} bytes; {self.device.name} allows {self.device.max_allocation}"
                )
        return (
            tuple(_span(self.positions[slot.name], slot.tensor) for slot in self.given if slot.tensor),
            tuple(map(_array_layout, self.fresh)),
            tuple(self.workspace.values()),
            tuple((launch.global_size, tuple(c.value for c in launch.constants)) for launch in self.running),
        )


def _span(position: int, tensor: Tensor) -> tuple[int, int, int, int]:
    (low, high), size = tensor.span, tensor.type.size
    return position, size - 1, low * size, high * size


def _array_layout(tensor: Tensor) -> ArrayLayout:
    return tensor.shape, tuple(stride * tensor.type.size for stride in contiguous_strides(tensor.shape)), tensor.size
