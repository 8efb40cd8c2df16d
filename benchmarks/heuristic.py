"""How far the heuristic is from the tuned time, on shapes that it was not fitted on.

`python -m benchmarks.heuristic [seconds for each]` reads no records and leaves none.
"""

from __future__ import annotations

import benchmarks.environment  # noqa: F401  # isort: skip

import os
import statistics
import sys
import tempfile
from pathlib import Path

import clkern as ck
from clkern.calls.stored import decode_call
from clkern.calls.tuning import tune_call
from clkern.cli import workloads
from clkern.cli.output import pairs
from clkern.profiling.table import duration


def main(budget_s: float) -> None:
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        os.environ["CLKERN_TUNING_DIR"] = folder
        for stored in workloads.read_calls(Path(__file__).with_name("unseen_shapes.json")):
            label = workloads.label(stored)
            result = tune_call(*decode_call(stored, ck.default_queue()), budget_s, label)
            ratios.append(result.default_s / result.best_s)
            found = f"{duration(result.best_s)} after {len(result.trials)} trials"
            print(f"{ratios[-1]:.2f}x  {label}: {found} ({pairs(result.config)})", flush=True)
    print(
        f"geometric mean {statistics.geometric_mean(ratios):.2f}x, worst {max(ratios):.2f}x, over {len(ratios)} shapes"
    )


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 8)
