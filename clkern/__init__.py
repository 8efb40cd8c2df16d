"""Tuned machine-learning kernels for any OpenCL device, on plain pyopencl arrays."""

from clkern.errors import BuildError, ClkernError, InvalidProblemError, NoDeviceError, UnsupportedError
from clkern.ops.dispatch import clear_caches
from clkern.ops.elementwise import copy, elementwise
from clkern.ops.plan import Plan, plan
from clkern.ops.tuning import autotune, tune
from clkern.runtime.devices import default_queue
from clkern.tuner.search import TuneResult

__version__ = "0.1.0"

__all__ = [
    "BuildError",
    "ClkernError",
    "InvalidProblemError",
    "NoDeviceError",
    "Plan",
    "TuneResult",
    "UnsupportedError",
    "autotune",
    "clear_caches",
    "copy",
    "default_queue",
    "elementwise",
    "plan",
    "tune",
]
