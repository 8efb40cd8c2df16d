"""What each kind of model file supplies."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import clkern as ck
from clkern.llm.architecture import Architecture
from clkern.llm.settings import BadInput
from clkern.llm.text import TextSource

Stored = NDArray[Any] | ck.PackedWeight  # floats are on the host, and a quantized matrix is on the device


class Checkpoint(ABC):
    """Opening one reads no weights, and refuses a model that could not run."""

    architecture: Architecture
    text: TextSource
    default_format: str | None = None  # for its float matrices. None keeps their type

    @abstractmethod
    def take(self, layer: int | None) -> dict[str, Stored]:
        """Reads the tensors of a layer, or for None those outside the layers."""


class Rows(NamedTuple):
    """Picks one of two matrices that are stored as one, with their rows in alternate runs. By default, all rows."""

    run: int = 0
    is_second: bool = False

    def of(self, stored: NDArray[Any], axis: int, per_element: int = 1) -> NDArray[Any]:
        """The rows lie along `axis`, and `per_element` of them may be packed in each element."""
        if not self.run:
            return stored
        if self.run % per_element:
            raise BadInput(f"two packed matrices alternate every {self.run} rows; expected a multiple of {per_element}")
        runs = np.arange(stored.shape[axis]).reshape(-1, 2, self.run // per_element)
        return stored.take(runs[:, int(self.is_second)].ravel(), axis)


def require_shapes(source: str, found: Mapping[str, tuple[int, ...]], expected: Mapping[str, tuple[int, ...]]) -> None:
    for name, shape in expected.items():
        if name not in found:
            raise BadInput(f"{source} has no tensor {name}")
        if found[name] != shape:
            raise BadInput(f"{name} has shape {found[name]}; {source} implies {shape}")
    if unused := found.keys() - expected.keys():  # without them it would be another model
        raise BadInput(f"{source} has the tensor {min(unused)}, which is not part of its architecture here")
