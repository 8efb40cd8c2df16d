"""What each kind of model file supplies."""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np
from pyopencl.array import Array

import clkern as ck
from clkern.llm.architecture import Architecture
from clkern.llm.text import TextSource

Stored = np.ndarray | ck.PackedWeight  # floats are on the host, and a quantized matrix is on the device


class Checkpoint(ABC):
    architecture: Architecture
    text: TextSource
    default_format: str | None = None  # for its float matrices. None keeps their type

    @abstractmethod
    def take(self, layer: int | None) -> dict[str, Stored]:
        """The tensors of a layer, or for None those outside the layers. Each is handed over once, to save memory."""


def as_stored(loaded: Array | ck.PackedWeight) -> Stored:
    return loaded if isinstance(loaded, ck.PackedWeight) else ck.to_host(loaded)
