"""What packed weights and filters share: private storage in a layout chosen for the device."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from typing import Any, ClassVar

import pyopencl as cl
from pyopencl.array import Array


class Packed(ABC):
    _types: ClassVar[set[type[Packed]]] = set()  # looking here is quicker than isinstance on an ABC

    def __init__(self, storage: Array, layout: Hashable) -> None:
        self._storage = storage
        self._layout: Any = layout
        self._key = (storage.shape, storage.strides, storage.dtype, storage.context, layout)  # for a Signature

    def __init_subclass__(cls) -> None:
        Packed._types.add(cls)

    @property
    def nbytes(self) -> int:
        """The device memory that it takes, scales and padding included."""
        return int(self._storage.nbytes)

    @property
    def events(self) -> list[cl.Event]:
        """The events that its content depends on, as for a pyopencl array."""
        return self._storage.events

    @abstractmethod
    def _description(self) -> dict[str, Any]:
        """What a stored plan says of it: JSON that holds nothing about the device."""

    @classmethod
    @abstractmethod
    def _placeholder(cls, description: Mapping[str, Any], queue: cl.CommandQueue) -> Packed:
        """One without memory, as it would be packed for `queue`'s device."""


def placeholder(queue: cl.CommandQueue, shape: Any, dtype: Any, strides: Any = None) -> Array:
    """An array without memory. It can be planned and tuned for, but not run on."""
    nothing: Any = object()
    return Array(queue, shape, dtype, data=nothing, strides=strides)
