"""Blocking copies between the host and the device, for the views and types that pyopencl's own refuse."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray
from pyopencl.array import Array

from clkern.dtypes import ALL_TYPES, scalar_type
from clkern.errors import InvalidProblemError, UnsupportedError
from clkern.runtime.devices.listing import default_queue
from clkern.runtime.dlpack import from_dlpack
from clkern.runtime.faults import raise_faults, raising_faults
from clkern.runtime.fork import use_opencl
from clkern.runtime.order import last_uses, launching
from clkern.runtime.overlap import handle, is_svm
from clkern.runtime.recorders import notice, refuse_if_recording
from clkern.runtime.target import state_of


def to_device(array: Any, queue: cl.CommandQueue | None = None) -> Array:
    """A C-contiguous device copy of a NumPy array, or of a CPU tensor that speaks DLPack, in the same type.

    `queue` defaults to `default_queue()`. The copy is complete on return, and waits for nothing on the queue.

    bfloat16 and the 8-bit floats are accepted too.
    """
    if isinstance(array, (Array, cl.CommandQueue)):
        raise TypeError(f"array is a pyopencl {type(array).__name__}; expected to_device(host_array, queue)")
    state = state_of(default_queue() if queue is None else queue)
    host = _as_numpy(array)
    native = host.dtype if host.dtype.isnative else host.dtype.newbyteorder()
    scalar = scalar_type(native, "the dtype of array", ALL_TYPES)
    if host.nbytes > (device := state.target.device).max_allocation:
        raise UnsupportedError(f"array has {host.nbytes} bytes; {device.name} allows {device.max_allocation}")
    host = host.astype(scalar.dtype, order="C", copy=False)
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    try:
        data = cl.Buffer(state.target.context, flags, hostbuf=host.reshape(-1).view(np.uint8)) if host.size else None
    except cl.Error as error:
        raise UnsupportedError(f"{device.name} could not allocate {host.nbytes} bytes: {error}") from error
    notice("allocation", data)
    notice("upload", data)
    return Array(state.queue, host.shape, host.dtype, data=data)


def to_host(x: Array) -> NDArray[Any]:
    """A C-contiguous NumPy copy of any view `x`. It waits until `x` is ready, and raises what `synchronize` would."""
    if not isinstance(x, Array):
        raise TypeError(f"x is of type {type(x).__name__}; expected a pyopencl.array.Array")
    use_opencl()
    queue = x.queue or cl.CommandQueue(x.context)  # type: ignore[arg-type]
    if x.size == 0:
        raise_faults(queue)
        return np.empty(x.shape, x.dtype)
    reaches = [(size - 1) * stride for size, stride in zip(x.shape, x.strides, strict=True)]
    before = -sum(reach for reach in reaches if reach < 0)
    raw = np.empty(before + sum(reach for reach in reaches if reach > 0) + x.dtype.itemsize, np.uint8)
    start, room = x.offset - before, getattr(x.base_data, "size", None)
    if room and not 0 <= start <= room - raw.size:
        raise InvalidProblemError(f"x spans the bytes {start} to {start + raw.size}, but its buffer has {room}")
    read(queue, raw, x.base_data, start, x.events)
    return np.ascontiguousarray(np.ndarray(x.shape, x.dtype, raw.data, before, x.strides)).reshape(x.shape)


def synchronize(queue: cl.CommandQueue | None = None) -> None:
    """Waits for all the work on `queue`, or on `default_queue()`.

    Raises InvalidProblemError, once, if a kernel there has met a bad value such as an index out of range.
    """
    refuse_if_recording("synchronize is called inside capture, whose calls run only when the block ends")
    state = state_of(default_queue() if queue is None else queue)
    if not state.in_order:  # its flags could be read before the kernels have run
        state.queue.finish()
    with raising_faults(state.queue):
        state.queue.finish()


def read(queue: cl.CommandQueue, host: Any, buffer: Any, offset: int, events: Sequence[cl.Event]) -> None:
    """Fills `host` from the bytes at `offset`, once `events` have passed."""
    notice("read", buffer)
    if events:
        cl.wait_for_events([*events])  # unlike a wait list, this flushes the queues that they belong to
    with raising_faults(queue):
        cl.enqueue_copy(queue, host, _copyable(queue, buffer), src_offset=offset)


def write(queue: cl.CommandQueue, buffer: Any, offset: int, host: Any, events: Sequence[cl.Event]) -> None:
    """Copies `host` to the bytes at `offset`, once `events` and other queues' reads have passed."""
    notice("upload", buffer)
    with launching:
        events = [*events, *last_uses.elsewhere(handle(buffer), queue.int_ptr)]
    if events:
        cl.wait_for_events(events)
    cl.enqueue_copy(queue, _copyable(queue, buffer), host, dst_offset=offset)


def _copyable(queue: cl.CommandQueue, buffer: Any) -> Any:
    return buffer.as_buffer(queue.context) if is_svm(buffer) else buffer  # pyopencl copies SVM only at offset zero


def _as_numpy(array: Any) -> NDArray[Any]:
    if hasattr(array, "__dlpack__") and not isinstance(array, np.ndarray):
        return from_dlpack(array)
    try:
        return np.asarray(array)
    except ValueError as error:
        raise InvalidProblemError(f"array is a {type(array).__name__} that NumPy cannot read: {error}") from None
