"""`torch.Event`, and the C++ functions behind `torch.accelerator`, which crash or do nothing for a Python device.

PyTorch's public functions stay, and refuse a device of another type before they call these.
"""

from __future__ import annotations

from typing import Any

import torch

from clkern.torch.compat.private_api import NAME, is_ours, untraced
from clkern.torch.runtime import device as opencl
from clkern.torch.runtime.pools import index_of

_Event: Any = torch.Event
_AHEAD_OF_PYTORCHS = 19  # among the deserializers of `torch.load`


class _AnyEvent(type(_Event)):  # type: ignore[misc]
    """PyTorch's own events go on counting as `torch.Event`s, though not as a user's subclass."""

    def __instancecheck__(cls, instance: object) -> bool:
        return cls.__subclasscheck__(type(instance))

    def __subclasscheck__(cls, kind: type) -> bool:
        return type.__subclasscheck__(_Event if cls is Event else cls, kind)


class Event(_Event, metaclass=_AnyEvent):
    """`torch.Event`. For this device it is a `torch.opencl.Event`."""

    __module__ = "torch"

    def __new__(cls, device: Any = None, **options: bool) -> Any:
        if cls is Event and (device is None or is_ours(device)):
            return opencl.Event(**options)
        return _Event.__new__(_Event if cls is Event else cls, device, **options)


def _exchange_device(index: int) -> int:
    outer = opencl.current_device()
    opencl.set_device(index)
    return outer


def _reset_accumulated_stats(index: int) -> None:
    index_of(index)  # None are kept, but an absent device is an error.


def _restore(storage: torch.UntypedStorage, location: str) -> torch.UntypedStorage | None:
    """PyTorch's own would count the devices first, which probes them all."""
    if location.partition(":")[0] != NAME:
        return None
    try:
        return storage.to(device=torch.device(NAME, index_of(location)))
    except RuntimeError as error:
        if not opencl.is_available() or (torch.device(location).index or 0) >= opencl.device_count():
            raise RuntimeError(f"{error}. Give torch.load a map_location, such as 'cpu'") from None
        raise


FUNCTIONS: dict[str, Any] = {
    "emptyCache": opencl.empty_cache,
    "emptyHostCache": lambda: None,  # no host memory is cached
    "exchangeDevice": _exchange_device,
    "getDeviceIndex": opencl.current_device,
    "getDeviceStats": opencl.memory_stats,
    "getMemoryInfo": opencl.mem_get_info,
    "getStream": opencl.current_stream,
    "isAllocatorInitialized": opencl.is_available,
    "maybeExchangeDevice": _exchange_device,
    "resetAccumulatedStats": _reset_accumulated_stats,
    "resetPeakStats": opencl.reset_peak_memory_stats,
    "setDeviceIndex": opencl.set_device,
    "setStream": opencl.set_stream,
    "synchronizeDevice": opencl.synchronize,
}


def install() -> None:
    for name, function in FUNCTIONS.items():
        setattr(torch._C, f"_accelerator_{name}", untraced(function))
    torch.Event = Event
    torch.serialization.register_package(_AHEAD_OF_PYTORCHS, lambda storage: None, _restore)
