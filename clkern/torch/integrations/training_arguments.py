"""Transformers' `TrainingArguments` knows a fixed list of devices, while Accelerate, beneath it, has chosen ours."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import torch

from clkern.torch.compat.private_api import NAME
from clkern.torch.integrations import around

_library = sys.modules["transformers.training_args"]


@around(_library.TrainingArguments._setup_devices, "func")
def _as_accelerate_chose(set_up: Callable[..., torch.device], arguments: Any) -> torch.device:
    device, chosen = set_up(arguments), getattr(arguments.distributed_state, "device", None)
    if arguments.use_cpu or chosen is None or chosen.type != NAME:
        return device
    arguments._n_gpu = 1
    return torch.device(NAME, torch.opencl.current_device() if chosen.index is None else chosen.index)


@around(_library, "is_torch_bf16_gpu_available")
def _or_on_the_device(is_available: Callable[[], bool]) -> bool:
    return is_available() or torch.opencl.is_available()
