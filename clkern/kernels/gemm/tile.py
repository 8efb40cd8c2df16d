"""What a GEMM template knows of the tile that one work-item owns, and of how its sums are kept."""

from __future__ import annotations

from dataclasses import dataclass, replace

from clkern.ctext import plus
from clkern.dtypes import INT32, INT64, ScalarType, Vector
from clkern.formats.panels import QUAD, Depth
from clkern.formats.table import Format
from clkern.kernels.gemm.dots import INT32_RUN, Dot, float_dot

_LONGEST_UNROLLED = 32  # values of k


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
    has_whole_groups: bool  # whether every range of K that it is given is made of whole quantization groups
    weights: Format
    bundle: int  # as in Strip
    broadcasts_from_memory: bool  # whether a scalar is better read where it is used than kept in a register
    is_one_segment: bool = False  # whether every such range is short enough for one sum
    unpacking: str | None = None  # a helper that makes floats of 4-bit codes in fewer instructions than `code_value`
    unrolls_short_groups: bool = False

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
        """The values of k that share a scale, or None if the whole row does."""
        return self.depth.padded_group if self.is_scaled else None

    @property
    def is_scaled_last(self) -> bool:
        """Whether the scales are applied once, to the finished totals. Each row and column then has just one."""
        return self.is_scaled and not self.group and not self.sums_rows

    @property
    def has_minimum(self) -> bool:
        """Whether the sums still lack the weights' minimums, times the sums of the rows."""
        return self.is_scaled and self.weights.has_minimum

    @property
    def sums_rows(self) -> bool:
        """Whether the hot loop also sums each row, for the minimums. Quantized activations bring their sums."""
        return self.has_minimum and not self.dot.is_integer

    @property
    def needs_compensation(self) -> bool:
        """Zero-point compensation: whether the dot takes unsigned codes, so that offset * sum(x) is subtracted."""
        return self.dot.takes_codes

    @property
    def compensates_first(self) -> bool:
        """Whether a group's sum starts at minus its compensation, in place of subtracting that at the end.

        A 16-bit sum may then wrap on the way, and still ends as a sum of signed weights. Those are half as large as
        codes, so it can take twice as much of K.
        """
        return self.needs_compensation and self.dot.has_halves and bool(self.group) and self.segment <= 2 * self.dot.run

    @property
    def unrolls_groups(self) -> bool:
        is_wanted = self.bundle > QUAD or (self.unrolls_short_groups and self.segment <= _LONGEST_UNROLLED)
        return is_wanted and bool(self.group) and self.has_whole_groups

    @property
    def segment(self) -> int:
        return self.group or self.dot.run

    @property
    def has_runs(self) -> bool:
        """Whether one integer sum could overflow within a group, so that the group is summed in several runs."""
        return self.dot.is_integer and self.segment > self.dot.run and not self.compensates_first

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

    @property
    def in_floats(self) -> Tile:
        return replace(self, dot=float_dot(self.accumulator))

    def row(self, r: int | str) -> str:
        """The C for row `r`, clamped to the last row so that the hot loop needs no bounds check."""
        return f"min({plus('row', r)}, M - 1)"

    def col(self, v: int, lane: int = 0) -> str:
        return plus("col", v * self.vector_step + lane)

    def resized(self, rows: int, vectors: int, width: int) -> Tile:
        return replace(self, rows=rows, vectors=vectors, width=width, vector_step=width)
