"""Blocking copies between NumPy and the device, for the views and types that pyopencl's own refuse."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import ArrayLike, NDArray
from pyopencl.array import Array


def to_device(queue: cl.CommandQueue, values: ArrayLike) -> Array:
    """A C-contiguous device copy of `values`."""
    host = np.asarray(values, order="C")
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    data = cl.Buffer(queue.context, flags, hostbuf=host.reshape(-1).view(np.uint8)) if host.size else None
    return Array(queue, host.shape, host.dtype, data=data)


def to_host(array: Array, queue: cl.CommandQueue | None = None) -> NDArray[Any]:
    """A C-contiguous NumPy copy of any view."""
    if array.size == 0:
        return np.empty(array.shape, array.dtype)
    reaches = [(size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)]
    before = -sum(reach for reach in reaches if reach < 0)
    raw = np.empty(before + sum(reach for reach in reaches if reach > 0) + array.dtype.itemsize, np.uint8)
    window = Array(queue or array.queue, raw.shape, np.uint8, data=array.base_data, offset=array.offset - before)
    window.events.extend(array.events)
    window.get(ary=raw)
    return np.ndarray(array.shape, array.dtype, raw.data, before, array.strides).copy()
