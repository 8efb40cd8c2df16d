"""GGUF's rarer types, rewritten exactly as 4-bit codes with a scale for each group.

Each has sixteen levels at most. The `gguf` package, which holds their lattices and tables of signs, gives the weights.
A weight over its group's scale is then a level, with no rounding, so only the scales are read here.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clkern.dtypes import FLOAT16, FLOAT32, ScalarType
from clkern.errors import UnsupportedError
from clkern.formats.table import FORMATS, INT4, Format
from clkern.weights.gguf_header import gguf_package

_Bytes = NDArray[np.uint8]
_Numbers = NDArray[Any]

_BLOCKS_AT_A_TIME = 1024  # so that their floats stay in a CPU's cache


class Widening(NamedTuple):
    format: Format
    group_size: int
    scales: Callable[[_Bytes], _Numbers]  # from [blocks, bytes] to [blocks, groups]
    scale_type: ScalarType = FLOAT32


def _half(pairs: _Bytes) -> _Numbers:
    return np.ascontiguousarray(pairs).view("<f2").astype(np.float32)


def _fields(words: _Numbers, *shifts: int) -> _Numbers:
    return np.asarray(words[..., None] >> np.array(shifts, words.dtype)).reshape(len(words), -1)


def _odd_multiples(steps: Callable[[_Bytes], _Numbers], divisor: int) -> Callable[[_Bytes], _Numbers]:
    """Scales that are `d * (2 * step + 1) / divisor`, where a block starts with the float16 d."""
    return lambda blocks: _half(blocks[:, :2]) * (2 * steps(blocks) + 1) / divisor


def _last_nibbles(count: int) -> Callable[[_Bytes], _Numbers]:
    return lambda blocks: _fields(blocks[:, -count // 2 :], 0, 4) & 15


def _iq1_m_scales(blocks: _Bytes) -> _Numbers:
    """Each of the last four 16-bit words holds four steps of 3 bits, and above them a nibble of d."""
    words = np.ascontiguousarray(blocks[:, -8:]).view("<u2")
    d = _half(_bytes_of(blocks[:, -7::2] >> 4))
    return np.asarray(d * (2 * (_fields(words, 0, 3, 6, 9) & 7) + 1) / 8)


def _bytes_of(nibbles: _Numbers) -> _Bytes:
    return np.asarray(nibbles[:, 0::2] | nibbles[:, 1::2] << 4)


WIDENINGS = {
    "TQ1_0": Widening(INT4, 256, lambda blocks: _half(blocks[:, -2:]), FLOAT16),
    "TQ2_0": Widening(INT4, 256, lambda blocks: _half(blocks[:, -2:]), FLOAT16),
    "IQ1_S": Widening(FORMATS["iq1"], 32, _odd_multiples(lambda blocks: blocks[:, 35::2] >> 4 & 7, 8)),
    "IQ1_M": Widening(FORMATS["iq1"], 16, _iq1_m_scales),
    "IQ2_XXS": Widening(FORMATS["iq2"], 32, _odd_multiples(lambda blocks: blocks[:, 9::8] >> 4, 8)),
    "IQ2_XS": Widening(FORMATS["iq2"], 16, _odd_multiples(_last_nibbles(16), 8)),
    "IQ2_S": Widening(FORMATS["iq2"], 16, _odd_multiples(_last_nibbles(16), 8)),
    "IQ3_XXS": Widening(FORMATS["iq3_xxs"], 32, _odd_multiples(lambda blocks: blocks[:, 69::4] >> 4, 4)),
    "IQ3_S": Widening(FORMATS["iq3_s"], 32, _odd_multiples(_last_nibbles(8), 1)),
    "NVFP4": Widening(
        FORMATS["nvfp4"], 16, lambda blocks: gguf_package().quants.NVFP4.ue4m3_to_fp32(blocks[:, :4]), FLOAT16
    ),
}


def widened(content: _Bytes, kind: str) -> tuple[_Bytes, NDArray[np.float32]]:
    """The flat codes, with an even k in the low nibble, and the flat scales of a tensor of the type `kind`."""
    gguf, widening = gguf_package(), WIDENINGS[kind]
    number = gguf.GGMLQuantizationType[kind]
    weights, nbytes = gguf.GGML_QUANT_SIZES[number]
    blocks = content.reshape(-1, nbytes)
    codes = np.empty((len(blocks), weights // 2), np.uint8)
    scales = np.empty((len(blocks), weights // widening.group_size), np.float32)
    for first in range(0, len(blocks), _BLOCKS_AT_A_TIME):
        part = slice(first, first + _BLOCKS_AT_A_TIME)
        with np.errstate(invalid="ignore"):  # a scale may be zero, infinite or NaN
            scales[part] = widening.scales(blocks[part])
            found = _codes(gguf.dequantize(blocks[part], number), scales[part], widening.format)
        codes[part] = _bytes_of(found.reshape(-1, weights))
    return codes.reshape(-1), scales.reshape(-1)


def _codes(values: _Numbers, scales: _Numbers, format: Format) -> _Bytes:
    levels = np.array(format.values or range(-format.offset, format.offset), np.int8)
    code_of = np.full(256, format.zero_code, np.uint8)  # a negative level counts from the end
    code_of[levels] = range(len(levels))
    values, scales = values.reshape(scales.size, -1), scales.reshape(-1, 1)
    codes = code_of[np.nan_to_num(values / scales, copy=False).astype(np.int8)]
    if ((levels[codes] * scales != values) & np.isfinite(scales)).any():
        raise UnsupportedError("this version of the gguf package gives it values that clkern cannot hold exactly")
    return np.asarray(codes)
