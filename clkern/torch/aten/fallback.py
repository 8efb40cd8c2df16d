"""Runs an operator on the CPU. That is also how a bad call gets PyTorch's own error."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from clkern import UnsupportedError
from clkern.torch.aten.schemas import changed, mapped, named, tensors_in, written
from clkern.torch.compat.private_api import NAME, Op
from clkern.torch.core import refuse_if_recording, switch
from clkern.torch.runtime.generators import default_generator
from clkern.torch.runtime.memory import flat_span, overlaps_itself
from clkern.torch.runtime.transfer import copy_to_device, download, download_elements, upload

_counts: Counter[str] = Counter()
_warned: set[str] = set()


class FallbackError(UnsupportedError, RuntimeError):
    """An operator would run on the CPU where that is not allowed."""


def fallbacks() -> Counter[str]:
    """A Counter of the operators that have run on the CPU instead, named as in "aten.linalg_qr.default".

    It may be cleared.
    """
    return _counts


def on_cpu(op: Op, args: Sequence[Any], kwargs: Mapping[str, Any], reason: str = "") -> Any:
    """The warning gives `reason`, or else lists the arguments."""
    arguments = named(op, args, kwargs)
    _refuse_if_recording(str(op), reason := reason or _described(arguments))
    hosts = {id(tensor): _downloaded(op, tensor) for tensor in tensors_in(arguments) if tensor.device.type == NAME}
    host_args, host_kwargs = mapped(lambda tensor: hosts.get(id(tensor), tensor), (args, kwargs))
    if "device" in arguments:
        host_kwargs["device"] = "cpu"
    if arguments.get("generator", False) is None and "generator" not in list(arguments)[: len(args)]:
        host_kwargs["generator"] = default_generator()
    result = op(*host_args, **host_kwargs)
    count(str(op), reason)

    originals = {id(tensor): tensor for tensor in tensors_in(arguments)}
    for tensor in tensors_in([arguments[name] for name in changed(op)]):
        if (host := hosts.get(id(tensor))) is not None:
            originals[id(host)] = tensor
            _write_back(tensor, host)
    return mapped(lambda host: originals[id(host)] if id(host) in originals else _uploaded(host), result)


def _described(arguments: Mapping[str, Any]) -> str:
    shown = mapped(lambda tensor: f"{tensor.dtype}{list(tensor.shape)}", dict(arguments))
    return ", ".join(f"{name}={value}" for name, value in shown.items())


def count(name: str, reason: str) -> None:
    """Notes that the operator `name` runs on the CPU, or raises if none may."""
    _refuse_if_recording(name, reason)
    lack = f"{name} has no {NAME} kernel for these arguments ({reason})"
    if not switch("CLKERN_TORCH_FALLBACK", default=True):
        raise FallbackError(f"{lack}, and CLKERN_TORCH_FALLBACK forbids running it on the CPU")
    _counts[name] += 1
    if name not in _warned:
        _warned.add(name)
        warnings.warn(f"{lack}, so it runs on the CPU", stacklevel=2)


def _refuse_if_recording(name: str, reason: str) -> None:
    lack = f"{name} has no {NAME} kernel for these arguments ({reason})"
    refuse_if_recording(f"{lack}, and a graph cannot record the CPU's work; call it outside capture")


def _downloaded(op: Op, tensor: torch.Tensor) -> torch.Tensor:
    """A write to a view whose elements share memory needs them to share it on the host too."""
    return download(tensor) if written(op) and overlaps_itself(tensor) else download_elements(tensor)


def _write_back(tensor: torch.Tensor, host: torch.Tensor) -> None:
    if tensor.shape != host.shape:
        tensor.resize_(host.shape)
    if overlaps_itself(tensor):  # `host` has the same strides, and what lay between the elements
        tensor, host = flat_span(tensor), flat_span(host)
    copy_to_device(tensor, host)


def _uploaded(host: torch.Tensor) -> torch.Tensor:
    if host.layout != torch.strided or host.is_quantized or host.is_nested:
        raise NotImplementedError(f"the {NAME} device has no sparse, quantized or nested tensors; use .cpu() first")
    return upload(host if host.data_ptr() else torch.zeros(host.shape, dtype=host.dtype, device="cpu"))
