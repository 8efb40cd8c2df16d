"""The C++ functions behind `torch.accelerator`, which in PyTorch 2.13 crash or do nothing for a Python device.

PyTorch's public functions stay, and refuse a device of another type before they call these.
"""

from __future__ import annotations

from typing import Any

import torch

from clkern.torch.compat.private_api import NAME, untraced
from clkern.torch.runtime import device as opencl


class _Stream(torch.Stream):
    """The device's one queue."""

    def synchronize(self) -> None:
        opencl.synchronize()

    def query(self) -> bool:
        opencl.synchronize()
        return True


def _current_stream(index: int) -> torch.Stream:
    opencl.set_device(index)
    return _Stream(NAME)


def _exchange_device(index: int) -> int:
    opencl.set_device(index)
    return 0


def _memory_stats(index: int) -> dict[str, Any]:
    return {
        "allocated_bytes.all": {"current": opencl.memory_allocated(index), "peak": opencl.max_memory_allocated()},
        "reserved_bytes.all": {"current": opencl.memory_reserved(), "peak": opencl.max_memory_reserved()},
    }


def _memory_info(index: int) -> None:
    raise NotImplementedError("OpenCL does not report a device's free memory; see torch.opencl.memory_reserved()")


def install() -> None:
    functions: dict[str, Any] = {
        "emptyCache": opencl.empty_cache,
        "emptyHostCache": lambda: None,  # no host memory is cached
        "exchangeDevice": _exchange_device,
        "getDeviceStats": _memory_stats,
        "getMemoryInfo": _memory_info,
        "getStream": _current_stream,
        "isAllocatorInitialized": opencl.is_available,
        "resetAccumulatedStats": opencl.set_device,  # none are kept
        "resetPeakStats": opencl.reset_peak_memory_stats,
        "setDeviceIndex": opencl.set_device,
        "synchronizeDevice": opencl.synchronize,
    }
    for name, function in functions.items():
        setattr(torch._C, f"_accelerator_{name}", untraced(function))
