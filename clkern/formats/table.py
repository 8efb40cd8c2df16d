"""The table of weight formats. A format is one row, from which its packed layout and its loaders follow.

    weight = scale * (code - zero) + minimum

Each group of a row has one scale, one zero and one minimum. A format with minimums has the zero 0.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from clkern.dtypes import E4M3, E5M2, FLOAT16, FLOATS, INT8, UINT8, ScalarType


class Plane(NamedTuple):
    """One number for each of a row's groups, or for each few of them."""

    name: str
    type: ScalarType | None = None  # None for the weight's own `scale_dtype`
    groups: int = 1  # groups that share one number


SCALE, MINIMUM, ZERO = Plane("scale"), Plane("minimum"), Plane("zero", UINT8)


@dataclass(frozen=True, eq=False)
class Format:
    name: str
    tag: str
    low_bits: int  # of a code: 4 or 8, or all of a float's
    high_bits: int = 0  # 1 or 2 more, in a plane of their own
    element: ScalarType | None = None  # where a code is an array type
    offset: int = 0  # the middle integer code, which products take off. It is the zero, unless `has_minimum`
    scales: tuple[Plane, ...] = (SCALE,)  # their product is the scale
    minimums: tuple[Plane, ...] = ()  # their product, times `minimum_sign`, is the minimum
    minimum_sign: int = 1
    has_zeros: bool = False
    default_group: int | None = 32  # None for the whole row
    block: int = 0  # where it is set, it divides K, groups have the default size, and scales are float16

    def __repr__(self) -> str:
        return self.name

    @property
    def bits(self) -> int:
        return self.low_bits + self.high_bits

    @property
    def planes(self) -> tuple[Plane, ...]:
        return self.scales + self.minimums + (ZERO,) * self.has_zeros

    @property
    def is_quantized(self) -> bool:
        return bool(self.scales)

    @property
    def is_integer(self) -> bool:
        return not (self.element and self.element.is_float)

    @property
    def has_minimum(self) -> bool:
        """Whether a weight is more than `scale * (code - offset)`. Products treat a zero point as a minimum."""
        return bool(self.minimums) or self.has_zeros

    @property
    def has_rounding_rule(self) -> bool:
        """Whether floats can be packed into it. Otherwise its weights come from other programs."""
        return not (self.block or self.has_zeros)


_Q4_K_SCALES = Plane("scale", FLOAT16, 8), Plane("sub_scale", UINT8)
_Q4_K_MINIMUMS = Plane("minimum", FLOAT16, 8), Plane("sub_minimum", UINT8)
_Q6_K_SCALES = Plane("scale", FLOAT16, 16), Plane("sub_scale", INT8)

_ROWS = (
    *(Format(scalar.name, scalar.tag, 8 * scalar.size, element=scalar, scales=()) for scalar in FLOATS),
    Format("int4", "q4", 4, offset=8),
    Format("int8", "q8", 8, element=INT8, offset=128, default_group=None),
    *(Format(scalar.name, scalar.tag, 8, element=scalar, default_group=None) for scalar in (E4M3, E5M2)),
    Format("uint4", "u4", 4, offset=8, has_zeros=True),
    Format("q4_1", "q41", 4, offset=8, minimums=(MINIMUM,), block=32),
    Format("q5_0", "q50", 4, 1, offset=16, block=32),
    Format("q5_1", "q51", 4, 1, offset=16, minimums=(MINIMUM,), block=32),
    Format("q4_k", "q4k", 4, offset=8, scales=_Q4_K_SCALES, minimums=_Q4_K_MINIMUMS, minimum_sign=-1, block=256),
    Format("q5_k", "q5k", 4, 1, offset=16, scales=_Q4_K_SCALES, minimums=_Q4_K_MINIMUMS, minimum_sign=-1, block=256),
    Format("q6_k", "q6k", 4, 2, offset=32, scales=_Q6_K_SCALES, default_group=16, block=256),
)
FORMATS = {row.name: row for row in _ROWS}
INT4 = FORMATS["int4"]
