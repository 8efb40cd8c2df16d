"""Reading and writing the user's files. An error names the path that the user gave."""

from __future__ import annotations

import errno
import os
import shutil
import stat
import tempfile
import uuid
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
        is_standard = is_stream(path, 1) or is_stream(path, 2)
        try:
            old = path.stat()
        except FileNotFoundError:
            old = None
        if old is None or (target.is_file() and not is_standard):
            yield from _replacing(target, old)
        else:
            yield from _writing_through(path, os.O_APPEND if is_standard else os.O_TRUNC)
    except OSError as error:
        if error.errno is None:
            raise
        reason = "Nothing reads this pipe" if error.errno == errno.ENXIO and path.is_fifo() else error.strerror
        raise OSError(error.errno, reason, str(path)) from None


def _replacing(target: Path, old: os.stat_result | None) -> Iterator[Path]:
    if old and not os.access(target, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    temporary = target.with_name(f".{uuid.uuid4().hex}.tmp")
    temporary.touch(0o600 if old else 0o666, exist_ok=False)
    try:
        # Noted now, since a writer may put a private file of its own in this one's place.
        mode = stat.S_IMODE((old or temporary.stat()).st_mode)
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        if old and hasattr(os, "chown"):
            with suppress(OSError):
                os.chown(temporary, old.st_uid, old.st_gid)
        with suppress(PermissionError):  # some file systems have no modes
            temporary.chmod(mode)
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def _writing_through(path: Path, flags: int) -> Iterator[Path]:
    no_wait = getattr(os, "O_NONBLOCK", 0)  # opening a pipe that nothing reads would never return
    with open(os.open(path, os.O_WRONLY | no_wait | flags), "wb") as sink, tempfile.TemporaryDirectory() as folder:
        if no_wait:
            os.set_blocking(sink.fileno(), True)
        yield (temporary := Path(folder, "content"))
        with temporary.open("rb") as content:
            shutil.copyfileobj(content, sink)
