"""The module `torch.opencl`, which answers as `torch.cuda` does. A `device` of None is the current one."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch

import clkern as ck
from clkern.torch.compat.private_api import NAME
from clkern.torch.core import current_recorder, in_flight, launching, working_devices
from clkern.torch.runtime.generators import get_rng_state as get_rng_state
from clkern.torch.runtime.generators import initial_seed as initial_seed
from clkern.torch.runtime.generators import manual_seed as manual_seed
from clkern.torch.runtime.generators import manual_seed_all as manual_seed_all
from clkern.torch.runtime.generators import seed as seed
from clkern.torch.runtime.generators import seed_all as seed_all
from clkern.torch.runtime.generators import set_rng_state as set_rng_state
from clkern.torch.runtime.pools import current, index_of, pool, pools, using
from clkern.torch.runtime.streams import Event as Event
from clkern.torch.runtime.streams import Stream as Stream

_initialized = True  # torch.utils.checkpoint saves the random state only then


@dataclass(frozen=True)
class DeviceProperties:
    name: str
    total_memory: int
    multi_processor_count: int  # OpenCL's compute units
    vendor: str
    platform_name: str
    driver_version: str
    is_cpu: bool
    has_fp64: bool
    max_work_group_size: int
    local_mem_size: int
    max_allocation: int  # the bytes of the largest tensor


# Devices


def is_available() -> bool:
    try:
        pool(0)
    except ck.ClkernError:
        return False
    return True


def init() -> None:
    pool()


def is_initialized() -> bool:
    return True


def _is_in_bad_fork() -> bool:
    return False  # seeding, which asks this, works in a forked child


def device_count() -> int:
    """It probes every device that a driver lists, once."""
    return len([*working_devices()]) if is_available() else 0


def current_device() -> int:
    return current.index


def set_device(device: Any) -> None:
    """Makes a bare "opencl" mean `device`, on this thread."""
    current.index = index_of(device)


device = using


def device_of(tensor: Any) -> AbstractContextManager[None]:
    return using(tensor.device) if tensor.device.type == NAME else nullcontext()


def get_device_name(device: Any = None) -> str:
    return pool(device).state.target.device.name


def get_device_properties(device: Any = None) -> DeviceProperties:
    target = pool(device).state.target
    facts = target.device
    return DeviceProperties(
        name=facts.name,
        total_memory=target.cl_device.global_mem_size,
        multi_processor_count=facts.compute_units,
        vendor=target.cl_device.vendor.strip(),
        platform_name=facts.platform,
        driver_version=facts.driver,
        is_cpu=facts.is_cpu,
        has_fp64=facts.has_float64,
        max_work_group_size=facts.max_group_size,
        local_mem_size=facts.local_bytes,
        max_allocation=facts.max_allocation,
    )


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.float16, torch.bfloat16]


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """It is stored in 16 bits, and computed in float32."""
    return including_emulation


def get_rng_state_all() -> list[torch.Tensor]:
    return [get_rng_state(index) for index in range(device_count())]


def set_rng_state_all(new_states: Iterable[torch.Tensor]) -> None:
    for index, state in enumerate(new_states):
        set_rng_state(state, index)


# Streams


def current_stream(device: Any = None) -> Stream:
    return Stream(device)


default_stream = current_stream


def set_stream(stream: torch.Stream | None) -> None:
    if stream is not None:
        set_device(stream.device)


def stream(stream: torch.Stream | None) -> AbstractContextManager[None]:
    return nullcontext() if stream is None else using(stream.device)


def is_current_stream_capturing() -> bool:
    return current_recorder() is not None and Stream().is_capturing()


def synchronize(device: Any = None) -> None:
    Stream(device).synchronize()


# Memory


def memory_allocated(device: Any = None) -> int:
    """The bytes that tensors hold."""
    own = pool(device)
    with launching:
        in_flight.release(thoroughly=True)
    return own.memory.active_bytes + sum(own.unpooled.values())


def memory_reserved(device: Any = None) -> int:
    """The bytes that tensors hold, and the freed memory that is kept for reuse."""
    own = pool(device)
    return own.memory.managed_bytes + sum(own.unpooled.values())


def max_memory_allocated(device: Any = None) -> int:
    return pool(device).peak


def max_memory_reserved(device: Any = None) -> int:
    return pool(device).peak_reserved


def memory_stats(device: Any = None) -> dict[str, int]:
    return {
        "allocated_bytes.all.current": memory_allocated(device),
        "allocated_bytes.all.peak": max_memory_allocated(device),
        "reserved_bytes.all.current": memory_reserved(device),
        "reserved_bytes.all.peak": max_memory_reserved(device),
    }


def reset_peak_memory_stats(device: Any = None) -> None:
    own = pool(device)
    own.peak, own.peak_reserved = memory_allocated(device), memory_reserved(device)


def mem_get_info(device: Any = None) -> tuple[int, int]:
    """The free and the total bytes. OpenCL does not tell what other programs hold, so that counts as free."""
    total = get_device_properties(device).total_memory
    return max(0, total - memory_reserved(device)), total


def empty_cache() -> None:
    for own in [*pools.values()]:
        synchronize(own.device)
        own.memory.free_held()
