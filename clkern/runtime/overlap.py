"""Refuses calls whose outputs share memory with other arguments in a way that could give a wrong result."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import pyopencl as cl

from clkern.errors import InvalidProblemError
from clkern.layout import Tensor, may_overlap
from clkern.runtime.arguments import Slot

_PARENT = cl.mem_info.ASSOCIATED_MEMOBJECT
_MAX_REMEMBERED = 64


class Pair:
    """An array that the call writes, and another of its arrays."""

    def __init__(self, written: Slot, other: Slot, may_coincide: bool) -> None:
        assert written.tensor and other.tensor and written.position is not None and other.position is not None
        self.labels = written.label, other.label
        self.written, self.other = written.position, other.position
        self._tensors = written.tensor, other.tensor
        (low, high), (other_low, other_high) = map(_byte_span, self._tensors)
        # The byte ranges meet when the other starts strictly between these distances from the written.
        self.nearest, self.farthest = low - other_high, high - other_low
        self.may_coincide = may_coincide and _same_elements(*self._tensors)
        self._harmless = {0} if self.may_coincide else set()

    def check(self, distance: int) -> None:
        if distance in self._harmless:
            return
        if may_overlap(*self._tensors, distance):
            written, other = self.labels
            raise InvalidProblemError(
                f"{written} overlaps {other} in memory ({other} starts {distance} bytes from it), and this op "
                f"would read what it has already written; pass a separate {written}, or a copy of {other}"
            )
        if len(self._harmless) < _MAX_REMEMBERED:
            self._harmless.add(distance)


def pairs_to_check(slots: Sequence[Slot], written: Collection[str], in_place: Collection[str]) -> list[Pair]:
    # A packed argument's storage is private, so nothing can overlap it.
    given = [s for s in slots if s.position is not None and s.tensor and s.tensor.size and s.layout is None]
    return [
        Pair(slot, other, other.name in in_place and other.name not in written)
        for slot in given
        for other in given
        if slot.name in written and other is not slot
    ]


def may_share_memory(pairs: Sequence[Pair], arrays: Sequence[Any]) -> bool:
    """False in the common case, found quickly: each pair lies in two buffers, and neither is part of another."""
    try:
        for pair in pairs:
            written, other = arrays[pair.written], arrays[pair.other]
            if written is other and pair.may_coincide:
                continue
            written, other = written.base_data, other.base_data
            if written.int_ptr == other.int_ptr or written.get_info(_PARENT) or other.get_info(_PARENT):
                return True
    except AttributeError:  # shared virtual memory
        return True
    return False


def check_overlap(pairs: Sequence[Pair], arrays: Sequence[Any]) -> None:
    for pair in pairs:
        (memory, start), (other_memory, other_start) = _place(arrays[pair.written]), _place(arrays[pair.other])
        if memory == other_memory and pair.nearest < other_start - start < pair.farthest:
            pair.check(other_start - start)


def _place(array: Any) -> tuple[int, int]:
    """The allocation that holds `array`, and where in it element zero is."""
    data = array.base_data
    if isinstance(data, cl.SVMPointer):
        return 0, data.svm_ptr + array.offset
    if parent := data.get_info(_PARENT):
        return parent.int_ptr, data.get_info(cl.mem_info.OFFSET) + array.offset
    return data.int_ptr, array.offset


def _byte_span(tensor: Tensor) -> tuple[int, int]:
    low, high = tensor.span
    return low * tensor.type.size, high * tensor.type.size


def _same_elements(written: Tensor, other: Tensor) -> bool:
    if other.type.size != written.type.size or not other.broadcasts_to(written.shape):
        return False
    return other.broadcast(written.shape).strides == written.strides
