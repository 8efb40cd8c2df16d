"""What `take` and `put_along_axis` share: an array seen through its indices."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clkern.dtypes import INT64
from clkern.kernels.base import Problem
from clkern.kernels.faults import fault_flag
from clkern.kernels.launch import Param, sizes
from clkern.kernels.view import View
from clkern.layout import Tensor, ceil_div

_BYTES_AHEAD, _CACHE_LINE = 4096, 64


@dataclass(frozen=True)
class Places:
    """One element of `x` for each element of `indices`. An index, once it counts from the front, is a place."""

    x: Tensor  # the axes of `indices`, then those that a place counts through
    indices: Tensor

    @property
    def length(self) -> int:
        return math.prod(self.x.shape[self.indices.ndim :])

    @property
    def origins(self) -> Tensor:
        """The elements at place 0, in the shape of the indices."""
        return replace(self.x, shape=self.indices.shape, strides=self.x.strides[: self.indices.ndim])

    def is_one_for(self, axes: Iterable[int]) -> bool:
        """Whether one index serves all the elements along `axes`."""
        return not any(self.indices.strides[axis] for axis in axes)

    def views(self, **axes: Sequence[int]) -> tuple[View, View]:
        """Views of `x`, which also has the axis `place`, and of the indices."""
        place = range(self.indices.ndim, self.x.ndim)
        return View.of(self.x, **axes, place=place), View.of(self.indices, **axes)

    def params(self) -> list[Param]:
        return sizes(INT64, length=self.length)

    def flags(self, checked: bool) -> list[Param]:
        return [fault_flag("bad_index", "an index is out of range")] if checked else []

    def rows_ahead(self, cols: int) -> int:
        """The prefetch distance on a CPU, in rows of `cols` elements."""
        return ceil_div(_BYTES_AHEAD, max(_CACHE_LINE, cols * self.x.type.size))


class IndexingProblem(Problem):
    places: Places

    def bytes_touched(self, tensor: Tensor) -> int:
        """Of `x`, only what the indices pick."""
        whole, places = super().bytes_touched(tensor), self.places
        return min(whole, places.indices.size * tensor.type.size) if tensor.name == places.x.name else whole

    def sample(self, tensor: Tensor, count: int, rng: np.random.Generator) -> NDArray[Any]:
        """The indices point all over `x`."""
        if tensor.name != self.places.indices.name:
            return super().sample(tensor, count, rng)
        return rng.integers(0, min(max(1, self.places.length), tensor.type.limits[1]), count).astype(tensor.type.dtype)
