"""Refuses calls whose outputs share memory with other arguments in a way that could give a wrong result."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import pyopencl as cl

from clkern.errors import InvalidProblemError
from clkern.layout import Tensor, may_overlap
from clkern.runtime.arguments import Slot

_PARENT = cl.mem_info.ASSOCIATED_MEMOBJECT


class Pair(NamedTuple):
    """An array that the call writes and another of its arrays, by their places among its buffers."""

    written: int
    other: int
    may_coincide: bool


def pairs_to_check(arrays: Sequence[Slot], written: Collection[str], in_place: Collection[str]) -> tuple[Pair, ...]:
    # A packed argument's storage is private, so nothing can overlap it.
    plain = [(n, s.name, s.tensor) for n, s in enumerate(arrays) if s.tensor and s.tensor.size and s.layout is None]
    return tuple(
        Pair(n, m, other_name in in_place and other_name not in written and _same_elements(tensor, other))
        for n, name, tensor in plain
        for m, other_name, other in plain
        if name in written and m != n
    )


def may_share_memory(pairs: Sequence[Pair], buffers: Sequence[Any], offsets: Sequence[int]) -> bool:
    """False in the common case, found quickly: each pair lies in two buffers, and neither is part of another."""
    try:
        for n, m, may_coincide in pairs:
            written, other = buffers[n], buffers[m]
            if may_coincide and written is other and offsets[n] == offsets[m]:
                continue
            if written.int_ptr == other.int_ptr or written.get_info(_PARENT) or other.get_info(_PARENT):
                return True
    except AttributeError:  # shared virtual memory
        return True
    return False


def is_svm(buffer: Any) -> bool:
    """Whether it is shared virtual memory. pyopencl has that type only where it was built for OpenCL 2."""
    return hasattr(buffer, "svm_ptr")


def handle(buffer: Any) -> int:
    """What the driver knows a buffer by. An empty array has none."""
    return int(buffer.svm_ptr if is_svm(buffer) else getattr(buffer, "int_ptr", 0))


def place(buffer: Any, offset: int) -> tuple[int, int]:
    """The allocation that holds `buffer`, and where in it the byte `offset` is."""
    if buffer is None:  # of an empty array
        return 0, 0
    if is_svm(buffer):
        return 0, buffer.svm_ptr + offset
    if parent := buffer.get_info(_PARENT):
        return parent.int_ptr, buffer.get_info(cl.mem_info.OFFSET) + offset
    return buffer.int_ptr, offset


def refuse_overlap(written: Slot, other: Slot, distance: int) -> None:
    """`other` starts `distance` bytes after `written`."""
    assert written.tensor and other.tensor
    if may_overlap(written.tensor, other.tensor, distance):
        raise InvalidProblemError(
            f"{written.label} overlaps {other.label} in memory ({other.label} starts {distance} bytes from it), and "
            f"this op would read what it has already written; pass a separate {written.label}, or a copy of "
            f"{other.label}"
        )


def _same_elements(written: Tensor, other: Tensor) -> bool:
    if other.type.size != written.type.size or not other.broadcasts_to(written.shape):
        return False
    return other.broadcast(written.shape).strides == written.strides
