"""Tunes one problem and stores the winner."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from clkern.device import Device
from clkern.errors import InvalidProblemError
from clkern.kernels.base import Problem, candidates, schedule_from
from clkern.runtime.executable import Executable
from clkern.runtime.recorders import recorded_by
from clkern.tuner import records
from clkern.tuner.bench import DeviceBench
from clkern.tuner.choose import choose, default_config, is_own
from clkern.tuner.record_file import Record
from clkern.tuner.search import Search, TuneResult


@recorded_by(None)
def tune_problem(current: Executable, values: Sequence[Any], budget_s: float, label: str) -> TuneResult:
    """Searches from the heuristic's config, the records' and the `current` one, and stores the winner.

    Ctrl-C stores the best so far, then raises.
    """
    from rich.console import Console  # here, as most processes never tune
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    problem, device = current.problem, current.target.device
    default = choose(problem, current.args, current.target, with_records=False)
    serving = choose(problem, current.args, current.target)
    recorded = None if serving.origin == "heuristic" else serving.schedule.config
    configs = [
        schedule.config
        for schedule in candidates(problem, device)
        if device.has_sound_groups or all(math.prod(each.local_size) == 1 for each in schedule.lower(problem, device))
    ]
    # Only the two likeliest schedules are tried early. The others suit other devices, and can be very slow.
    one_of_each = list({config["schedule"]: config for config in reversed(configs)}.values())[::-1]

    def conclude() -> TuneResult:
        result = search.result()
        if search.has_begun or serving.origin != "tuned" or result.config != recorded:
            _store(problem, device, result)
        return result

    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task(f"tuning {label}", total=1)
        bench = DeviceBench(default, values)
        search = Search(bench, default.schedule.config, recorded=recorded)
        try:
            first = [current.schedule.config, *one_of_each[:2]]
            search.run(first, configs, budget_s, lambda done: progress.update(task, completed=done), bench.expect)
            return conclude()
        except KeyboardInterrupt:
            conclude()
            raise


def _store(problem: Problem, device: Device, result: TuneResult) -> None:
    sizes = {name: int(size) for name, size in problem.sizes.items()}
    tried, default = [config for config, _ in result.trials], default_config(problem, device)

    def is_replaced(stored: Record) -> bool:
        """A record that the search did not try stays, as another process may have stored it meanwhile."""
        try:
            return is_own(stored, problem, default) and schedule_from(stored["config"], problem, device).config in tried
        except InvalidProblemError:
            return True

    times = {"seconds": float(f"{result.best_s:.4g}"), "default_seconds": float(f"{result.default_s:.4g}")}
    verdict = {"default": default, "won": result.best_s < result.default_s}
    record = records.make_record(problem, result.config, **verdict, **times, measured_at=sizes, trials=len(tried))
    records.store(device, [record], is_replaced)
