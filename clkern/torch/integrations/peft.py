"""A merge leaves a packed layer holding floats. This gives the layer its codes back when its adapters are unmerged."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from clkern.torch.integrations import around
from clkern.torch.quantization import packed
from clkern.torch.quantization.layers import QuantizedLinear

_LoraLinear = sys.modules["peft.tuners.lora.layer"].Linear
_KEPT = "clkern_unmerged"  # an attribute of the adapter's layer, so `merge_and_unload` frees the codes with it


@around(_LoraLinear, "merge")
def _keep_codes(merge: Callable[..., None], layer: Any, *args: Any, **kwargs: Any) -> None:
    base = layer.get_base_layer()
    is_first = type(base) is QuantizedLinear and packed.is_rounded(base.layout)
    codes = (base.data, base.layout) if is_first else None
    merge(layer, *args, **kwargs)
    if codes and layer.merged:
        setattr(layer, _KEPT, codes)


@around(_LoraLinear, "unmerge")
def _restore_codes(unmerge: Callable[..., None], layer: Any) -> None:
    unmerge(layer)
    if codes := vars(layer).pop(_KEPT, None):
        base = layer.get_base_layer()
        base.replace_data(*codes)
        base.to(base.data.device)  # The model may have moved to a device of another order while it was merged.
