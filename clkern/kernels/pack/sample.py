"""Believable content for a packed weight, for the tuner."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from clkern.formats.panels import PackedLayout


def sample_storage(layout: PackedLayout, rng: np.random.Generator) -> NDArray[np.uint32]:
    element = layout.format.element
    if element is None or layout.format.is_integer:
        data = rng.integers(0, 256, 4 * layout.data_words, dtype=np.uint8)
    else:
        steps = rng.integers(-8, 9, 4 * layout.data_words // element.size, dtype=np.int8)
        data = (steps * np.float32(0.125)).astype(element.dtype).view(np.uint8)
    count = 4 * (layout.words - layout.data_words) // layout.scale_type.size
    scales = (rng.integers(1, 5, count) / 64).astype(layout.scale_type.dtype)
    return np.concatenate([data, scales.view(np.uint8)]).view(np.uint32)
