"""Which cells an output of a forward op reads along one axis. templates/resample/rules has their C forms."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

from clkern.kernels.conv.window import Axis
from clkern.layout import ceil_div

_EXACT_COORDINATES = 2**21  # float32 coordinates may send one more output to a cell for each this many outputs


@dataclass(frozen=True)
class Rule(ABC):
    """An output reads the cells from a lower to an upper one. Neither falls from one output to the next."""

    file: ClassVar[str]
    is_normalized: ClassVar[bool] = False  # whether each output's weights are divided by their sum

    name: str  # "d", "h" or "w"
    size: int  # of the forward op's input
    outputs: int

    @property
    def geometry(self) -> dict[str, float]:
        """The numbers that the rule's C functions take."""
        return {"size": self.size, "outputs": self.outputs}

    @property
    def is_weighted(self) -> bool:
        return False

    @property
    def step(self) -> int:
        """The distance between the outputs that read one cell."""
        return 1

    def fixed_taps(self, is_backward: bool) -> int | None:
        """The most cells that an output reads, or outputs that read a cell, if the sizes have no say in it."""
        return None

    def cells(self) -> int:
        """The most cells that one output reads."""
        return self.fixed_taps(is_backward=False) or self.size

    @abstractmethod
    def readers(self) -> int:
        """The most outputs that read one cell."""


@dataclass(frozen=True)
class Resizing(Rule):
    align_corners: bool = False
    given_scale: float = 0.0  # cells for each output, if the sizes' ratio is not to set that

    @property
    def geometry(self) -> dict[str, float]:
        return {**super().geometry, "align_corners": int(self.align_corners), "given_scale": self.given_scale}

    @property
    def is_weighted(self) -> bool:
        return True

    def readers_within(self, cells: int) -> int:
        """The most outputs whose coordinates lie within a stretch of so many cells."""
        between_cells = ceil_div(self.outputs, max(1, self.size - 1))
        return min(self.outputs, cells * between_cells + 2 + self.outputs // _EXACT_COORDINATES)


@dataclass(frozen=True)
class Nearest(Resizing):
    file = "nearest"

    @property
    def is_weighted(self) -> bool:
        return False

    def fixed_taps(self, is_backward: bool) -> int | None:
        return None if is_backward else 1

    def readers(self) -> int:
        return self.readers_within(1)


@dataclass(frozen=True)
class Linear(Resizing):
    file = "linear"

    def fixed_taps(self, is_backward: bool) -> int | None:
        return None if is_backward else 2

    def readers(self) -> int:
        return self.readers_within(2)


@dataclass(frozen=True)
class Cubic(Resizing):
    file = "cubic"

    def fixed_taps(self, is_backward: bool) -> int | None:
        return None if is_backward else 4

    def readers(self) -> int:
        return self.readers_within(4)


@dataclass(frozen=True)
class Antialiased(Resizing):
    """A filter that is stretched by the scale when shrinking."""

    file = "antialiased"
    is_normalized = True

    radius: int = field(kw_only=True)  # it also names the filter: 1 is linear, 2 cubic, and 3 Lanczos

    @property
    def geometry(self) -> dict[str, float]:
        return {**super().geometry, "radius": self.radius}

    def cells(self) -> int:
        scale = ceil_div(self.size, max(1, self.outputs - self.align_corners))
        return min(self.size, 2 * self.radius * scale + 2 + self.size // _EXACT_COORDINATES)

    def readers(self) -> int:
        """With aligned corners on a single cell, every output reads that cell."""
        return self.readers_within(2 * self.radius)


@dataclass(frozen=True)
class Windows(Rule):
    """The windows of a pool. Only the backward pass uses this rule."""

    file = "windows"

    axis: Axis
    before: int
    counted: tuple[int, int] | None  # the range of cells that a mean's divisor counts

    @property
    def geometry(self) -> dict[str, float]:
        window = {"before": self.before, "stride": self.axis.stride, "reach": self.axis.reach}
        counted = {"counted_from": self.counted[0], "counted_to": self.counted[1]} if self.counted else {}
        return {**super().geometry, **window, "dilation": self.axis.dilation, "step": self.step, **counted}

    @property
    def is_weighted(self) -> bool:
        return self.counted is not None

    @property
    def step(self) -> int:
        return self.axis.dilation // math.gcd(self.axis.stride, self.axis.dilation)

    def fixed_taps(self, is_backward: bool) -> int:
        return ceil_div(self.axis.reach, self.axis.stride * self.step)

    def readers(self) -> int:
        return self.fixed_taps(is_backward=True)
