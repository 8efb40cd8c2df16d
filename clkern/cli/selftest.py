"""Check every op family, under each of its schedules, against NumPy, and print a report for a bug."""

from __future__ import annotations

import argparse
import json
import os
import platform
import subprocess
import sys
from collections import Counter, deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl

import clkern as ck
from clkern.cli.output import device_facts, device_title, pairs, print_table, progress_bar
from clkern.runtime.target import state_of
from clkern.selftest.case import families
from clkern.selftest.worker import PREFIX

_OUTCOMES = ("passed", "wrong", "crashed", "skipped")
_LAST_WORDS = 8  # lines of a crashed worker's output to keep


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("families", nargs="*", metavar="FAMILY", help=f"any of {', '.join(families())} (default: all)")
    parser.add_argument("--configs", type=int, default=1, help="how many configs of each schedule (default: 1)")


def run(options: argparse.Namespace) -> int:
    chosen = options.families or families()
    if unknown := [family for family in chosen if family not in families()]:
        raise ck.InvalidProblemError(f"there is no family {unknown[0]!r}; expected one of {', '.join(families())}")
    if options.configs < 1:
        raise ck.InvalidProblemError(f"--configs is {options.configs}; expected 1 or more")
    device = state_of(ck.default_queue()).target.device
    versions = f"Python {platform.python_version()}, pyopencl {cl.VERSION_TEXT}, NumPy {np.__version__}"
    system = f"{platform.system()} {platform.machine()}"
    print_table(
        [
            ("clkern", f"{ck.__version__} ({versions}, {system})"),
            ("device", device_title(device)),
            *device_facts(device),
        ]
    )

    counts: dict[str, Counter[str]] = {family: Counter() for family in chosen}
    notes = []
    with progress_bar() as progress:
        task = progress.add_task("", total=len(counts))
        for family in counts:
            for message in _checks(family, options.configs):
                if message["event"] == "running":
                    progress.update(task, description=f"{family}: {message['case']}")
                    continue
                counts[family][message["event"]] += 1
                if message["event"] != "passed":
                    notes.append(message)
            progress.advance(task)

    print()
    print_table(([family, *(count[o] for o in _OUTCOMES)] for family, count in counts.items()), "family", *_OUTCOMES)
    for note in notes:
        print(f"\n{note['event'].upper()}: {note['case']}\n  kernel: {note['kernel']}")
        print(f"  config: {pairs(note['config'] or {})}\n  {note['detail']}")
    total = sum(counts.values(), Counter[str]())
    failed = total["wrong"] + total["crashed"]
    print(f"\n{total['passed']} passed, {failed} failed, {total['skipped']} skipped")
    return 1 if failed else 0


def _checks(family: str, each: int) -> Iterator[dict[str, Any]]:
    """The worker's messages. After a crash, a new worker goes on from the next check."""
    paths = [str(Path(ck.__file__).parent.parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths), "CLKERN_AUTOTUNE": "0"}
    done = 0
    while True:
        command = [sys.executable, "-m", "clkern.selftest.worker", family, str(each), str(done)]
        running, last_words = None, deque[str](maxlen=_LAST_WORDS)
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=environment, text=True, errors="replace"
        ) as worker:
            for line in worker.stdout or ():
                if line.startswith(PREFIX):
                    message = json.loads(line.removeprefix(PREFIX))
                    running = message if message["event"] == "running" else None
                    done += running is None
                    yield message
                elif line.strip():
                    last_words.append(line.rstrip())
        if worker.returncode == 0:
            return
        detail = "\n  ".join([f"the process ended with status {worker.returncode}", *last_words])
        between = {"case": f"preparing the cases of {family}", "kernel": "(unknown)", "config": None}
        yield {**(running or between), "event": "crashed", "detail": detail}
        if running is None:
            return
        done += 1
