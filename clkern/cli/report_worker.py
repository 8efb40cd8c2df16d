"""The measurements of `clkern report`, as a supervised worker: `report_worker STAGE WORKLOADS DEADLINE SKIP`."""

from __future__ import annotations

import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import pyopencl as cl

from clkern.calls.stored import StoredCall, decode_call
from clkern.calls.tuning import tune_call
from clkern.cli import workloads
from clkern.errors import ClkernError
from clkern.runtime.build.parallel import build_threads
from clkern.runtime.devices.listing import default_queue
from clkern.runtime.executable import Executable
from clkern.runtime.target import state_of
from clkern.selftest.supervisor import build_ahead, say
from clkern.tuner.bench import DeviceBench
from clkern.tuner.ceilings import Ceilings
from clkern.tuner.choose import choose

_LEAST_BUDGET_S, MOST_BUDGET_S = 3, 30  # for one search; in less time it would build only a candidate or two
_ROUNDS = 3
_REFUSALS = ClkernError, MemoryError, cl.Error


def _default(stored: StoredCall) -> tuple[Executable, list[Any]]:
    """The call under the heuristic's config, and its arguments."""
    op, call = decode_call(stored, default_queue())
    _, values, state = op.key(call)
    return choose(*op.describe(call, state), state.target, with_records=False), values


def _build(stored: StoredCall) -> None:
    with suppress(*_REFUSALS):  # reported when the workload's turn comes
        _default(stored)


def _untuned(stored: StoredCall) -> dict[str, Any]:
    default, values = _default(stored)
    problem, args = default.problem, default.args
    bench, config = DeviceBench(default, values), default.schedule.config
    return {
        "flops": problem.flops,
        "bytes": sum(problem.bytes_touched(slot.tensor) for slot in args.slots if slot.tensor),
        "default_config": config,
        "default_seconds": min(bench.time(config) for _ in range(_ROUNDS)),
    }


def _tuned(stored: StoredCall, budget_s: float) -> dict[str, Any]:
    result = tune_call(*decode_call(stored, default_queue()), min(max(budget_s, _LEAST_BUDGET_S), MOST_BUDGET_S), "")
    return {
        "default_seconds": result.default_s,
        "tuned_config": result.config,
        "tuned_seconds": result.best_s,
        "trials": len(result.trials),
        "rejected_configs": [config for config, seconds in result.trials if seconds is None],
    }


def main(stage: str, path: Path, deadline: float, skip: int) -> None:
    if stage == "ceilings":
        say(event="measured", values=Ceilings.measure(state_of(default_queue()).target)._asdict())
        return
    calls, batch = workloads.read_calls(path), build_threads()
    state_of(default_queue())  # once, before the threads ask for it
    for position, stored in enumerate(calls[skip:], skip):
        if (left_s := deadline - time.time()) <= 0:
            return
        # Nothing is built while a workload is timed, as that would slow a CPU device.
        if stage == "timing" and (position - skip) % batch == 0:
            build_ahead([partial(_build, each) for each in calls[position : position + batch]])
        about = {"position": position, "case": workloads.label(stored)}
        say(event="running", **about)
        try:
            values = _untuned(stored) if stage == "timing" else _tuned(stored, left_s / (len(calls) - position))
        except _REFUSALS as error:
            say(event="skipped", detail=str(error), **about)
        else:
            say(event="measured", values=values, **about)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), float(sys.argv[3]), int(sys.argv[4]))
