"""The only use of pyopencl's private interface. tests/runtime/test_binding.py notices when that changes."""

from __future__ import annotations

from typing import Any

from pyopencl import _cl
from pyopencl.array import Array

ArrayLayout = tuple[tuple[int, ...], tuple[int, ...], int]  # shape, strides in bytes, and the number of elements

# The calls under `enqueue_copy` and `enqueue_fill`, which a program reaches however it has imported those two.
BINDINGS: Any = _cl
TRANSFERS = {
    "read": ("_enqueue_read_buffer", "_enqueue_read_buffer_rect"),
    "upload": ("_enqueue_write_buffer", "_enqueue_write_buffer_rect"),
    "work": ("_enqueue_copy_buffer", "_enqueue_copy_buffer_rect", "_enqueue_fill_buffer"),
}


def new_array(queue: Any, context: Any, layout: ArrayLayout, dtype: Any, allocator: Any, data: Any = None) -> Array:
    """An Array through its unchecked constructor. The public one takes five times as long as a launch."""
    shape, strides, size = layout
    return Array(
        None, shape, dtype, "C", allocator, data, 0, strides, _fast=True, _size=size, _context=context, _queue=queue
    )
