"""The operators that make, view, resize and copy tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn.parameter import is_lazy

from clkern.torch.aten import fallback
from clkern.torch.compat.private_api import NAME, Op, aten, cpu_kernel, is_ours, without_sign_bits
from clkern.torch.runtime.memory import (
    NUMPY_TYPES,
    Layout,
    new_storage,
    new_tensor,
    overlaps_itself,
    resize_storage,
    span,
)
from clkern.torch.runtime.pools import index_of, pool
from clkern.torch.runtime.transfer import copy_between_devices, copy_to_device, copy_to_host, download

Kernel = Callable[..., Any]

_METADATA_ONLY = (
    aten._reshape_alias.default, aten.as_strided.default, aten.is_set_to.default, aten.set_.source_Storage,
    aten.set_.source_Tensor, aten.unfold.default, aten.view.default, aten.view_as_complex.default,
    aten.view_as_real.default,
)  # fmt: skip
_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def kernels(copy_on_device: Kernel) -> dict[Op, Kernel]:
    def copy_(target: torch.Tensor, source: torch.Tensor, non_blocking: bool = False) -> torch.Tensor:
        if target.is_neg() or source.is_neg() or target.is_conj() or source.is_conj():
            _copy_with_signs(target, source)
        elif source.is_cpu:
            copy_to_device(target, source)
        elif target.is_cpu:
            copy_to_host(target, source)
        elif (index := target.get_device()) != source.get_device():
            copy_between_devices(target, source)
        elif is_computed(target.dtype, index) and is_computed(source.dtype, index):
            copy_on_device(target, source)
        elif target.dtype == source.dtype:
            copy_on_device(_as_bits(target), _as_bits(source))
        elif all(is_computed(tensor.dtype.to_real()) for tensor in (target, source)):  # to or from complex numbers
            copy_on_device(target, source)
        else:
            fallback.count(str(aten.copy_.default), why_not_computed([target, source]))
            copy_to_device(target, download(source))
        return target

    return {
        **{op: cpu_kernel(op) for op in _METADATA_ONLY},
        aten.copy_.default: copy_,
        aten._to_copy.default: _to_copy,
        aten._local_scalar_dense.default: _item,
        aten._assert_async.default: lambda tensor: aten._assert_async.default(download(tensor)),
        aten._assert_async.msg: lambda tensor, message: aten._assert_async.msg(download(tensor), message),
        aten._efficientzerotensor.default: torch.zeros,
        aten.empty.memory_format: _empty,
        aten.empty_strided.default: _empty_strided,
        aten.record_stream.default: lambda tensor, stream: None,
        aten.resize_.default: _resize,
        aten.set_.default: lambda tensor: tensor.set_(new_storage(0, tensor.device)),
        aten.set_.source_Storage_storage_offset: _set,
    }


def is_computed(dtype: torch.dtype, device: Any = None) -> bool:
    """Whether the device has arithmetic in this type. It can hold and move any other."""
    if dtype is torch.float64:
        return pool(device).state.target.device.has_float64
    return dtype in NUMPY_TYPES and not (dtype.is_floating_point and dtype.itemsize == 1)


def why_not_computed(tensors: Sequence[torch.Tensor], targets: Sequence[torch.Tensor] = ()) -> str:
    """What keeps any kernel from reading `tensors` and writing `targets`, or "" if nothing does."""
    for tensor in tensors:
        if not (tensor.is_cpu or is_computed(tensor.dtype, tensor.device)):
            return f"the device has no arithmetic in {tensor.dtype}"
    return "it writes to a view whose elements share memory" if any(map(overlaps_itself, targets)) else ""


def _allocated(meta: torch.Tensor, device: Any, pin_memory: bool | None) -> torch.Tensor:
    if pin_memory:
        raise RuntimeError("Only dense CPU tensors can be pinned")
    nbytes = meta.untyped_storage().nbytes()
    return new_tensor(Layout(meta.dtype, meta.shape, meta.stride(), nbytes), device)


def _empty(size: Sequence[int], *, device: Any = None, pin_memory: bool | None = None, **options: Any) -> torch.Tensor:
    return _allocated(torch.empty(size, device="meta", **options), device, pin_memory)


def _empty_strided(
    size: Sequence[int], stride: Sequence[int], *, device: Any = None, pin_memory: bool | None = None, **options: Any
) -> torch.Tensor:
    return _allocated(torch.empty_strided(size, stride, device="meta", **options), device, pin_memory)


def _resize(tensor: torch.Tensor, size: Sequence[int], **options: Any) -> torch.Tensor:
    if tuple(size) != tensor.shape or options:
        _make_room(tensor.untyped_storage(), tensor.storage_offset(), tensor.new_empty(size, device="meta"))
    return cpu_kernel(aten.resize_.default)(tensor, size, **options)


def _set(tensor: torch.Tensor, storage: Any, offset: int, size: Sequence[int], stride: Sequence[int] = ()) -> Any:
    meta = tensor.new_empty_strided(size, stride, device="meta") if stride else tensor.new_empty(size, device="meta")
    if storage.device == tensor.device:
        _make_room(storage, offset, meta)
    return cpu_kernel(aten.set_.source_Storage_storage_offset)(tensor, storage, offset, size, meta.stride())


def _make_room(storage: torch.UntypedStorage, offset: int, meta: torch.Tensor) -> None:
    if meta.numel() and (needed := offset * meta.itemsize + span(meta)) > storage.nbytes():
        resize_storage(storage, needed)


def _item(tensor: torch.Tensor) -> Any:
    return aten._local_scalar_dense.default(download(tensor))


def _to_copy(tensor: torch.Tensor, *, non_blocking: bool = False, **options: Any) -> torch.Tensor:
    """Drops `non_blocking`, which would ask for pinned memory. A lazy module's parameter hides its own shape."""
    if is_ours(options.get("device")):
        options["device"] = torch.device(NAME, index_of(options["device"]))
    return cpu_kernel(aten._to_copy.default)(tensor.data if is_lazy(tensor) else tensor, **options)


def _as_bits(tensor: torch.Tensor) -> torch.Tensor:
    parts = torch.view_as_real(tensor) if tensor.dtype is torch.complex128 else tensor
    return parts.view(_BITS[parts.itemsize])


def _copy_with_signs(target: torch.Tensor, source: torch.Tensor) -> None:
    """Copies with lazily negated or conjugated views. PyTorch resolves them by `copy_` before any other operator."""
    if source.is_cpu:
        source = source.resolve_conj().resolve_neg()
    stored = source if source.is_cpu else without_sign_bits(source)
    negate, conjugate = source.is_neg(), source.is_conj()
    if not target.is_cpu:
        negate, conjugate = negate != target.is_neg(), conjugate != target.is_conj()
        target = without_sign_bits(target)
    if negate:
        stored = stored.neg()
    if conjugate:
        stored = stored.conj_physical()
    if target.is_cpu:
        copy_to_host(target, stored)
    else:
        target.copy_(stored)
