"""How Transformers puts a model on the device: where its layers go, and which kernels they use."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from transformers import modeling_utils

from clkern.torch.compat.private_api import is_ours
from clkern.torch.integrations import around

_USED_SHARE = 0.9  # of free memory, as Transformers takes; the rest is for activations


@around(modeling_utils, "_get_device_map")
def _one_device_first(infer: Callable[..., Any], model: Any, device_map: Any, max_memory: Any, *args: Any) -> Any:
    """A machine's devices are seldom alike, so "auto" fills the current one and offloads the rest."""
    if device_map == "auto" and max_memory is None and torch.opencl.is_available():
        import psutil  # It comes with Accelerate, which a device map needs.

        free = {torch.opencl.current_device(): torch.opencl.mem_get_info()[0], "cpu": psutil.virtual_memory().available}
        max_memory = {device: int(_USED_SHARE * size) for device, size in free.items()}
    return infer(model, device_map, max_memory, *args)


@around(modeling_utils, "caching_allocator_warmup")
def _without_the_device(warm_up: Callable[..., None], model: Any, devices: dict[str, Any], *args: Any) -> None:
    """It asks for one buffer as large as the model, which OpenCL may refuse, and which the pool could not divide."""
    warm_up(model, {name: device for name, device in devices.items() if not is_ours(device)}, *args)


@around(modeling_utils.PreTrainedModel, "set_use_kernels")
def _only_on_other_devices(
    set_use: Callable[..., Any], model: Any, use_kernels: bool, *args: Any, **kwargs: Any
) -> Any:
    """The kernels from its hub refuse an unknown device. The map, passed last, says where offloaded weights run."""
    device_map = kwargs.get("device_map", args[2] if len(args) > 2 else None) or {}
    devices = {*device_map.values(), *(tensor.device for tensor in model.parameters())}
    return set_use(model, use_kernels and not any(map(is_ours, devices)), *args, **kwargs)


@around(nn.Module, "to")
def _dropped_before_a_move(to: Callable[..., Any], module: nn.Module, *args: Any, **kwargs: Any) -> Any:
    if any(map(is_ours, (*args[:1], kwargs.get("device")))):
        for model in module.modules():
            if isinstance(model, modeling_utils.PreTrainedModel) and model.use_kernels:
                model.set_use_kernels(False)
    return to(module, *args, **kwargs)
