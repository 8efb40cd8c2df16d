"""Replaces the parts of PyTorch that crash or fail on a device that is written in Python.

Such a device has no allocator, generator or streams in C++. Each replacement leaves the other devices as they were.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import torch

from clkern.torch.aten.schemas import tensors_in
from clkern.torch.compat.autograd import Engine
from clkern.torch.compat.private_api import NAME, aten, is_ours, library
from clkern.torch.compiler import backend
from clkern.torch.runtime.memory import new_storage, resize_storage
from clkern.torch.runtime.pools import index_of

_Storage = torch._C.StorageBase
_Generator: Any = torch.Generator


def _new_storage(cls: type, *args: Any, **kwargs: Any) -> Any:
    """This and the next two would follow a null allocator. `deepcopy`, `pickle` and `torch.load` call them."""
    if not is_ours(kwargs.get("device")):
        return _Storage.__new__(cls, *args, **kwargs)
    device = torch.device(NAME, index_of(kwargs.pop("device")))
    if args and not isinstance(args[0], int):
        return torch.tensor(list(args[0]), dtype=torch.uint8, device=device).untyped_storage()
    nbytes = _Storage.__new__(cls, *args, device="meta", **kwargs).nbytes()
    return new_storage(nbytes, device)


def _empty_storage(storage: Any) -> Any:
    return new_storage(0, storage.device) if is_ours(storage.device) else _Storage.new(storage)


def _resize_storage(storage: Any, nbytes: int) -> Any:
    if not is_ours(storage.device):
        return _Storage.resize_(storage, nbytes)
    resize_storage(storage, nbytes)
    return storage


def _swap_bytes(storage: Any, width: int) -> None:
    """PyTorch's would write to the storage's made-up address."""
    if is_ours(storage.device):
        host = storage.cpu()
        host._byteswap(width)
        storage.copy_(host)
    else:
        _Storage._byteswap(storage, width)


class _AnyGenerator(type(_Generator)):  # type: ignore[misc]
    """PyTorch's own generators go on counting as `torch.Generator`s, though not as a user's subclass."""

    def __instancecheck__(cls, instance: object) -> bool:
        return cls.__subclasscheck__(type(instance))

    def __subclasscheck__(cls, kind: type) -> bool:
        return type.__subclasscheck__(_Generator if cls is Generator else cls, kind)


class Generator(_Generator, metaclass=_AnyGenerator):
    """`torch.Generator`. For this device it is a CPU generator, which gives each draw its seed."""

    __module__ = "torch"  # the name that a pickle stores
    _index: int | None = None  # of its device, if that is one of ours

    def __new__(cls, device: Any = "cpu") -> Any:
        if not is_ours(device):
            return _Generator.__new__(_Generator if cls is Generator else cls, device)
        generator = super().__new__(cls)
        generator._index = index_of(device)
        return generator

    def __reduce__(self) -> Any:
        return (
            super().__reduce__() if self._index is None else (Generator, (str(self.device),), super().__reduce__()[2])
        )

    @property
    def device(self) -> torch.device:
        return super().device if self._index is None else torch.device(NAME, self._index)


def _pin_memory(others: list[str], tensor: torch.Tensor, device: Any = None) -> torch.Tensor:
    """A Python device has no pinned allocator, and needs none. Memory for another accelerator is truly pinned."""
    if device is None and others:
        device = torch.device(others[0])
    if device is None or is_ours(device):
        return tensor.clone()
    return aten._pin_memory.default._op_dk(torch._C.DispatchKey.CompositeExplicitAutograd, tensor, device)


def _can_swap_data(tensor: torch.Tensor, other: torch.Tensor) -> bool:
    """Lets `Module.to` move a parameter in place, as it does for built-in devices, so that tied weights stay tied."""
    return all(t.layout == torch.strided and not t.is_meta and not t.is_quantized for t in (tensor, other))


def _unless_on_device(inductor: Callable[..., Any]) -> Callable[..., Any]:
    """Inductor has no code for the device, so it hands those graphs to clkern's backend, and keeps all others.

    `torch.compiler.set_default_backend` would miss Transformers, Accelerate and Lightning, which name Inductor.
    """

    @wraps(inductor)
    def compile_graph(compiler: Any, module: Any, inputs: Any, **options: Any) -> Any:
        tensors = tensors_in([*inputs, *(node.meta.get("example_value") for node in module.graph.nodes)])
        if any(tensor.device.type == NAME for tensor in tensors):
            return backend(module, inputs)
        return inductor(compiler, module, inputs, **options)

    return compile_graph


def install() -> None:
    storage = torch.UntypedStorage
    storage.__new__ = staticmethod(_new_storage)
    storage.new, storage.resize_, storage._byteswap = _empty_storage, _resize_storage, _swap_bytes
    torch.Generator = Generator
    torch.autograd.Variable._execution_engine = Engine()
    inductor = torch._TorchCompileInductorWrapper
    inductor.__call__ = _unless_on_device(inductor.__call__)
    for key in ("AutogradPrivateUse1", "PrivateUse1"):
        library.impl(aten._has_compatible_shallow_copy_type.default, _can_swap_data, key)
    others = [name for name in ("cuda", "xpu", "mps") if getattr(torch, name).is_available()]
    library.impl(aten._pin_memory.default, partial(_pin_memory, others), "CPU")
    if others:
        warnings.warn(
            f"clkern.torch has made {NAME!r} PyTorch's accelerator, and PyTorch then fails backward passes on "
            f"{' and '.join(others)} with an assert. Train there in a process that does not import clkern.torch",
            stacklevel=3,
        )
