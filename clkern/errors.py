"""The exceptions that clkern raises."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any


class ClkernError(Exception):
    """Base class of every error that clkern raises."""


class InvalidProblemError(ClkernError, ValueError):
    """The arguments describe nothing that can be computed."""


class CaptureError(InvalidProblemError, RuntimeError):
    """A graph cannot record or replay this. It is a RuntimeError too, as PyTorch's own is."""


class UnsupportedError(ClkernError):
    """The arguments are valid, but this device cannot run them."""


class NoDeviceError(ClkernError):
    """No OpenCL device works. The message says what to install."""


class BuildError(ClkernError):
    """The device's compiler refused a kernel. `log` is what it said about `source`."""

    def __init__(self, message: str, log: str = "", source: str = "") -> None:
        super().__init__(message, log, source)
        self.log = log
        self.source = source

    def __str__(self) -> str:
        numbered = "\n".join(f"{n:4} {line}" for n, line in enumerate(self.source.splitlines(), 1))
        return f"{self.args[0]}\n\nCompiler log:\n{self.log}\n\nGenerated source:\n{numbered}"


@contextmanager
def ignoring(category: type[Warning]) -> Iterator[None]:
    """Adds one filter and removes it again. `catch_warnings` swaps the whole list, which is not safe on threads."""
    filters: Any = warnings.filters
    entry = ("ignore", None, category, None, 0)
    filters.insert(0, entry)
    try:
        yield
    finally:
        with suppress(ValueError):  # another thread may have reset the filters
            filters.remove(entry)
