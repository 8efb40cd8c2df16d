"""Runs cases in a process of their own, so that a driver's crash or hang loses only one.

A worker is a module whose last argument is how many cases to pass over. It `say`s "running" before each case,
and any other event after it.
"""

from __future__ import annotations

import json
import os
import queue
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import clkern

Message = dict[str, Any]

_PREFIX = "clkern-worker "  # tells these lines from whatever a driver prints
_LAST_WORDS = 8  # lines of a crashed worker's output to keep


class _Crash(Exception):
    pass


def say(**message: Any) -> None:
    print(f"\n{_PREFIX}{json.dumps(message)}", flush=True)


def supervised(
    module: str, arguments: Iterable[object], between: Message, patience_s: float | None = None
) -> Generator[Message, None, None]:
    """The worker's messages. Closing this ends the worker.

    A crash, or a silence of `patience_s`, gives the event "crashed", and a new worker goes on from the next case.
    One outside any case is described by `between`, and is the end.
    """
    command, done = [sys.executable, "-m", module, *map(str, arguments)], 0
    while True:
        running = None
        try:
            with closing(_messages([*command, str(done)], patience_s)) as messages:
                for message in messages:
                    running = message if message["event"] == "running" else None
                    done += running is None
                    yield message
            return
        except _Crash as crash:
            yield {**(running or between), "event": "crashed", "detail": str(crash)}
        if running is None:
            return
        done += 1


def _messages(command: list[str], patience_s: float | None) -> Generator[Message, None, None]:
    paths = [str(Path(clkern.__file__).parent.parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths), "CLKERN_AUTOTUNE": "0"}
    worker = subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=environment, text=True, errors="replace"
    )
    last_words = deque[str](maxlen=_LAST_WORDS)
    try:
        for line in _lines(worker, patience_s):
            if line.startswith(_PREFIX):
                yield json.loads(line.removeprefix(_PREFIX))
            elif line.strip():
                last_words.append(line.rstrip())
        if status := worker.wait(patience_s):
            raise _Crash("\n  ".join([f"the process ended with status {status}", *last_words]))
    except (queue.Empty, subprocess.TimeoutExpired):
        raise _Crash("\n  ".join([f"the process was silent for {patience_s:g} s", *last_words])) from None
    finally:
        worker.kill()
        worker.wait()


def _lines(worker: subprocess.Popen[str], patience_s: float | None) -> Iterator[str]:
    """Raises queue.Empty when the next takes too long."""
    lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()

    def read() -> None:
        assert worker.stdout
        with worker.stdout:
            for line in worker.stdout:
                lines.put(line)
        lines.put(None)

    threading.Thread(target=read, daemon=True).start()
    return iter(lambda: lines.get(timeout=patience_s) or "", "")
