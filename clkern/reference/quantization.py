"""The quantization rules and the byte layouts of other programs."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Codes = NDArray[np.uint8]

EIGHT_BIT = {"int8": np.int8, "float8_e4m3fn": ml_dtypes.float8_e4m3fn, "float8_e5m2": ml_dtypes.float8_e5m2}
_QMAX = {"int8": 127, "float8_e4m3fn": 448, "float8_e5m2": 57344}
TABLES = {
    "nf4": np.array(
        [
            *(-1, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0),
            *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1),
        ],
        np.float32,
    ),
    "mxfp4": 2 * np.arange(16, dtype=np.uint8).view(ml_dtypes.float4_e2m1fn).astype(np.float32),
}


def spread(scales: Floats, group_size: int, length: int, axis: int = -1) -> Floats:
    """Each element's scale."""
    return np.take(scales, np.arange(length) // group_size, axis)


def _groups(x: Floats, group_size: int, axis: int) -> list[Floats]:
    return np.split(x, range(group_size, x.shape[axis], group_size), axis)


def rounded_scales(scales: Floats, scale_dtype: Any) -> Floats:
    limit = float(ml_dtypes.finfo(scale_dtype).max)
    return np.clip(scales.astype(np.float32), -limit, limit).astype(scale_dtype).astype(np.float32)


def int4_scales(w: Floats, group_size: int, scale_dtype: Any = np.float32) -> Floats:
    columns = []
    for group in _groups(w.astype(np.float32), group_size, 1):
        extreme = np.take_along_axis(group, np.abs(group).argmax(axis=1, keepdims=True), 1)
        columns.append(np.where(np.isfinite(group).all(axis=1, keepdims=True), extreme / np.float32(-8), np.nan))
    return rounded_scales(np.concatenate(columns, axis=1), scale_dtype)


def int4_codes(w: Floats, scales: Floats, group_size: int) -> Codes:
    each = spread(scales.astype(np.float32), group_size, w.shape[1])
    with np.errstate(all="ignore"):
        quotient = w.astype(np.float32) / each
    values = np.where((each == 0) | np.isnan(quotient), 0, np.clip(np.rint(quotient), -8, 7))
    return (values + 8).astype(np.uint8)


def powers_of_two(scales: Floats) -> Floats:
    """Rounds down to the scales that mxfp4 has."""
    _, exponents = np.frexp(np.maximum(abs(scales), np.float32(2.0**-128)))
    return np.asarray(np.ldexp(np.float32(1), exponents - 1))


def table_scales(w: Floats, format: str, group_size: int, scale_dtype: Any = np.float32) -> Floats:
    largest = np.stack([abs(group).max(axis=1) for group in _groups(w.astype(np.float32), group_size, 1)], axis=1)
    if format == "mxfp4":
        return powers_of_two(largest / 8)
    return rounded_scales(np.where(np.isfinite(largest), largest, np.nan), scale_dtype)


def table_values(w: Floats, scales: Floats, format: str) -> Floats:
    """The closest to `w` of the table's values times `scales`, in float64. A tie goes toward zero."""
    table = np.array(sorted(TABLES[format], key=abs), np.float64)
    with np.errstate(all="ignore"):
        quotient = np.where(scales == 0, 0, w / scales).clip(table.min(), table.max())
    return np.asarray(table[abs(quotient[..., None] - table).argmin(axis=-1)] * scales)


def quantize(
    x: Floats,
    name: str,
    axis: int = -1,
    group_size: int | None = None,
    truncate: bool = False,
    scale_dtype: Any = np.float32,
) -> tuple[NDArray[Any], Floats]:
    x, group_size = x.astype(np.float32), group_size or max(1, x.shape[axis])
    maxima = [np.abs(group).max(axis, keepdims=True, initial=0) for group in _groups(x, group_size, axis)]
    largest = np.concatenate(maxima, axis)
    scale = rounded_scales(np.where(np.isfinite(largest), largest / np.float32(_QMAX[name]), np.nan), scale_dtype)
    is_zero = scale < np.finfo(np.float32).smallest_normal
    scale = np.where(is_zero, np.float32(1), scale)
    length = x.shape[axis]
    quotient = np.where(spread(is_zero, group_size, length, axis), 0, x / spread(scale, group_size, length, axis))  # type: ignore[arg-type, unused-ignore]
    if name == "int8":
        whole = np.trunc(quotient) if truncate else np.rint(quotient)
        return np.clip(np.nan_to_num(whole), -128, 127).astype(np.int8), scale
    return np.clip(quotient, -_QMAX[name], _QMAX[name]).astype(EIGHT_BIT[name]), scale


def dequantize(q: NDArray[Any], scale: Floats, axis: int = -1, group_size: int | None = None) -> Floats:
    """In float64, where each product is exact."""
    return q.astype(np.float64) * spread(scale, group_size or max(1, q.shape[axis]), q.shape[axis], axis)


def packed_values(w: Floats, format: str, group_size: int | None = None, scale_dtype: Any = np.float32) -> Floats:
    """The float64 values that `w` has once it is packed."""
    if format == "int4":
        scales = int4_scales(w, group_size or 32, scale_dtype)
        return dequantize(int4_codes(w, scales, group_size or 32).astype(np.int8) - 8, scales, 1, group_size or 32)
    if format in TABLES:
        size = group_size or (64 if format == "nf4" else 32)
        scales = spread(table_scales(w, format, size, scale_dtype), size, w.shape[1])
        return table_values(w.astype(np.float32), scales, format)
    if format in EIGHT_BIT:
        return dequantize(*quantize(w, format, 1, group_size, scale_dtype=scale_dtype), 1, group_size)
    return w.astype(np.dtype(format)).astype(np.float64)


def w4x8(codes: Codes) -> NDArray[np.int32]:
    rows, depth = codes.shape
    padded = -(-rows // 8) * 8
    all_codes = np.pad(codes, ((0, padded - rows), (0, 0)), constant_values=8).astype(np.uint32)
    n, k = np.indices(all_codes.shape, dtype=np.uint32)
    words = np.zeros(depth // 4 * (padded // 2), np.uint32)
    np.bitwise_or.at(words, k // 4 * (padded // 2) + n // 2, all_codes << (8 * (k % 4) + 4 * (n % 2)))
    return words.view(np.int32)


def nibbles(codes: Codes) -> Codes:
    even = np.pad(codes, ((0, 0), (0, codes.shape[1] % 2)), constant_values=8)
    return (even[:, 0::2] | even[:, 1::2] << 4).astype(np.uint8)


def gguf_q4_0(codes: Codes, scales: Floats) -> Codes:
    halves = codes.reshape(len(codes), -1, 2, 16)
    scale_bytes = rounded_scales(scales, np.float16).astype("<f2")[..., None].view(np.uint8)
    blocks = np.concatenate([scale_bytes, halves[:, :, 0] | halves[:, :, 1] << 4], axis=2)
    return blocks.reshape(len(codes), -1).astype(np.uint8)
