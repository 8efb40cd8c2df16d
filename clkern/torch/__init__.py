"""The PyTorch device "opencl". Importing this package registers it."""

import sys

from clkern.torch.compat import versions  # isort: skip  # noqa: F401  # first, since it refuses an unsuitable PyTorch
import torch

from clkern.torch import compiler
from clkern.torch.aten import autocast, composites, dispatch, optimizers, recurrent
from clkern.torch.aten.fallback import fallbacks
from clkern.torch.compat import accelerator, autograd, patches, private_api
from clkern.torch.integrations import huggingface
from clkern.torch.quantization import layers, packed
from clkern.torch.quantization.quantize import quantize
from clkern.torch.runtime import device, host_state
from clkern.torch.runtime.memory import as_array, as_tensor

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
huggingface.install()
if torch.distributed.is_available():
    from clkern.torch.compat import distributed

    distributed.install()
private_api.register_backend("clkern", compiler.backend)

# A model that version 0.1 pickled whole names its classes by these paths.
sys.modules.update({f"{__name__}.layers": layers, f"{__name__}.packed": packed, f"{__name__}.patches": patches})
