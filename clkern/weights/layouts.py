"""The table of other programs' layouts: the arrays that each has, and the weights that it can hold."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from clkern.dtypes import EIGHT_BIT, INT32, UINT8, UINT32, ScalarType
from clkern.errors import InvalidProblemError
from clkern.formats.gguf_blocks import BLOCKS, Block
from clkern.formats.panels import PackedLayout
from clkern.formats.table import FORMATS, INT4, Format
from clkern.kernels.bits import as_bits
from clkern.kernels.pack.recode import Side
from clkern.kernels.view import View
from clkern.layout import Shape, Tensor, ceil_div, round_up

_UINT4 = FORMATS["uint4"]
_WORDS = INT32, UINT32


class Part(NamedTuple):
    """One array of a layout."""

    axes: str  # as its template names them
    shape: Callable[[int, int], Shape]  # from N, and K for the data or else the number of groups
    types: tuple[ScalarType, ...] = ()  # export gives the first; none are listed for scales

    def view(self, tensor: Tensor, name: str) -> View:
        axes = self.axes.split()
        return View.of(tensor, name, **{axis: [position] for position, axis in enumerate(axes, -len(axes))})


@dataclass(frozen=True)
class ForeignLayout:
    name: str
    formats: tuple[Format, ...]  # the formats that it holds; where there are two, the second has zero points
    data: Part
    scales: Part | None = None  # None where they are inside the data
    zeros: Part | None = None
    has_g_idx: bool = False
    holds: Callable[[int, int, int], bool] = lambda n, k, group: True
    needs: str = ""

    def require(self, n: int, k: int, group_size: int) -> None:
        if not self.holds(n, k, group_size):
            raise InvalidProblemError(
                f"the layout {self.name} cannot hold shape {(n, k)} with group_size {group_size}; it needs {self.needs}"
            )

    def side(
        self, data: Tensor, scales: Tensor | None, zeros: Tensor | None = None, g_idx: Tensor | None = None
    ) -> Side:
        return Side(
            self.name,
            self.data.view(as_bits(data) if data.type.size == 1 else data, "data"),
            self.scales.view(as_bits(scales) if zeros else scales, "scales") if self.scales and scales else None,
            zeros=self.zeros.view(zeros, "zeros") if self.zeros and zeros else None,
            g_idx=View.of(g_idx, "g_idx", k=[0]) if g_idx else None,
        )


def _gguf(name: str, block: Block) -> ForeignLayout:
    return ForeignLayout(
        name,
        (block.format,),
        Part("n byte", lambda n, k: (n, k // block.weights * block.nbytes), (UINT8,)),
        holds=lambda n, k, group: group == block.group_size and k > 0 and k % block.weights == 0,
        needs=f"group_size {block.group_size} and K a multiple of {block.weights}, above 0",
    )


_SCALES_BY_ROW = Part("n group", lambda n, groups: (n, groups))
_SCALES_BY_GROUP = Part("group n", lambda n, groups: (groups, n))
_NIBBLES = Part("n byte", lambda n, count: (n, ceil_div(count, 2)), (UINT8,))
_ZERO_WORDS = Part("group word", lambda n, groups: (groups, n // 8), _WORDS)
_GPTQ = ForeignLayout(
    "gptq",
    (_UINT4,),
    Part("word n", lambda n, k: (k // 8, n), _WORDS),
    _SCALES_BY_GROUP,
    _ZERO_WORDS,
    has_g_idx=True,
    holds=lambda n, k, group: n % 8 == k % 8 == 0,
    needs="N and K to be multiples of 8",
)

_ROWS = (
    ForeignLayout(
        "w4x8",
        (INT4,),
        Part("word", lambda n, k: (k // 4 * round_up(n, 8) // 2,), _WORDS),
        _SCALES_BY_GROUP,
        holds=lambda n, k, group: all(size > 0 and size % 4 == 0 for size in (n, k, group)) and k % group == 0,
        needs="N, K and group_size to be positive multiples of 4, and group_size to divide K",
    ),
    ForeignLayout("nibbles", (INT4, _UINT4), _NIBBLES, _SCALES_BY_ROW, _NIBBLES),
    *(_gguf(name, block) for name, block in BLOCKS.items()),
    _GPTQ,
    replace(_GPTQ, name="gptq_v2"),
    ForeignLayout(
        "awq",
        (_UINT4,),
        Part("k word", lambda n, k: (k, n // 8), _WORDS),
        _SCALES_BY_GROUP,
        _ZERO_WORDS,
        holds=lambda n, k, group: n % 8 == k % 4 == 0,
        needs="N to be a multiple of 8, and K of 4",
    ),
)
LAYOUTS = {row.name: row for row in _ROWS}

_BYTES = ForeignLayout(
    "bytes",
    tuple(FORMATS[scalar.name] for scalar in EIGHT_BIT),
    Part("n byte", lambda n, k: (n, k), (UINT8, *EIGHT_BIT)),
    _SCALES_BY_ROW,
)
_TABLE_CODES = ForeignLayout("nibbles", tuple(row for row in FORMATS.values() if row.values), _NIBBLES, _SCALES_BY_ROW)


def file_layout(layout: PackedLayout) -> ForeignLayout:
    """The foreign layout in which `save_weights` stores such a weight."""
    if layout.is_shuffled:
        return LAYOUTS["gptq_v2"]
    choices, sizes = [_BYTES, LAYOUTS["nibbles"], *_ROWS, _TABLE_CODES], (layout.n, layout.k, layout.group_size or 0)
    return next(row for row in choices if layout.format in row.formats and row.holds(*sizes))
