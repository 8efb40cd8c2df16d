"""What the tuner gains over the heuristic, on shapes that it was not fitted on. It reads no records and leaves none."""

from __future__ import annotations

import benchmarks.environment  # noqa: F401  # isort: skip

import argparse
import os
import statistics
import tempfile
from pathlib import Path

import clkern as ck
from clkern.calls.stored import StoredCall, decode_call
from clkern.calls.tuning import tune_call
from clkern.cli import workloads
from clkern.cli.output import pairs
from clkern.kernels.base import Config, candidates
from clkern.profiling.table import duration
from clkern.tuner.bench import DeviceBench
from clkern.tuner.choose import choose

_FINALISTS, _ROUNDS = 3, 7


def gains(stored: StoredCall, found: Config, sweep: bool) -> list[tuple[float, Config]]:
    """The default's time over that of `found`, and with `sweep` over that of the best of all candidates.

    They are timed afresh and in turn, as the search's own figures would flatter its winner.
    """
    op, call = decode_call(stored, ck.default_queue())
    _, values, state = op.key(call)
    default = choose(*op.describe(call, state), state.target, with_records=False)
    bench, configs = DeviceBench(default, values), [default.schedule.config, found]
    if sweep:
        right = (each.config for each in candidates(default.problem, default.device) if bench.check(each.config))
        configs += sorted(right, key=bench.time)[:_FINALISTS]
    distinct = [config for n, config in enumerate(configs) if config not in configs[:n]]
    times = [*map(min, zip(*([*map(bench.time, distinct)] for _ in range(_ROUNDS)), strict=True))]
    ratios = [(times[0] / times[distinct.index(config)], config) for config in configs]
    return [ratios[1], max(ratios, key=lambda entry: entry[0])][: 1 + sweep]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.heuristic", description=__doc__)
    parser.add_argument("--budget", type=float, default=8, help="seconds for each search")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take every Nth shape")
    parser.add_argument("--sweep", action="store_true", help="also time every candidate, to see what the search misses")
    options, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as folder:
        os.environ["CLKERN_TUNING_DIR"] = folder
        for stored in workloads.read_calls(Path(__file__).with_name("unseen_shapes.json"))[:: options.every]:
            label = workloads.label(stored)
            result = tune_call(*decode_call(stored, ck.default_queue()), options.budget, label)
            rows.append(gains(stored, result.config, options.sweep))
            print(f"{label}: {duration(result.best_s)} after {len(result.trials)} trials")
            for who, (gain, config) in zip(("search", "sweep"), rows[-1], strict=False):
                print(f"  {who:6} {gain:.2f}x  {pairs(config)}", flush=True)
    for who, column in zip(("search", "sweep"), zip(*rows, strict=True), strict=False):
        ratios = [gain for gain, _ in column]
        print(f"{who}: geometric mean {statistics.geometric_mean(ratios):.2f}x, best {max(ratios):.2f}x")


if __name__ == "__main__":
    main()
