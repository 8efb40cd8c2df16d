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
from functools import lru_cache
from pathlib import Path

import clkern as ck
from benchmarks import report, versus_torch
from benchmarks.ceilings import Ceilings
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
    parser.add_argument(
        "--peer", choices=["cuda", "cpu"], help="run the GPU rows instead, beside PyTorch on this device"
    )
    options = parser.parse_args()
    if options.peer:
        return versus_torch.run(options.peer, options.rows, options.rounds, options.out)
    for pattern in options.rows:
        if not fnmatch.filter([row.name for row in rows], pattern):
            parser.error(f"no row matches {pattern!r}; --help lists them")

    queue = ck.default_queue()
    results, skipped = [], {}
    with tempfile.TemporaryDirectory() as no_records:
        os.environ["CLKERN_TUNING_DIR"] = no_records  # the figures are those of a user who never tunes
        os.environ.pop("CLKERN_AUTOTUNE", None)
        ceilings = Ceilings(queue)
        prepared = lru_cache(maxsize=2)(
            lambda row: row.prepare(queue)
        )  # keeps a row for its neighbours to compare with
        for row in rows:
            if any(fnmatch.fnmatch(row.name, pattern) for pattern in options.rows):
                try:
                    base = row.beside and prepared(row.beside)
                    result = measure(row, prepared(row), base, queue, options.rounds)
                except ImportError as error:
                    skipped[row.name] = f"its peer is missing: {error}"
                    continue
                results.append(result | ceilings.sample(result))
                print(report.one_line(result), file=sys.stderr)
    results = [result | ceilings.shares(result) for result in results]
    report.write(options.out, queue, results, skipped, ceilings.flops_per_s)
    return 0


if __name__ == "__main__":
    sys.exit(main())
