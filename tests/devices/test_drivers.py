"""What the drivers of real GPUs do, and the CPU runtimes do not."""

from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pytest

import clkern as ck
from clkern import to_device, to_host
from clkern.device import RUSTICL
from clkern.kernels.launch import Launch
from clkern.runtime.build import programs
from clkern.runtime.devices import listing as devices
from clkern.runtime.devices import probe
from clkern.runtime.target import state_of
from tests.support import GPU_FACTS, assert_close, queue_as

CPU, GPU, ACCELERATOR = cl.device_type.CPU, cl.device_type.GPU, cl.device_type.ACCELERATOR
INTEL_MATRIX = "cl_intel_subgroup_matrix_multiply_accumulate"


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
        ("AMD Radeon RX 6800 (radeonsi, navi21, ACO, DRM 3.54)", "", "gfx1030"),
        ("AMD Radeon 890M Graphics (radeonsi, strix1, ACO)", "", "gfx1150"),
        ("Arc A770", f"{INTEL_MATRIX} cl_intel_subgroup_split_matrix_multiply_accumulate", "xe-hpg"),
        ("Arc B580", INTEL_MATRIX, "xe2"),
        ("Mali-G710", "cl_khr_fp16", ""),
    ],
)
def test_the_architecture_comes_from_each_vendors_query(name, extensions, architecture):
    capability = {"compute_capability_major_nv": 9, "compute_capability_minor_nv": 0}
    assert probe._architecture(SimpleNamespace(name=name, extensions=extensions, **capability)) == architecture


@pytest.mark.parametrize(("vendor", "found"), [("AMD", "__opencl_c_subgroups"), ("Mesa", "")])
def test_mesas_sub_groups_are_a_feature_that_only_real_gpus_have(queue, vendor, found):
    device = gpu_answering(queue, vendor=vendor, opencl_c_features=[SimpleNamespace(name="__opencl_c_subgroups")])
    assert probe._queried(device).sub_group_extension == found


@pytest.mark.parametrize(
    ("platform", "extensions", "units", "cores"),
    [
        ("Intel(R) OpenCL Graphics", "", 96, 6),
        ("Intel(R) OpenCL Graphics", INTEL_MATRIX, 160, 20),
        ("Intel(R) OpenCL HD Graphics", "", 12, 1),
        ("rusticl", "", 6, 6),
    ],
)
def test_intels_engines_are_counted_as_cores(queue, platform, extensions, units, cores):
    answers = {"platform": SimpleNamespace(name=platform), "extensions": extensions, "max_compute_units": units}
    assert probe._queried(gpu_answering(queue, **answers)).compute_units == cores


def gpu_answering(queue, **answers):
    class Gpu(SimpleNamespace):
        def __getattr__(self, name):
            return getattr(queue.device, name)

    return Gpu(**{"type": GPU, "extensions": "", **answers})


def test_mesas_helpers_give_the_same_results(queue, rng):
    mesa = queue_as(queue, **GPU_FACTS, platform=RUSTICL)
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    np.testing.assert_array_equal(to_host(ck.copy(to_device(halves, mesa), dtype=np.float32)), halves)
    x = rng.standard_normal((5, 1003), np.float32) * np.float32([[1e-7], [1e-4], [1], [1e2], [1e4]])
    np.testing.assert_array_equal(to_host(ck.copy(to_device(x, mesa), dtype=np.float16)), x.astype(np.float16))
    assert_close(ck.reduce("argmax", to_device(x, mesa), 1), x.argmax(1))


def test_mesas_pools_give_the_same_results(queue, rng):
    x = rng.standard_normal((2, 3, 6, 8), np.float32)
    largest = ck.max_pool(to_device(x, queue_as(queue, **GPU_FACTS, platform=RUSTICL)), 2)
    assert_close(largest, x.reshape(2, 3, 3, 2, 4, 2).max((3, 5)), 0)


def test_a_refused_language_version_gives_way_to_the_default(queue):
    device = state_of(queue_as(queue, language_version="9.9")).target.device
    text = "kernel void nothing(global int *out) { *out = 0; }"
    program = programs.build_for(queue.context, queue.device, device, text, opencl2=True)
    assert [kernel.function_name for kernel in program.all_kernels()] == ["nothing"]
