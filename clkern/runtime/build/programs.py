"""Builds a kernel's text into a program, with the options that it and the device need."""

from __future__ import annotations

import contextlib
import re
import threading
from typing import Any

import pyopencl as cl

from clkern.device import POCL, Device
from clkern.errors import BuildError, UnsupportedError, ignoring
from clkern.render import link, needs_float64, without_comments
from clkern.runtime.build.built_ins import SKIP_HEADER, declarations
from clkern.runtime.build.notice import BuildNotice

_notice = BuildNotice(patience=0.7)
# Oclgrind crashes when two threads build at once.
_SERIAL_PLATFORMS = {"Oclgrind": threading.Lock()}
_WIDE_VECTOR = re.compile(r"\b((float|u?int)16|(double|u?long)(8|16))\b")
_SEVERAL_ITEMS = re.compile(r"\breqd_work_group_size\((?!1, 1, 1\))")
# Built-ins that some compilers declare only from OpenCL C 2.0 on. Without an option, a compiler takes 1.2.
_LATER_BUILT_IN = re.compile(r"(dot_4x8packed_|sub_group)\w+\(")


def build_program(context: cl.Context, cl_device: cl.Device, device: Device, name: str, text: str) -> cl.Program:
    """`text` is the kernel `name` without its helpers. Raises BuildError or UnsupportedError."""
    source = link([text], device)
    code = without_comments(source)
    if needs_float64(code) and not device.has_float64:
        raise UnsupportedError(f"{name} needs float64, which {device.name} lacks; use float32")
    if not device.has_wide_vectors and (wide := _WIDE_VECTOR.search(code)):
        raise UnsupportedError(f"{name} needs {wide[0]}, which the driver of {device.name} gets wrong")
    if not device.has_sound_groups and _SEVERAL_ITEMS.search(code) and re.search(r"\b(barrier|__asm__)\b", code):
        raise UnsupportedError(f"{name} has work-groups of several items, which the driver of {device.name} gets wrong")
    options = ["-cl-fp32-correctly-rounded-divide-sqrt"] if device.has_exact_divide else []
    if device.language_version and _LATER_BUILT_IN.search(code):
        with contextlib.suppress(BuildError):  # a driver may refuse a version that it lists
            return build(context, cl_device, source, [*options, f"-cl-std=CL{device.language_version}"])
    return build(context, cl_device, source, options)


def build(context: cl.Context, device: cl.Device, source: str, options: list[str]) -> cl.Program:
    if _can_skip_header(device) and not _LATER_BUILT_IN.search(source):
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
