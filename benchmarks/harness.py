"""The method: compare the results, then time the sides in turn and keep each one's best round."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyopencl as cl

from clkern import to_host
from clkern.calls.cache import drop_plans, plans
from clkern.selftest.case import mismatch

_PAUSE_S = 0.25  # the other library's threads keep spinning for a while
_ROUND_S = 0.15
_MIN_CALLS = 3


@dataclass(frozen=True)
class Contest:
    """One workload, ready to run. Each side returns its result. The fastest of `peers` is the one compared."""

    ours: Callable[[], Any]
    peers: Mapping[str, Callable[[], Any]]
    tolerance: float = 1e-4  # between the results, as a share of the largest
    flops: float = 0  # float32 multiplications and additions, where they can bind
    bytes: float = 0  # that must cross the memory bus or come from the last cache
    elements: float = 0  # the size of the job, for setting its cost against a neighbour's
    # Replaces the comparison of the results. It raises if they disagree.
    check: Callable[[], None] | None = None
    # Replaces "call and wait" as the way to time one call of a side, in seconds.
    timer: Callable[[Callable[[], Any]], float] | None = None
    notes: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    target: float | None  # the peer's time divided by ours; None for a row that only informs
    prepare: Callable[[cl.CommandQueue], Contest]
    beside: Row | None = None  # the row that this one is a neighbour of

    def with_neighbours(self, **changes: tuple[str, dict[str, Any]]) -> list[Row]:
        """This row, then one for each change: a title, and the keywords of `prepare` that differ."""
        neighbours = (
            Row(f"near-{self.name}-{name}", title, None, partial(self.prepare, **keywords), self)
            for name, (title, keywords) in changes.items()
        )
        return [self, *neighbours]


SIXTEEN_BIT = {"f16": ("float16", {"dtype": "float16"}), "bf16": ("bfloat16", {"dtype": "bfloat16"})}


def measure(row: Row, contest: Contest, base: Contest | None, queue: cl.CommandQueue, rounds: int) -> dict[str, Any]:
    """`base` is the contest of `row.beside`. It runs in the same rounds, so that it meets the same noise."""
    if contest.check:
        contest.check()
    else:
        ours = as_numpy(contest.ours())
        for name, peer in contest.peers.items():
            if problem := mismatch(ours, as_numpy(peer()), contest.tolerance):
                raise AssertionError(f"{row.name} differs from {name}: {problem}")

    sides = {"clkern": contest.ours, **contest.peers}
    times: dict[str, list[float]] = {name: [] for name in sides}
    base_times = []
    for _ in range(rounds):
        for name, side in sides.items():
            time.sleep(_PAUSE_S)
            times[name].append(round_median(side, queue, contest.timer))
            if base and name == "clkern":
                base_times.append(round_median(base.ours, queue))
    peer_name = min(contest.peers, key=lambda name: min(times[name]))
    ratios = [theirs / own for theirs, own in zip(times[peer_name], times["clkern"], strict=True)]
    result = {
        "name": row.name,
        "title": row.title,
        "target": row.target,
        "peer": peer_name,
        "seconds": min(times["clkern"]),
        "peer_seconds": min(times[peer_name]),
        "ratio": min(times[peer_name]) / min(times["clkern"]),
        "spread": [min(ratios), max(ratios)],
        "flops": contest.flops,
        "bytes": contest.bytes,
        "notes": contest.notes,
    }
    if row.beside and base:
        idle = _empty_launch_seconds(queue)
        cost = (result["seconds"] - idle) / contest.elements / ((min(base_times) - idle) / base.elements)
        workspace = [_workspace_bytes(base), _workspace_bytes(contest)]
        result |= {"beside": row.beside.title, "cost": cost, "workspace_bytes": workspace}
    return result


def _empty_launch_seconds(queue: cl.CommandQueue) -> float:
    (kernel,) = cl.Program(queue.context, "kernel void empty() {}").build().all_kernels()
    return round_median(partial(kernel, queue, (1,), (1,)), queue)


def _workspace_bytes(contest: Contest) -> int:
    drop_plans(lambda plan: True)
    contest.ours()
    return max(sum(plan.workspace) for plan in plans.values())


def round_median(
    side: Callable[[], Any], queue: cl.CommandQueue, timer: Callable[[Callable[[], Any]], float] | None = None
) -> float:
    """The median seconds of a call in one round, the wait for the device included."""

    def call_and_wait(run: Callable[[], Any]) -> float:
        start = time.perf_counter()
        run()
        queue.finish()
        return time.perf_counter() - start

    samples: list[float] = []
    deadline = time.perf_counter() + _ROUND_S
    while len(samples) < _MIN_CALLS or time.perf_counter() < deadline:
        samples.append((timer or call_and_wait)(side))
    return statistics.median(samples)


def host_seconds(queue: cl.CommandQueue, side: Callable[[], Any], calls: int = 1) -> float:
    """The time to enqueue a call, with the queue held shut so that the device's threads do not compete for cores."""
    gate = cl.UserEvent(queue.context)
    cl.enqueue_marker(queue, wait_for=[gate])
    start = time.perf_counter()
    for _ in range(calls):
        side()
    seconds = time.perf_counter() - start
    gate.set_status(cl.command_execution_status.COMPLETE)
    queue.finish()
    return seconds / calls


def as_numpy(result: Any) -> np.ndarray:
    return to_host(result) if isinstance(result, cl.array.Array) else np.asarray(result)
