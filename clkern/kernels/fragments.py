"""The table of matrix instructions, and the shapes that a schedule builds from one. templates/matrix is their C form.

A warp multiplies a left fragment of `rows` x `depth` by a right one of `cols` x `depth`. Both are seen as lines along
K. Each lane holds a part of either, and of the sums. Those lie on a grid in every vendor's layout: the lanes stand
`lanes_down` by `lanes_across`, each has `width` adjacent columns, and the grid repeats down the fragment.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from clkern.ctext import modulo, over, plus, times
from clkern.device import Device, MatrixUnit
from clkern.dtypes import BFLOAT16, FLOAT16, FLOAT32, INT8, INT32, UINT8, UINT16, UINT32, ScalarType, Vector

ELEMENTS = (FLOAT16, BFLOAT16, INT8)  # of int8, the left side is signed and the right holds unsigned codes
CHUNK = 16  # bytes that one copy moves


class Instruction(NamedTuple):
    file: str  # in templates/matrix
    architectures: str  # a pattern. It may not even be compiled for any other: RDNA4's compiler aborts on RDNA3's
    lanes: int
    rows: int
    cols: int
    depths: tuple[int, int]  # of 16-bit floats, and of bytes
    width: int
    lane_sums: int  # how many sums a lane's registers hold beside its operands
    layouts: tuple[str, str]  # of the left and the right operand: defs of templates/matrix/layouts.mako
    has_async_copy: bool = False
    has_block_reads: bool = False  # whether one instruction reads a fragment that is contiguous in local memory


_DPAS = Instruction("dpas", "", 8, 8, 8, (16, 32), 1, 32, ("slices", "lines"), has_block_reads=True)
INSTRUCTIONS = {
    "mma.sync": Instruction("mma_sync", r"sm_([89]\d|\d{3})", 32, 16, 8, (16, 32), 2, 64, ("tiles", "tiles"), True),
    "dpas8": _DPAS._replace(architectures="xe-hpg"),
    "dpas16": _DPAS._replace(architectures="xe2", lanes=16, cols=16),
    "wmma": Instruction("wmma", r"gfx11[05]\d", 32, 16, 16, (16, 16), 1, 64, ("lines", "lines")),
}


def claimed_unit(architecture: str) -> MatrixUnit | None:
    """What an architecture should have. Only the probe may believe it."""
    for name, instruction in INSTRUCTIONS.items():
        if re.fullmatch(instruction.architectures, architecture):
            return MatrixUnit(name, ELEMENTS, instruction.has_async_copy)
    return None


class Fragment(NamedTuple):
    """One instruction on one type."""

    instruction: Instruction
    element: ScalarType
    has_async_copy: bool
    is_stand_in: bool

    @staticmethod
    def of(device: Device, element: ScalarType | None) -> Fragment | None:
        unit = device.matrix_unit
        if unit is None or element is None or element not in unit.elements:
            return None
        return Fragment(INSTRUCTIONS[unit.instruction], element, unit.has_async_copy, unit.is_stand_in)

    @property
    def lanes(self) -> int:
        return self.instruction.lanes

    @property
    def depth(self) -> int:
        return self.instruction.depths[self.element is INT8]

    @property
    def stored(self) -> ScalarType:
        """The elements' bits. A driver need not know `half`."""
        return UINT8 if self.element is INT8 else UINT16

    @property
    def chunk(self) -> int:
        return CHUNK // self.element.size

    @property
    def lanes_across(self) -> int:
        return self.instruction.cols // self.instruction.width

    @property
    def lanes_down(self) -> int:
        return self.lanes // self.lanes_across

    @property
    def sums(self) -> Vector:
        """One lane's."""
        count = self.instruction.rows * self.instruction.cols // self.lanes
        return (INT32 if self.element is INT8 else FLOAT32).vector(count)

    @property
    def loads_across(self) -> bool:
        """Whether it loads an operand as fast from a block that lies across K."""
        return (self.layout("right") == "tiles" or self.instruction.has_block_reads) and self.element is not INT8

    @property
    def defers_copies(self) -> bool:
        """Whether the stand-in must act the part of cp.async."""
        return self.is_stand_in and self.has_async_copy

    def lines(self, side: str) -> int:
        return self.instruction.rows if side == "left" else self.instruction.cols

    def layout(self, side: str) -> str:
        return self.instruction.layouts[side == "right"]

    def slab(self, side: str, is_across: bool) -> int:
        """The `slab` that lets a block be read by fragments, or 0. A right side along K needs none."""
        if not self.instruction.has_block_reads or is_across == (side == "left"):
            return 0
        return self.lines(side) if is_across else self.depth

    def operand(self, side: str) -> Vector:
        """One lane's part."""
        lines, line_bytes = self.lines(side), self.depth * self.element.size
        if self.layout(side) == "slices":
            return (UINT32 if line_bytes == 4 * self.lanes else UINT16).vector(lines)
        return UINT32.vector((line_bytes if self.layout(side) == "lines" else lines * line_bytes // self.lanes) // 4)


class Block(NamedTuple):
    """`lines` by `depth` elements of one operand in local memory, in each of `buffers`."""

    name: str
    side: str  # "left" or "right"
    element: ScalarType
    lines: int
    depth: int
    buffers: int = 1
    is_across: bool = False  # whether neighbours in memory are of neighbouring lines, and not values of k
    slab: int = 0  # if not 0, its rows are cut into pieces of this length, and those below each other are contiguous

    @property
    def shape(self) -> tuple[int, int]:
        return (self.depth, self.lines) if self.is_across else (self.lines, self.depth)

    @property
    def pitch(self) -> int:
        """An odd number of chunks, so that eight in a column fall in different banks."""
        chunk = CHUNK // self.element.size
        return (self.shape[1] // chunk | 1) * chunk

    @property
    def size(self) -> int:
        return self.buffers * self._buffer_size

    @property
    def nbytes(self) -> int:
        return self.size * self.element.size

    @property
    def chunks(self) -> int:
        """In one buffer."""
        return self.lines * self.depth * self.element.size // CHUNK

    def offset(self, line: object, k: object) -> str:
        row, place = (k, line) if self.is_across else (line, k)
        if not self.slab:
            return plus(times(row, self.pitch), place)
        if isinstance(place, int):
            return plus(place // self.slab * self._slab_size + place % self.slab, times(row, self.slab))
        return plus(times(over(place, self.slab), self._slab_size), times(row, self.slab), modulo(place, self.slab))

    def at(self, line: object, k: object, buffer: object = 0) -> str:
        return plus(self.name, times(buffer, self._buffer_size), self.offset(line, k))

    @property
    def _slab_size(self) -> int:
        """With a gap, so that the copies of one row fall in different banks."""
        return (self.shape[0] + 1) * self.slab

    @property
    def _buffer_size(self) -> int:
        return self.shape[1] // self.slab * self._slab_size if self.slab else self.shape[0] * self.pitch


class Patch(NamedTuple):
    """The `down` by `across` fragments of sums that one warp owns. A lane has `lane_rows` rows of `across` vectors."""

    name: str
    fragment: Fragment
    down: int
    across: int
    sums_rows: bool = False  # whether one more right fragment, of ones, adds up each left row

    @property
    def rights(self) -> range:
        return range(self.across + self.sums_rows)

    @property
    def rows(self) -> int:
        return self.down * self.fragment.instruction.rows

    @property
    def cols(self) -> int:
        return self.across * self.fragment.instruction.cols

    @property
    def lane_rows(self) -> int:
        return self.rows // self.fragment.lanes_down

    @property
    def lane_sums(self) -> int:
        return self.rows * self.cols // self.fragment.lanes

    @property
    def lane_cols(self) -> list[int]:
        """How far each of a lane's columns lies from its first."""
        instruction = self.fragment.instruction
        return [v * instruction.cols + c for v in range(self.across) for c in range(instruction.width)]

    @property
    def names(self) -> list[str]:
        return [f"{self.name}{i}_{v}" for i in range(self.down) for v in self.rights]

    def vector(self, r: int, v: int) -> str:
        width = self.fragment.instruction.width
        i, first = divmod(r * width, self.fragment.sums.width)
        return f"{self.name}{i}_{v}.s{'01234567'[first : first + width]}"

    def cell(self, r: int, column: int) -> str:
        """The sum of a lane's row r, and of one of its `lane_cols`, by its place in that list."""
        v, c = divmod(column, self.fragment.instruction.width)
        i, first = divmod(r * self.fragment.instruction.width, self.fragment.sums.width)
        return f"{self.name}{i}_{v}.s{first + c}"

    def dealt(self, line: str) -> str:
        """The row to put on a `line` of the left block, so that each lane gets neighbouring rows."""
        lanes = self.fragment.lanes_down
        if lanes == 1:
            return line
        patch = times(over(line, self.rows), self.rows)
        return plus(patch, times(modulo(line, lanes), self.lane_rows), over(modulo(line, self.rows), lanes))
