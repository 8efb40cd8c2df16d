"""Runs a command on Mesa's rusticl, a GPU driver whose code runs on the CPU: `python -m scripts.rusticl COMMAND...`.

Debian 12's Mesa is too old, so this installs Debian 13 in a folder and enters it, which needs root. The checkout and
this Python are mounted there in a private namespace. So the mounts end with the command, no other process sees them,
and deleting the folder never reaches through one.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from scripts.ensure_runtime import HOME, ROOT, UnavailableError, apt_install

SYSTEM = HOME / "rusticl"
ENVIRONMENT = {
    "OCL_ICD_VENDORS": "/etc/OpenCL/vendors/rusticl.icd",
    "RUSTICL_ENABLE": "llvmpipe",
    "RUSTICL_DEVICE_TYPE": "gpu",
    "XDG_CACHE_HOME": "/var/cache",
}
_PACKAGES = ("mesa-opencl-icd", "libexpat1", "libffi8", "libsqlite3-0", "libssl3t64")  # Python loads the last four
_PRIVATE_MOUNTS = ("unshare", "--mount", "--propagation", "private")
_ENTER = """
set -e
system=$1; shift
while [ "$1" != -- ]; do mount --bind "$1" "$system$1"; shift; done
shift
exec chroot "$system" env --chdir "$PWD" "$@"
"""


def install() -> None:
    """Raises UnavailableError if this host cannot."""
    if sys.platform != "linux" or os.geteuid() != 0 or not shutil.which("unshare"):
        raise UnavailableError("it needs Linux, root and unshare")
    _run("true")
    finished = SYSTEM / "installed"
    if finished.exists():
        return
    if not shutil.which("debootstrap") and not apt_install("debootstrap"):
        raise UnavailableError("installing it needs debootstrap")
    print(f"Installing Debian 13 and Mesa in {SYSTEM}", flush=True)
    shutil.rmtree(SYSTEM, ignore_errors=True)  # debootstrap cannot resume
    HOME.mkdir(parents=True, exist_ok=True)
    _run("debootstrap", "--variant=minbase", "trixie", str(SYSTEM))
    _run("chroot", str(SYSTEM), "apt-get", "install", "-y", "-qq", "--no-install-recommends", *_PACKAGES)
    finished.touch()


def launcher() -> list[str]:
    """The words to put before a command, so that it runs in the installed system, in the current folder."""
    shared = _shared_paths()
    for path in shared:
        mount_point = SYSTEM / path.relative_to("/")
        if path.is_dir():
            mount_point.mkdir(parents=True, exist_ok=True)
        else:
            mount_point.touch()
    settings = [f"{name}={value}" for name, value in ENVIRONMENT.items()]
    return [*_PRIVATE_MOUNTS, "sh", "-c", _ENTER, "enter", str(SYSTEM), *map(str, shared), "--", *settings]


def _shared_paths() -> list[Path]:
    python = [Path(sys.base_prefix)]
    if sys.base_prefix == "/usr":  # the rest of /usr has to stay Debian 13's
        python = [Path(sys.executable).resolve(), Path("/usr/bin/python3"), Path(sysconfig.get_path("stdlib"))]
    paths = {*python, *map(Path, ("/dev", "/proc", "/sys", tempfile.gettempdir(), sys.prefix)), ROOT, Path.cwd()}
    return sorted(path for path in paths - {Path("/usr"), Path("/")} if not paths.intersection(path.parents[:-1]))


def _run(*command: str) -> None:
    environment = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
    result = subprocess.run([*_PRIVATE_MOUNTS, *command], env=environment, capture_output=True, text=True)
    if result.returncode != 0:
        raise UnavailableError(f"`{' '.join(command)}` failed: {(result.stderr or result.stdout).strip()[-300:]}")


def main() -> int:
    try:
        install()
    except UnavailableError as error:
        sys.exit(f"rusticl is not available: {error}")
    return subprocess.run([*launcher(), *(sys.argv[1:] or [sys.executable, "-m", "clkern", "devices"])]).returncode


if __name__ == "__main__":
    sys.exit(main())
