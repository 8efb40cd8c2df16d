"""The PyTorch device "opencl". Importing this package registers it."""

import sys
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from clkern.torch.compat import versions  # isort: skip  # noqa: F401  # first, since it refuses an unsuitable PyTorch
import torch

from clkern.torch import compiler, integrations
from clkern.torch.aten import autocast, composites, dispatch, optimizers, recurrent
from clkern.torch.aten.fallback import fallbacks
from clkern.torch.compat import accelerator, autograd, patches, private_api
from clkern.torch.quantization import layers, packed
from clkern.torch.quantization.quantize import quantize
from clkern.torch.runtime import device, host_state
from clkern.torch.runtime.memory import as_array, as_tensor

if TYPE_CHECKING:
    from clkern.torch.integrations.quantizer import QuantizationConfig as QuantizationConfig

__all__ = ["as_array", "as_tensor", "fallbacks", "quantize"]

private_api.register_device(device, autograd.Guard())
dispatch.register()
composites.register()
recurrent.register()
packed.register()
autocast.register()
layers.install()
optimizers.install()
host_state.install()
patches.install()
accelerator.install()
integrations.install()
if torch.distributed.is_available():
    from clkern.torch.compat import distributed

    distributed.install()
private_api.register_backend("clkern", compiler.backend)

# A model that version 0.1 pickled whole names its classes by these paths.
sys.modules.update({f"{__name__}.layers": layers, f"{__name__}.packed": packed, f"{__name__}.patches": patches})


def __getattr__(name: str) -> Any:
    """`QuantizationConfig` is a class of Transformers, which takes seconds to import and may be absent."""
    if name != "QuantizationConfig":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if not find_spec("transformers"):
        raise ImportError("QuantizationConfig needs the extra `transformers`: pip install 'clkern[transformers]'")
    return import_module("clkern.torch.integrations.quantizer").QuantizationConfig
