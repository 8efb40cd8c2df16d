"""Reads a CPU tensor through DLPack, also in the types that NumPy's own reader refuses."""

from __future__ import annotations

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clkern.dtypes import ALL_TYPES
from clkern.errors import InvalidProblemError

# The numbers and structures are those of dlpack.h.
_MAJOR_VERSION = 1
_HOST_DEVICES = (1, 3, 11)  # the CPU, and memory that CUDA or ROCm has pinned
_TYPE_NAMES = {0: "int{}", 1: "uint{}", 2: "float{}", 4: "bfloat{}", 5: "complex{}", 6: "bool"}
_TYPE_NAMES |= {10: "float8_e4m3fn", 12: "float8_e5m2"}
_DTYPES = {(scalar.dtype.name, 8 * scalar.size): scalar.dtype for scalar in ALL_TYPES}

_capsule_is = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),  # in elements; null means C order
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


def from_dlpack(array: Any) -> NDArray[Any]:
    """A read-only NumPy view of `array`. It holds the capsule, whose own destructor releases the tensor."""
    capsule = _exported(array)
    tensor = _tensor_in(capsule)
    dtype, shape = _dtype_of(tensor), tuple(tensor.shape[: tensor.ndim])
    if 0 in shape:
        return np.empty(shape, dtype)
    interface = {
        "version": 3,
        "data": (tensor.data + tensor.byte_offset, True),
        "typestr": f"u{dtype.itemsize}",
        "shape": shape,
        "strides": tuple(step * dtype.itemsize for step in tensor.strides[: tensor.ndim]) if tensor.strides else None,
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, capsule=capsule)).view(dtype)


def _exported(array: Any) -> object:
    if hasattr(array, "resolve_neg"):  # PyTorch keeps a view's sign in a flag, which DLPack loses
        array = array.resolve_neg()
    try:
        if (device := array.__dlpack_device__())[0] not in _HOST_DEVICES:
            raise BufferError(f"it is on the device {device}; expected a tensor on the CPU")
        try:
            return array.__dlpack__(max_version=(_MAJOR_VERSION, 0))
        except TypeError:  # an exporter from before DLPack had versions
            return array.__dlpack__()
    except (BufferError, RuntimeError, ValueError) as error:
        raise InvalidProblemError(f"array cannot be read through DLPack: {error}") from None


def _tensor_in(capsule: object) -> _Tensor:
    if _capsule_is(capsule, b"dltensor"):
        return _Tensor.from_address(_capsule_pointer(capsule, b"dltensor"))
    if not _capsule_is(capsule, b"dltensor_versioned"):
        raise InvalidProblemError(f"array.__dlpack__() gave {capsule!r}; expected an unused DLPack capsule")
    managed = _Versioned.from_address(_capsule_pointer(capsule, b"dltensor_versioned"))
    if managed.major != _MAJOR_VERSION:
        raise InvalidProblemError(f"array speaks DLPack {managed.major}; expected version {_MAJOR_VERSION}")
    tensor: _Tensor = managed.tensor
    return tensor


def _dtype_of(tensor: _Tensor) -> np.dtype[Any]:
    name = _TYPE_NAMES.get(tensor.code, f"DLPack's type {tensor.code}").format(tensor.bits)
    if tensor.lanes != 1 or (name, tensor.bits) not in _DTYPES:
        lanes = f" in {tensor.lanes} lanes" if tensor.lanes != 1 else ""
        raise InvalidProblemError(
            f"the dtype of array is {name}{lanes}; expected one of {', '.join(map(str, ALL_TYPES))}"
        )
    return _DTYPES[name, tensor.bits]
