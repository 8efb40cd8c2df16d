"""How a kernel reports a bad value, such as an index out of range, that only the device can see."""

from __future__ import annotations

from clkern.dtypes import UINT32
from clkern.kernels.launch import Pointer
from clkern.layout import Tensor

FAULT = "fault: "  # starts the name of a flag's tensor; the cause follows


def fault_flag(name: str, cause: str) -> Pointer:
    """A parameter through which a kernel reports `cause`, by `*name = 1`. The next wait on its queue raises it.

    `cause` is a fixed sentence: one plan serves many sizes, so it must name none.
    """
    return Pointer(name, Tensor.contiguous(FAULT + cause, UINT32, ()), writes=True)
