"""Builds several programs at once. pyopencl releases the GIL while a driver compiles."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from clkern.errors import BuildError, UnsupportedError

T = TypeVar("T")
_MAX_THREADS = 8  # each compiler may take hundreds of megabytes


def build_threads() -> int:
    return min(os.cpu_count() or 1, _MAX_THREADS)


def together(builds: Sequence[Callable[[], T]]) -> list[T | BuildError | UnsupportedError]:
    """Each build's result or refusal, in order. Any other error, or Ctrl-C, cancels the builds that have not begun."""
    threads = min(len(builds), build_threads())
    if threads < 2:
        return list(map(_outcome, builds))
    pool = ThreadPoolExecutor(threads, "clkern-build")
    try:
        outcomes = pool.map(_outcome, builds)
    except RuntimeError:  # a pool takes no work once the main thread has ended
        return list(map(_outcome, builds))
    else:
        return list(outcomes)
    finally:
        pool.shutdown(cancel_futures=True)


def _outcome(build: Callable[[], T]) -> T | BuildError | UnsupportedError:
    try:
        return build()
    except (BuildError, UnsupportedError) as error:
        return error
