"""The memory that the tuner gives a call in place of the caller's."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from clkern.device import Device
from clkern.layout import Tensor, ceil_div, round_up
from clkern.runtime.transfer import to_device

_PAGE = 4096
_CACHE_FILLS = 4  # a cache keeps a part of a stream that is only twice its size
_LEAST_GPU_BYTES = 256 << 20  # a GPU's driver reports only its L1 cache, and the last level may hold 100 MB
_MOST_BYTES = 512 << 20


def bytes_past_the_cache(device: Device) -> int:
    """How many bytes must be read to evict everything from the device's caches."""
    wanted = max(_CACHE_FILLS * device.cache_bytes, 0 if device.is_cpu else _LEAST_GPU_BYTES)
    return min(wanted, _MOST_BYTES, device.max_allocation // 2)


@dataclass(frozen=True)
class RotatingBuffer:
    """A tensor's memory, `count` times over in one buffer. Calls take the copies in turn."""

    buffer: Any
    first: int  # the byte offset of element zero
    step: int
    count: int

    @staticmethod
    def of(tensor: Tensor, content: NDArray[Any], queue: cl.CommandQueue, least_bytes: int = 0) -> RotatingBuffer:
        step = round_up(content.nbytes, _PAGE)
        count = max(1, ceil_div(least_bytes, step)) if step else 1
        if count > 1:
            pages = np.zeros((count, step), np.uint8)
            pages[:, : content.nbytes] = content.view(np.uint8)
            content = pages
        return RotatingBuffer(to_device(content, queue).base_data, -tensor.span[0] * tensor.type.size, step, count)

    def offset(self, turn: int) -> int:
        return self.first + turn % self.count * self.step
