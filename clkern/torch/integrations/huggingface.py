"""Patches for Transformers 5 and safetensors. Neither changes what happens on another device."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from types import SimpleNamespace
from typing import Any

import safetensors.torch
import torch

from clkern.torch.compat.private_api import NAME, is_ours


def _without_hub_kernels(to: Callable[..., Any]) -> Callable[..., Any]:
    """Transformers 5 may load a model with kernels from its hub, and `train` then refuses an unknown device."""

    @wraps(to)
    def move(module: Any, *args: Any, **kwargs: Any) -> Any:
        if any(map(is_ours, (*args[:1], kwargs.get("device")))):
            for model in module.modules():
                if hasattr(type(model), "set_use_kernels") and model.use_kernels:
                    model.set_use_kernels(False)
        return to(module, *args, **kwargs)

    return move


def _loading_through_the_cpu(safe_open: Callable[..., Any]) -> Callable[..., Any]:
    """safetensors refuses an unknown device, and peft asks it to load adapters onto the current accelerator."""

    @contextmanager
    def moving(*args: Any, **kwargs: Any) -> Iterator[Any]:
        with safe_open(*args, **{**kwargs, "device": "cpu"}) as file:
            yield SimpleNamespace(
                keys=file.keys,
                offset_keys=file.keys,
                get_tensor=lambda name: file.get_tensor(name).to(NAME),
                get_tensors=lambda: {name: file.get_tensor(name).to(NAME) for name in file.keys()},  # noqa: SIM118
            )

    def open_file(*args: Any, **kwargs: Any) -> Any:
        device = kwargs.get("device")
        is_cuda_index = isinstance(device, int)  # as safetensors reads it
        return (moving if is_ours(device) and not is_cuda_index else safe_open)(*args, **kwargs)

    return open_file


def install() -> None:
    vars(safetensors.torch)["safe_open"] = _loading_through_the_cpu(safetensors.safe_open)
    torch.nn.Module.to = _without_hub_kernels(torch.nn.Module.to)
