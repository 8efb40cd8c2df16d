"""Replaces the parts of PyTorch that crash or fail on a device that is written in Python.

Such a device has no allocator, generator or streams in C++. Each replacement leaves the other devices as they were.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch

from clkern.torch.compat.private_api import NAME, aten, is_ours, library, unwinding
from clkern.torch.runtime import device as opencl
from clkern.torch.runtime.memory import new_storage, pool, resize_storage

_Storage = torch._C.StorageBase
_Generator: Any = torch.Generator


def _new_storage(cls: type, *args: Any, **kwargs: Any) -> Any:
    if not is_ours(kwargs.get("device")):
        return _Storage.__new__(cls, *args, **kwargs)
    opencl.set_device(kwargs.pop("device"))
    if args and not isinstance(args[0], int):
        return torch.tensor(list(args[0]), dtype=torch.uint8, device=NAME).untyped_storage()
    nbytes = _Storage.__new__(cls, *args, device="meta", **kwargs).nbytes()
    return new_storage(pool().allocate(nbytes), nbytes)


def _empty_storage(storage: Any) -> Any:
    return new_storage(None, 0) if is_ours(storage.device) else _Storage.new(storage)


def _resize_storage(storage: Any, nbytes: int) -> Any:
    if not is_ours(storage.device):
        return _Storage.resize_(storage, nbytes)
    resize_storage(storage, nbytes)
    return storage


def _swap_bytes(storage: Any, width: int) -> None:
    if is_ours(storage.device):
        host = storage.cpu()
        host._byteswap(width)
        storage.copy_(host)
    else:
        _Storage._byteswap(storage, width)


class _AnyGenerator(type(_Generator)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, _Generator)


class Generator(_Generator, metaclass=_AnyGenerator):
    """`torch.Generator`. One for the device is a CPU generator that gives each draw its seed."""

    def __new__(cls, device: Any = "cpu") -> Any:
        if not is_ours(device):
            return _Generator(device)
        opencl.set_device(device)
        return super().__new__(cls)

    def __reduce__(self) -> Any:
        return Generator, (NAME,), super().__reduce__()[2]

    @property
    def device(self) -> torch.device:
        return torch.device(NAME, 0)


def _raising_from_hooks(function: Callable[..., Any]) -> Callable[..., Any]:
    """Raises the exception that the device's guard has had to take from a hook."""

    @wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except SystemError:
            if (error := vars(unwinding).pop("error", None)) is None:
                raise
        raise error

    return run


class _Engine:
    """Runs a backward pass on the calling thread, where a hook's exception and a `capture` block are."""

    def __init__(self, engine: Any) -> None:
        self._engine = engine

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)

    @_raising_from_hooks
    def run_backward(self, *args: Any, **kwargs: Any) -> Any:
        threaded = torch.autograd.is_multithreading_enabled() and not pool.cache_info().currsize
        with torch.autograd.set_multithreading_enabled(threaded):
            return self._engine.run_backward(*args, **kwargs)


def _can_swap_data(tensor: torch.Tensor, other: torch.Tensor) -> bool:
    """`Module.to` keeps a parameter, and so the ties between weights, only where this holds."""
    return all(t.layout == torch.strided and not t.is_meta and not t.is_quantized for t in (tensor, other))


def install() -> None:
    storage = torch.UntypedStorage
    storage.__new__ = staticmethod(_new_storage)
    storage.new, storage.resize_, storage._byteswap = _empty_storage, _resize_storage, _swap_bytes
    torch.Generator = Generator
    torch.autograd.Variable._execution_engine = _Engine(torch.autograd.Variable._execution_engine)
    for key in ("AutogradPrivateUse1", "PrivateUse1"):
        library.impl(aten._has_compatible_shallow_copy_type.default, _can_swap_data, key)
    for name in ("synchronize", "empty_cache", "memory_allocated", "memory_reserved", "max_memory_allocated"):
        setattr(torch.accelerator, name, getattr(opencl, name))
    torch.accelerator.reset_peak_memory_stats = opencl.reset_peak_memory_stats
