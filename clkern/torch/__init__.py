"""The PyTorch device "opencl". Importing this package registers it."""

from clkern.torch import private_api  # isort: skip  # first, since it refuses a missing or other PyTorch
from clkern.torch import autocast, compiler, composites, device, dispatch, layers, optimizers, packed, patches
from clkern.torch.fallback import fallbacks
from clkern.torch.memory import as_array, as_tensor
from clkern.torch.quantization import quantize

__all__ = ["as_array", "as_tensor", "fallbacks", "quantize"]

private_api.register_device(device)
dispatch.register()
composites.register()
packed.register()
autocast.register()
layers.install()
optimizers.install()
patches.install()
private_api.register_backend("clkern", compiler.backend)
