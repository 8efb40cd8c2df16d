"""Transformers loads a model with kernels from its hub, which refuse a device that they do not know."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import nn
from transformers import modeling_utils

from clkern.torch.compat.private_api import is_ours
from clkern.torch.integrations import around


@around(modeling_utils.PreTrainedModel, "set_use_kernels")
def _only_on_other_devices(
    set_use: Callable[..., Any], model: Any, use_kernels: bool, *args: Any, **kwargs: Any
) -> Any:
    """`from_pretrained` passes its device map last. It tells where a model runs whose weights are all offloaded."""
    device_map = kwargs.get("device_map", args[2] if len(args) > 2 else None) or {}
    devices = {*device_map.values(), *(tensor.device for tensor in model.parameters())} - {"disk"}
    return set_use(model, use_kernels and not any(map(is_ours, devices)), *args, **kwargs)


@around(nn.Module, "to")
def _dropped_before_a_move(to: Callable[..., Any], module: nn.Module, *args: Any, **kwargs: Any) -> Any:
    if any(map(is_ours, (*args[:1], kwargs.get("device")))):
        for model in module.modules():
            if isinstance(model, modeling_utils.PreTrainedModel) and model.use_kernels:
                model.set_use_kernels(False)
    return to(module, *args, **kwargs)
