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

QUAD_DEFS = ("functions", "locate", "fetch", "piece")  # all that a schedule needs to load a quad at a time


class Lhs(ABC):
    template: ClassVar[str]
    defs: ClassVar[tuple[str, ...]]  # of `template`; templates/gemm/lhs/strided.mako says what each does
    # How a hot loop may read it, the usual way first: "direct" by `fetch`, "copied" by `stage`, "indexed" by `index`.
    inputs: ClassVar[tuple[str, ...]]
    has_steady_chunks: ClassVar[bool] = False  # whether each chunk of a row follows the one before it

    @property
    @abstractmethod
    def tag(self) -> str:
        """Its part of the kernel's name."""

    @property
    @abstractmethod
    def kind(self) -> str:
        """Its type and layout class, for the tuning key."""

    @property
    @abstractmethod
    def code(self) -> Hashable:
        """What the template sees as `x`."""

    @abstractmethod
    def params(self, tile: Tile) -> list[Param]: ...

    @property
    def is_integer(self) -> bool:
        return False

    @property
    @abstractmethod
    def element(self) -> ScalarType | None:
        """The type that a tensor core would take its values in, or None if they exist only as float32."""

    @property
    def has_adjacent_rows(self) -> bool:
        """Whether neighbouring rows, and not neighbouring values of k, are adjacent in memory."""
        return False

    def has_chunks(self, length: int) -> bool:
        """Whether each `length` values of k are adjacent in memory, as the def `chunk` needs."""
        return False

    def arguments(self, tile: Tile, device: Device) -> Mapping[str, Any]:
        """Anything else that its template reads."""
        return {}

    def inside(self) -> Lhs | None:
        """This loader with its prologue fused into each work-item, as the def `prepare`, if that can be done."""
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
    defs = (*QUAD_DEFS, "stage", "chunk")
    inputs = ("copied", "direct")
    has_steady_chunks = True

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
        return {"reads_in_place": tile.broadcasts_from_memory and self._reads_in_place(tile.accumulator, tile.depth)}

    def best_inputs(self, accumulator: ScalarType, depth: Depth) -> str:
        return "direct" if self._reads_in_place(accumulator, depth) else "copied"

    def staged_steps(self, tile: Tile, depth: int) -> tuple[int, int]:
        is_across = self.code.is_unit("row") and not tile.depth.pads_groups
        return steps_across_rows(tile) if is_across else super().staged_steps(tile, depth)

    def _reads_in_place(self, accumulator: ScalarType, depth: Depth) -> bool:
        """Whether a piece can be broadcast straight from memory."""
        return self.view.type is accumulator and self.code.is_unit("depth") and not depth.is_ragged
