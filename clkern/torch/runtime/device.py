"""The module `torch.opencl`, which answers as `torch.cuda` does."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

import clkern as ck
from clkern.torch.compat.private_api import NAME
from clkern.torch.core import in_flight, launching, refuse_if_recording
from clkern.torch.runtime.memory import pool

# It gives a seed to each draw on the device, and its numbers to a random operator that runs on the CPU.
default_generator = torch.Generator().manual_seed(torch.initial_seed())
_initialized = True  # torch.utils.checkpoint saves the random state only then


def is_available() -> bool:
    try:
        pool()
    except ck.ClkernError:
        return False
    return True


def is_initialized() -> bool:
    return True


def _is_in_bad_fork() -> bool:
    return False  # seeding, which asks this, works in a forked child


def device_count() -> int:
    return 1


def current_device() -> int:
    return 0


def set_device(device: Any) -> None:
    """Refuses any but the one device."""
    if isinstance(device, str):
        device = torch.device(device)
    if getattr(device, "type", NAME) != NAME:
        raise ValueError(f"expected an {NAME} device, but got {device}")
    index = getattr(device, "index", device)
    if index is not None and index > 0:
        raise RuntimeError(f"there is no device {NAME}:{index}; PYOPENCL_CTX chooses which one is {NAME}:0")


def device(device: Any) -> AbstractContextManager[None]:
    set_device(device)
    return nullcontext()


def get_device_name(device: Any = None) -> str:
    return pool().state.target.device.name


def synchronize(device: Any = None) -> None:
    set_device(device)
    ck.synchronize(pool().queue)
    with launching:
        in_flight.release(thoroughly=True)


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.float16, torch.bfloat16]


def is_bf16_supported() -> bool:
    return True


def manual_seed(seed: int) -> None:
    refuse_if_recording("the seed is set inside capture, and no replay would set it; set it before each replay")
    default_generator.manual_seed(int(seed))


manual_seed_all = manual_seed
seed = seed_all = default_generator.seed
initial_seed = default_generator.initial_seed


def get_rng_state(device: Any = None) -> torch.Tensor:
    return default_generator.get_state()


def set_rng_state(new_state: torch.Tensor, device: Any = None) -> None:
    default_generator.set_state(new_state.cpu())


def memory_allocated(device: Any = None) -> int:
    """The bytes that tensors hold."""
    set_device(device)
    with launching:
        in_flight.release(thoroughly=True)
    return pool().memory.active_bytes + sum(pool().unpooled.values())


def memory_reserved(device: Any = None) -> int:
    """The bytes that tensors hold, and the freed memory that is kept for reuse."""
    return pool().memory.managed_bytes + sum(pool().unpooled.values())


def max_memory_allocated(device: Any = None) -> int:
    return pool().peak


def max_memory_reserved(device: Any = None) -> int:
    return pool().peak_reserved


def reset_peak_memory_stats(device: Any = None) -> None:
    pool().peak, pool().peak_reserved = memory_allocated(device), memory_reserved()


def empty_cache() -> None:
    synchronize()
    pool().memory.free_held()
