"""Installs each runtime and runs the test suite on it: `make test-runtimes [RUNTIMES="intel avx2"]`."""

from __future__ import annotations

import argparse
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from scripts import rusticl
from scripts.ensure_runtime import HOME, ROOT, UnavailableError, apt_install, probe

_DEBIAN_ICD = Path("/etc/OpenCL/vendors/pocl.icd")

Launcher = list[str]  # the words to put before a command, so that it runs on one runtime


def _debian() -> Launcher:
    if not _DEBIAN_ICD.exists() and not apt_install("pocl-opencl-icd"):
        raise UnavailableError("installing pocl-opencl-icd needs root and apt")
    return ["env", f"OCL_ICD_VENDORS={_DEBIAN_ICD}"]


def _debian_avx2() -> Launcher:
    if " avx2 " not in Path("/proc/cpuinfo").read_text():
        raise UnavailableError("the processor has no AVX2")
    return [*_debian(), "POCL_KERNELLIB_NAME=avx2"]


def _installed(name: str, command: list[str], pattern: str) -> Launcher:
    """Runs `command`, which ends with the option that names a folder, unless the library is there already."""
    folder = HOME / name
    if not any(folder.glob(pattern)):
        result = subprocess.run([*command, str(folder)], capture_output=True, text=True)
        if result.returncode != 0 or not any(folder.glob(pattern)):
            raise UnavailableError(f"it could not be installed: {result.stderr.strip()[-300:]}")
    icd = HOME / f"{name}.icd"
    icd.write_text(f"{min(folder.glob(pattern))}\n")
    return ["env", f"OCL_ICD_VENDORS={icd}"]


def _from_pip(name: str, pattern: str, *packages: str) -> Launcher:
    return _installed(
        name, [sys.executable, "-m", "pip", "install", "--ignore-installed", *packages, "--prefix"], pattern
    )


def _conda(name: str, package: str) -> Launcher:
    tool = shutil.which("micromamba") or shutil.which("mamba") or shutil.which("conda")
    if not tool:
        raise UnavailableError("installing it needs micromamba, mamba or conda")
    return _installed(name, [tool, "create", "-y", "-c", "conda-forge", package, "-p"], "lib/libpocl.so.2")


def _rusticl() -> Launcher:
    rusticl.install()
    return rusticl.launcher()


RUNTIMES: dict[str, Callable[[], Launcher]] = {
    "debian": _debian,
    "avx2": _debian_avx2,
    "pypi": lambda: _from_pip("pypi", "**/libpocl-*.so*", "pocl-binary-distribution", "--no-deps"),
    "conda": lambda: _conda("conda", "pocl-cpu"),
    "pocl6": lambda: _conda("pocl6", "pocl-cpu=6.0"),
    "intel": lambda: _from_pip("intel", "lib/libintelocl.so", "intel-opencl-rt", "intel-cmplr-lib-rt"),
    "rusticl": _rusticl,
}


def _run_suite(name: str, pytest_arguments: list[str]) -> tuple[bool, str]:
    """Whether nothing failed, and the line for the summary."""
    try:
        launcher = ["env", "-u", "PYOPENCL_CTX", f"POCL_CACHE_DIR={HOME / 'cache' / name}", *RUNTIMES[name]()]
    except UnavailableError as error:
        return True, f"NOT RUN: {error}"
    found = probe(launcher)
    if found.returncode != 0:
        return True, f"NOT RUN: it fails the probe on this host: {' '.join(found.stderr.split())[:300]}"
    print(f"== {name}: {found.stdout.strip()}", flush=True)
    command = [*launcher, sys.executable, "-m", "pytest", "-q", "-n", "auto", "-m", "not slow", *pytest_arguments]
    last = ""
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as suite:
        for line in suite.stdout or ():
            print(line, end="", flush=True)
            last = line.strip() or last
    return suite.returncode == 0, last


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to pytest.")
    parser.add_argument("runtimes", nargs="*", help=f"any of {', '.join(RUNTIMES)} (default: all)")
    options, pytest_arguments = parser.parse_known_args()
    if unknown := set(options.runtimes) - set(RUNTIMES):
        parser.error(f"no runtime is called {unknown.pop()!r}")
    HOME.mkdir(parents=True, exist_ok=True)
    outcomes = {name: _run_suite(name, pytest_arguments) for name in options.runtimes or RUNTIMES}
    for name, (_, summary) in outcomes.items():
        print(f"{name:8}{summary}")
    return 0 if all(is_fine for is_fine, _ in outcomes.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
