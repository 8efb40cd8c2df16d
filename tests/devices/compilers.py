"""Compilers for GPUs that are not here. `make test-all` installs them.

NVIDIA's PTX and AMD's assembly come from clang, which is a guide: their drivers' compilers may differ.
"""

import importlib.metadata
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest

LIBCLC = Path("/usr/lib/clc")
INTEL_DEVICES = {"xe-hpg": "dg2-g10", "xe2": "pvc"}  # this ocloc predates Xe2, whose instruction is that of pvc


class Compiled(NamedTuple):
    assembly: str
    spilled_bytes: int


def compiled(source, device):
    """Skips the test where the compiler is missing."""
    compile_for = {"nvidia": _for_nvidia, "amd": _for_amd, "intel": _for_intel}[device.vendor]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "k.cl").write_text(source)
        return compile_for(device.architecture, Path(folder))


def _for_nvidia(architecture, folder):
    target = ["-target", "nvptx64-unknown-nvidiacl", f"-march={architecture}", "-Xclang", "-target-feature"]
    ptx = _clang(folder, "nvptx64--nvidiacl.bc", *target, "-Xclang", "+ptx78")
    report = _run(folder, _ptxas(), "-v", "-c", f"-arch={architecture}", "k.s")
    return Compiled(ptx, max(map(int, re.findall(r"(\d+) bytes spill stores", report))))


def _for_amd(architecture, folder):
    target = ["-target", "amdgcn-mesa-mesa3d", f"-mcpu={architecture}", "-nogpulib"]
    assembly = _clang(folder, f"{architecture}-amdgcn-mesa-mesa3d.bc", *target)
    return Compiled(assembly, int(re.findall(r"ScratchSize: (\d+)", assembly)[-1]))


def _for_intel(architecture, folder):
    if not shutil.which("ocloc"):
        pytest.skip("needs ocloc, from Debian's intel-opencl-icd")
    dumps = {"IGC_ShaderDumpEnable": "1", "IGC_DumpToCurrentDir": "1"}
    _run(folder, "ocloc", "compile", "-file", "k.cl", "-device", INTEL_DEVICES[architecture], **dumps)
    assembly = max(folder.glob("*.asm"), key=lambda path: path.stat().st_mtime_ns).read_text()  # it may try twice
    return Compiled(assembly, sum(map(int, re.findall(r"//\.spill size (\d+)", assembly))))


def _clang(folder, library, *target):
    if not (shutil.which("clang-19") and (LIBCLC / "gfx1100-amdgcn-mesa-mesa3d.bc").exists()):
        pytest.skip("needs Debian's clang-19 and libclc-19")
    linking = ["-Xclang", "-mlink-builtin-bitcode", "-Xclang", LIBCLC / library]
    language = ["-cl-std=CL1.2", "-Xclang", "-cl-ext=+cl_khr_fp16"]  # clang hides vload_half without it
    _run(folder, "clang-19", *language, "-O3", "-S", "-w", *target, *linking, "k.cl", "-o", "k.s")
    return (folder / "k.s").read_text()


def _ptxas():
    try:
        wheel = importlib.metadata.distribution("nvidia-cuda-nvcc-cu12")
    except importlib.metadata.PackageNotFoundError:
        return shutil.which("ptxas") or pytest.skip("needs NVIDIA's ptxas")
    return wheel.locate_file("nvidia/cuda_nvcc/bin/ptxas")


def _run(folder, *command, **environment):
    result = subprocess.run(command, cwd=folder, env={**os.environ, **environment}, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stderr
