"""Runs the rows of every `rows_*.py` beside this file."""

from __future__ import annotations

import benchmarks.environment  # noqa: F401  # isort: skip

import argparse
import fnmatch
import importlib
import os
import pkgutil
import sys
import tempfile
from pathlib import Path

import clkern as ck
from benchmarks import report
from benchmarks.ceilings import measure_ceilings
from benchmarks.harness import Row, measure

_HERE = Path(__file__).parent


def all_rows() -> list[Row]:
    names = sorted(module.name for module in pkgutil.iter_modules([str(_HERE)]) if module.name.startswith("rows_"))
    return [row for name in names for row in importlib.import_module(f"benchmarks.{name}").ROWS]


def main() -> int:
    rows = all_rows()
    parser = argparse.ArgumentParser("python -m benchmarks", epilog=f"rows: {', '.join(r.name for r in rows)}")
    parser.add_argument("rows", nargs="*", default=["*"], help="names or patterns, such as 'int4*'")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--out", type=Path, default=_HERE / "results", help="folder for the JSON, table and plot")
    options = parser.parse_args()
    for pattern in options.rows:
        if not fnmatch.filter([row.name for row in rows], pattern):
            parser.error(f"no row matches {pattern!r}; --help lists them")

    queue = ck.default_queue()
    results, skipped = [], {}
    with tempfile.TemporaryDirectory() as no_records:
        os.environ["CLKERN_TUNING_DIR"] = no_records  # the figures are those of a user who never tunes
        os.environ.pop("CLKERN_AUTOTUNE", None)
        for row in rows:
            if any(fnmatch.fnmatch(row.name, pattern) for pattern in options.rows):
                try:
                    results.append(measure(row, queue, options.rounds))
                    print(report.one_line(results[-1]), file=sys.stderr)
                except ImportError as error:
                    skipped[row.name] = f"its peer is missing: {error}"
    ceilings = measure_ceilings(queue, {result["bytes"] for result in results if result["bytes"]})
    report.write(options.out, queue, results, skipped, ceilings)
    return 0


if __name__ == "__main__":
    sys.exit(main())
