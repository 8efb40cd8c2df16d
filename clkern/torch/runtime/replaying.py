"""What a compiled graph needs of the host at each replay: new seeds before it, and a look at its indices after it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
from pyopencl.array import Array

import clkern as ck


class Unrecordable(BaseException):
    """An operator needs the host in the middle of its work. It is no Exception, so that no decomposition takes it."""


class Needs:
    def __init__(self) -> None:
        self.seeds: list[Array] = []
        self._has_stray_index: Array | None = None

    def watch(self, indices: Array, low: int, high: int) -> None:
        if self._has_stray_index is None:
            self._has_stray_index = ck.to_device(np.int32(0))
        operands = {"i": indices, "low": low, "high": high, "before": self._has_stray_index}
        strays = "int32((i < low) | (i >= high))"
        ck.reduce("max", strays, operands=operands, epilogue="y | before", out=self._has_stray_index)

    def check(self) -> None:
        """Waits for the device, if any indices are watched."""
        if self._has_stray_index is not None and ck.to_host(self._has_stray_index):
            self._has_stray_index.set(np.array(0, np.int32))
            raise IndexError("an index is out of range in a compiled graph; run it without torch.compile to see which")


needs: ContextVar[Needs | None] = ContextVar("needs", default=None)


@contextmanager
def gathering_needs() -> Iterator[Needs]:
    token = needs.set(gathered := Needs())
    try:
        yield gathered
    finally:
        needs.reset(token)
