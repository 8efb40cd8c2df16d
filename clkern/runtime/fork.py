"""OpenCL drivers do not survive a fork, and PoCL hangs in the child. This turns that into an error."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from pathlib import Path

from clkern.errors import ClkernError

_STARTED_DRIVER = re.compile(r"libpocl|libintelocl|libigdrcl|libnvidia-opencl|libamdocl|libRusticlOpenCL|libMesaOpenCL")


class _State:
    used = False
    broken = False


def use_opencl() -> None:
    """Call before touching a driver outside the path of a cached call."""
    if _State.broken:
        raise ClkernError(
            "this process was forked after OpenCL had started, and OpenCL cannot run in such a child; "
            "fork before the first OpenCL call, or use multiprocessing's 'spawn' start method"
        )
    _State.used = True


def after_fork(action: Callable[[], None]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=action)


def _mark_child() -> None:
    try:
        # The parent may have started a driver through pyopencl alone.
        started = bool(_STARTED_DRIVER.search(Path("/proc/self/maps").read_text(errors="replace")))
    except OSError:
        started = False
    _State.broken = _State.used or started


after_fork(_mark_child)
