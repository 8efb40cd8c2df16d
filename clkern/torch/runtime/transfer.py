"""Copies between tensors of the host and of the device. They wait for the device."""

from __future__ import annotations

import ctypes
from typing import Any

import torch

from clkern.torch.compat.private_api import is_dense
from clkern.torch.core import read, write
from clkern.torch.runtime.memory import Layout, locate, new_tensor, span
from clkern.torch.runtime.pools import pool

_SMALL_BYTES = 1 << 16


def download(tensor: torch.Tensor) -> torch.Tensor:
    """A CPU copy with the same strides."""
    host = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="cpu")
    _move(host, tensor, to_host=True)
    return host


def upload(host: torch.Tensor, device: Any = None) -> torch.Tensor:
    """A copy on the device with the same strides."""
    tensor = new_tensor(Layout.of(host), device)
    _move(host.resolve_conj().resolve_neg(), tensor, to_host=False)
    return tensor


def copy_to_host(host: torch.Tensor, tensor: torch.Tensor) -> None:
    if _is_same_run(host, tensor):
        _move(host, tensor, to_host=True)
    else:
        host.copy_(download_elements(tensor))


def copy_to_device(tensor: torch.Tensor, host: torch.Tensor) -> None:
    if not _is_same_run(host, tensor):
        if not is_dense(tensor):
            tensor.copy_(upload(host.to(tensor.dtype).contiguous(), tensor.device))
            return
        host = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="cpu").copy_(host)
    _move(host, tensor, to_host=False)


def copy_between_devices(target: torch.Tensor, source: torch.Tensor) -> None:
    """Through the host, since each device has a context of its own, and perhaps another driver."""
    copy_to_device(target, download_elements(source))


def download_elements(tensor: torch.Tensor) -> torch.Tensor:
    """A CPU copy. A view that skips much of its span, as a column does, comes without the gaps."""
    is_sparse = span(tensor) > 2 * tensor.nbytes + _SMALL_BYTES
    return download(tensor.contiguous() if is_sparse else tensor)


def _is_same_run(host: torch.Tensor, tensor: torch.Tensor) -> bool:
    same = (host.dtype, host.shape, host.stride()) == (tensor.dtype, tensor.shape, tensor.stride())
    return same and is_dense(host) and not (host.is_neg() or host.is_conj()) and host.data_ptr() != 0


def _move(host: torch.Tensor, tensor: torch.Tensor, to_host: bool) -> None:
    if not (nbytes := span(tensor)):
        return
    (allocation, offset), queue = locate(tensor), pool(tensor.get_device()).queue
    raw: Any = (ctypes.c_byte * nbytes).from_address(host.data_ptr())  # `numpy()` would forbid resizing it later
    if to_host:
        read(queue, raw, allocation.buffer, offset, allocation.events or ())
    else:
        write(queue, allocation.buffer, offset, raw, allocation.events or ())
