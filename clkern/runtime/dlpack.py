"""Reads a CPU tensor through `np.from_dlpack`. That refuses bfloat16 and fp8, so they pass as unsigned integers."""

from __future__ import annotations

import ctypes
import struct
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clkern.dtypes import BFLOAT16, E4M3, E5M2
from clkern.errors import InvalidProblemError

# From dlpack.h: the code and bits of each type, and where they lie in each kind of capsule.
_UNSIGNED = 1
_BEYOND_NUMPY = {(4, 16): BFLOAT16, (10, 8): E4M3, (12, 8): E5M2}
_TYPE_OFFSETS = {b"dltensor": struct.calcsize("P3i"), b"dltensor_versioned": struct.calcsize("2I2PQP3i")}

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def from_dlpack(array: Any) -> NDArray[Any]:
    """A NumPy view of `array`."""
    if hasattr(array, "resolve_neg"):  # PyTorch keeps a view's sign in a flag, which DLPack loses
        array = array.resolve_neg()
    relabelled = []

    def export(**options: Any) -> object:
        capsule = array.__dlpack__(**options)
        name = _capsule_name(capsule)
        label = (ctypes.c_uint8 * 2).from_address(_capsule_pointer(capsule, name) + _TYPE_OFFSETS[name])
        if scalar := _BEYOND_NUMPY.get((label[0], label[1])):
            relabelled.append((label, label[0], scalar.dtype))
            label[0] = _UNSIGNED
        return capsule

    try:
        host = np.from_dlpack(SimpleNamespace(__dlpack__=export))
    except (BufferError, RuntimeError, ValueError, KeyError) as error:
        raise InvalidProblemError(f"array cannot be read through DLPack as a tensor on the CPU: {error}") from None
    for label, code, dtype in relabelled:
        label[0], host = code, host.view(dtype)  # the label is the exporter's memory, which `host` keeps alive
    return host
