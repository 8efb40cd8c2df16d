"""Devices that are only described, and lowering the standard workloads for them without any driver."""

from types import SimpleNamespace

from clkern.calls.stored import decode_call
from clkern.cli import workloads
from clkern.device import Device
from clkern.kernels.base import heuristics
from clkern.runtime.target import queue_states

KIB, GIB = 1 << 10, 1 << 30


def gpu(name, vendor, units, group, local_kib, **facts):
    limits = {"max_group_size": group, "max_item_sizes": (group, group, min(group, 64)), "max_allocation": 2 * GIB}
    return Device(name, vendor=vendor, compute_units=units, local_bytes=local_kib * KIB, **{**limits, **facts})


def cpu(name, isa, width, registers, *dots):
    facts = {"vector_width": width, "vector_registers": registers, "integer_dots": (*dots, "portable")}
    return Device(name, is_cpu=True, isa=isa, compute_units=16, private_bytes=1 << 20, has_float64=True, **facts)


DEVICES = {
    device.name: device
    for device in [
        gpu(
            "nvidia",
            "nvidia",
            108,
            1024,
            48,
            has_float64=True,
            has_exact_divide=True,
            integer_dots=("dp4a", "portable"),
        ),
        gpu("amd", "amd", 60, 256, 64, has_float64=True, has_exact_divide=True),
        gpu("intel", "intel", 96, 512, 64, sub_group_extension="cl_intel_subgroups", integer_dots=("khr", "portable")),
        gpu("mali", "arm", 10, 384, 32),
        gpu("adreno", "qualcomm", 3, 1024, 32),
        gpu("apple", "apple", 10, 256, 32),
        gpu("one item", "", 4, 1, 1),
        gpu("one axis", "", 4, 1024, 32, max_item_sizes=(1024, 1, 1)),
        cpu("avx512", "avx512", 16, 32, "vnni", "x86"),
        cpu("avx2", "avx2", 8, 16, "x86"),
        cpu("neon", "neon", 4, 32),
    ]
}


def standard_problems(device, monkeypatch):
    """The label, problem and heuristic config of each standard workload."""
    state = SimpleNamespace(target=SimpleNamespace(device=device, context=None))
    monkeypatch.setattr(queue_states, "get", lambda queue: state)
    for stored in workloads.standard_calls():
        op, call = decode_call(stored, None)
        problem, _ = op.describe(call, state)
        yield workloads.label(stored), problem, next(heuristics(problem, device))
