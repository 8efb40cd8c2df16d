"""Where GGUF's blocks keep each plane of a format. templates/pack/layouts/gguf.mako reads and writes them all."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from clkern.ctext import modulo, over, plus, times
from clkern.formats.table import FORMATS, Format


class Bits(NamedTuple):
    """A few bits of each code. A `run` of codes fills the lowest bits of as many bytes, the next run those above."""

    first: int  # byte of the block
    bits: int
    run: int

    @property
    def per_byte(self) -> int:
        return 8 // self.bits

    def byte(self, code: str) -> str:
        """C text for the byte that holds the block's `code`-th code."""
        return plus(times(over(code, self.run * self.per_byte), self.run), modulo(code, self.run), self.first)

    def shift(self, code: str) -> str:
        return times(modulo(over(code, self.run), self.per_byte), self.bits)


@dataclass(frozen=True, eq=False)
class Block:
    format: Format
    weights: int
    nbytes: int
    codes: tuple[Bits, ...]  # the low bits first
    planes: Mapping[str, int]  # the first byte of each plane that is stored as an array of its type
    six_bits: int | None = None  # the first of twelve bytes that hold eight sub-scales and eight sub-minimums
    sub_scales: tuple[Bits, ...] = ()  # the low four and the high two bits of sub-scales that are stored plus 32

    @property
    def group_size(self) -> int:
        return self.format.default_group or self.weights

    @property
    def groups(self) -> int:
        return self.weights // self.group_size


_SCALE, _SCALE_AND_MINIMUM = {"scale": 0}, {"scale": 0, "minimum": 2}

BLOCKS = {
    "gguf_q4_0": Block(FORMATS["int4"], 32, 18, (Bits(2, 4, 16),), _SCALE),
    "gguf_q4_1": Block(FORMATS["q4_1"], 32, 20, (Bits(4, 4, 16),), _SCALE_AND_MINIMUM),
    "gguf_q5_0": Block(FORMATS["q5_0"], 32, 22, (Bits(6, 4, 16), Bits(2, 1, 1)), _SCALE),
    "gguf_q5_1": Block(FORMATS["q5_1"], 32, 24, (Bits(8, 4, 16), Bits(4, 1, 1)), _SCALE_AND_MINIMUM),
    "gguf_q8_0": Block(FORMATS["int8"], 32, 34, (Bits(2, 8, 32),), _SCALE),
    "gguf_q2_k": Block(FORMATS["q2_k"], 256, 84, (Bits(16, 2, 32),), {"sub_scale": 0, "scale": 80, "minimum": 82}),
    "gguf_q3_k": Block(
        FORMATS["q3_k"], 256, 110, (Bits(32, 2, 32), Bits(0, 1, 32)), {"scale": 108},
        sub_scales=(Bits(96, 4, 8), Bits(104, 2, 4)),
    ),
    "gguf_q4_k": Block(FORMATS["q4_k"], 256, 144, (Bits(16, 4, 32),), _SCALE_AND_MINIMUM, six_bits=4),
    "gguf_q5_k": Block(FORMATS["q5_k"], 256, 176, (Bits(48, 4, 32), Bits(16, 1, 32)), _SCALE_AND_MINIMUM, six_bits=4),
    "gguf_q6_k": Block(FORMATS["q6_k"], 256, 210, (Bits(0, 4, 64), Bits(128, 2, 32)), {"sub_scale": 192, "scale": 208}),
    "gguf_iq4_nl": Block(FORMATS["iq4_nl"], 32, 18, (Bits(2, 4, 16),), _SCALE),
    "gguf_iq4_xs": Block(
        FORMATS["iq4_xs"], 256, 136, (Bits(8, 4, 16),), _SCALE, sub_scales=(Bits(4, 4, 1), Bits(2, 2, 1))
    ),
    "gguf_mxfp4": Block(FORMATS["mxfp4"], 32, 17, (Bits(1, 4, 16),), _SCALE),
}  # fmt: skip
