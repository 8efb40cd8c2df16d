"""Makes sure that the Python running this has a working OpenCL device. `make` runs it in the .venv."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
HOME = Path(os.environ.get("RUNTIMES_DIR") or ROOT / ".runtimes").resolve()  # where other runtimes are installed
_PROBE = """
import sys, clkern
try:
    print("OpenCL device:", clkern.default_queue().device.name)
except clkern.ClkernError as error:
    sys.exit(str(error))
"""


class UnavailableError(Exception):
    """This host cannot install or run a runtime."""


def probe(launcher: Sequence[str] = ()) -> subprocess.CompletedProcess[str]:
    """In a process of its own, since drivers are listed only once and a bad one may abort."""
    return subprocess.run([*launcher, sys.executable, "-c", _PROBE], cwd=ROOT, capture_output=True, text=True)


def apt_install(*packages: str) -> bool:
    if not shutil.which("apt-get") or os.geteuid() != 0:
        return False
    environment = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
    subprocess.run(["apt-get", "update", "-qq"], env=environment)
    return subprocess.run(["apt-get", "install", "-y", "-qq", *packages], env=environment).returncode == 0


def _pip(*arguments: str) -> bool:
    return subprocess.run([sys.executable, "-m", "pip", "--quiet", *arguments]).returncode == 0


def _pocl_extra() -> bool:
    if not _pip("install", "--editable", f"{ROOT}[pocl]"):
        return False
    if probe().returncode != 0:
        _pip("uninstall", "--yes", "pocl-binary-distribution")  # it could abort beside a runtime that works
    return True


def _intel_extra() -> bool:
    pyopencl = find_spec("pyopencl")
    if not (pyopencl and pyopencl.origin and _pip("install", "--editable", f"{ROOT}[intel]")):
        return False
    # The package's own .icd names a wrong path. pyopencl's loader also reads this folder.
    folder = Path(pyopencl.origin).parent / ".libs"
    folder.mkdir(exist_ok=True)
    (folder / "intel.icd").write_text(f"{Path(sys.prefix) / 'lib' / 'libintelocl.so'}\n")
    return True


def main() -> int:
    remedies: dict[str, Callable[[], bool]] = {
        "Debian's pocl-opencl-icd": lambda: apt_install("pocl-opencl-icd", "binutils", "gcc", "libc6-dev"),
        "the pocl extra": _pocl_extra,
        "the intel extra": _intel_extra,
    }
    result = probe()
    for name, install in remedies.items():
        if result.returncode == 0:
            break
        print(f"No OpenCL device works; trying {name}", flush=True)
        if install():
            result = probe()
    print(result.stdout.strip() if result.returncode == 0 else result.stderr.strip())
    return 0 if result.returncode == 0 else 1


if __name__ == "__main__":
    sys.exit(main())
