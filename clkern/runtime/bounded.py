"""A cache whose hits cost no more than a dict's."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from clkern.runtime.fork import after_fork

K = TypeVar("K")
V = TypeVar("V")


class BoundedCache(Generic[K, V]):
    """Drops its oldest entry when full."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._entries: dict[K, V] = {}
        self._inherited: list[V] = []
        self._lock = threading.Lock()
        self.get = self._entries.get

    def __len__(self) -> int:
        return len(self._entries)

    def values(self) -> list[V]:
        return list(self._entries.values())

    def add(self, key: K, value: V) -> V:
        """Stores `value`, unless another thread came first. Returns what is stored."""
        with self._lock:
            stored = self._entries.setdefault(key, value)
            if len(self._entries) > self._capacity:
                del self._entries[next(iter(self._entries))]
            return stored

    def drop(self, unwanted: Callable[[V], bool]) -> None:
        with self._lock:
            for key in [key for key, value in self._entries.items() if unwanted(value)]:
                del self._entries[key]

    def emptied_by_fork(self) -> BoundedCache[K, V]:
        after_fork(self._forget)
        return self

    def _forget(self) -> None:
        # Releasing the parent's OpenCL objects could hang too, so they stay referenced.
        self._inherited += self._entries.values()
        self._entries.clear()
        self._lock = threading.Lock()
