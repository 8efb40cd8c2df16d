"""The exceptions that clkern raises."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

_filtering = threading.RLock()


class ClkernError(Exception):
    """Base class of every error that clkern raises."""


class InvalidProblemError(ClkernError, ValueError):
    """The arguments describe nothing that can be computed."""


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
    """The warning filters are global, so two threads that swapped them at once would leave them changed."""
    with _filtering, warnings.catch_warnings():
        warnings.simplefilter("ignore", category)
        yield
