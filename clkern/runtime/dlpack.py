"""Reads a CPU tensor through DLPack, in the types that NumPy's own reader refuses too."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clkern.dtypes import BFLOAT16, E4M3, E5M2
from clkern.errors import InvalidProblemError

# From dlpack.h: DLDeviceType, and DLDataTypeCode.
_HOST_DEVICES = (1, 3, 11)  # the CPU, and memory that CUDA or ROCm has pinned
_UNSIGNED = 1
_BEYOND_NUMPY = {4: BFLOAT16, 10: E4M3, 12: E5M2}

_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Header(ctypes.Structure):
    """A DLManagedTensor, as far as its type's code."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
    )


class _Exported:
    def __init__(self, capsule: object) -> None:
        self._capsule = capsule

    def __dlpack__(self, **_: object) -> object:
        return self._capsule


def from_dlpack(tensor: Any) -> NDArray[Any]:
    """A NumPy view of `tensor`. A type that NumPy lacks crosses over as unsigned integers of its size."""
    if (device := tensor.__dlpack_device__())[0] not in _HOST_DEVICES:
        raise InvalidProblemError(f"array is on the DLPack device {device}; expected a tensor on the CPU")
    try:
        capsule = tensor.__dlpack__()
    except BufferError as error:
        raise InvalidProblemError(f"array cannot be read through DLPack: {error}") from None
    header = _Header.from_address(_capsule_pointer(capsule, b"dltensor"))
    if scalar := _BEYOND_NUMPY.get(header.type_code):
        header.type_code = _UNSIGNED
    try:
        view: NDArray[Any] = np.from_dlpack(_Exported(capsule))  # type: ignore[arg-type, unused-ignore]
    except (BufferError, RuntimeError) as error:
        raise InvalidProblemError(f"array has a type that clkern lacks: {error}") from None
    return view.view(scalar.dtype) if scalar else view
