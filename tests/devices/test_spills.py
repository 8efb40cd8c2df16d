"""The default GPU configs, compiled by clang for real GPUs. It is a guide: the vendors' compilers may differ."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from clkern.render import link
from tests.devices.described import DEVICES, standard_problems

LIBCLC = Path("/usr/lib/clc")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not (shutil.which("clang") and LIBCLC.exists()), reason="needs Debian's clang and libclc"),
]


def compiled(source, library, *target):
    linking = ["-Xclang", "-mlink-builtin-bitcode", "-Xclang", str(LIBCLC / library)]
    language = ["-x", "cl", "-cl-std=CL1.2", "-Xclang", "-cl-ext=+cl_khr_fp16"]  # clang hides vload_half without it
    command = ["clang", *language, "-O3", "-S", "-w", *target, *linking, "-", "-o", "-"]
    result = subprocess.run(command, input=source, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def default_kernels(device, monkeypatch):
    sources = {}
    for _, problem, schedule in standard_problems(device, monkeypatch):
        sources.update({link([launch.text(device)]): launch.name for launch in schedule.lower(problem, device)})
    return sources.items()


def test_amd(monkeypatch):
    spilled = []
    for source, name in default_kernels(DEVICES["amd"], monkeypatch):
        target = ["-target", "amdgcn-mesa-mesa3d", "-mcpu=gfx900", "-nogpulib"]
        assembly = compiled(source, "gfx900-amdgcn-mesa-mesa3d.bc", *target)
        if scratch := int(re.findall(r"ScratchSize: (\d+)", assembly)[-1]):
            spilled.append((name, scratch))
    assert spilled == []


@pytest.mark.skipif(not shutil.which("ptxas"), reason="needs NVIDIA's ptxas")
def test_nvidia(monkeypatch, tmp_path):
    spilled = []
    for source, name in default_kernels(DEVICES["nvidia"], monkeypatch):
        ptx = compiled(source, "nvptx64--nvidiacl.bc", "-target", "nvptx64-unknown-nvidiacl", "-march=sm_80")
        (tmp_path / "k.ptx").write_text(ptx)
        command = ["ptxas", "-v", "-c", "-arch=sm_80", "k.ptx"]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, (name, result.stderr)
        if spills := sum(map(int, re.findall(r"(\d+) bytes spill stores", result.stderr))):
            spilled.append((name, spills))
    assert spilled == []
