"""The device guard, and a backward pass that survives an exception. Both are for PyTorch 2.13.

C++ asks the Python guard for its device type from destructors, and aborts the process if that call fails. It fails
if a signal handler raises in it, as Ctrl-C's does, or if a hook's exception is still pending when it returns.
"""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from functools import partial
from itertools import repeat
from operator import itemgetter
from threading import local
from typing import Any

import torch

from clkern.torch.compat.private_api import NAME, untraced

_DEVICE_TYPE = torch._C._autograd.DeviceType.PrivateUse1
_Slots = ctypes.c_void_p * 3  # an exception's type, value and traceback
_taken = local()  # `error` is the pending exception that the guard took away


class _DeviceTypes(dict[bytes, Any]):
    """Maps the slots that `PyErr_Fetch` filled to the device type. Only a pending exception runs Python code."""

    @untraced
    def __missing__(self, slots: bytes) -> Any:
        try:
            ctypes.pythonapi.PyErr_Restore(*map(ctypes.c_void_p, _Slots.from_buffer_copy(slots)))
        except BaseException as error:
            _taken.error = error
        return _DEVICE_TYPE


def new_guard() -> Any:
    """Its `type_` is a chain of C callables, since Python runs signal handlers only between bytecodes."""
    slots, fetch = _Slots(), ctypes.pythonapi["PyErr_Fetch"]
    fetch.restype = None
    pointers = (repeat(ctypes.byref(slots, n * ctypes.sizeof(ctypes.c_void_p))) for n in range(3))
    fetched = map(itemgetter(1), zip(map(fetch, *pointers), map(memoryview.tobytes, repeat(memoryview(slots)))))  # noqa: B905
    types = map(_DeviceTypes({bytes(slots): _DEVICE_TYPE}).__getitem__, fetched)
    return type("Guard", (torch._C._acc.DeviceGuard,), {"type_": staticmethod(partial(next, types))})()


def _reaches_device(roots: Sequence[Any]) -> bool:
    """Whether any gradient of a backward pass from these tensors or gradient edges is on the device."""
    if any(isinstance(root, torch.Tensor) and root.device.type == NAME for root in roots):
        return True
    nodes = [root.grad_fn if isinstance(root, torch.Tensor) else root.node for root in roots]
    seen = {None}
    for node in nodes:
        if node not in seen:
            seen.add(node)
            if any(given.device.type == NAME for given in node._input_metadata):
                return True
            nodes += [earlier for earlier, _ in node.next_functions]
    return False


class Engine(torch._C._ImperativeEngine):
    """Runs the device's backward passes on the calling thread, which has the guard's exception and any `capture`."""

    def run_backward(self, tensors: Sequence[Any], *args: Any, **kwargs: Any) -> Any:
        threaded = torch.autograd.is_multithreading_enabled()
        try:
            torch._C._set_multithreading_enabled(threaded and not _reaches_device(tensors))
            return super().run_backward(tensors, *args, **kwargs)
        except SystemError:  # C++ reported a failure, but found no exception
            if (error := vars(_taken).pop("error", None)) is None:
                raise
        finally:
            torch._C._set_multithreading_enabled(threaded)
        raise error
