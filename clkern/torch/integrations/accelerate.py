"""Accelerate finds the device by itself. Under `torchrun` it would run each process alone, for lack of a backend."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Any

import torch

from clkern.torch.compat.private_api import NAME
from clkern.torch.integrations import around


@around(sys.modules["accelerate.state"].PartialState, "_prepare_backend")
def _through_gloo(prepare: Callable[..., Any], state: Any, cpu: bool = False, *args: Any, **kwargs: Any) -> Any:
    """The processes work together as those of the CPU do, each on a device of its own while there are enough."""
    rank = int(os.environ.get("LOCAL_RANK", -1))
    if cpu or rank < 0 or (state.device or state.default_device).type != NAME:
        return prepare(state, cpu, *args, **kwargs)
    if state.device is None:
        state.device = torch.device(NAME, rank % torch.opencl.device_count())
    torch.opencl.set_device(state.device)
    return prepare(state, True, *args, **kwargs)
