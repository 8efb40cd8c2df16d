"""Compares and reshapes the arrays of recorded calls."""

from __future__ import annotations

import math
from typing import Any

from pyopencl.array import Array

from clkern.dtypes import BY_DTYPE
from clkern.layout import Shape, Tensor, may_overlap, reshaped_strides
from clkern.runtime.private_api import new_array


def is_same_view(value: object, array: Array) -> bool:
    def view(of: Array) -> tuple[Any, ...]:
        strides = [stride for size, stride in zip(of.shape, of.strides, strict=True) if size > 1]
        return id(of.base_data), of.offset, of.shape, strides, of.dtype

    return isinstance(value, Array) and view(value) == view(array)


def overlaps(a: Any, b: Any) -> bool:
    def tensor(of: Array) -> Tensor:
        return Tensor("", BY_DTYPE[of.dtype], of.shape, tuple(stride // of.dtype.itemsize for stride in of.strides))

    (memory, start), (other_memory, other_start) = a.base_data.place(a.offset), b.base_data.place(b.offset)
    return memory == other_memory and may_overlap(tensor(a), tensor(b), other_start - start)


def reshaped(array: Array, whole: Shape, shape: Shape) -> Array | None:
    """`array` broadcast to `whole`, as a view of `shape`."""
    own = [stride if size > 1 else 0 for size, stride in zip(array.shape, array.strides, strict=True)]
    strides = reshaped_strides(whole, (*[0] * (len(whole) - len(own)), *own), shape)
    if strides is None:
        return None
    sizes = tuple(size if stride else 1 for size, stride in zip(shape, strides, strict=True))
    view = new_array(array.queue, array.context, (sizes, strides, math.prod(sizes)), array.dtype, None, array.base_data)
    view.offset, view.events = array.offset, array.events
    return view
