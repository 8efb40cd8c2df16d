"""The PyTorch device "opencl". Importing this package registers it."""

from clkern.torch import private_api  # isort: skip  # first, since it refuses a missing or other PyTorch
from clkern.torch import autocast, composites, device, dispatch, optimizers, patches
from clkern.torch.fallback import fallbacks
from clkern.torch.memory import as_array, as_tensor

__all__ = ["as_array", "as_tensor", "fallbacks"]

private_api.register_device(device)
dispatch.register()
composites.register()
autocast.register()
optimizers.install()
patches.install()
