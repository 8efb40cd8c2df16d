"""A pipeline of Transformers that is given no device would move a model from ours to the CPU."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from clkern.torch.compat.private_api import is_ours
from clkern.torch.integrations import around


@around(sys.modules["transformers.pipelines.base"].Pipeline, "__init__")
def _where_the_model_is(start: Callable[..., None], pipeline: Any, *args: Any, **kwargs: Any) -> None:
    model: Any = args[0] if args else kwargs.get("model")
    if kwargs.get("device") is None and is_ours(getattr(model, "device", None)) and not hasattr(model, "hf_device_map"):
        kwargs["device"] = model.device
    start(pipeline, *args, **kwargs)
