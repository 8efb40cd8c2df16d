"""Elements as bits, for ops that only move them: a trip through float32 would change a NaN, or an fp8 infinity."""

from __future__ import annotations

from dataclasses import replace

from clkern.dtypes import UINT8, UINT16, UINT32, UINT64, ScalarType
from clkern.layout import Tensor

_UNSIGNED = {scalar.size: scalar for scalar in (UINT8, UINT16, UINT32, UINT64)}


def bits_type(scalar: ScalarType) -> ScalarType:
    return _UNSIGNED[scalar.size]


def as_bits(tensor: Tensor) -> Tensor:
    return replace(tensor, type=bits_type(tensor.type))


def bits_of(value: float, scalar: ScalarType) -> int:
    return int(scalar.dtype.type(value).view(bits_type(scalar).dtype))
