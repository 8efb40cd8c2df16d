"""Element types and vectors of them, with their names in NumPy and in OpenCL C."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import ml_dtypes
import numpy as np

from clkern.ctext import grouped
from clkern.errors import InvalidProblemError


@dataclass(frozen=True, eq=False, repr=False)
class ScalarType:
    """An element type. There is one instance of each, so `is` compares them."""

    dtype: np.dtype[Any]
    tag: str  # stands in the names of kernels and helper functions
    stored: str  # the C type in memory
    c: str  # the C type in registers
    kind: str  # "b", "i", "u" or "f"

    def __repr__(self) -> str:
        return self.name

    @cached_property
    def name(self) -> str:
        return self.dtype.name

    @property
    def size(self) -> int:
        return self.dtype.itemsize

    @property
    def is_float(self) -> bool:
        return self.kind == "f"

    @property
    def computed(self) -> ScalarType:
        """The type that arithmetic on this one is done in."""
        return FLOAT32 if self.is_float and self.size < 4 else self

    @cached_property
    def limits(self) -> tuple[Any, Any]:
        """The lowest and the highest finite value."""
        if self.is_float:
            largest = float(ml_dtypes.finfo(self.dtype).max)
            return -largest, largest
        return (0, 1) if self is BOOL else (np.iinfo(self.dtype).min, np.iinfo(self.dtype).max)

    @property
    def extremes(self) -> tuple[Any, Any]:
        """The lowest and the highest value in registers, where every float has infinities."""
        return (-math.inf, math.inf) if self.is_float else self.limits

    def vector(self, width: int) -> Vector:
        return Vector(self, width)

    def literal(self, value: float) -> str:
        """C text for `value`, whatever the locale."""
        if not self.is_float:
            if value == -(2**63):
                return "LONG_MIN"
            return f"{int(value)}{'U' * (self.kind == 'u' and self.size >= 4)}{'L' * (self.size == 8)}"
        with np.errstate(over="ignore"):
            rounded = self.computed.dtype.type(value)
        if math.isfinite(rounded):
            return f"{rounded!s}{'f' * (self is not FLOAT64)}"
        return "NAN" if math.isnan(rounded) else "INFINITY" if rounded > 0 else "-INFINITY"


BOOL = ScalarType(np.dtype(np.bool_), "bool", "uchar", "uchar", "b")
INT8 = ScalarType(np.dtype(np.int8), "i8", "char", "char", "i")
INT16 = ScalarType(np.dtype(np.int16), "i16", "short", "short", "i")
INT32 = ScalarType(np.dtype(np.int32), "i32", "int", "int", "i")
INT64 = ScalarType(np.dtype(np.int64), "i64", "long", "long", "i")
UINT8 = ScalarType(np.dtype(np.uint8), "u8", "uchar", "uchar", "u")
UINT16 = ScalarType(np.dtype(np.uint16), "u16", "ushort", "ushort", "u")
UINT32 = ScalarType(np.dtype(np.uint32), "u32", "uint", "uint", "u")
UINT64 = ScalarType(np.dtype(np.uint64), "u64", "ulong", "ulong", "u")
FLOAT16 = ScalarType(np.dtype(np.float16), "f16", "ushort", "float", "f")
BFLOAT16 = ScalarType(np.dtype(ml_dtypes.bfloat16), "bf16", "ushort", "float", "f")
FLOAT32 = ScalarType(np.dtype(np.float32), "f32", "float", "float", "f")
FLOAT64 = ScalarType(np.dtype(np.float64), "f64", "double", "double", "f")
E4M3 = ScalarType(np.dtype(ml_dtypes.float8_e4m3fn), "e4m3", "uchar", "float", "f")
E5M2 = ScalarType(np.dtype(ml_dtypes.float8_e5m2), "e5m2", "uchar", "float", "f")

FLOATS = (FLOAT32, FLOAT16, BFLOAT16, FLOAT64)
INTEGERS = (INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64)
NUMBERS = (*FLOATS, BOOL, *INTEGERS)
EIGHT_BIT = (INT8, E4M3, E5M2)
ALL_TYPES = (*NUMBERS, E4M3, E5M2)

BY_NAME = {scalar.name: scalar for scalar in ALL_TYPES}
BY_TAG = {scalar.tag: scalar for scalar in ALL_TYPES}
BY_DTYPE = {scalar.dtype: scalar for scalar in ALL_TYPES}
_INTEGER = {(scalar.kind, scalar.size): scalar for scalar in INTEGERS}


@dataclass(frozen=True)
class Vector:
    """`width` elements in registers. It prints as its C type, such as `float8`."""

    scalar: ScalarType
    width: int

    def __str__(self) -> str:
        return self.scalar.c + self.suffix

    @property
    def suffix(self) -> str:
        return str(self.width) if self.width > 1 else ""

    @property
    def tag(self) -> str:
        """The ending of the helper functions in templates/common that take this vector."""
        return f"{self.scalar.tag}x{self.width}"

    @property
    def nbytes(self) -> int:
        """In memory."""
        return self.scalar.size * self.width

    @property
    def mask(self) -> Vector:
        """Signed integers as wide as the lanes: what a comparison gives and `?:` takes."""
        return self.of(_INTEGER["i", self.scalar.computed.size])

    @property
    def unsigned(self) -> Vector:
        return self.of(_INTEGER["u", self.scalar.computed.size])

    @property
    def computed(self) -> Vector:
        return self.of(self.scalar.computed)

    @property
    def half(self) -> Vector:
        return Vector(self.scalar, self.width // 2)

    @property
    def one(self) -> Vector:
        return Vector(self.scalar, 1)

    @property
    def lane_numbers(self) -> str:
        return self.join(self.scalar.literal(lane) for lane in range(self.width))

    def of(self, scalar: ScalarType) -> Vector:
        return Vector(scalar, self.width)

    def lane(self, value: str, index: int) -> str:
        return f"{value}.s{index:x}" if self.width > 1 else value

    def join(self, parts: Iterable[str]) -> str:
        return f"({self})({', '.join(parts)})"

    def constant(self, value: float) -> str:
        literal = self.scalar.literal(value)
        return grouped(literal) if str(self) in ("float", "int") else f"({self})({literal})"

    def convert(self, value: str, source: ScalarType) -> str:
        """C text for `value`, a vector of `source`, as this type. It does not round to 16 bits."""
        return value if source.c == self.scalar.c else f"convert_{self}({value})"

    def load(self, pointer: str) -> str:
        return f"load_{self.tag}({pointer})"

    def store(self, value: str, pointer: str) -> str:
        return f"store_{self.tag}({value}, {pointer})"

    def vload(self, pointer: str) -> str:
        """A plain load of the stored bits, from any address space."""
        if self.width == 1:
            return f"*{grouped(pointer)}"
        return f"vload_{self.tag}({pointer})" if self._moves_badly else f"vload{self.width}(0, {pointer})"

    def vstore(self, value: str, pointer: str) -> str:
        if self.width == 1:
            return f"*{grouped(pointer)} = {value}"
        if self._moves_badly:
            return f"vstore_{self.tag}({value}, {pointer})"
        return f"vstore{self.width}({value}, 0, {pointer})"

    @property
    def _moves_badly(self) -> bool:
        """Whether PoCL's own moves split it. Elsewhere they are better: the compiler knows what they may alias."""
        return self.nbytes > 16 or self.scalar.size < 4


def scalar_type(value: object, argument: str, accepted: Collection[ScalarType] = NUMBERS) -> ScalarType:
    """The type that a name, a dtype or a NumPy scalar class stands for."""
    found = BY_NAME.get(value) if isinstance(value, str) else None
    dtype = None
    if found is None and value is not None:
        try:
            dtype = np.dtype(value)  # type: ignore[call-overload]
            found = BY_DTYPE.get(dtype)
        except (TypeError, ValueError, SyntaxError):
            pass
    if found is None or found not in accepted:
        shown = repr(value if dtype is None or isinstance(value, str) else str(dtype))
        names = ", ".join(scalar.name for scalar in accepted)
        raise InvalidProblemError(f"{argument} is {shown}; expected one of {names}")
    return found


def promote(*types: ScalarType) -> ScalarType:
    """NumPy's common type. bfloat16 ranks with float16, and the two together give float32."""
    if BFLOAT16 not in types:
        return BY_DTYPE[np.result_type(*(scalar.dtype for scalar in types))]
    common = promote(*(FLOAT16 if scalar is BFLOAT16 else scalar for scalar in types))
    if common is not FLOAT16:
        return common
    return FLOAT32 if FLOAT16 in types else BFLOAT16


def accumulator(*types: ScalarType) -> ScalarType:
    """The float type that sums over these types are kept in."""
    return FLOAT64 if FLOAT64 in types else FLOAT32


def index_type(*reaches: int) -> ScalarType:
    """int32 where it holds every reach, with room for a loop to step past the end; else int64."""
    return INT32 if max(reaches, default=0) < 2**31 - 2**24 else INT64
