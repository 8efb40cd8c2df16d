"""Frozen facts about a device. Schedules see only these, so they can be tested for absent hardware."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import NamedTuple

from clkern.dtypes import ScalarType

POCL = "Portable Computing Language"
RUSTICL = "rusticl"  # Mesa's


class MatrixUnit(NamedTuple):
    instruction: str  # a row of the table in kernels/fragments.py
    elements: tuple[ScalarType, ...]
    has_async_copy: bool = False
    is_stand_in: bool = False  # for a described device: plain C takes the instruction's place

    def __str__(self) -> str:
        copies = " with cp.async" if self.has_async_copy else ""
        return f"{self.instruction}{copies} for {', '.join(element.name for element in self.elements)}"


@dataclass(frozen=True)
class Device:
    name: str
    platform: str = ""
    driver: str = ""
    vendor: str = ""  # "nvidia", "amd", "intel", "arm", "qualcomm", "apple" or ""
    architecture: str = ""  # of a GPU whose driver tells: "sm_90", "gfx1100", "xe-hpg", "xe2"
    is_cpu: bool = False
    compute_units: int = 1  # a work-group runs on one
    warp_width: int = 32  # work-items that run in step; a work-group should be a multiple of it. 1 on a CPU
    cache_bytes: int = 0  # the cache in front of global memory, where the driver reports one
    max_group_size: int = 256
    kernel_group_limit: int | None = None  # for a described device: no kernel reports that it takes more items
    max_item_sizes: tuple[int, ...] = (256, 256, 256)
    local_bytes: int = 32 << 10
    # No query reports this, and PoCL overruns its threads' stacks without a word.
    private_bytes: int = 16 << 10
    max_allocation: int = 1 << 30
    max_parameter_bytes: int = 1024
    has_float64: bool = False
    has_exact_divide: bool = False  # takes -cl-fp32-correctly-rounded-divide-sqrt
    sub_group_extension: str = ""  # the extension or feature that gives sub-groups, if there is one
    language_version: str = ""  # the latest OpenCL C that the compiler takes, such as "3.0", if that is past 1.2
    # The rest comes from the probe: what the compiler targets, which is not always what the driver reports.
    vector_width: int = 4  # float32 lanes
    vector_registers: int = 32
    isa: str = ""  # "avx512", "avx2", "sse" or "neon" where kernels can use that CPU's built-ins
    has_wide_vectors: bool = True  # whether vectors of more than 256 bits give right results
    has_sound_groups: bool = True  # whether groups of several items may hold barriers and inline assembly
    integer_dots: tuple[str, ...] = ("portable",)  # proven int8 dot products, best first
    matrix_unit: MatrixUnit | None = None  # as far as it is proven
    # "native" where products are proven in half and faster so. For a described device, "stand-in" rounds floats.
    half_arithmetic: str = ""
    failed_probes: tuple[str, ...] = ()  # what the device should have, and why it is not used

    @property
    def slug(self) -> str:
        """Names this device's file of tuning records."""
        return re.sub(r"[^a-z0-9]+", "-", f"{self.platform} {self.name}".lower()).strip("-")[:120]

    @property
    def device_class(self) -> str:
        """Devices of one class like the same configs."""
        if self.is_cpu:
            return f"cpu-{self.isa or f'width{self.vector_width}'}"
        return f"gpu-{self.vendor or 'other'}"

    @property
    def compiles_kernels_thrice(self) -> bool:
        """PoCL copies a kernel's body into two launchers. It compiles a function that the kernel calls only once."""
        return self.is_cpu and self.platform == POCL

    @property
    def is_mesa_gpu(self) -> bool:
        return self.platform == RUSTICL and not self.is_cpu

    @property
    def small_group(self) -> int:
        """A work-group for items that share little: two of most GPUs' warps, and at least one."""
        return self.fit_group(max(64, self.warp_width))[0]

    def lanes(self, scalar: ScalarType) -> int:
        """The natural vector width for arithmetic on `scalar`."""
        return max(1, self.vector_width * 4 // max(4, scalar.size))

    def load_lanes(self, sums: ScalarType, *stored: ScalarType) -> int:
        """The width for arithmetic on `sums` that streams arrays of `stored`. A GPU moves 16 bytes at a time."""
        is_narrow = bool(stored) and all(scalar.size <= 2 for scalar in stored) and sums.size <= 4
        return max(8, self.lanes(sums)) if is_narrow and not self.is_cpu else self.lanes(sums)

    def needs_alignment(self, scalar: ScalarType) -> bool:
        """Whether it moves a vector in one piece only from an address that is a multiple of the vector's size."""
        return not self.is_cpu and (self.vendor == "nvidia" or scalar.size < 4)

    def fit_group(self, *wanted: int) -> tuple[int, ...]:
        """A work-group shape, halved from its last axis on until the device takes it."""
        shape, room = [], self.max_group_size
        for size, limit in zip(wanted, self.max_item_sizes, strict=False):
            while size > min(limit, room):
                size //= 2
            shape.append(size)
            room //= size
        return tuple(shape)
