"""The `random` of expressions in plain NumPy."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

_BITS, _WORD = np.uint64(32), np.uint64(0xFFFFFFFF)


def philox(counter: Sequence[ArrayLike], key: Sequence[ArrayLike]) -> list[NDArray[Any]]:
    """Philox4x32-10: four words from a counter of four and a key of two."""
    a, b, c, d, low, high = (np.asarray(word, np.uint64) for word in (*counter, *key))
    for _ in range(10):
        first, second = a * np.uint64(0xD2511F53), c * np.uint64(0xCD9E8D57)
        a, b, c, d = (second >> _BITS) ^ b ^ low, second & _WORD, (first >> _BITS) ^ d ^ high, first & _WORD
        low, high = (low + np.uint64(0x9E3779B9)) & _WORD, (high + np.uint64(0xBB67AE85)) & _WORD
    return [a, b, c, d]


def random(seed: int | NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    key = np.uint64(seed % 2**64) if isinstance(seed, int) else seed.astype(np.uint64)
    place = np.arange(math.prod(shape), dtype=np.uint64).reshape(shape)
    word, *_ = philox([place & _WORD, place >> _BITS, 0, 0], [key & _WORD, key >> _BITS])
    return np.asarray((word >> np.uint64(8)) / 2**24, np.float32)
