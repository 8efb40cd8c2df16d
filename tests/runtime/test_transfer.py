"""`to_device` and `to_host`."""

import ctypes
import struct
import sys
import threading

import ml_dtypes
import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pyopencl.tools
import pytest

import clkern as ck
from clkern.dtypes import ALL_TYPES
from tests.support import bfloat16, queue_as, scattered

DTYPES = [scalar.dtype for scalar in ALL_TYPES]
VIEWS = {
    "whole": lambda a: a,
    "Fortran order": lambda a: a.T,
    "strided and reversed": lambda a: a[::-1, 1:, ::2],
    "broadcast": lambda a: np.broadcast_to(a[0, :, :1], (2, 3, 5)),
    "0-d": lambda a: a[1, 2, 3, ...],
    "empty": lambda a: a[:, :0],
}


def values(dtype):
    """Any bits, so NaNs with payloads too."""
    raw = np.random.default_rng(0).integers(0, 2 if dtype == np.bool_ else 256, 24 * dtype.itemsize, np.uint8)
    return raw.view(dtype).reshape(2, 3, 4)


def assert_same(got, expected):
    assert (got.dtype, got.shape, got.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())
    assert got.flags.c_contiguous and got.flags.writeable


def bytes_on_device(x):
    content = np.empty(x.nbytes, np.uint8)
    if x.size:
        cl.enqueue_copy(x.queue, content, x.base_data)
    return content.tobytes()


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_view_of_every_type_goes_there_in_c_order_and_back(queue, dtype):
    for view in VIEWS.values():
        host = view(values(dtype))
        x = ck.to_device(host, queue)
        assert (x.dtype, x.shape, x.flags.c_contiguous, x.queue) == (dtype, host.shape, True, queue)
        assert bytes_on_device(x) == host.tobytes()
        assert_same(ck.to_host(x), host)


@pytest.mark.parametrize("dtype", [np.dtype(np.float32), np.dtype(bfloat16), np.dtype(ml_dtypes.float8_e5m2)], ids=str)
def test_any_device_view_comes_back(queue, rng, dtype):
    whole = values(dtype)
    data = ck.to_device(whole, queue).base_data
    for view in VIEWS.values():
        host = view(whole)
        offset = host.ctypes.data - whole.ctypes.data
        assert_same(
            ck.to_host(cla.Array(queue, host.shape, dtype, data=data, offset=offset, strides=host.strides)), host
        )
    assert_same(ck.to_host(scattered(queue, whole, rng)), whole)


def test_the_copy_is_the_devices_own_and_the_queue_is_the_default():
    host = np.ones(4096, np.float32)
    x = ck.to_device(host)
    host[:] = 2
    ck.to_host(x)[:] = 3
    assert x.queue == ck.default_queue()
    assert (x.get() == 1).all()


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (np.arange(3, dtype=">i4"), np.arange(3, dtype=np.int32)),
        (np.frombuffer(b"\0" + struct.pack("2f", 1, 2), np.float32, offset=1), np.float32([1, 2])),
        (np.float16(1.5), np.array(1.5, np.float16)),
        ([[True], [False]], np.array([[True], [False]])),
    ],
    ids=["other byte order", "unaligned", "scalar", "list"],
)
def test_what_numpy_reads_goes_too(queue, given, expected):
    assert_same(ck.to_host(ck.to_device(given, queue)), expected)


@pytest.mark.parametrize("memory", ["pool", "SVM", "no queue"])
def test_a_view_of_any_memory_comes_back(queue, memory):
    if memory == "SVM" and not (queue.device._get_cl_version() >= (2, 0) and queue.device.svm_capabilities):
        pytest.skip("needs SVM")
    allocator = {
        "pool": lambda: cl.tools.MemoryPool(cl.tools.ImmediateAllocator(queue)),
        "SVM": lambda: cl.tools.SVMAllocator(queue.context, queue=queue),
        "no queue": lambda: None,
    }[memory]()
    host = np.arange(12, dtype=np.int32).reshape(3, 4)
    view = cla.to_device(queue, host, allocator=allocator)[1:, ::-2]
    assert_same(ck.to_host(view.with_queue(None) if memory == "no queue" else view), host[1:, ::-2])


def test_an_upload_waits_for_nothing_and_a_download_for_the_writer_on_another_queue(queue):
    other, gate = cl.CommandQueue(queue.context), cl.UserEvent(queue.context)
    source, target = (ck.to_device(np.full(8, value, np.float32), queue) for value in (1, 0))
    target.add_event(cl.enqueue_copy(other, target.base_data, source.base_data, wait_for=[gate]))
    try:
        assert ck.to_device(np.ones(3), other).shape == (3,)
    finally:
        threading.Timer(0.05, gate.set_status, [cl.command_execution_status.COMPLETE]).start()
    assert ck.to_host(target).tolist() == [1] * 8


def test_bad_input_is_named(queue):
    x, small = ck.to_device(np.ones(4, np.float32), queue), queue_as(queue, max_allocation=64)
    past_the_end = cla.Array(queue, 5, np.float32, data=x.base_data)
    for call, error, message in [
        (lambda: ck.to_device(queue, np.ones(3)), TypeError, r"expected to_device\(host_array, queue\)"),
        (lambda: ck.to_device(x), TypeError, "array is a pyopencl Array"),
        (lambda: ck.to_device(np.ones(3), queue.context), TypeError, "queue is"),
        (lambda: ck.to_device(np.ones(3, np.complex64)), ck.InvalidProblemError, "dtype of array is 'complex64'"),
        (lambda: ck.to_device(None), ck.InvalidProblemError, "dtype of array is 'object'"),
        (lambda: ck.to_device([[1], [1, 2]]), ck.InvalidProblemError, "array is a list"),
        (lambda: ck.to_device(np.ones(9), small), ck.UnsupportedError, "array has 72 bytes"),
        (lambda: ck.to_host(np.ones(3)), TypeError, "x is of type ndarray"),
        (lambda: ck.to_host(past_the_end), ck.InvalidProblemError, "x spans the bytes 0 to 20"),
    ]:
        with pytest.raises(error, match=message):
            call()


class Exporter:
    """Lays out a DLManagedTensor, or with `version` a DLManagedTensorVersioned, as dlpack.h does."""

    new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(
        ("PyCapsule_New", ctypes.pythonapi)
    )

    def __init__(self, host, code, *, lanes=1, version=None, device=1, has_strides=True):
        self.host, self.version, self.device = host, version, device
        self.shape, self.strides = np.array(host.shape, np.int64), np.array(host.strides, np.int64) // host.itemsize
        strides, offset = self.strides.ctypes.data if has_strides else 0, 40
        facts = device, 0, host.ndim, code, 8 * host.itemsize, lanes
        tensor = struct.pack("PiiiBBHPPQ", host.ctypes.data - offset, *facts, self.shape.ctypes.data, strides, offset)
        self.managed = np.frombuffer(
            bytearray(struct.pack("IIPPQ", version, 0, 0, 0, 1) + tensor if version else tensor + bytes(16))
        )

    def __dlpack_device__(self):
        return self.device, 0

    def __dlpack__(self, **options):
        if options and not self.version:
            raise TypeError("takes no max_version")
        name = b"dltensor_versioned" if self.version else b"dltensor"
        return self.new_capsule(self.managed.ctypes.data, name, None)


def dlpack_code(dtype):
    named = {"bfloat16": 4, "float8_e4m3fn": 10, "float8_e5m2": 12}
    return named.get(dtype.name) or {"i": 0, "u": 1, "f": 2, "b": 6}[dtype.kind]


@pytest.mark.parametrize("version", [None, 1])
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_a_dlpack_tensor_goes_in_its_own_type(queue, dtype, version):
    for name, view in VIEWS.items():
        host = view(values(dtype))
        tensor = Exporter(host, dlpack_code(dtype), version=version, has_strides=name != "whole")
        assert_same(ck.to_host(ck.to_device(tensor, queue)), host)


def test_numpys_own_exporter_is_read_and_released(queue):
    host = np.arange(12.0).reshape(3, 4)[::-1, 1::2]

    class Wrapper:
        __dlpack__, __dlpack_device__ = staticmethod(host.__dlpack__), staticmethod(host.__dlpack_device__)

    references = sys.getrefcount(host)
    assert_same(ck.to_host(ck.to_device(Wrapper(), queue)), host)
    assert sys.getrefcount(host) == references


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"code": 2, "device": 2}, "on the CPU: .*device"),
        ({"code": 5}, "the dtype of array is 'complex64'"),
        ({"code": 11}, "DLPack.*dtype"),
        ({"code": 10}, "DLPack.*dtype"),
        ({"code": 2, "lanes": 2}, "DLPack.*lanes"),
        ({"code": 2, "version": 2}, "DLPack.*version"),
    ],
)
def test_a_dlpack_tensor_that_cannot_go_is_named(queue, options, message):
    with pytest.raises(ck.InvalidProblemError, match=message):
        ck.to_device(Exporter(np.ones(4), **options), queue)
