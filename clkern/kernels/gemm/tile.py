"""What a GEMM template knows of the tile that one work-item owns, and of how its sums are kept."""

from __future__ import annotations

from dataclasses import dataclass, replace

from clkern.ctext import plus
from clkern.dtypes import INT32, INT64, ScalarType, Vector
from clkern.formats.panels import QUAD, Depth
from clkern.formats.table import Format
from clkern.kernels.gemm.dots import INT32_RUN, Dot


@dataclass(frozen=True)
class Tile:
    """`rows` by `vectors` sums. K is taken in segments: a segment's sum is scaled and added to a total."""

    rows: int
    vectors: int
    width: int
    vector_step: int  # columns from one vector to the next
    dot: Dot
    accumulator: ScalarType
    depth: Depth
    is_scaled: bool  # whether the sums still lack the weights' scales
    is_long: bool  # whether a row's integer sum can pass 32 bits
    has_whole_groups: bool  # whether every stretch of K that it is given is made of whole groups
    weights: Format
    bundle: int  # as in Strip
    broadcasts_from_memory: bool  # whether a scalar is better read where it is used than kept in a register
    is_one_segment: bool = False  # whether one sum can take every such stretch

    @property
    def cols(self) -> int:
        return self.vectors * self.width

    @property
    def size(self) -> int:
        return self.rows * self.vectors

    @property
    def cells(self) -> list[tuple[int, int]]:
        return [(r, v) for r in range(self.rows) for v in range(self.vectors)]

    @property
    def group(self) -> int | None:
        """The K that shares one scale, where that is less than the row."""
        return self.depth.padded_group if self.is_scaled else None

    @property
    def is_scaled_last(self) -> bool:
        """Whether the totals still lack the scales, of which each row and column has one."""
        return self.is_scaled and not self.group and not self.sums_rows

    @property
    def has_minimum(self) -> bool:
        """Whether the sums still lack the weights' minimums, times the sums of the rows."""
        return self.is_scaled and self.weights.has_minimum

    @property
    def sums_rows(self) -> bool:
        """Whether it adds up the rows as it goes. Those quantized for an integer dot come with their sums."""
        return self.has_minimum and not self.dot.is_integer

    @property
    def has_excess(self) -> bool:
        """Whether the offset of the weights' codes is still in the sums."""
        return self.dot.takes_codes

    @property
    def cancels_first(self) -> bool:
        """Whether a group's sum starts at minus its excess. Halves that wrap then end as sums of signed values,
        which are half as large as codes, so a run can be twice as long."""
        return self.has_excess and self.dot.has_halves and bool(self.group) and self.segment <= 2 * self.dot.run

    @property
    def unrolls_groups(self) -> bool:
        return self.bundle > QUAD and bool(self.group) and self.has_whole_groups

    @property
    def segment(self) -> int:
        return self.group or self.dot.run

    @property
    def has_runs(self) -> bool:
        """Whether a group is too long for one sum."""
        return self.dot.is_integer and self.segment > self.dot.run and not self.cancels_first

    @property
    def result(self) -> Vector:
        return self.accumulator.vector(self.width)

    @property
    def piece(self) -> Vector:
        return self.dot.piece.vector(self.width)

    @property
    def sum(self) -> Vector:
        return self.dot.sum.vector(self.width)

    @property
    def exact(self) -> Vector:
        """Holds the integer sum of a whole group."""
        is_long = self.group > INT32_RUN if self.group else self.is_long
        return (INT64 if is_long else INT32).vector(self.width)

    @property
    def total(self) -> Vector:
        """With one scale for the row, integers stay integers to the end."""
        return self.exact if self.dot.is_integer and not self.group else self.result

    @property
    def total_bytes(self) -> int:
        return self.size * self.width * self.total.scalar.size

    def row(self, r: int | str) -> str:
        """A row past the edge stands for the last one, so the hot loop tests nothing."""
        return f"min({plus('row', r)}, M - 1)"

    def col(self, v: int, lane: int = 0) -> str:
        return plus("col", v * self.vector_step + lane)

    def resized(self, rows: int, vectors: int, width: int) -> Tile:
        return replace(self, rows=rows, vectors=vectors, width=width, vector_step=width)
