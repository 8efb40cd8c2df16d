"""`profile`, and what it gathers."""

from __future__ import annotations

import json
import os
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import pyopencl as cl
from pyopencl.array import Array

from clkern.calls.cache import drop_plans
from clkern.calls.dispatch import Operation
from clkern.calls.packed import Packed
from clkern.calls.signature import python_scalar
from clkern.calls.stored import StoredCall, encode_call, write_workloads
from clkern.calls.tuning import checked_budget
from clkern.errors import UnsupportedError
from clkern.files import saving
from clkern.profiling.table import Row, table
from clkern.runtime.executable import Executable
from clkern.runtime.order import has_passed, launching
from clkern.runtime.profiling import profiles
from clkern.runtime.recorders import recorded_by
from clkern.tuner.ceilings import ceilings_of
from clkern.tuner.records import rounded_sizes
from clkern.tuner.search import TuneResult
from clkern.tuner.timing import tick_seconds
from clkern.tuner.winner import tune_problem

MAX_TRACED = 500_000  # launches; later ones still count in the table
_MAX_PENDING = 1024  # calls whose events are held
_LEAST_SEARCH_S = 2.0  # in less time a search would build only a candidate or two


@contextmanager
def profile() -> Iterator[Profile]:
    """Times every launch of this process inside the block, by the device's clock: ops, graphs and PyTorch's device."""
    run = Profile()
    with launching:
        profiles.append(run)
    try:
        yield run
    finally:
        with launching, suppress(ValueError):  # a forked child's list is empty
            profiles.remove(run)


@dataclass(eq=False)
class _Workload:
    """The calls that one plan has served."""

    executable: Executable
    values: list[Any]  # the first call's Python scalars, in their positions
    stored: StoredCall | None  # None for an op that only clkern itself calls
    shapes: tuple[tuple[int, ...], ...]
    calls: int = 0
    seconds: list[float] = field(default_factory=list)  # of each launch

    @property
    def op(self) -> str:
        return self.executable.args.op_name.lstrip("_")


class _Span(NamedTuple):
    workload: _Workload
    launch: int
    queue: int
    start_s: float
    seconds: float


class Profile:
    """What `profile` has seen. Reading it waits for those launches. Printing it gives a table, the slowest first."""

    def __init__(self) -> None:
        self._workloads: dict[Executable, _Workload] = {}
        self._pending: deque[tuple[_Workload, cl.CommandQueue, list[cl.Event]]] = deque()
        self._spans: list[_Span] = []

    def __str__(self) -> str:
        return table(self.rows)

    @property
    def rows(self) -> list[Row]:
        """One for each op, kernel and shapes, the slowest first. The first use measures the device's ceilings.

        Each has `op`, `kernel`, `shapes`, `calls`, the device's `seconds`, and its call's `share` of the ceiling. The
        share stands beside the call's slowest kernel, and is None for the others.
        """
        found: dict[tuple[str, str, Any], tuple[int, float, float | None]] = {}
        for workload in self._finished():
            lowered, total = workload.executable.lowered, sum(workload.seconds)
            nbytes = sum(lowered.problem.bytes_touched(slot.tensor) for slot in lowered.args.slots if slot.tensor)
            floor = workload.calls * ceilings_of(workload.executable.target).floor(lowered.problem.flops, nbytes)[0]
            for launch, seconds in zip(lowered.running, workload.seconds, strict=True):
                key = workload.op, launch.name, workload.shapes
                calls, earlier, floors = found.get(key, (0, 0.0, None))
                if total and seconds == max(workload.seconds):  # the call's share stands beside its slowest kernel
                    floors = (floors or 0) + floor * seconds / total
                found[key] = calls + workload.calls, earlier + seconds, floors
        rows = [
            Row(*key, calls, seconds, floors and min(1.0, floors / seconds))
            for key, (calls, seconds, floors) in found.items()
        ]
        return sorted(rows, key=lambda row: -row.seconds)

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes the first 500,000 launches in Chrome's trace format, which Perfetto opens. Each queue has a track."""
        self._finished()
        origin = min((span.start_s for span in self._spans), default=0)
        tracks = {queue: n for n, queue in enumerate(dict.fromkeys(span.queue for span in self._spans))}
        events = [
            {
                "name": span.workload.executable.lowered.running[span.launch].name,
                "cat": span.workload.op,
                "ph": "X",
                "ts": (span.start_s - origin) * 1e6,
                "dur": span.seconds * 1e6,
                "pid": 0,
                "tid": tracks[span.queue],
                "args": {"op": span.workload.op, "shapes": span.workload.shapes},
            }
            for span in self._spans
        ]
        with saving(Path(path)) as temporary:
            temporary.write_text(json.dumps({"traceEvents": events}), "utf-8")

    def save_workloads(self, path: str | os.PathLike[str]) -> None:
        """Writes the distinct calls, the slowest first, for `clkern tune --workloads`."""
        calls = {json.dumps(each.stored): each.stored for each in self._finished() if each.stored}
        write_workloads(Path(path), [*calls.values()])

    def tune(self, budget_s: float = 60) -> dict[str, TuneResult]:
        """Tunes the calls for about `budget_s` seconds in all, shared out by the time that they took.

        Later calls, graphs and PyTorch models use the winners. Returns each search's result, by op and shapes.
        """
        budget_s, queue = checked_budget(budget_s), self._searches()
        deadline = time.monotonic() + budget_s
        results: dict[str, TuneResult] = {}
        try:
            for n, (seconds, workload) in enumerate(queue):
                if (left := deadline - time.monotonic()) <= 0:
                    break
                share = left * seconds / (sum(later for later, _ in queue[n:]) or 1)
                label = " ".join([workload.op, *("x".join(map(str, shape)) for shape in workload.shapes)])
                label += f" ({n + 1})" * (label in results)
                with suppress(UnsupportedError):  # as when its arrays do not fit a second time
                    budget = min(left, max(share, _LEAST_SEARCH_S))
                    shown = f"[{n + 1}/{len(queue)}, {left:.0f} s left] {label}"
                    results[label] = tune_problem(workload.executable, workload.values, budget, shown)
        finally:
            drop_plans(lambda executable: True)
        return results

    def describe(
        self, executable: Executable, op: Operation, arguments: Mapping[str, Any], values: Sequence[Any]
    ) -> None:
        if executable not in self._workloads:
            stored = None if op.name.startswith("_") else encode_call(op, (), arguments, executable.problem.arithmetic)
            given = [value for name, value in arguments.items() if name not in ("out", "operands")]
            given += (arguments.get("operands") or {}).values()
            shapes = [value.shape for value in given if isinstance(value, (Array, Packed))]  # type: ignore[union-attr]
            shapes = shapes or [slot.tensor.shape for slot in executable.args.results if slot.tensor]
            self._workloads[executable] = _Workload(executable, [*map(python_scalar, values)], stored, tuple(shapes))

    def note(self, executable: Executable, queue: cl.CommandQueue, events: list[cl.Event]) -> None:
        if workload := self._workloads.get(executable):  # unless the profile was opened during the call
            self._pending.append((workload, queue, events))
        while len(self._pending) > _MAX_PENDING and has_passed(self._pending[0][2][-1]):
            self._count(*self._pending.popleft())

    def _searches(self) -> list[tuple[float, _Workload]]:
        """What to tune, each with the seconds that it stands for, the most first.

        A record serves nearby sizes, so calls that differ only a little, as under a growing cache, are one search.
        """
        alike: dict[Any, list[_Workload]] = {}
        for each in self._finished():
            plan, problem = each.executable, each.executable.problem
            if plan.origin != "explicit" and all(problem.sizes.values()):
                key = (
                    plan.device,
                    problem.family,
                    *problem.kind.items(),
                    *rounded_sizes(problem).values(),
                    plan.schedule,
                )
                alike.setdefault(key, []).append(each)
        searches = [(sum(sum(each.seconds) for each in group), group[0]) for group in alike.values()]
        return sorted(searches, key=lambda search: -search[0])

    def _finished(self) -> list[_Workload]:
        """Those that have run, the slowest first."""
        for *_, events in [*self._pending]:
            events[-1].wait()
        with launching:
            while self._pending and has_passed(self._pending[0][2][-1]):
                self._count(*self._pending.popleft())
        return sorted((each for each in [*self._workloads.values()] if each.calls), key=lambda each: -sum(each.seconds))

    @recorded_by(None)
    def _count(self, workload: _Workload, queue: cl.CommandQueue, events: list[cl.Event]) -> None:
        tick = tick_seconds(queue)
        workload.calls += 1
        workload.seconds = workload.seconds or [0.0] * len(events)
        for n, event in enumerate(events):
            start, end = (event.profile.start, event.profile.end) if tick else (0, 0)
            workload.seconds[n] += (end - start) * tick
            if len(self._spans) < MAX_TRACED:
                self._spans.append(_Span(workload, n, queue.int_ptr, start * tick, (end - start) * tick))
