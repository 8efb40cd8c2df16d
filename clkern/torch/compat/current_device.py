"""Lets a bare "opencl" mean the current device where PyTorch's C++ decides, whose guard always gives the index 0.

This slows every `to` by some microseconds, so it is installed only once a second device is opened.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial, wraps
from typing import Any

import torch

from clkern.torch.compat.private_api import NAME, aten, composite_kernel, library, untraced

_is_first = threading.Lock()  # It is never released.


def install(current_index: Callable[[], int], using: Callable[[Any], AbstractContextManager[None]]) -> None:
    def resolved(value: Any) -> Any:
        is_bare = isinstance(value, torch.device) and value.type == NAME and value.index is None
        return torch.device(NAME, current_index()) if is_bare else value

    @untraced
    def to(pytorchs: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return pytorchs(*map(resolved, args), **{name: resolved(value) for name, value in kwargs.items()})

    def on_own_device(method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)
        def run(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
            with using(tensor.device if tensor.device.type == NAME else None):
                return method(tensor, *args, **kwargs)

        return untraced(run)

    if _is_first.acquire(blocking=False):
        for op in (aten.to.device, aten.to.dtype_layout):
            for key in ("CPU", "AutogradCPU", "PrivateUse1", "AutogradPrivateUse1"):
                library.impl(op, partial(to, composite_kernel(op)), key)
        for name in ("new", "new_tensor"):  # these two pass on only the type of their tensor's device
            setattr(torch.Tensor, name, on_own_device(getattr(torch.Tensor, name)))
