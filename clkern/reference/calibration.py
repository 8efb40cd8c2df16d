"""Calibrated packing, in float64. The feedback is GPTQ as published, through the inverse of the moments."""

from __future__ import annotations

from typing import Any

import numpy as np

from clkern.reference.quantization import (
    EIGHT_BIT,
    TABLES,
    Floats,
    int4_scales,
    powers_of_two,
    quantize,
    rounded_scales,
    spread,
    table_scales,
    table_values,
)

_FACTORS = {
    "int4": -8 / np.concatenate([np.linspace(-6.4, -10.275, 32), np.linspace(6, 8.8, 15)]),
    "nf4": np.concatenate([np.geomspace(0.75, 1.15, 23), -np.geomspace(0.75, 1.15, 24)]),
    "mxfp4": np.array([2, 0.5]),
    "int8": np.geomspace(0.85, 1.1, 31),
    "float8_e4m3fn": np.geomspace(0.95, 1.9, 31),
    "float8_e5m2": np.geomspace(0.95, 1.9, 31),
}


def damped(moments: Floats) -> Floats:
    """The matrix H for which a row's errors e cost `e @ H @ e`."""
    moments = moments.astype(np.float64)
    matrix = np.diag(moments) if moments.ndim == 1 else (moments + moments.T) / 2
    return np.asarray(matrix + np.diag(0.2 * matrix.diagonal() + 0.1 * matrix.diagonal().mean()))


def nearest(w: Floats, scales: Floats, format: str) -> Floats:
    if format in TABLES:
        return table_values(w, scales, format)
    quotient = np.divide(w, scales, out=np.zeros(np.broadcast(w, scales).shape), where=scales != 0)
    if format in ("int4", "int8"):
        top = 8 if format == "int4" else 128
        return np.asarray(np.clip(np.rint(quotient), -top, top - 1) * scales)
    top = 448 if format == "float8_e4m3fn" else 57344
    return np.asarray(np.clip(quotient, -top, top).astype(EIGHT_BIT[format]).astype(np.float64) * scales)


def searched_scales(w: Floats, moments: Floats, format: str, group_size: int, scale_dtype: Any = np.float32) -> Floats:
    if format == "int4":
        plain = int4_scales(w, group_size)
    elif format in TABLES:
        plain = table_scales(w, format, group_size)
    else:
        plain = quantize(w, format, 1, group_size, scale_dtype=scale_dtype)[1]
    tried = plain * np.array([1, *_FACTORS[format]], np.float32)[:, None, None]
    tried = powers_of_two(tried) if format == "mxfp4" else rounded_scales(tried, scale_dtype)
    w, length = w.astype(np.float64), w.shape[1]
    errors = (w - nearest(w, spread(tried, group_size, length), format)) ** 2 * damped(moments).diagonal()
    best = np.add.reduceat(errors, np.arange(0, length, group_size), axis=2).argmin(axis=0)
    return np.take_along_axis(tried, best[None], 0).squeeze(0)


def fed_back(w: Floats, moments: Floats, scales: Floats, format: str, group_size: int) -> Floats:
    """The values that `w` is rounded to under `scales`."""
    matrix = damped(moments)
    order = np.argsort(-matrix.diagonal(), kind="stable")
    upper = np.linalg.cholesky(np.linalg.inv(matrix[np.ix_(order, order)])).T
    values = w.astype(np.float64)
    for step, k in enumerate(order):
        error = values[:, k] - (rounded := nearest(values[:, k], scales[:, k // group_size], format))
        values[:, order[step:]] -= np.outer(error, upper[step, step:] / upper[step, step])
        values[:, k] = rounded
    return values


def calibrated_values(
    w: Floats, moments: Floats, format: str, group_size: int, scale_dtype: Any = np.float32
) -> Floats:
    return fed_back(w, moments, searched_scales(w, moments, format, group_size, scale_dtype), format, group_size)
