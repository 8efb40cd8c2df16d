"""The device guard, and a backward pass that survives an exception or a Ctrl-C.

C++ asks the Python guard for its device type from `noexcept` functions, so any exception there aborts the process.
There are two sources: a hook's exception that is still pending while C++ unwinds, and a signal handler that raises.
"""

from __future__ import annotations

import signal
import threading
from _signal import getsignal  # type: ignore[import-not-found]  # the public one is many times slower
from _thread import interrupt_main
from collections.abc import Callable, Sequence
from functools import partial
from itertools import repeat
from operator import methodcaller
from types import FrameType
from typing import Any

import torch

from clkern.torch.compat.private_api import NAME, untraced

_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGALRM") if hasattr(signal, name)]
_handlers: list[Any] = []  # theirs, as last seen
# `error` is the pending exception that the guard took away. `on_exit` exists while the thread is inside the guard.
_thread = threading.local()
_NOTHING = type(None)  # a callable that is written in C and does nothing

# `_answer()` pops and calls `on_exit`, then returns the device type. It is a chain of C callables, because Python code
# would at once handle the signal that `on_exit` sends again.
_exits = map(methodcaller("__call__"), map(methodcaller("pop", "on_exit", _NOTHING), map(vars, repeat(_thread))))
_answer = partial(next, map({None: torch._C._autograd.DeviceType.PrivateUse1}.get, _exits))


@untraced
def _enter_guard(guard: Any) -> Callable[[], Any]:
    try:
        threading.get_ident()  # any call of a C function finds out a pending exception
    except SystemError as error:
        _thread.error = error.__cause__
    _thread.__dict__.setdefault("on_exit", _NOTHING)
    if [*map(getsignal, _SIGNALS)] != _handlers:
        _wrap_signal_handlers()
    return _answer


class Guard(torch._C._acc.DeviceGuard):
    # pybind11 runs signal handlers between looking this method up and calling it, so the look-up has to enter.
    type_ = property(_enter_guard)


class _OutsideGuard:
    """A signal handler that waits until C++ has left the guard."""

    def __init__(self, handler: Callable[..., Any]) -> None:
        self.handler = handler

    @untraced
    def __call__(self, number: int, frame: FrameType | None) -> None:
        if hasattr(_thread, "on_exit") or (frame and frame.f_code is _enter_guard.__code__):
            _thread.on_exit = partial(interrupt_main, signal.Signals(number))
        else:
            self.handler(number, frame)


def _wrap_signal_handlers() -> None:
    """Programs change their handlers at any time, and a notebook does before each cell."""
    if threading.current_thread() is threading.main_thread():
        for number in _SIGNALS:
            if callable(handler := getsignal(number)) and not isinstance(handler, _OutsideGuard):
                signal.signal(number, _OutsideGuard(handler))
        _handlers[:] = map(getsignal, _SIGNALS)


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
        if not _reaches_device(tensors):
            return super().run_backward(tensors, *args, **kwargs)
        threaded = torch.autograd.is_multithreading_enabled()
        try:
            torch._C._set_multithreading_enabled(False)
            return super().run_backward(tensors, *args, **kwargs)
        except SystemError:  # C++ reported a failure, but found no exception
            if (error := vars(_thread).pop("error", None)) is None:
                raise
        finally:
            torch._C._set_multithreading_enabled(threaded)
        raise error
