"""Learns the facts about a device. A listed device is not a working one until a kernel has run on it."""

from __future__ import annotations

import contextlib
import ctypes
import re
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from clkern import settings
from clkern.device import POCL, RUSTICL, Device, MatrixUnit
from clkern.dtypes import FLOAT16, INT32
from clkern.errors import BuildError, UnsupportedError
from clkern.kernels.fragments import claimed_unit
from clkern.kernels.gemm.dots import SIGNED
from clkern.layout import ceil_div
from clkern.render import link, render
from clkern.runtime.build.programs import build, build_for
from clkern.runtime.devices.probe_matrix import with_proven_unit
from clkern.runtime.fork import use_opencl
from clkern.runtime.recorders import recorded_by

_ISA_VECTORS = {"avx512": (16, 32), "avx2": (8, 16), "sse": (4, 16), "neon": (4, 32)}  # lanes, registers
_ISAS = ("", *_ISA_VECTORS)
_VENDORS = {
    "nvidia": "nvidia", "advanced micro": "amd", "amd": "amd", "intel": "intel",
    "qualcomm": "qualcomm", "apple": "apple", "arm": "arm",
}  # fmt: skip
_SUB_GROUP_EXTENSIONS = ("cl_intel_subgroups", "cl_khr_subgroups", "__opencl_c_subgroups")
# Mesa names these AMD chips, and gives the architecture of later ones.
_AMD_CHIPS = {
    "vega10": "gfx900", "vega20": "gfx906", "renoir": "gfx909", "navi10": "gfx1010", "navi12": "gfx1011",
    "navi14": "gfx1012", "navi21": "gfx1030", "navi22": "gfx1031", "navi23": "gfx1032", "vangogh": "gfx1033",
    "navi24": "gfx1034", "rembrandt": "gfx1035", "raphael_mendocino": "gfx1036", "navi31": "gfx1100",
    "navi32": "gfx1101", "navi33": "gfx1102", "phoenix": "gfx1103", "phoenix2": "gfx1103", "strix1": "gfx1150",
    "strix_halo": "gfx1151", "krackan1": "gfx1152",
}  # fmt: skip
_CPU_PRIVATE_BYTES = 1 << 20  # half of the smallest stack that a driver's thread is likely to get
_ARCH_PRCTL, _REQUEST_PERMISSION, _TILE_DATA = 158, 0x1023, 18  # on x86-64 Linux

_known: dict[int, Device] = {}
# Facts to believe about a context's device in place of its own, so that other devices' paths can be run.
described: dict[cl.Context, Device] = {}


@recorded_by(None)
def probe(device: cl.Device, context: cl.Context | None = None) -> Device:
    """The facts about `device`. Raises UnsupportedError, with the reason, if it cannot run kernels."""
    use_opencl()
    if context is not None and context in described:
        return described[context]
    if device.int_ptr not in _known:
        try:
            context = context or cl.Context([device])  # Intel's runtime needs this to outlive the queue
            _known[device.int_ptr] = _probed(_queried(device), cl.CommandQueue(context, device))
        except BuildError as error:
            raise UnsupportedError(f"{device.name} cannot build kernels: {error.log.strip()[:600]}") from error
        except (cl.Error, OSError) as error:
            raise UnsupportedError(f"{device.name} cannot run kernels: {error}") from error
    return _known[device.int_ptr]


def vendor_of(device: cl.Device) -> str:
    return next((short for word, short in _VENDORS.items() if word in device.vendor.lower()), "")


def _queried(device: cl.Device) -> Device:
    extensions = device.extensions.split()
    # llvmpipe, which has no vendor, takes a sub-group's barrier for the work-group's, and then loses results.
    if vendor_of(device):
        with contextlib.suppress(cl.Error, AttributeError):  # only OpenCL 3.0 has features
            extensions += [feature.name for feature in device.opencl_c_features]
    is_cpu = bool(device.type & cl.device_type.CPU) and not device.type & cl.device_type.GPU
    exact_divide = device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
    facts = Device(
        name=device.name.strip(),
        platform=device.platform.name.strip(),
        driver=device.driver_version.strip(),
        vendor=vendor_of(device),
        architecture="" if is_cpu else _architecture(device),
        is_cpu=is_cpu,
        compute_units=device.max_compute_units,
        cache_bytes=device.global_mem_cache_size,
        max_group_size=device.max_work_group_size,
        max_item_sizes=tuple(device.max_work_item_sizes),
        local_bytes=device.local_mem_size,
        max_allocation=device.max_mem_alloc_size,
        max_parameter_bytes=device.max_parameter_size,
        has_float64="cl_khr_fp64" in extensions,
        has_exact_divide=bool(exact_divide),
        sub_group_extension=next((name for name in _SUB_GROUP_EXTENSIONS if name in extensions), ""),
        language_version=_language_version(device),
    )
    if not is_cpu:
        # Intel's driver counts vector engines. A work-group spreads over those of one core.
        engines = (8 if facts.architecture == "xe2" else 16) if facts.platform.startswith("Intel") else 1
        return replace(facts, compute_units=ceil_div(facts.compute_units, engines))
    width = max(4, min(16, device.native_vector_width_float))
    registers = 16 if width == 8 else 32
    return replace(facts, private_bytes=_CPU_PRIVATE_BYTES, vector_width=width, vector_registers=registers)


def _architecture(device: cl.Device) -> str:
    extensions = device.extensions.split()
    if "cl_nv_device_attribute_query" in extensions:
        return f"sm_{device.compute_capability_major_nv}{device.compute_capability_minor_nv}"
    if "cl_intel_subgroup_matrix_multiply_accumulate" in extensions:
        # pyopencl cannot ask for Intel's IP version. Only the units with sub-groups of 8 have the split product.
        return "xe-hpg" if "cl_intel_subgroup_split_matrix_multiply_accumulate" in extensions else "xe2"
    if target := re.search(r"\bgfx[0-9a-f]+", device.name):
        return target[0]
    return next((_AMD_CHIPS[word] for word in re.findall(r"\w+", device.name) if word in _AMD_CHIPS), "")


def _warp_width(device: cl.Device, program: cl.Program) -> int:
    extensions = device.extensions.split()
    if "cl_nv_device_attribute_query" in extensions:
        return int(device.warp_size_nv)
    if "cl_amd_device_attribute_query" in extensions:
        return int(device.wavefront_width_amd)
    (kernel,) = program.all_kernels()
    return int(kernel.get_work_group_info(cl.kernel_work_group_info.PREFERRED_WORK_GROUP_SIZE_MULTIPLE, device))


def _language_version(device: cl.Device) -> str:
    """An OpenCL 3.0 driver may answer 1.2 to the old query, and list its later versions in a new one."""
    versions = [(int(major), int(minor)) for major, minor in re.findall(r"C (\d+)\.(\d+)", device.opencl_c_version)]
    with contextlib.suppress(cl.Error, AttributeError):
        versions += [(entry.version >> 22, entry.version >> 12 & 0x3FF) for entry in device.opencl_c_all_versions]
    major, minor = max(versions, default=(1, 2))
    return f"{major}.{minor}" if major > 1 else ""


def _probed(facts: Device, queue: cl.CommandQueue) -> Device:
    _require_linker(facts)
    values, squares, isa = np.arange(5, dtype=np.float32), np.zeros(4, np.float32), np.zeros(1, np.int32)
    program = build(queue.context, queue.device, link([render("probe", isas=_ISAS)]), [])
    _run(queue, program, values, squares, isa)
    if squares.tolist() != [2, 5, 10, 17]:
        raise UnsupportedError(f"{facts.name} computed {squares.tolist()} where [2, 5, 10, 17] is right")
    facts = replace(facts, warp_width=1 if facts.is_cpu else max(1, _warp_width(queue.device, program)))
    if facts.is_cpu and _is_pocl(facts, r"[56]\."):
        # Its loops over a group's items crash on inline assembly, and get some kernels with barriers wrong.
        facts = replace(facts, has_sound_groups=False)
    if facts.is_cpu and (name := _ISAS[isa[0]]):
        if _is_pocl(facts, r"3\.0") and facts.vector_width == 16 and name != "avx512":
            # It links an AVX-512 library to narrower code, so built-ins on wide vectors crash or give wrong numbers.
            # Four lanes stay within 256 bits even when they are longs or doubles.
            name, facts = "sse", replace(facts, has_wide_vectors=False)
        width, registers = _ISA_VECTORS[name]
        facts = replace(facts, isa=name, vector_width=width, vector_registers=registers)
    proven = [name for name in _claimed_dots(facts, queue.device) if _dot_is_exact(queue, facts, name)]
    # The standard's dot takes one lane at a time, which on a CPU is several times slower than vectors of floats.
    ranked = sorted([*proven, "portable"], key=lambda name: facts.is_cpu and name == "khr")
    facts = replace(facts, integer_dots=tuple(ranked))
    if facts.sub_group_extension and not facts.is_cpu and not _has_sound_sub_groups(queue, facts):
        facts = replace(facts, sub_group_extension="", failed_probes=("sub-groups: they fail the probe",))
    claim = _claimed_unit(facts)
    facts = with_proven_unit(facts, claim, queue.device) if claim else facts
    has_half = _claims_half(facts, queue.device) and _half_is_right(queue, facts)
    return replace(facts, half_arithmetic="native") if has_half else facts


def _claimed_unit(facts: Device) -> MatrixUnit | None:
    """Mesa gives OpenCL no way to a matrix instruction."""
    is_barred = facts.platform == RUSTICL or settings.switch("CLKERN_NO_MATRIX_UNIT")
    return None if is_barred else claimed_unit(facts.architecture)


def _claims_half(facts: Device, device: cl.Device) -> bool:
    """Whether half should multiply faster than float32 does, and than a matrix unit. AMD's does from Vega on.

    Intel's does only for 16 lanes at once, and a tile with its float32 totals leaves registers for 8.
    """
    if facts.is_cpu or (facts.matrix_unit and FLOAT16 in facts.matrix_unit.elements):
        return False
    is_faster = facts.vendor in ("arm", "qualcomm") or bool(re.match(r"gfx(9|1\d\d)", facts.architecture))
    return is_faster and "cl_khr_fp16" in device.extensions.split()


def _half_is_right(queue: cl.CommandQueue, facts: Device) -> bool:
    """The products are exact, and two of the sums must be rounded to nearest."""
    left, right, sums = np.array([[3, -0.5, 1.5, 0.25], [7, 9, 1, 1], [1, 2, 2048, 1024]], np.float32)
    expected = (sums + left * right).astype(np.float16)
    try:
        _run(
            queue, build_for(queue.context, queue.device, facts, link([render("probe_half")]), False), left, right, sums
        )
    except (BuildError, cl.Error):
        return False
    return bool((sums == expected).all())


def _claimed_dots(facts: Device, device: cl.Device) -> list[str]:
    """Nothing checks that a processor has an instruction before it runs, so only these may be tried."""
    if facts.isa == "neon" and "asimddp" in (flags := _cpu_flags()):
        return ["sdot", "i8mm"] if "i8mm" in flags else ["sdot"]
    if facts.isa not in ("avx2", "avx512"):
        is_khr, is_rocm = "cl_khr_integer_dot_product" in device.extensions, facts.platform != RUSTICL
        has_mixed_signs = facts.vendor != "arm" and not re.match(r"gfx(9|10)", facts.architecture)
        claims = {
            # Only a driver that reports a compute capability takes inline PTX. Mesa crashes on it.
            "dp4a": facts.architecture.startswith("sm_"),
            "sudot4": is_rocm and re.match(r"gfx1[12]", facts.architecture),
            "sdot4": is_rocm and re.match(r"gfx(90[68a]|9[45]|101[12]|103)", facts.architecture),
            # A driver emulates a form that its device lacks, and no probe can tell.
            "khr_signed": is_khr and not has_mixed_signs and not facts.is_cpu,
            "khr_sat": is_khr and facts.vendor == "intel" and not facts.is_cpu,
            "khr": is_khr,
        }
        return [name for name, claimed in claims.items() if claimed]
    flags = _cpu_flags()
    if "avx512_vnni" in flags and "avx512vl" in flags:
        has_amx = facts.isa == "avx512" and "amx_int8" in flags and not settings.switch("CLKERN_NO_MATRIX_UNIT")
        return ["vnni", "x86", "amx"] if has_amx and _allow_tile_registers() else ["vnni", "x86"]
    return ["avxvnni", "x86"] if "avx_vnni" in flags and facts.isa == "avx2" else ["x86"]


def _allow_tile_registers() -> bool:
    """Linux ends a process that uses AMX without having asked. It refuses one whose signal stacks are too small."""
    return bool(ctypes.CDLL(None).syscall(_ARCH_PRCTL, _REQUEST_PERMISSION, _TILE_DATA) == 0)


def _cpu_flags() -> list[str]:
    try:
        return Path("/proc/cpuinfo").read_text().split()
    except OSError:
        return []


def _dot_is_exact(queue: cl.CommandQueue, facts: Device, name: str) -> bool:
    width = facts.vector_width
    codes = np.resize(np.array([255, 255, 255, 255, 0, 1, 128, 254, 7, 200, 31, 99], np.uint8), 4 * width)
    values = np.resize(np.array([127, 127, 127, 127, -127, -127, -127, 5], np.int8), 4 * width)
    sums = np.arange(width, dtype=np.int32)
    factors = codes.view(np.int8) if name in SIGNED else codes
    expected = sums + (factors.astype(np.int32) * values).reshape(width, 4).sum(axis=1)
    if name == "i8mm":
        expected = sums + (values.reshape(2, 8).astype(np.int32) @ factors.reshape(2, 8).T).ravel()
    source = link([render("probe_dot", name=name, v=INT32.vector(width))], facts)
    try:
        _run(queue, build_for(queue.context, queue.device, facts, source, name.startswith("khr")), codes, values, sums)
    except (BuildError, cl.Error):
        return False
    return bool((sums == expected).all())


def _has_sound_sub_groups(queue: cl.CommandQueue, facts: Device) -> bool:
    (items,) = facts.fit_group(128)
    values, sizes = np.arange(items, dtype=np.int32), np.zeros(items, np.int32)
    source = link([render("probe_sub_groups", items=items)], facts)
    try:
        _run(queue, build_for(queue.context, queue.device, facts, source, True), values, sizes, items=items)
    except (BuildError, cl.Error):
        return False
    # Where the size is a power of two, the item at the other end has the low bits of its number flipped.
    return bool(sizes.all() and (values == np.arange(items) ^ (sizes - 1)).all())


def _is_pocl(facts: Device, version: str) -> bool:
    return facts.platform == POCL and bool(re.match(version, facts.driver))


def _require_linker(facts: Device) -> None:
    """Old PoCL aborts the whole process when it cannot link, so this has to be known beforehand."""
    if _is_pocl(facts, r"[0-4]\.") and facts.is_cpu and not (shutil.which("ld") or shutil.which("ld", path="/usr/bin")):
        raise UnsupportedError(f"{facts.name} needs the linker `ld`; install binutils, libgcc and libc6-dev")


def _run(queue: cl.CommandQueue, program: cl.Program, *arrays: NDArray[Any], items: int = 1) -> None:
    """Runs one work-group on copies of `arrays`, and copies them back."""
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    buffers = [cl.Buffer(queue.context, flags, hostbuf=array) for array in arrays]
    (kernel,) = program.all_kernels()
    kernel(queue, (items,), (items,), *buffers).wait()
    for array, buffer in zip(arrays, buffers, strict=True):
        cl.enqueue_copy(queue, array, buffer)
