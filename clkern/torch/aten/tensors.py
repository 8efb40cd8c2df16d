"""The operators that make, view, resize and copy tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import torch
from torch.nn.parameter import is_lazy

from clkern.torch.aten import fallback
from clkern.torch.compat.private_api import NAME, Op, aten, cpu_kernel, without_sign_bits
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
_MAX_LAYOUTS = 4096
_pytorchs_clone, _pytorchs_to_copy = cpu_kernel(aten.clone.default), cpu_kernel(aten._to_copy.default)


def kernels(lowered: dict[Op, Kernel]) -> dict[Op, Kernel]:
    """`lowered` has the kernels that copy within one device, in the types that it computes."""
    copy_on_device = lowered[aten.copy_.default]

    def clone(tensor: torch.Tensor, **options: Any) -> torch.Tensor:
        return (lowered[aten.clone.default] if _is_plain(tensor) else _pytorchs_clone)(tensor, **options)

    def to_copy(tensor: torch.Tensor, *, non_blocking: bool = False, **options: Any) -> torch.Tensor:
        """Drops `non_blocking`, which would ask for pinned memory. A lazy module's parameter hides its own shape."""
        tensor = tensor.data if is_lazy(tensor) else tensor
        device, dtype = options.get("device"), options.get("dtype") or tensor.dtype
        if device is not None and device.type == NAME:
            options["device"] = device = torch.device(NAME, index_of(device))
        stays = device in (None, tensor.device) and options.get("layout") in (None, torch.strided)
        if stays and _is_plain(tensor) and is_computed(dtype, tensor.device) and not options.get("pin_memory"):
            return lowered[aten._to_copy.default](tensor, dtype=dtype, memory_format=options.get("memory_format"))
        return _pytorchs_to_copy(tensor, **options)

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
            copy_between_devices(target, source)
        return target

    return {
        **{op: cpu_kernel(op) for op in _METADATA_ONLY},
        aten.copy_.default: copy_,
        aten.clone.default: clone,
        aten._to_copy.default: to_copy,
        aten._local_scalar_dense.default: _item,
        aten._assert_async.default: lambda tensor: aten._assert_async.default(download(tensor)),
        aten._assert_async.msg: lambda tensor, message: aten._assert_async.msg(download(tensor), message),
        aten._efficientzerotensor.default: torch.zeros,
        aten.empty.memory_format: _allocating(torch.empty),
        aten.empty_strided.default: _allocating(torch.empty_strided),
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


def _is_plain(tensor: torch.Tensor) -> bool:
    """Whether a lowering can copy it. PyTorch's own kernels make an empty tensor, and then call `copy_`."""
    return not tensor.is_cpu and is_computed(tensor.dtype, tensor.device) and not tensor.is_neg()


@lru_cache(_MAX_LAYOUTS)
def _layout_from(factory: Kernel, *sizes: tuple[int, ...], **options: Any) -> Layout:
    """Asking the meta device takes longer than making the tensor does."""
    meta = factory(*sizes, device="meta", **options)
    return Layout(meta.dtype, tuple(meta.shape), meta.stride(), meta.untyped_storage().nbytes())


def _allocating(factory: Kernel) -> Kernel:
    def kernel(*sizes: Sequence[int], device: Any = None, pin_memory: bool | None = None, **options: Any) -> Any:
        if pin_memory:
            raise RuntimeError("Only dense CPU tensors can be pinned")
        options["dtype"] = options.get("dtype") or torch.get_default_dtype()
        return new_tensor(_layout_from(factory, *map(tuple, sizes), **options), device)

    return kernel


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
