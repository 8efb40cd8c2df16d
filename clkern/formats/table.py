"""The table of weight formats."""

from __future__ import annotations

from dataclasses import dataclass

from clkern.dtypes import BY_NAME, FLOATS, INT8, ScalarType


@dataclass(frozen=True, eq=False)
class Format:
    name: str
    tag: str
    bits: int
    element: ScalarType | None  # None for int4, which is no array type
    offset: int = 0  # an integer code is its value plus this

    def __repr__(self) -> str:
        return self.name

    @property
    def is_quantized(self) -> bool:
        return self.element not in FLOATS

    @property
    def is_integer(self) -> bool:
        return self.offset > 0


INT4 = Format("int4", "q4", 4, None, offset=8)
FORMATS = {
    **{scalar.name: Format(scalar.name, scalar.tag, 8 * scalar.size, scalar) for scalar in FLOATS},
    "int4": INT4,
    "int8": Format("int8", "q8", 8, INT8, offset=128),
    **{name: Format(name, BY_NAME[name].tag, 8, BY_NAME[name]) for name in ("float8_e4m3fn", "float8_e5m2")},
}
