"""Builds a kernel's text into a program, with the options that it and the device need."""

from __future__ import annotations

import contextlib
import re

import pyopencl as cl

from clkern.device import Device
from clkern.errors import BuildError, UnsupportedError, ignoring
from clkern.render import link, needs_float64, without_comments
from clkern.runtime.notice import BuildNotice

_notice = BuildNotice(patience=1.0)
_WIDE_VECTOR = re.compile(r"\b((float|u?int)16|(double|u?long)(8|16))\b")
# Built-ins that some compilers declare only from OpenCL C 2.0 on. Without an option, a compiler takes 1.2.
_LATER_BUILT_IN = re.compile(r"\b(dot_4x8packed_\w+|(get_\w*)?sub_group\w+)\(")


def build_program(context: cl.Context, cl_device: cl.Device, device: Device, name: str, text: str) -> cl.Program:
    """`text` is the kernel `name` without its helpers. Raises BuildError or UnsupportedError."""
    source = link([text], device)
    code = without_comments(source)
    if needs_float64(code) and not device.has_float64:
        raise UnsupportedError(f"{name} needs float64, which {device.name} lacks; use float32")
    if not device.has_wide_vectors and (wide := _WIDE_VECTOR.search(code)):
        raise UnsupportedError(f"{name} needs {wide[0]}, which the driver of {device.name} gets wrong")
    options = ["-cl-fp32-correctly-rounded-divide-sqrt"] if device.has_exact_divide else []
    if device.language_version and _LATER_BUILT_IN.search(code):
        with contextlib.suppress(BuildError):  # a driver may refuse a version that it lists
            return build(context, cl_device, source, [*options, f"-cl-std=CL{device.language_version}"])
    return build(context, cl_device, source, options)


def build(context: cl.Context, device: cl.Device, source: str, options: list[str]) -> cl.Program:
    try:
        with ignoring(cl.CompilerWarning), _notice.building(device.name.strip()):
            program: cl.Program = cl.Program(context, source).build(["-w", *options], devices=[device])
            return program
    except cl.Error as error:
        raise BuildError(f"{device.name} could not build a kernel", str(error), source) from None
    except KeyError as error:
        log = f"pyopencl's cache failed ({error}); point XDG_CACHE_HOME at a folder that can be written"
        raise BuildError(f"{device.name} could not build a kernel", log, source) from None
