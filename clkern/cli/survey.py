"""What `clkern report` finds out, stage by stage. Each stage runs in supervised workers, until its deadline."""

from __future__ import annotations

import itertools
import math
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

from clkern.calls.stored import write_workloads
from clkern.cli import report_worker, selftest, workloads
from clkern.runtime.build.parallel import build_threads
from clkern.selftest.case import families
from clkern.selftest.supervisor import Message, supervised
from clkern.tuner.ceilings import Ceilings

Row = dict[str, Any]

TIMEOUT_S = 2 * report_worker.MOST_BUDGET_S
_MAX_WORKERS = 4  # each has a context, which takes some hundreds of megabytes of a GPU
# When each stage must end, as a share of the whole time. What one leaves goes to the next.
_SELFTEST_END, _TIMING_END = 0.35, 0.8


class Survey:
    """Collects the report's findings, which can be read after an interruption too. `show` is told what is running."""

    def __init__(self, show: Callable[[str], None]) -> None:
        self._show = show
        self.ceilings: Ceilings | None = None
        self.checks: dict[str, Counter[str]] = {family: Counter() for family in families()}
        self.unfinished = set(self.checks)
        self.notes: list[Message] = []  # of all that was wrong, crashed or was skipped
        self._rows: list[Row] = [{"label": workloads.label(call), "call": call} for call in workloads.standard_calls()]

    def run(self, seconds: float) -> None:
        start = time.time()
        self._measure_ceilings()
        self._check(start + _SELFTEST_END * seconds)
        self._measure("timing", _interleaved(self._rows), start + _TIMING_END * seconds)
        self._measure_ceilings()
        timed = [row for row in self._rows if "default_seconds" in row]
        # Time may run out, so products come first, and of those the furthest from their ceiling.
        timed.sort(key=lambda row: (not row["flops"], self._shares(row).get("default_share", 0)))
        self._measure("tuning", timed, start + seconds)

    @property
    def rows(self) -> list[Row]:
        return [row | self._shares(row) for row in self._rows]

    def _measure_ceilings(self) -> None:
        """Measures the ceilings and keeps the best so far: the device may have been busy, or below its full clock."""
        self._show("the ceilings")
        for message in self._measured("ceilings", [], math.inf):
            new = Ceilings(**message["values"])
            self.ceilings = Ceilings(*map(max, new, self.ceilings or new))

    def _check(self, deadline: float) -> None:
        """Several families at once, each in a worker of its own: checks are not timed, and mostly wait for builds."""
        workers, stop = min(build_threads(), _MAX_WORKERS), threading.Event()

        def check(position: int, family: str) -> None:
            if (left_s := deadline - time.time()) > 0:
                turns_left = max(1, (len(self.checks) - position) / workers)
                self._check_family(family, time.time() + left_s / turns_left, stop)

        with ThreadPoolExecutor(workers) as pool:
            try:
                list(pool.map(check, itertools.count(), self.checks))
            finally:
                stop.set()

    def _check_family(self, family: str, deadline: float, stop: threading.Event) -> None:
        counts = self.checks[family]
        with closing(selftest.checks(family, 1, TIMEOUT_S)) as messages:
            for message in messages:
                is_starting = message["event"] == "running"
                if stop.is_set() or (is_starting and counts and time.time() > deadline):
                    return
                if is_starting:
                    self._show(f"checking {message['case']}")
                    continue
                counts[message["event"]] += 1
                if message["event"] != "passed":
                    self.notes.append(message | {"stage": "selftest"})
        self.unfinished.remove(family)

    def _measure(self, stage: str, rows: list[Row], deadline: float) -> None:
        for message in self._measured(stage, rows, deadline):
            rows[message["position"]].update(message["values"])

    def _measured(self, stage: str, rows: list[Row], deadline: float) -> Iterator[Message]:
        with tempfile.TemporaryDirectory() as folder:
            write_workloads(path := Path(folder, "workloads.json"), [row["call"] for row in rows])
            worker = supervised(report_worker.__name__, [stage, path, deadline], {"case": stage}, TIMEOUT_S)
            with closing(worker) as messages:
                for message in messages:
                    if message["event"] == "measured":
                        yield message
                    elif message["event"] == "running":
                        self._show(f"{stage} {message['case']}")
                    else:
                        self.notes.append(message | {"stage": stage})

    def _shares(self, row: Row) -> Row:
        if not self.ceilings or "default_seconds" not in row:
            return {}
        floor, bound = self.ceilings.floor(row["flops"], row["bytes"])
        times = {which: row[f"{which}_seconds"] for which in ("default", "tuned") if f"{which}_seconds" in row}
        return {"bound_by": bound, **{f"{which}_share": floor / seconds for which, seconds in times.items()}}


def _interleaved(rows: list[Row]) -> list[Row]:
    """Spreads each op's rows evenly, so that a run that is cut short has still timed every op."""
    by_op: dict[str, list[Row]] = {}
    for row in rows:
        by_op.setdefault(row["call"]["op"], []).append(row)
    places = {id(row): position / len(own) for own in by_op.values() for position, row in enumerate(own)}
    return sorted(rows, key=lambda row: places[id(row)])
