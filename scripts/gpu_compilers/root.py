"""Private Debian systems in a cache folder, so that no driver is installed on the host.

Packages are only unpacked. A command enters a system in a namespace of its own, so its mounts end with it.
"""

from __future__ import annotations

import os
import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import filelock
import platformdirs

from scripts.ensure_runtime import UnavailableError

HOME = Path(os.environ.get("GPU_COMPILERS_DIR") or platformdirs.user_cache_path("clkern-gpu-compilers")).resolve()
_SUITE = "forky"
_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
QEMU = "usr/bin/qemu-aarch64"
_ENTER = """
set -e
system=$1 work=$2; shift 2
for folder in dev proc sys; do mount --rbind /$folder "$system/$folder"; done
mount --bind "$work" "$system/mnt"
exec unshare --root "$system" --wd /mnt "$@"
"""
_NAMESPACE = ("unshare", "--mount", *(() if os.geteuid() == 0 else ("--map-root-user",)))


@dataclass(frozen=True)
class Root:
    architecture: str
    packages: tuple[str, ...]
    wheels: tuple[str, ...] = ()  # they go to /opt
    host: Root | None = None  # the system whose emulator runs this one's programs
    label: str = ""  # tells it from other systems of its architecture

    @property
    def path(self) -> Path:
        return HOME / (self.architecture + self.label)

    @property
    def contents(self) -> str:
        """The files that were unpacked, whose names hold their versions."""
        return (self.path / "contents").read_text()

    def install(self) -> None:
        """Raises UnavailableError if this host cannot."""
        if platform.machine() != "x86_64" or not all(map(shutil.which, ("apt-get", "dpkg-deb", "unshare"))):
            raise UnavailableError("it needs an x86-64 host with apt and unshare")
        _checked(*_NAMESPACE, "true")
        if self.host:
            self.host.install()
        HOME.mkdir(parents=True, exist_ok=True)
        wanted, contents = " ".join([_SUITE, *self.packages, *self.wheels]), self.path / "contents"
        with filelock.FileLock(f"{self.path}.lock"):
            if not contents.exists() or self.contents.splitlines()[0] != wanted:
                print(f"Unpacking Debian's {_SUITE} for {self.architecture} in {self.path}", flush=True)
                shutil.rmtree(self.path, ignore_errors=True)
                contents.write_text("\n".join([wanted, *self._unpack()]))

    def run(self, work: Path, *command: str, environment: Mapping[str, str] = {}) -> subprocess.CompletedProcess[str]:
        """Runs a program of this system in the folder `work`. Its output and errors come back as one text."""
        libraries = f"/usr/lib/{'aarch64' if self.host else 'x86_64'}-linux-gnu"
        # No package's script has run, so nothing has chosen among the alternatives for NumPy's libraries.
        settings = {"LD_LIBRARY_PATH": f"{libraries}/blas:{libraries}/lapack", "HOME": "/tmp", **environment}
        # The host's programs on the way in must not see the loader's settings.
        words = [f"{name}={settings.pop(name)}" for name in list(settings) if name.startswith("LD_")]
        start = [f"/{QEMU}", *(part for word in words for part in ("-E", word))] if self.host else ["env", *words]
        return subprocess.run(
            [*_NAMESPACE, "sh", "-c", _ENTER, "enter", self.path, work, *start, *command],
            env={"PATH": "/usr/bin:/usr/sbin:/bin:/sbin", **settings},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )

    def _unpack(self) -> list[str]:
        for folder in "dev", "proc", "sys", "mnt", "tmp":
            (self.path / folder).mkdir(parents=True)
        for folder in "bin", "lib", "lib64":
            (self.path / folder).symlink_to(f"usr/{folder}")
        with tempfile.TemporaryDirectory(dir=HOME) as state:
            archives = self._download(Path(state))
            for archive in archives:
                _checked("dpkg-deb", "--extract", str(archive), str(self.path))
        if self.host:
            shutil.copy(self.host.path / QEMU, self.path / QEMU)
        if self.wheels:
            _checked(sys.executable, "-m", "pip", "install", "--no-deps", "--target", f"{self.path}/opt", *self.wheels)
        return [path.name for path in (*archives, *sorted(self.path.glob("opt/*.dist-info")))]

    def _download(self, state: Path) -> list[Path]:
        """With the host's apt and its settings, but with lists of its own and nothing installed."""
        for folder in "lists", "archives":
            (state / folder / "partial").mkdir(parents=True)
        (state / "status").touch()
        (state / "sources.list").write_text(f"deb [signed-by={_KEYRING}] {_mirror()} {_SUITE} main\n")
        (state / "apt.conf").write_text("#clear APT::Update::Post-Invoke;\n#clear APT::Update::Post-Invoke-Success;\n")
        options = {
            "Dir::State::lists": state / "lists",
            "Dir::State::status": state / "status",
            "Dir::State::extended_states": state / "extended_states",
            "Dir::Cache": state,
            "Dir::Etc::sourcelist": state / "sources.list",
            "Dir::Etc::sourceparts": "-",
            "APT::Architecture": self.architecture,
            "APT::Architectures": self.architecture,
        }
        apt = ["apt-get", "-y", f"-c={state}/apt.conf", *(f"-o={name}={value}" for name, value in options.items())]
        _checked(*apt, "update", "--error-on=any")
        _checked(*apt, "install", "--download-only", "--no-install-recommends", *self.packages)
        return sorted(state.glob("archives/*.deb"))


def _mirror() -> str:
    if named := os.environ.get("DEBIAN_MIRROR"):
        return named
    listed = _checked("apt-get", "indextargets", "--format", "$(REPO_URI)", "Origin: Debian", "Label: Debian").split()
    if not listed:
        raise UnavailableError("apt knows no mirror of Debian; run `apt-get update`, or set DEBIAN_MIRROR")
    return listed[0]


def _checked(*command: str) -> str:
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        raise UnavailableError(f"`{command[0]}` failed: {(result.stderr or result.stdout).strip()[-300:]}")
    return result.stdout


_MESA = ("mesa-opencl-icd", "mesa-drm-shim", "python3-pyopencl")
AMD64 = Root(
    "amd64",
    (*_MESA, "intel-opencl-icd", "clang-21", "lld-21", "rocm-device-libs-21", "libclc-21", "qemu-user", "coreutils"),
    wheels=("nvidia-cuda-nvcc-cu12", "nvidia-cuda-nvdisasm"),
)
ARM64 = Root("arm64", _MESA, host=AMD64)  # Debian builds Mali's driver only for Arm
