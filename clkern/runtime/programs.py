"""Builds a kernel's text into a program, with the options that it and the device need."""

from __future__ import annotations

import re

import pyopencl as cl

from clkern.device import Device
from clkern.errors import BuildError, UnsupportedError
from clkern.render import link
from clkern.runtime.probe import build

_WIDE_VECTOR = re.compile(r"\b((float|u?int)16|(double|u?long)(8|16))\b")


def build_program(context: cl.Context, cl_device: cl.Device, device: Device, name: str, text: str) -> cl.Program:
    """`text` is the kernel `name` without its helpers. Raises BuildError or UnsupportedError."""
    source = link([text])
    if "cl_khr_fp64" in source and not device.has_float64:
        raise UnsupportedError(f"{name} needs float64, which {device.name} lacks; use float32")
    if not device.has_wide_vectors and (wide := _WIDE_VECTOR.search(re.sub("//.*", "", source))):
        raise UnsupportedError(f"{name} needs {wide[0]}, which the driver of {device.name} gets wrong")
    options = ["-cl-fp32-correctly-rounded-divide-sqrt"] * device.has_exact_divide
    try:
        return build(context, cl_device, source, options)
    except BuildError:
        if "cl_khr_subgroups" not in source:
            raise
        # Some compilers declare sub-groups only in OpenCL C 2.0, and others refuse that option.
        return build(context, cl_device, source, [*options, "-cl-std=CL2.0"])
