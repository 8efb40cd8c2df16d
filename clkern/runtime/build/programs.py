"""Builds a kernel's text into a program, with the options that it and the device need."""

from __future__ import annotations

import contextlib
import math
import re
import threading
from typing import Any

import pyopencl as cl

from clkern.device import POCL, Device
from clkern.errors import BuildError, UnsupportedError, ignoring
from clkern.kernels.launch import Launch
from clkern.render import link
from clkern.runtime.build.built_ins import SKIP_HEADER, declarations
from clkern.runtime.build.notice import BuildNotice

_notice = BuildNotice(delay_s=0.7)
# Oclgrind crashes when two threads build at once.
_SERIAL_PLATFORMS = {"Oclgrind": threading.Lock()}
_FLOAT64_TYPES = ("double", "double2", "double3", "double4", "double8", "double16")
_WIDE_VECTORS = ("float16", "int16", "uint16", "double8", "double16", "long8", "long16", "ulong8", "ulong16")


def build_program(context: cl.Context, cl_device: cl.Device, device: Device, launch: Launch) -> cl.Program:
    """Raises BuildError, or UnsupportedError if the kernel needs what the device lacks or gets wrong.

    The compiler finds such needs: each forbidden name is defined as one that does not exist.
    """
    forbidden = _forbidden(device, launch)
    guards = "".join(f"#define {name} forbidden_{name}_\n" for name in forbidden)
    try:
        return build_for(context, cl_device, device, guards + link([launch.text(device)], device), launch.needs_opencl2)
    except BuildError as error:
        if reason := next((reason for name, reason in forbidden.items() if f"forbidden_{name}_" in error.log), None):
            raise UnsupportedError(f"{launch.name} {reason}") from None
        if fault := launch.blame(error.log):
            raise BuildError(f"{error.args[0]}, at {fault}", error.log, error.source) from None
        raise


def _forbidden(device: Device, launch: Launch) -> dict[str, str]:
    """The C names that `launch` must not use on `device`, each with the reason."""
    names: dict[str, str] = {}
    is_wrong = f"which the driver of {device.name} gets wrong"
    if not device.has_wide_vectors:
        names |= {name: f"needs {name}, {is_wrong}" for name in _WIDE_VECTORS}
    if not device.has_sound_groups and math.prod(launch.local_size) > 1:
        names |= dict.fromkeys(("barrier", "__asm__"), f"has work-groups of several items, {is_wrong}")
    if not device.has_float64:
        names |= dict.fromkeys(_FLOAT64_TYPES, f"needs float64, which {device.name} lacks; use float32")
    return names


def build_for(context: cl.Context, cl_device: cl.Device, device: Device, source: str, opencl2: bool) -> cl.Program:
    if opencl2 and device.language_version:
        with contextlib.suppress(BuildError):  # a driver may refuse a version that it lists
            return build(context, cl_device, source, options_for(device, opencl2=True))
    return build(context, cl_device, source, options_for(device, opencl2=False))


def options_for(device: Device, opencl2: bool) -> list[str]:
    """A compiler takes OpenCL C 1.2, unless `opencl2` asks for its latest."""
    divide = ["-cl-fp32-correctly-rounded-divide-sqrt"] if device.has_exact_divide else []
    return [*divide, f"-cl-std=CL{device.language_version}"] if opencl2 and device.language_version else divide


def build(context: cl.Context, device: cl.Device, source: str, options: list[str]) -> cl.Program:
    if _can_skip_header(device):
        with contextlib.suppress(BuildError):  # a true fault is then reported for the source as it was given
            return _built(context, device, f"{declarations(source)}\n{source}", [*options, SKIP_HEADER])
    return _built(context, device, source, options)


def _can_skip_header(device: cl.Device) -> bool:
    """Before PoCL 3 the header may also hold macros that kernels need."""
    is_late_pocl = device.platform.name == POCL and not re.match(r"[0-2]\.", device.driver_version)
    return is_late_pocl and bool(device.type & cl.device_type.CPU)


def _built(context: cl.Context, device: cl.Device, source: str, options: list[str]) -> cl.Program:
    def attempt(cache_dir: Any) -> cl.Program:
        program: cl.Program = cl.Program(context, source).build(["-w", *options], [device], cache_dir)
        return program

    turn = _SERIAL_PLATFORMS.get(device.platform.name, contextlib.nullcontext())
    try:
        with turn, ignoring(cl.CompilerWarning), _notice.building(device.name.strip()):
            # pyopencl's cache turns every error but CL_BUILD_PROGRAM_FAILURE into a KeyError, even its own lack of a
            # folder. Without the cache, the build either succeeds or raises the driver's error.
            with contextlib.suppress(KeyError):
                return attempt(cache_dir=None)
            return attempt(cache_dir=False)
    except cl.Error as error:
        raise BuildError(f"{device.name} could not build a kernel", str(error), source) from None
