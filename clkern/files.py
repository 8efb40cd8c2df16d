"""Reading and writing the user's files. An error names the path that the user gave."""

from __future__ import annotations

import errno
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from clkern.errors import InvalidProblemError


def path_of(path: object) -> Path:
    if not isinstance(path, (str, os.PathLike)):
        raise TypeError(f"path is of type {type(path).__name__}; expected a str or a Path")
    return Path(path)


def read_bounded(path: Path, limit: int) -> bytes:
    """The content of a file or a pipe, which may not be longer than `limit`."""
    with path.open("rb") as file:
        content = file.read(limit + 1)
    if len(content) > limit:
        raise OSError(errno.EFBIG, f"Larger than the limit of {limit} bytes", str(path))
    return content


def require_mappable(path: Path) -> None:
    """For a reader that maps its file, and whose own errors name neither the path nor the cause."""
    mode = path.stat().st_mode
    if not stat.S_ISREG(mode) and not stat.S_ISDIR(mode):
        raise InvalidProblemError(f"{path} is a pipe or a device; expected a plain file")
    path.open("rb").close()


def is_stream(path: Path, descriptor: int) -> bool:
    """Whether `path` leads to what this process has open as `descriptor`."""
    try:
        return os.path.samestat(path.stat(), os.fstat(descriptor))
    except OSError:
        return False


@contextmanager
def saving(path: Path) -> Iterator[Path]:
    """Yields a temporary path to write. Its content reaches `path` only if the block ends without an error.

    A plain file is replaced in one step, so a crash leaves the old one or the new one. Links are followed.
    A pipe or a device is written through.
    """
    try:
        target = Path(os.path.realpath(path))
        is_plain = not path.exists() or (target.is_file() and not is_stream(path, 1) and not is_stream(path, 2))
        with tempfile.TemporaryDirectory(".tmp", ".", target.parent if is_plain else None) as folder:
            yield from _replacing(target, Path(folder, "new")) if is_plain else _streaming(path, Path(folder, "new"))
    except OSError as error:
        if error.errno is None:
            raise
        reason = "Nothing reads this pipe" if error.errno == errno.ENXIO and path.is_fifo() else error.strerror
        raise OSError(error.errno, reason, str(path)) from None


def _replacing(target: Path, temporary: Path) -> Iterator[Path]:
    temporary.touch()
    mode = temporary.stat().st_mode  # the umask's; safetensors puts a private file in this one's place
    with suppress(FileNotFoundError), target.open("rb+"):  # a read-only file is refused
        mode = target.stat().st_mode
    yield temporary
    with temporary.open("rb+") as written:
        os.fsync(written.fileno())
    with suppress(PermissionError):  # some file systems have no modes
        temporary.chmod(mode)
    temporary.replace(target)


def _streaming(path: Path, temporary: Path) -> Iterator[Path]:
    no_wait = getattr(os, "O_NONBLOCK", 0)  # opening a pipe that nothing reads would never return
    with open(os.open(path, os.O_WRONLY | os.O_APPEND | no_wait), "wb") as sink:
        if no_wait:
            os.set_blocking(sink.fileno(), True)
        yield temporary
        with temporary.open("rb") as content:
            shutil.copyfileobj(content, sink)
