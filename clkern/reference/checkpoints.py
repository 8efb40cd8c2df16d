"""Quantized checkpoints: random weights in GGUF's blocks and in the layouts with zero points, with their values."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clkern.reference.quantization import TABLES, Codes, Floats, nibbles

_TABLE_TYPES = ("iq4_nl", "iq4_xs", "mxfp4")
_LINEAR_TYPES = ("q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q2_k", "q3_k", "q4_k", "q5_k", "q6_k")
GGUF_LAYOUTS = tuple(f"gguf_{name}" for name in (*_LINEAR_TYPES, *_TABLE_TYPES))
_IQ4 = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113], np.float32)
_AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]


class Checkpoint(NamedTuple):
    """One weight, as `import_weight` takes it, and its float32 values."""

    layout: str
    values: Floats
    group_size: int
    data: NDArray[Any]
    scales: Floats | None = None
    zeros: NDArray[Any] | None = None
    g_idx: NDArray[np.int32] | None = None

    @property
    def arrays(self) -> list[NDArray[Any]]:
        return [array for array in (self.data, self.scales, self.zeros, self.g_idx) if array is not None]


def random_checkpoint(
    layout: str, n: int, k: int, rng: np.random.Generator, group_size: int = 32, is_shuffled: bool = False
) -> Checkpoint:
    """A GGUF layout has its own group size. "nibbles" gets zero points."""
    if layout in GGUF_LAYOUTS:
        return (_gguf_table if layout.endswith(_TABLE_TYPES) else _gguf)(layout, n, k, rng)
    groups = -(-k // group_size)
    codes, zeros = rng.integers(0, 16, (n, k), np.uint8), rng.integers(0, 16, (n, groups), np.uint8)
    scales, g_idx = _halves(rng, n, groups), np.arange(k, dtype=np.int32) // group_size
    g_idx = rng.permutation(g_idx) if is_shuffled else g_idx
    values = scales[:, g_idx].astype(np.float32) * (codes.astype(np.float32) - zeros[:, g_idx])
    if layout == "nibbles":
        return Checkpoint(layout, values, group_size, nibbles(codes), scales, nibbles(zeros))
    if layout == "awq":
        return Checkpoint(
            layout, values, group_size, _words(codes.T, _AWQ_ORDER), scales.T, _words(zeros.T, _AWQ_ORDER)
        )
    stored = (_words(zeros.T).view(np.uint32) - np.uint32(0x11111111 * (layout == "gptq"))).view(np.int32)
    return Checkpoint(layout, values, group_size, _words(codes).T, scales.T, stored, g_idx if is_shuffled else None)


def _words(codes: Codes, order: Any = slice(None)) -> NDArray[np.int32]:
    """Each eight codes of a row as a word."""
    return np.ascontiguousarray(nibbles(codes.reshape(len(codes), -1, 8)[..., order].reshape(codes.shape))).view("<i4")


def _halves(rng: np.random.Generator, *shape: int) -> Floats:
    return (rng.standard_normal(shape) / 16).astype("<f2")


def _gguf(layout: str, n: int, k: int, rng: np.random.Generator) -> Checkpoint:
    bits, kind = int(layout[6]), layout[-1]
    codes = rng.integers(0, 1 << bits, (n, k), np.uint8).reshape(-1, 256 if kind == "k" else 32)
    scale, minimum, low, high = _halves(rng, len(codes), 1), _halves(rng, len(codes), 1), codes & 15, codes >> 4
    whole, group_size = codes.astype(np.float32), 32
    parts: list[NDArray[Any]]
    values: NDArray[Any]
    if bits == 8:
        parts, values = [scale, codes], codes.view(np.int8) * scale.astype(np.float32)
    elif bits == 2:
        group_size, (s, m) = 16, rng.integers(0, 16, (2, len(codes), 16), np.uint8)
        parts = [s | m << 4, _folded(codes, 2, 32), scale, minimum]
        each_scale, each_minimum = (np.repeat(a.astype(np.float32) * b, 16, 1) for a, b in ((scale, s), (minimum, m)))
        values = each_scale * whole - each_minimum
    elif bits == 3:
        group_size, s = 16, rng.integers(0, 64, (len(codes), 16), np.uint8)
        parts = [
            _folded(codes >> 2, 1, 32),
            _folded(codes & 3, 2, 32),
            _folded(s & 15, 4, 8),
            _folded(s >> 4, 2, 4),
            scale,
        ]
        values = np.repeat(scale * (s.astype(np.float32) - 32), 16, 1) * (whole - 4)
    elif bits == 6:
        group_size, sub_scales = 16, rng.integers(-128, 128, (len(codes), 16), np.int8)
        parts = [_folded(low, 4, 64), _folded(high, 2, 32), sub_scales, scale]
        values = np.repeat(scale.astype(np.float32) * sub_scales, 16, 1) * (whole - 32)
    elif kind == "k":
        s, m = rng.integers(0, 64, (2, len(codes), 8), np.uint8)
        six_bits = [*(part[:, :4] | part[:, 4:] >> 4 << 6 for part in (s, m)), s[:, 4:] & 15 | m[:, 4:] << 4]
        parts = [scale, minimum, *six_bits, *[_folded(high, 1, 32)] * (bits == 5), _folded(low, 4, 32)]
        each_scale, each_minimum = (np.repeat(a.astype(np.float32) * b, 32, 1) for a, b in ((scale, s), (minimum, m)))
        values = each_scale * whole - each_minimum
    else:
        parts = [scale, *[minimum] * (kind == "1"), *[_folded(high, 1, 1)] * (bits == 5), _folded(low, 4, 16)]
        values = scale * whole + minimum if kind == "1" else scale * (whole - (1 << bits - 1))
    data = np.concatenate([part.view(np.uint8) for part in parts], axis=1)
    return Checkpoint(layout, values.reshape(n, k).astype(np.float32), group_size, data.reshape(n, -1))


def _gguf_table(layout: str, n: int, k: int, rng: np.random.Generator) -> Checkpoint:
    codes = rng.integers(0, 16, (n, k), np.uint8).reshape(-1, 256 if layout == "gguf_iq4_xs" else 32)
    scale = _halves(rng, len(codes), 1) / 16
    parts: list[NDArray[Any]]
    if layout == "gguf_mxfp4":
        exponent = rng.integers(120, 126, (len(codes), 1), np.uint8)
        parts, values = [exponent], np.ldexp(TABLES["mxfp4"][codes], exponent.astype(int) - 128)
    elif layout == "gguf_iq4_xs":
        s = rng.integers(0, 64, (len(codes), 8), np.uint8)
        parts = [scale, _folded(s >> 4, 2, 1), _folded(s & 15, 4, 1)]
        values = np.repeat(scale * (s.astype(np.float32) - 32), 32, 1) * _IQ4[codes]
    else:
        parts, values = [scale], scale * _IQ4[codes]
    data = np.concatenate([part.view(np.uint8) for part in (*parts, _folded(codes, 4, 16))], axis=1)
    return Checkpoint(layout, values.reshape(n, k), 32, data.reshape(n, -1))


def _folded(parts: Any, bits: int, run: int) -> Codes:
    """Runs of `run` parts, laid over one another until their bytes are full."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)[:, None]
    layers = parts.reshape(len(parts), -1, len(shifts), run) << shifts
    folded: Codes = np.bitwise_or.reduce(layers, axis=2).reshape(len(parts), -1)
    return folded
