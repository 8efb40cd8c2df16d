"""Finds the devices of this machine, and keeps the default queue."""

from __future__ import annotations

import contextlib
import os
import platform
import threading
from collections.abc import Iterator
from functools import cache

import pyopencl as cl

from clkern.device import POCL
from clkern.errors import NoDeviceError, UnsupportedError
from clkern.runtime.devices.probe import probe, vendor_of
from clkern.runtime.fork import use_opencl

_LANES_IN_A_UNIT = {"nvidia": 128, "apple": 128, "amd": 64, "intel": 8}  # roughly, the ALUs of a compute unit
_LAYERS = ("OpenCLOn12", "clvk", "ANGLE Platform")  # platforms that run on Direct3D or Vulkan
_MESA = ("rusticl", "Clover")

_lock = threading.Lock()
_default: list[cl.CommandQueue] = []
_contexts: list[cl.Context] = []  # Intel's runtime needs the Context object to outlive its queue


def list_devices() -> dict[str, cl.Device]:
    """Every device that a driver lists, working or not, by its PYOPENCL_CTX. The likely fastest is first."""
    use_opencl()
    devices = {}
    with contextlib.suppress(cl.Error):
        for p, cl_platform in enumerate(cl.get_platforms()):
            with contextlib.suppress(cl.Error):
                devices.update({f"{p}:{d}": device for d, device in enumerate(cl_platform.get_devices())})
    gpus = (device for device in devices.values() if device.type & cl.device_type.GPU)
    own_drivers = {vendor_of(gpu) for gpu in gpus if gpu.platform.name not in _LAYERS + _MESA}
    return dict(sorted(devices.items(), key=lambda entry: _rank(entry[1], own_drivers), reverse=True))


def default_queue() -> cl.CommandQueue:
    """One shared in-order queue: on the device that PYOPENCL_CTX names, else on the best that works.

    A discrete GPU is preferred, then an integrated one, then a CPU.
    Raises NoDeviceError, which says what to install, if none works.
    """
    use_opencl()
    with _lock:
        if not _default:
            _default.append(
                _open_first_working(_chosen() if os.environ.get("PYOPENCL_CTX") else [*list_devices().values()])
            )
        return _default[0]


def working_devices() -> Iterator[cl.Device]:
    """The device of `default_queue()`, then the others that work. Each is probed only when it is reached."""
    yield (first := default_queue().device)
    yield from (device for device in list_devices().values() if device != first and _works(device))


@cache
def _works(device: cl.Device) -> bool:
    try:
        probe(device)
    except UnsupportedError:
        return False
    return True


def _chosen() -> list[cl.Device]:
    choice = os.environ["PYOPENCL_CTX"]
    try:
        return list(cl.choose_devices(interactive=False, answers=choice.split(":")))
    except (cl.Error, RuntimeError, IndexError) as error:
        raise NoDeviceError(
            f"PYOPENCL_CTX is {choice!r}, which names no device ({error}); "
            f"`clkern devices` lists the choices. {_install_advice()}"
        ) from None


def _open_first_working(devices: list[cl.Device]) -> cl.CommandQueue:
    failures = []
    for device in devices:
        try:
            context = cl.Context([device])  # a second one would cost PoCL half a second, to load its library again
            probe(device, context)
        except cl.Error as error:
            failures.append(f"\n  {device.name} cannot run kernels: {error}")
        except UnsupportedError as error:
            failures.append(f"\n  {error}")
        else:
            _contexts.append(context)
            return cl.CommandQueue(context)
    found = f"No OpenCL device works:{''.join(failures)}\n" if failures else "No OpenCL device was found. "
    raise NoDeviceError(found + _install_advice())


def _install_advice() -> str:
    """It names an extra only where the extra has a wheel."""
    system, is_x86 = platform.system(), platform.machine().lower() in ("x86_64", "amd64")
    if system == "Darwin":
        return "macOS has its own OpenCL driver; for the CPU, install conda-forge's `pyopencl` and `pocl`."
    intel = "the `intel` extra (pip install '.[intel]' in clkern's folder)"
    if system == "Windows":
        fallback = f"for the CPU, {intel}" if is_x86 else "Microsoft's OpenCL compatibility pack"
        return f"Install your GPU's driver, or {fallback}."
    extras = f", the `pocl` extra (pip install '.[pocl]') or {intel}" if is_x86 and system == "Linux" else ""
    return (
        "Install your GPU's OpenCL driver, or a CPU runtime: Debian's `pocl-opencl-icd` "
        f"(apt-get install pocl-opencl-icd){extras}. PoCL also needs a cache folder that it can write: "
        "see XDG_CACHE_HOME."
    )


def _rank(device: cl.Device, own_drivers: set[str]) -> tuple[int, ...]:
    """Discrete GPUs, then integrated ones, then CPUs, then accelerators, which are FPGAs or their emulators.

    `own_drivers` are the vendors whose own driver lists a GPU. That beats a layer's or Mesa's view of the same GPU,
    whatever each reports: Qualcomm's gives a clock of 1 MHz.
    """
    driver, vendor = device.platform.name, vendor_of(device)
    cycles = device.max_compute_units * device.max_clock_frequency
    if device.type & cl.device_type.CPU:
        return 1, driver == POCL, driver not in _LAYERS + _MESA, cycles  # PoCL has the CPU's own built-ins
    if device.type & cl.device_type.GPU:
        is_second_best = driver in _LAYERS or (driver in _MESA and vendor in own_drivers)
        return 2, not is_second_best, _is_discrete(device), cycles * _LANES_IN_A_UNIT.get(vendor, 16)
    return 0, cycles


def _is_discrete(gpu: cl.Device) -> bool:
    try:
        return not gpu.host_unified_memory
    except cl.Error:  # OpenCL 2.0 deprecated the query
        return vendor_of(gpu) == "nvidia"
