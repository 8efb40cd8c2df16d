"""Believable content for a packed weight, for the tuner."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from clkern.formats.panels import PackedLayout


def sample_storage(layout: PackedLayout, rng: np.random.Generator) -> NDArray[np.uint32]:
    return np.concatenate([np.resize(_matrix(layout, rng), layout.words) for _ in range(layout.experts or 1)])


def _matrix(layout: PackedLayout, rng: np.random.Generator) -> NDArray[np.uint32]:
    element = layout.format.element
    if element is None or layout.format.is_integer:
        data = rng.integers(0, 256, 4 * layout.data_words, dtype=np.uint8)
    else:
        steps = rng.integers(-8, 9, 4 * layout.data_words // element.size, dtype=np.int8)
        data = (steps * np.float32(0.125)).astype(element.dtype).view(np.uint8)
    order = rng.permutation(layout.k * layout.is_shuffled)
    tables = np.concatenate([order, np.argsort(order)]).astype(np.int32).view(np.uint8)
    return np.concatenate([data, _records(layout, rng), tables]).view(np.uint32)


def _records(layout: PackedLayout, rng: np.random.Generator) -> NDArray[np.uint8]:
    panels = layout.panels
    count = layout.columns // layout.panel * (layout.groups // panels.record)
    parts = [np.empty((count, 0), np.uint8)]
    for plane in layout.format.planes:
        scalar, steps = panels.type_of(plane), rng.integers(1, 5, (count, layout.panel * panels.record // plane.groups))
        steps += 120 * plane.is_exponent  # subnormal scales would be slow
        parts.append((steps / 64 if scalar.is_float else steps).astype(scalar.dtype).view(np.uint8))
    return np.concatenate(parts, axis=1).reshape(-1)
