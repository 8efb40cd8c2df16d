"""A private Debian for Arm, with PoCL and what clkern imports."""

from __future__ import annotations

import shutil

from scripts.gpu_compilers.root import QEMU, Root

_PYTHON = ("pyopencl", "filelock", "ml-dtypes", "rich", "safetensors", "typing-extensions")
_SHELL = "usr/bin/busybox"


class _WithLinker(Root):
    def _unpack(self) -> list[str]:
        """PoCL starts the linker, and the host cannot run an Arm program. A script hands it to the emulator."""
        assert self.host
        files = super()._unpack()
        shutil.copy(self.host.path / _SHELL, self.path / _SHELL)
        for name in "ld", "aarch64-linux-gnu-ld":
            script = self.path / "usr/bin" / name
            script.unlink()
            script.write_text(f'#!/{_SHELL} sh\nexec /{QEMU} /usr/bin/aarch64-linux-gnu-ld.bfd "$@"\n')
            script.chmod(0o755)
        return files


POCL = _WithLinker(
    "arm64",
    ("pocl-opencl-icd", "binutils", *(f"python3-{name}" for name in _PYTHON)),
    host=Root("amd64", ("qemu-user", "busybox-static"), label="-emulator"),
    label="-pocl",
)
