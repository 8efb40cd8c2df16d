"""Tells a terminal why a first run is slow."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_STDERR = 2  # a progress bar replaces sys.stderr with something that is no terminal
_CACHED_SECONDS = 0.05  # a build that ends sooner came from the driver's cache


class BuildNotice:
    """Prints one line, once builds that the driver had not cached have taken `delay_s` in all."""

    def __init__(self, delay_s: float) -> None:
        self._delay_s = delay_s
        self._counted_until = 0.0  # builds that overlap count their common time once
        self._given = threading.Lock()  # taken by the one thread that prints, and never released

    @contextmanager
    def building(self, device_name: str) -> Iterator[None]:
        if self._given.locked() or not os.isatty(_STDERR):
            yield
            return
        start = time.monotonic()
        timer = threading.Timer(max(self._delay_s, _CACHED_SECONDS), self._give, [device_name])
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            if (end := time.monotonic()) - start > _CACHED_SECONDS:
                self._delay_s -= end - max(start, self._counted_until)
                self._counted_until = end

    def _give(self, device_name: str) -> None:
        if self._given.acquire(blocking=False):
            print(f"clkern: building kernels for {device_name}; later runs find them in its cache", file=sys.stderr)
