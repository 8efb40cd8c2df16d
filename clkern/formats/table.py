"""The table of weight formats. A format is one row, from which its packed layout and its loaders follow.

    weight = scale * (code - zero) + minimum

Each group of a row has one scale, one zero and one minimum. A format with minimums has the zero 0.
In a format with a table of values, a weight is `scale * values[code]`.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from clkern.dtypes import E4M3, E5M2, FLOAT16, FLOATS, INT8, UINT8, ScalarType


class Plane(NamedTuple):
    """One number for each of a row's groups, or for each few of them."""

    name: str
    type: ScalarType | None = None  # None for the weight's own `scale_dtype`
    groups: int = 1  # groups that share one number
    nibble: int | None = None  # where two planes of one name share their bytes: 0 for the low half, 1 for the high
    is_exponent: bool = False  # whether a byte e stands for 2 ** (e - 128)

    @property
    def stored(self) -> Plane:
        return self._replace(nibble=None)


class Step(NamedTuple):
    """A quotient that is further from zero than `bound` is closer to `value` than to the step before."""

    bound: float
    value: float
    code: int


SCALE, MINIMUM, ZERO = Plane("scale"), Plane("minimum"), Plane("zero", UINT8)


@dataclass(frozen=True, eq=False)
class Format:
    name: str
    tag: str
    low_bits: int  # of a code: 2, 4 or 8, or all of a float's
    high_bits: int = 0  # 1 or 2 more, in a plane of their own
    element: ScalarType | None = None  # where a code is an array type
    offset: int = 0  # the middle integer code, which products take off. It is the zero, unless `has_minimum`
    values: tuple[float, ...] = ()  # what each code stands for. Products take whole ones as bytes, plus `offset`
    scales: tuple[Plane, ...] = (SCALE,)  # their product is the scale
    minimums: tuple[Plane, ...] = ()  # their product, times `minimum_sign`, is the minimum
    minimum_sign: int = 1
    has_zeros: bool = False
    is_widened: bool = False  # whether it only holds GGUF types that clkern/weights/gguf_widened.py rewrites
    default_group: int | None = 32  # None for the whole row
    block: int = 0  # where it is set, it divides K, groups have the default size, and scales are float16

    def __repr__(self) -> str:
        return self.name

    @property
    def bits(self) -> int:
        return self.low_bits + self.high_bits

    @property
    def planes(self) -> tuple[Plane, ...]:
        """Those that are stored."""
        return tuple(dict.fromkeys(plane.stored for plane in self.scales + self.minimums + (ZERO,) * self.has_zeros))

    @property
    def operand_bits(self) -> int:
        """The width of the unsigned integers that a dot takes."""
        return self.offset.bit_length() if self.values else self.bits

    @property
    def zero_code(self) -> int:
        """The code for padding."""
        return self.values.index(min(self.values, key=abs)) if self.values else self.offset

    @property
    def steps(self) -> list[Step]:
        """The table's other values than 0, from the outermost in. A tie goes toward zero."""
        sides = (sorted({value for value in self.values if sign * value >= 0}, key=abs) for sign in (1, -1))
        steps = (Step((a + b) / 2, b, self.values.index(b)) for side in sides for a, b in pairwise(side))
        return sorted(steps, key=lambda step: -abs(step.bound))

    @property
    def has_exponents(self) -> bool:
        """Whether its scales are powers of two."""
        return any(plane.is_exponent for plane in self.scales)

    @property
    def is_quantized(self) -> bool:
        return bool(self.scales)

    @property
    def is_integer(self) -> bool:
        return not (self.element and self.element.is_float) and all(value % 1 == 0 for value in self.values)

    @property
    def has_minimum(self) -> bool:
        """Whether a weight is more than `scale * (code - offset)`. Products treat a zero point as a minimum."""
        return bool(self.minimums) or self.has_zeros

    @property
    def has_rounding_rule(self) -> bool:
        """Whether floats can be packed into it. Otherwise its weights come from other programs."""
        return not (self.block or self.has_zeros or self.is_widened)


_Q4_K_SCALES = Plane("scale", FLOAT16, 8), Plane("sub_scale", UINT8)
_Q4_K_MINIMUMS = Plane("minimum", FLOAT16, 8), Plane("sub_minimum", UINT8)
_Q6_K_SCALES = Plane("scale", FLOAT16, 16), Plane("sub_scale", INT8)
_Q2_K_SCALES = Plane("scale", FLOAT16, 16), Plane("sub_scale", UINT8, nibble=0)
_Q2_K_MINIMUMS = Plane("minimum", FLOAT16, 16), Plane("sub_scale", UINT8, nibble=1)
_IQ4_XS_SCALES = Plane("scale", FLOAT16, 8), Plane("sub_scale", INT8)

_IQ4 = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_NF4 = (
    *(-1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453),
    *(-0.28444138169288635, -0.18477343022823334, -0.09105003625154495, 0.0),
    *(0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224),
    *(0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0),
)


def _signed(*magnitudes: int) -> tuple[int, ...]:
    """The table of codes that are a sign bit and three bits of magnitude."""
    eight = (*magnitudes, *[0] * (8 - len(magnitudes)))
    return (*eight, *(-magnitude for magnitude in eight))


_E2M1 = _signed(0, 1, 2, 3, 4, 6, 8, 12)  # doubled, as GGUF has them, to be whole

_ROWS = (
    *(Format(scalar.name, scalar.tag, 8 * scalar.size, element=scalar, scales=()) for scalar in FLOATS),
    Format("int4", "q4", 4, offset=8),
    Format("int8", "q8", 8, element=INT8, offset=128, default_group=None),
    *(Format(scalar.name, scalar.tag, 8, element=scalar, default_group=None) for scalar in (E4M3, E5M2)),
    Format("nf4", "nf4", 4, values=_NF4, default_group=64),
    Format("mxfp4", "mx4", 4, offset=16, values=_E2M1, scales=(Plane("scale", UINT8, is_exponent=True),)),
    Format("uint4", "u4", 4, offset=8, has_zeros=True),
    Format("q4_1", "q41", 4, offset=8, minimums=(MINIMUM,), block=32),
    Format("q5_0", "q50", 4, 1, offset=16, block=32),
    Format("q5_1", "q51", 4, 1, offset=16, minimums=(MINIMUM,), block=32),
    Format(
        "q2_k", "q2k", 2, offset=2, scales=_Q2_K_SCALES, minimums=_Q2_K_MINIMUMS, minimum_sign=-1,
        default_group=16, block=256,
    ),
    Format("q3_k", "q3k", 2, 1, offset=4, scales=_Q6_K_SCALES, default_group=16, block=256),
    Format("q4_k", "q4k", 4, offset=8, scales=_Q4_K_SCALES, minimums=_Q4_K_MINIMUMS, minimum_sign=-1, block=256),
    Format("q5_k", "q5k", 4, 1, offset=16, scales=_Q4_K_SCALES, minimums=_Q4_K_MINIMUMS, minimum_sign=-1, block=256),
    Format("q6_k", "q6k", 4, 2, offset=32, scales=_Q6_K_SCALES, default_group=16, block=256),
    Format("iq4_nl", "iq4nl", 4, offset=128, values=_IQ4, block=32),
    Format("iq4_xs", "iq4xs", 4, offset=128, values=_IQ4, scales=_IQ4_XS_SCALES, block=256),
    Format("iq1", "iq1", 4, offset=16, values=_signed(1, 7, 9), is_widened=True),
    Format("iq2", "iq2", 4, offset=128, values=_signed(8, 25, 43), is_widened=True),
    Format("iq3_xxs", "iq3xxs", 4, offset=128, values=_signed(4, 12, 20, 28, 36, 44, 52, 62), is_widened=True),
    Format("iq3_s", "iq3s", 4, offset=16, values=_signed(1, 3, 5, 7, 9, 11, 13, 15), is_widened=True),
    Format("nvfp4", "nv4", 4, offset=16, values=_E2M1, is_widened=True, default_group=16),
)  # fmt: skip
FORMATS = {row.name: row for row in _ROWS}
INT4 = FORMATS["int4"]
