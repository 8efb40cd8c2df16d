"""Devices that are only described, and lowering the standard workloads for them without any driver."""

from types import SimpleNamespace

from clkern.calls.stored import decode_call
from clkern.cli import workloads
from clkern.device import RUSTICL, Device
from clkern.kernels.base import heuristics
from clkern.kernels.fragments import claimed_unit
from clkern.runtime.target import queue_states

KIB, GIB = 1 << 10, 1 << 30
EXACT = {"has_float64": True, "has_exact_divide": True}
NVIDIA = {**EXACT, "integer_dots": ("dp4a", "portable")}
# `make test-gpu-compilers` holds the devices of these two drivers to what they report.
INTEL = {
    "platform": "Intel(R) OpenCL Graphics",
    "language_version": "3.0",
    "max_parameter_bytes": 2048,
    "sub_group_extension": "cl_intel_subgroups",
    "integer_dots": ("khr_sat", "khr", "portable"),
}
XE = {**INTEL, "has_exact_divide": True, "cache_bytes": KIB}
MESA = {
    "platform": RUSTICL,
    "language_version": "3.0",
    "max_parameter_bytes": 4096,
    "integer_dots": ("khr", "portable"),
}
SIGNED = {"integer_dots": ("khr_signed", "khr", "portable")}
MESA_AMD = {**MESA, "warp_width": 64, "sub_group_extension": "__opencl_c_subgroups", "matrix_unit": None}


def gpu(name, vendor, units, group, local_kib, **facts):
    z = min(group, 64) if vendor in ("nvidia", "") else group
    usual = {"max_group_size": group, "max_item_sizes": (group, group, z), "max_allocation": 2 * GIB}
    usual["matrix_unit"] = claimed_unit(facts.get("architecture", ""))
    has_unit = facts.get("matrix_unit", usual["matrix_unit"])
    usual["half_arithmetic"] = "native" if vendor in ("amd", "arm", "qualcomm") and not has_unit else ""
    return Device(name, vendor=vendor, compute_units=units, local_bytes=local_kib * KIB, **{**usual, **facts})


def cpu(name, isa, width, registers, *dots):
    facts = {"vector_width": width, "vector_registers": registers, "integer_dots": (*dots, "portable")}
    limits = {"compute_units": 16, "warp_width": 1, "private_bytes": 1 << 20}
    return Device(name, is_cpu=True, isa=isa, has_float64=True, **limits, **facts)


DEVICES = {
    device.name: device
    for device in [
        gpu("turing", "nvidia", 40, 1024, 48, architecture="sm_75", **NVIDIA),
        gpu("nvidia", "nvidia", 108, 1024, 48, architecture="sm_80", **NVIDIA),
        gpu("hopper", "nvidia", 132, 1024, 48, architecture="sm_90", **NVIDIA),
        gpu("amd", "amd", 60, 256, 64, architecture="gfx900", warp_width=64, **EXACT),
        # ROCm counts pairs of units.
        gpu("rdna2", "amd", 30, 256, 64, architecture="gfx1030", integer_dots=("sdot4", "portable"), **EXACT),
        gpu("rdna3", "amd", 48, 256, 64, architecture="gfx1100", integer_dots=("sudot4", "portable"), **EXACT),
        gpu("mesa-rdna2", "amd", 60, 1024, 64, architecture="gfx1030", **MESA_AMD | SIGNED),
        gpu("mesa-rdna3", "amd", 96, 1024, 64, architecture="gfx1100", **MESA_AMD),
        gpu("intel", "intel", 6, 512, 64, warp_width=64, cache_bytes=3840 * KIB, **INTEL),  # Xe-LP
        gpu("arc", "intel", 32, 1024, 64, architecture="xe-hpg", warp_width=64, **XE),
        gpu("battlemage", "intel", 20, 1024, 128, architecture="xe2", has_float64=True, **XE),
        gpu("mali", "arm", 4, 256, 32, warp_width=16, **MESA | SIGNED),
        gpu("adreno", "qualcomm", 6, 2048, 32, warp_width=128, max_item_sizes=(1024, 1024, 64), **MESA),
        gpu("apple", "apple", 10, 256, 32),
        gpu("one item", "", 4, 1, 2, warp_width=1),
        gpu("one axis", "", 4, 1024, 32, max_item_sizes=(1024, 1, 1)),
        cpu("avx512", "avx512", 16, 32, "vnni", "x86"),
        cpu("avx2", "avx2", 8, 16, "x86"),
        cpu("neon", "neon", 4, 32),
        cpu("i8mm", "neon", 4, 32, "sdot", "i8mm"),
    ]
}


def array(*shape, dtype="float32"):
    return {"array": {"dtype": dtype, "shape": list(shape)}}


def standard_problems(device, monkeypatch):
    return problems_of(workloads.standard_calls(), device, monkeypatch)


def problems_of(calls, device, monkeypatch):
    """The label, problem and heuristic config of each stored call."""
    state = SimpleNamespace(target=SimpleNamespace(device=device, context=None))
    for look_up in "get", "peek":
        monkeypatch.setattr(queue_states, look_up, lambda queue: state)
    for stored in calls:
        op, call = decode_call(stored, None)
        problem, _ = op.describe(call, state)
        yield workloads.label(stored), problem, next(heuristics(problem, device))
