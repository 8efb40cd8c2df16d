"""Uploads bytes that are needed only until they have been repacked."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray
from pyopencl.array import Array

from clkern.runtime.transfer import to_device
from clkern.weights.weight import PackedWeight

_MOST_BYTES = 32 << 20  # a larger buffer goes back to the system whole when it is freed


class Staging:
    """Small uploads share one buffer, because freeing one for each would fragment a CPU's heap."""

    def __init__(self, queue: cl.CommandQueue) -> None:
        self._queue = queue
        self._bytes: Array | None = None

    def upload(self, content: NDArray[Any]) -> Array:
        """The next upload may overwrite the result, so what is made of it must be `finished` by then."""
        if content.dtype != np.uint8 or not content.ndim or not 0 < content.size <= _MOST_BYTES:
            return to_device(content, self._queue)
        if self._bytes is None or self._bytes.size < content.size:
            self._bytes = to_device(content.ravel(), self._queue)
        else:
            buffer: Any = self._bytes.base_data
            cl.enqueue_copy(self._queue, buffer, content.ravel())  # `Array.set` would keep a file mapped
        staged: Array = self._bytes[: content.size].reshape(content.shape)
        return staged


def finished(weight: PackedWeight) -> PackedWeight:
    for event in [*weight.events]:
        event.wait()  # or the queue would hold the bytes of many tensors at once
    return weight
