"""Tunes one problem and stores the winner."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from clkern.kernels.base import candidates
from clkern.runtime import records
from clkern.runtime.choose import choose
from clkern.runtime.executable import Executable
from clkern.tuner.bench import DeviceBench
from clkern.tuner.search import Search, TuneResult


def tune_problem(current: Executable, values: Sequence[Any], budget_s: float, label: str) -> TuneResult:
    """Searches from the heuristic's config and the `current` one. Ctrl-C stores the best so far, then raises."""
    problem, device = current.problem, current.target.device
    default = choose(problem, current.args, current.target, with_records=False)
    configs = [schedule.config for schedule in candidates(problem, device)]
    # The heuristic's second choice is worth an early trial. The rest suit other devices, and can be very slow.
    footholds = list({config["schedule"]: config for config in reversed(configs)}.values())[::-1]

    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task(f"tuning {label}", total=1)
        search = Search(DeviceBench(default, values), default.schedule.config)
        try:
            first = [current.schedule.config, *footholds[:2]]
            search.run(first, configs, budget_s, lambda done: progress.update(task, completed=done))
        finally:
            result = search.result()
            measured = {"seconds": result.best_s, "default_seconds": result.default_s}
            record = records.make_record(
                problem,
                result.config,
                **{name: float(f"{seconds:.4g}") for name, seconds in measured.items()},
                measured_at=dict(problem.sizes),
                trials=len(result.trials),
            )
            records.store(device, [record])
    return result
