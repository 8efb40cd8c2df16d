"""A cache that drops what was least recently used."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Generic, TypeVar

from clkern.runtime.fork import after_fork

K = TypeVar("K")
V = TypeVar("V")


class BoundedCache(Generic[K, V]):
    """Its values are distinct objects. They are ordered by their ids, so that a hit hashes its key only once."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._entries: dict[K, V] = {}
        self._by_use: OrderedDict[int, K] = OrderedDict()
        self._inherited: list[V] = []
        self._lock = threading.Lock()
        self.peek = self._entries.get  # quicker than `get`, as it does not count as a use

    def __len__(self) -> int:
        return len(self._entries)

    def values(self) -> list[V]:
        return list(self._entries.values())

    def get(self, key: K) -> V | None:
        value = self._entries.get(key)
        if value is not None:
            try:  # noqa: SIM105
                self._by_use.move_to_end(id(value))
            except KeyError:  # another thread has just dropped it
                pass
        return value

    def add(self, key: K, value: V) -> V:
        """Stores `value`, unless another thread came first. Returns what is stored."""
        with self._lock:
            stored = self._entries.setdefault(key, value)
            self._by_use.setdefault(id(stored), key)
            if len(self._entries) > self._capacity:
                del self._entries[self._by_use.popitem(last=False)[1]]
            return stored

    def drop(self, unwanted: Callable[[V], bool]) -> None:
        with self._lock:
            for key in [key for key, value in self._entries.items() if unwanted(value)]:
                del self._by_use[id(self._entries.pop(key))]

    def emptied_by_fork(self) -> BoundedCache[K, V]:
        after_fork(self._forget)
        return self

    def _forget(self) -> None:
        # Releasing the parent's OpenCL objects could hang too, so they stay referenced.
        self._inherited += self._entries.values()
        self._entries.clear()
        self._by_use.clear()
        self._lock = threading.Lock()
