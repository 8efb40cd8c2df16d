"""What the drivers of real GPUs do, and the CPU runtimes do not."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pytest

import clkern as ck
from clkern import to_device, to_host
from clkern.kernels.launch import Launch
from clkern.runtime.build import programs
from clkern.runtime.devices import listing as devices
from clkern.runtime.devices import probe
from clkern.runtime.target import state_of
from tests.support import GPU_FACTS, assert_close, queue_as

CPU, GPU, ACCELERATOR = cl.device_type.CPU, cl.device_type.GPU, cl.device_type.ACCELERATOR
INTEL_MATRIX = "cl_intel_subgroup_matrix_multiply_accumulate"

# As clang has it: declared only from OpenCL C 2.0 on.
LATE_DOT = """
int late_dot(uint codes, uint values) {
    const int4 products = convert_int4(as_uchar4(codes)) * convert_int4(as_char4(values));
    return products.x + products.y + products.z + products.w;
}
"""


def test_float32_remainders_need_no_float64(queue):
    x = np.float32([-3.5, -2, 0, 1, 5.25])
    results = ck.elementwise(["x % 2", "x // 2"], {"x": to_device(x, queue_as(queue, has_float64=False))})
    assert [to_host(result).tolist() for result in results] == [(x % 2).tolist(), (x // 2).tolist()]


def test_a_kernel_with_a_double_is_refused(queue, monkeypatch):
    x, text = to_device(np.ones(3, np.float32), queue_as(queue, has_float64=False)), Launch.text
    monkeypatch.setattr(Launch, "text", lambda *arguments: text(*arguments) + "\nconstant double one = 1;")
    with pytest.raises(ck.UnsupportedError, match="needs float64"):
        ck.copy(x)


def listed(name, kind, vendor, units, megahertz, shares_memory=True, platform=""):
    facts = {"max_compute_units": units, "max_clock_frequency": megahertz, "host_unified_memory": shares_memory}
    return SimpleNamespace(name=name, type=kind, vendor=vendor, platform=SimpleNamespace(name=platform), **facts)


@pytest.mark.parametrize("step", [1, -1])
def test_a_discrete_gpu_comes_first_and_an_accelerator_last(monkeypatch, step):
    ranked = [
        listed("RTX 4070", GPU, "NVIDIA Corporation", 46, 2475, shares_memory=False),
        listed("Arc A380", GPU, "Intel(R) Corporation", 128, 2450, shares_memory=False),
        listed("GT 1030", GPU, "NVIDIA Corporation", 3, 1468, shares_memory=False),
        listed("Iris Xe", GPU | cl.device_type.DEFAULT, "Intel(R) Corporation", 96, 1400),
        listed("PoCL", CPU, "AuthenticAMD", 64, 3000, platform="Portable Computing Language"),
        listed("Intel's runtime", CPU, "Intel(R) Corporation", 64, 3500),
        listed("FPGA emulator", ACCELERATOR, "Intel(R) Corporation", 64, 3600, shares_memory=False),
    ]
    monkeypatch.setattr(cl, "get_platforms", lambda: [SimpleNamespace(get_devices=lambda: ranked[::step])])
    assert [device.name for device in devices.list_devices().values()] == [device.name for device in ranked]


@pytest.mark.parametrize(
    ("old_answer", "versions", "latest"),
    [
        ("OpenCL C 1.2 ", [(1, 0), (3, 0), (1, 2)], "3.0"),
        ("OpenCL C 2.0 Adreno(TM) 650", None, "2.0"),
        ("OpenCL C 1.2 ", [(1, 2)], ""),
        ("OpenCL C 1.1", None, ""),
    ],
)
def test_the_language_version_comes_from_either_query(old_answer, versions, latest):
    device = SimpleNamespace(opencl_c_version=old_answer)
    if versions:
        device.opencl_c_all_versions = [SimpleNamespace(version=major << 22 | minor << 12) for major, minor in versions]
    assert probe._language_version(device) == latest


@pytest.mark.parametrize(
    ("name", "extensions", "architecture"),
    [
        ("NVIDIA H100 80GB HBM3", "cl_khr_fp64 cl_nv_device_attribute_query", "sm_90"),
        ("gfx90a:sramecc+:xnack-", "cl_amd_device_attribute_query", "gfx90a"),
        ("AMD Radeon Graphics (radeonsi, gfx1103_r1, LLVM 19.1.7)", "", "gfx1103"),
        ("Arc A770", f"{INTEL_MATRIX} cl_intel_subgroup_split_matrix_multiply_accumulate", "xe-hpg"),
        ("Arc B580", INTEL_MATRIX, "xe2"),
        ("Mali-G710", "cl_khr_fp16", ""),
    ],
)
def test_the_architecture_comes_from_each_vendors_query(name, extensions, architecture):
    capability = {"compute_capability_major_nv": 9, "compute_capability_minor_nv": 0}
    assert probe._architecture(SimpleNamespace(name=name, extensions=extensions, **capability)) == architecture


def test_a_dot_that_needs_a_later_language_is_proved_and_used(queue, rng, monkeypatch):
    real_build, options_by_use = programs.build, {True: set(), False: set()}

    def build(context, device, source, options):
        language = [option for option in options if option.startswith("-cl-std")]
        options_by_use["dot_4x8packed" in source].update(language)
        source = (LATE_DOT if language else "") + source.replace("dot_4x8packed_us_int", "late_dot")
        return real_build(context, device, source, [option for option in options if option not in language])

    monkeypatch.setattr(programs, "build", build)
    old = queue_as(queue, **GPU_FACTS, language_version="")
    assert not probe._dot_is_exact(old, state_of(old).target.device, "khr")
    new = queue_as(queue, **{**GPU_FACTS, "integer_dots": ("khr", "portable")}, language_version="3.0")
    assert probe._dot_is_exact(new, state_of(new).target.device, "khr")

    x, w = rng.integers(-127, 128, (2, 3, 40)).astype(np.float32)
    x[:, 0] = w[:, 0] = 127
    arguments = to_device(x, new), ck.pack_weight(to_device(w, new), "int8")
    assert "dot_4x8packed" in ck.plan(ck.linear, *arguments, activations="int8").source
    assert_close(ck.linear(*arguments, activations="int8"), x @ w.T, 0)
    assert options_by_use == {True: {"-cl-std=CL3.0"}, False: set()}


@pytest.mark.parametrize(("is_cpu", "ranked"), [(True, ("portable", "khr")), (False, ("khr", "portable"))])
def test_a_dot_of_single_lanes_comes_last_on_a_cpu(queue, monkeypatch, is_cpu, ranked):
    monkeypatch.setattr(probe, "_claimed_dots", lambda *_: ["khr"])
    monkeypatch.setattr(probe, "_dot_is_exact", lambda *_: True)
    assert probe._probed(replace(probe.probe(queue.device), is_cpu=is_cpu), queue).integer_dots == ranked


def test_a_refused_language_version_gives_way_to_the_default(queue):
    device = state_of(queue_as(queue, language_version="9.9")).target.device
    text = "kernel void nothing(global int *out) { *out = 0; }"
    program = programs.build_for(queue.context, queue.device, device, text, opencl2=True)
    assert [kernel.function_name for kernel in program.all_kernels()] == ["nothing"]
