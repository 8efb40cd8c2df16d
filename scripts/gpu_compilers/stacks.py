"""The drivers and compilers. Each builds for the described device of its name."""

from __future__ import annotations

import json
import math
import re
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from scripts.gpu_compilers import syntaxes
from scripts.gpu_compilers.assembly import Syntax
from scripts.gpu_compilers.root import AMD64, ARM64, Root

_HERE = Path(__file__).parent


class Kernel(NamedTuple):
    name: str
    source: str
    options: tuple[str, ...] = ()
    items: int = 1  # in a work-group
    local_bytes: int = 0
    expected: tuple[str, ...] = ()  # patterns that its assembly must hold


Built = dict[str, Any]  # an "error", or the compiler's "log"; from a driver, also its answers about kernel and device


class Usage(NamedTuple):
    assembly: str
    registers: int
    scratch: int  # bytes that are spilled or kept in private memory, as the compiler counts them
    waves: int  # that one SIMD unit holds at once


@dataclass(frozen=True)
class Stack(ABC):
    root: ClassVar[Root] = AMD64
    syntax: ClassVar[Syntax]
    builds_everything: ClassVar[bool] = True  # else only the counted workloads

    @abstractmethod
    def build(self, kernels: Sequence[Kernel], work: Path) -> Iterator[Built]:
        """A result for each kernel. `work` is an empty folder."""

    @abstractmethod
    def usage(self, kernel: Kernel, log: str) -> Usage: ...


class Driver(Stack):
    """A real driver, on a device that accepts kernels and executes nothing."""

    @property
    @abstractmethod
    def environment(self) -> Mapping[str, str]: ...

    def build(self, kernels: Sequence[Kernel], work: Path) -> Iterator[Built]:
        shutil.copy(_HERE / "worker.py", work)
        folders = [work / str(number) for number in range(len(kernels))]
        for folder, kernel in zip(folders, kernels, strict=True):
            folder.mkdir()
            (folder / "k.cl").write_text(kernel.source)
            (folder / "options").write_text(" ".join(["-w", *kernel.options]))
        for number, (folder, kernel) in enumerate(zip(folders, kernels, strict=True)):
            log, answers = folder / "log", folder / "built.json"
            if not log.exists():  # the first kernel, or the one after a crash
                rest = [folder.name for folder in folders[number:]]
                environment = {**self.environment, "PYOPENCL_NO_CACHE": "1"}
                result = self.root.run(work, "/usr/bin/python3", "worker.py", *rest, environment=environment)
            if not answers.exists():
                printed = log.read_text(errors="replace") if log.exists() else result.stdout
                yield {"error": f"the driver crashed: {printed[-1000:]}"}
                continue
            device = json.loads((work / "queries.json").read_text())
            yield {"log": self.printed(kernel, folder), "device": device, **json.loads(answers.read_text())}

    def printed(self, kernel: Kernel, folder: Path) -> str:
        return (folder / "log").read_text(errors="replace")


@dataclass(frozen=True)
class Intel(Driver):
    syntax = syntaxes.INTEL

    product: str
    slices: int
    cores: int  # in a slice
    engines: int  # in a core
    threads: int  # on an engine
    local_kib: int  # of a core

    @property
    def environment(self) -> Mapping[str, str]:
        return {
            "OCL_ICD_VENDORS": "/etc/OpenCL/vendors/intel.icd",
            "NEOReadDebugKeys": "1",
            "SetCommandStreamReceiver": "5",
            "UseAubStream": "0",
            "ProductFamilyOverride": self.product,
            "HardwareInfoOverride": f"{self.slices}x{self.cores}x{self.engines}",
            "NEO_CACHE_PERSISTENT": "0",
            "IGC_ShaderDumpEnable": "1",
            "IGC_DumpToCurrentDir": "1",
        }

    def printed(self, kernel: Kernel, folder: Path) -> str:
        """After a spill the compiler tries again, and keeps the attempt that spills least."""
        dumps = [path.read_text() for path in sorted(folder.glob("*.asm"), key=lambda path: -path.stat().st_mtime_ns)]
        attempts = [dump for dump in dumps if dump.startswith(f"//.kernel {kernel.name}")]
        return re.sub(r"//\.declare .*\n", "", min(attempts, key=self._scratch, default=""))

    def usage(self, kernel: Kernel, log: str) -> Usage:
        last = max(int(number) for number in re.findall(r"\br(\d+)[.:]", log) if not 112 <= int(number) < 128)
        lanes = max(int(size) + int(first) for size, first in re.findall(r"\((\d+)\|M(\d+)\)", log))
        lanes = _number(r"sub_group_size\((\d+)\)", kernel.source) or lanes
        groups = (self.local_kib << 10) // max(1, kernel.local_bytes)
        threads = self.threads * 128 // _number(r"numGRF=(\d+)", log)
        waves = min(threads, math.ceil(groups * math.ceil(kernel.items / lanes) / self.engines))
        return Usage(log, last + 1, self._scratch(log), waves)

    @staticmethod
    def _scratch(log: str) -> int:
        return _number(r"//\.spill size (\d+)", log) + _number(r"//\.private memory size (\d+)", log)


_RUSTICL = {"OCL_ICD_VENDORS": "/etc/OpenCL/vendors/rusticl.icd", "MESA_SHADER_CACHE_DISABLE": "true"}


@dataclass(frozen=True)
class Radeon(Driver):
    syntax = syntaxes.AMD

    chip: str

    @property
    def environment(self) -> Mapping[str, str]:
        shim = {"LD_PRELOAD": "libamdgpu_noop_drm_shim.so", "AMDGPU_GPU_ID": self.chip}
        return {**_RUSTICL, **shim, "RUSTICL_ENABLE": "radeonsi", "AMD_DEBUG": "cs,asm,stats"}

    def usage(self, kernel: Kernel, log: str) -> Usage:
        """Mesa builds a general variant, and then the one for a launch without offsets."""
        log = log[log.rindex("Shader main disassembly") :]
        return Usage(log, *(_number(rf"\n{name}: (\d+)", log) for name in ("VGPRS", "Scratch", "Max Waves")))


@dataclass(frozen=True)
class Adreno(Driver):
    syntax = syntaxes.ADRENO

    chip: str

    @property
    def environment(self) -> Mapping[str, str]:
        shim = {"LD_PRELOAD": "libfreedreno_noop_drm_shim.so", "FD_GPU_ID": self.chip}
        driver = {"MESA_LOADER_DRIVER_OVERRIDE": "msm", "RUSTICL_ENABLE": "freedreno,msm"}
        return {**_RUSTICL, **shim, **driver, "IR3_SHADER_DEBUG": "cs"}

    def printed(self, kernel: Kernel, folder: Path) -> str:
        return super().printed(kernel, folder).rpartition("Native code")[2].replace("MESA: info: ", "")

    def usage(self, kernel: Kernel, log: str) -> Usage:
        """It prints no size of private memory, so each instruction that moves some counts as a word."""
        scratch = 4 * len(re.findall(r"\b(?:ldp|stp)\.", log))
        return Usage(log, 4 * _number(r"(\d+) full", log), scratch, _number(r"(\d+) max_waves", log))


_MALI_LINE = r"^   (?:[A-Z].*)?$"  # Mesa prints an arithmetic shift as a blank line


@dataclass(frozen=True)
class Mali(Driver):
    syntax = syntaxes.MALI
    root = ARM64
    builds_everything = False  # under emulation a kernel takes many seconds

    chip: str

    @property
    def environment(self) -> Mapping[str, str]:
        shim = {"LD_PRELOAD": "/mnt/fences.so:libpanfrost_noop_drm_shim.so", "PAN_GPU_ID": self.chip}
        return {**_RUSTICL, **shim, "RUSTICL_ENABLE": "panfrost", "BIFROST_MESA_DEBUG": "shaderdb,shaders"}

    def build(self, kernels: Sequence[Kernel], work: Path) -> Iterator[Built]:
        shutil.copy(_HERE / "fences.c", work)
        options = ["-target", "aarch64-linux-gnu", "-shared", "-nostdlib", "-fPIC", "-fuse-ld=lld"]
        AMD64.run(work, "clang-21", *options, "fences.c", "-o", "fences.so").check_returncode()
        return super().build(kernels, work)

    def printed(self, kernel: Kernel, folder: Path) -> str:
        """Of the last variant: its private memory, its machine code and its statistics."""
        log = super().printed(kernel, folder).rpartition("shader: MESA_SHADER_KERNEL")[2]
        return "\n".join(re.findall(rf"{_MALI_LINE}|^(?:scratch: |MESA_SHADER_KERNEL shader).*", log, re.MULTILINE))

    def usage(self, kernel: Kernel, log: str) -> Usage:
        """A branch gives only a distance, so this puts in labels."""
        code = re.findall(_MALI_LINE, log, re.MULTILINE)
        for at, line in enumerate(code):
            if branch := re.match(r"(.*BRANCH.*)offset:(-?\d+)", line):
                code[at] = f"{branch[1]}#l{at + 1 + int(branch[2])}"
        labels = set(re.findall(r"#(l\d+)", " ".join(code)))
        assembly = "\n".join(f"l{at}:\n{line}" if f"l{at}" in labels else line for at, line in enumerate(code))
        scratch = _number(r"scratch: (\d+)", log) + 4 * _number(r"(\d+):\d+ spills", log)
        return Usage(assembly, _number(r"(\d+) registers used", log), scratch, _number(r"(\d+) threads", log))


class Compiler(Stack):
    """Clang with a vendor's back end. It knows nothing of a device but its architecture."""

    @abstractmethod
    def commands(self, kernel: Kernel) -> list[list[str]]:
        """They start from `k.cl`, and print the assembly."""

    def build(self, kernels: Sequence[Kernel], work: Path) -> Iterator[Built]:
        for kernel in kernels:
            (work / "k.cl").write_text(kernel.source)
            yield self._built(kernel, work)

    def _built(self, kernel: Kernel, work: Path) -> Built:
        log = ""
        for command in self.commands(kernel):
            result = self.root.run(work, *command)
            if result.returncode != 0:
                return {"error": result.stdout}
            log += result.stdout
        return {"log": log}


_CLANG = ("clang-21", "-cl-std=CL1.2", "-O3", "-S", "-w", "k.cl")


@dataclass(frozen=True)
class Rocm(Compiler):
    syntax = syntaxes.AMD

    architecture: str

    def commands(self, kernel: Kernel) -> list[list[str]]:
        target = ["-target", "amdgcn-amd-amdhsa", f"-mcpu={self.architecture}"]
        linking = ["--rocm-device-lib-path=/usr/lib/llvm-21/lib/clang/21/amdgcn/bitcode"]
        return [[*_CLANG, *kernel.options, *target, *linking, "-mllvm", "-amdgpu-internalize-symbols", "-o", "-"]]

    def usage(self, kernel: Kernel, log: str) -> Usage:
        return Usage(log, *(_number(rf"; {name}: (\d+)", log) for name in ("NumVgprs", "ScratchSize", "Occupancy")))


@dataclass(frozen=True)
class Nvidia(Compiler):
    """The PTX is clang's, which is a guide: the driver's own compiler may differ."""

    syntax = syntaxes.NVIDIA

    architecture: str
    warps: int  # on a multiprocessor, which has four schedulers
    local_kib: int

    def commands(self, kernel: Kernel) -> list[list[str]]:
        target = ["-target", "nvptx64-unknown-nvidiacl", f"-march={self.architecture}"]
        # Clang hides vload_half without the extension.
        inner = ["-cl-ext=+cl_khr_fp16", "-target-feature", "+ptx78"]
        inner += ["-mlink-builtin-bitcode", "/usr/lib/clc/nvptx64--nvidiacl.bc"]
        entry = f"--entry=__clang_ocl_kern_imp_{kernel.name}"  # clang leaves the kernel's body under this name
        return [
            [*_CLANG, *kernel.options, *target, *(part for word in inner for part in ("-Xclang", word)), "-o", "k.ptx"],
            [
                "/opt/nvidia/cuda_nvcc/bin/ptxas",
                "--verbose",
                entry,
                f"-arch={self.architecture}",
                "k.ptx",
                "-o",
                "k.cubin",
            ],
            ["/opt/nvidia/cu13/bin/nvdisasm", "--print-code", "k.cubin"],
        ]

    def usage(self, kernel: Kernel, log: str) -> Usage:
        registers, warps = _number(r"Used (\d+) registers", log), math.ceil(kernel.items / 32)
        by_registers = 65536 // (32 * 8 * math.ceil(registers / 8) * warps)
        groups = min(by_registers, (self.local_kib << 10) // max(1, kernel.local_bytes), self.warps // warps)
        return Usage(log, registers, _number(r"(\d+) bytes stack frame", log), math.ceil(groups * warps / 4))


def _number(pattern: str, text: str) -> int:
    return max(map(int, re.findall(pattern, text)), default=0)


STACKS: dict[str, Stack] = {
    "intel": Intel("tgllp", slices=1, cores=6, engines=16, threads=7, local_kib=128),
    "arc": Intel("dg2", slices=8, cores=4, engines=16, threads=8, local_kib=128),
    "battlemage": Intel("bmg", slices=5, cores=4, engines=8, threads=8, local_kib=128),
    "mesa-rdna2": Radeon("navi21"),
    "mesa-rdna3": Radeon("navi31"),
    "adreno": Adreno("740"),
    "mali": Mali("a867"),
    "amd": Rocm("gfx900"),
    "rdna2": Rocm("gfx1030"),
    "rdna3": Rocm("gfx1100"),
    "turing": Nvidia("sm_75", warps=32, local_kib=64),
    "nvidia": Nvidia("sm_80", warps=64, local_kib=164),
}
