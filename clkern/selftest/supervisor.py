"""Runs cases in a process of their own, so that a driver's crash or hang loses only one.

A worker is a module whose last argument is how many cases to skip. It calls `say` with the event "running" before
each case, and with any other event after it.
"""

from __future__ import annotations

import json
import os
import queue
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import clkern
from clkern.runtime.build.parallel import together

Message = dict[str, Any]

_PREFIX = "clkern-worker "  # tells these lines from whatever a driver prints
_TAIL_LINES = 8  # of a crashed worker's output
_SERIAL = "CLKERN_WORKER_IS_SERIAL"


class _Crash(Exception):
    pass


def say(**message: Any) -> None:
    print(f"\n{_PREFIX}{json.dumps(message)}", flush=True)


def build_ahead(builds: Sequence[Callable[[], object]]) -> None:
    """Builds for several cases at once. After a crash here, the next worker skips this, so that one case is blamed."""
    if not os.environ.get(_SERIAL):
        say(event="building")
        together(builds)


def supervised(
    module: str, arguments: Iterable[object], between: Message, timeout_s: float | None = None
) -> Generator[Message, None, None]:
    """The worker's messages. Closing this ends the worker.

    A crash, or a silence of `timeout_s`, gives the event "crashed", and a new worker goes on from the next case.
    A crash outside any case is reported with the fields of `between`, and ends the run.
    """
    command, done, is_serial = [sys.executable, "-m", module, *map(str, arguments)], 0, False
    while True:
        last: Message = {"event": None}
        try:
            with closing(_messages([*command, str(done)], timeout_s, is_serial)) as messages:
                for last in messages:
                    if last["event"] != "building":
                        done += last["event"] != "running"
                        yield last
            return
        except _Crash as crash:
            if is_serial := last["event"] == "building":
                continue
            is_in_case = last["event"] == "running"
            yield {**(last if is_in_case else between), "event": "crashed", "detail": str(crash)}
            if not is_in_case:
                return
            done += 1


def _messages(command: list[str], timeout_s: float | None, is_serial: bool) -> Generator[Message, None, None]:
    paths = [str(Path(clkern.__file__).parent.parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths), "CLKERN_AUTOTUNE": "0", _SERIAL: "1" * is_serial}
    worker = subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=environment, text=True, errors="replace"
    )
    tail = deque[str](maxlen=_TAIL_LINES)
    try:
        for line in _lines(worker, timeout_s):
            if line.startswith(_PREFIX):
                yield json.loads(line.removeprefix(_PREFIX))
            elif line.strip():
                tail.append(line.rstrip())
        if status := worker.wait(timeout_s):
            raise _Crash("\n  ".join([f"the process ended with status {status}", *tail]))
    except (queue.Empty, subprocess.TimeoutExpired):
        raise _Crash("\n  ".join([f"the process was silent for {timeout_s:g} s", *tail])) from None
    finally:
        worker.kill()
        worker.wait()


def _lines(worker: subprocess.Popen[str], timeout_s: float | None) -> Iterator[str]:
    """Raises queue.Empty when the next takes too long."""
    lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()

    def read() -> None:
        assert worker.stdout
        with worker.stdout:
            for line in worker.stdout:
                lines.put(line)
        lines.put(None)

    threading.Thread(target=read, daemon=True).start()
    return iter(lambda: lines.get(timeout=timeout_s) or "", "")
