"""Left-hand loaders: where the rows of a product come from."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from clkern.device import Device
from clkern.dtypes import ScalarType
from clkern.formats.panels import QUAD, Depth
from clkern.kernels.gemm.tile import Tile
from clkern.kernels.launch import Launch, Param
from clkern.kernels.view import Accessor, View
from clkern.layout import next_power_of_two


class Lhs(ABC):
    """Its template has the defs that templates/gemm/lhs/strided.mako describes, and sees `code` as `x`."""

    template: ClassVar[str]
    inputs: ClassVar[tuple[str, ...]]  # the ways that the registers schedule can read it, the usual one first

    @property
    @abstractmethod
    def tag(self) -> str:
        """Stands in the kernel's name."""

    @property
    @abstractmethod
    def kind(self) -> str:
        """Its type and layout class, for the tuning key."""

    @property
    @abstractmethod
    def code(self) -> Hashable:
        """What the program bakes in."""

    @abstractmethod
    def params(self, tile: Tile) -> list[Param]: ...

    @property
    def is_integer(self) -> bool:
        return False

    @property
    @abstractmethod
    def element(self) -> ScalarType | None:
        """The type that its values have in memory, if they are no product of a code and a scale."""

    @property
    def has_adjacent_rows(self) -> bool:
        return False

    def has_chunks(self, length: int) -> bool:
        """Whether K comes in chunks of `length` that lie in one piece. Its template then has `chunk(tile)`."""
        return False

    def arguments(self, tile: Tile, device: Device) -> Mapping[str, Any]:
        """Anything else that its template reads."""
        return {}

    def inside(self) -> Lhs | None:
        """A form without a prologue, if it has one, whose `prepare` def does that work in each work-item."""
        return None

    def best_inputs(self, accumulator: ScalarType, depth: Depth) -> str:
        """One of `inputs`. A copy pays only where the hot loop could not broadcast straight from memory."""
        return self.inputs[0]

    def private_bytes(self, tile: Tile) -> int:
        return 0

    def prologue(self, tile: Tile, device: Device) -> list[Launch]:
        """Launches that come before the product."""
        return []

    def staged_steps(self, tile: Tile, depth: int) -> tuple[int, int]:
        """The distances between rows, and between values of k, in the private tile that `stage` fills."""
        return depth + tile.width, 1  # room for the last vector, which also keeps the rows off one cache set


def steps_across_rows(tile: Tile) -> tuple[int, int]:
    """The `staged_steps` where one vector holds all the tile's rows."""
    return 1, max(QUAD, next_power_of_two(tile.rows))


@dataclass(frozen=True)
class ArrayLhs(Lhs):
    """Reads its values from one float array."""

    view: View

    @property
    def code(self) -> Accessor:
        return self.view.accessor

    @property
    def element(self) -> ScalarType:
        return self.view.type


@dataclass(frozen=True)
class StridedLhs(ArrayLhs):
    """A float array, seen along batch, row and depth."""

    template = "/gemm/lhs/strided.mako"
    inputs = ("copied", "direct")

    @property
    def tag(self) -> str:
        return self.view.type.tag

    @property
    def kind(self) -> str:
        return f"{self.view.type}{'' if self.code.is_unit('depth') else ' transposed'}"

    def params(self, tile: Tile) -> list[Param]:
        return self.view.params()

    @property
    def has_adjacent_rows(self) -> bool:
        return not self.code.is_unit("depth")

    def has_chunks(self, length: int) -> bool:
        return self.code.is_unit("depth")

    def arguments(self, tile: Tile, device: Device) -> Mapping[str, Any]:
        return {"reads_in_place": device.is_cpu and self._reads_in_place(tile.accumulator, tile.depth)}

    def best_inputs(self, accumulator: ScalarType, depth: Depth) -> str:
        return "direct" if self._reads_in_place(accumulator, depth) else "copied"

    def staged_steps(self, tile: Tile, depth: int) -> tuple[int, int]:
        is_across = self.code.is_unit("row") and not tile.depth.pads_groups
        return steps_across_rows(tile) if is_across else super().staged_steps(tile, depth)

    def _reads_in_place(self, accumulator: ScalarType, depth: Depth) -> bool:
        """Whether a piece can be broadcast straight from memory."""
        return self.view.type is accumulator and self.code.is_unit("depth") and not depth.is_ragged
