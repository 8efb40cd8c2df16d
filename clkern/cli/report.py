"""Check, time and tune the default device, and write one file with all that and its tuning records."""

from __future__ import annotations

import argparse
import math
import time
from collections import Counter
from pathlib import Path

from clkern.cli.flags import naming
from clkern.cli.output import print_table, progress_bar, setup_facts
from clkern.cli.survey import Row, Survey
from clkern.device import Device
from clkern.errors import InvalidProblemError
from clkern.files import is_stream
from clkern.profiling.table import duration
from clkern.runtime.devices.listing import default_queue
from clkern.runtime.target import state_of
from clkern.tuner import record_file
from clkern.tuner.records import save_or_raise, user_records

VERSION = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--minutes", type=float, default=5, help="about how long to take (default: 5)")
    parser.add_argument(
        "--out", type=Path, default=Path("clkern-report.json"), metavar="FILE", help="(default: clkern-report.json)"
    )


def run(options: argparse.Namespace) -> int:
    path, seconds = options.out, 60 * options.minutes
    if not 0 < seconds < 1e9:
        raise InvalidProblemError(f"--minutes is {options.minutes:g}; expected a number above zero")
    if is_stream(path, 1) or (path.exists() and not path.is_file()):
        raise InvalidProblemError(f"--out is {path}; expected a plain file")
    device = state_of(default_queue()).target.device
    save_or_raise(device)
    progress, start = progress_bar(), time.monotonic()
    task = progress.add_task("", total=math.ceil(seconds))
    survey = Survey(lambda now: progress.update(task, description=now, completed=time.monotonic() - start))
    _write(path, device, survey)  # a path that cannot be written should not cost the whole wait
    print_table(setup_facts(device))
    try:
        with progress:
            survey.run(seconds)
    finally:
        _write(path, device, survey)
    _print(survey)
    print(f"\nWrote {path}. `clkern tune --import {path}` adopts its records on a device of the same class.")
    return int(any(note["event"] != "skipped" for note in survey.notes))


def _write(path: Path, device: Device, survey: Survey) -> None:
    report = {
        "version": VERSION,
        "setup": [f"{name}: {value}" for name, value in setup_facts(device)],
        "ceilings": survey.ceilings and survey.ceilings._asdict(),
        "selftest": {
            name: {**counts, "finished": name not in survey.unfinished} for name, counts in survey.checks.items()
        },
        "notes": survey.notes,
        "workloads": survey.rows,
    }
    with naming("--out", path):
        record_file.write(path, record_file.header(device), user_records(device), report=report)


def _print(survey: Survey) -> None:
    timed = [row for row in survey.rows if "default_seconds" in row]
    if timed:
        print()
        cells = (
            [row["label"], row.get("bound_by", ""), *_cells(row, "default"), *_cells(row, "tuned")] for row in timed
        )
        print_table(cells, "workload", "bound by", "untuned", "share", "tuned", "share")
    for note in survey.notes:
        print(f"\n{note['event'].upper()} in {note['stage']}: {note['case']}\n  {note['detail']}")
    counts, tuned = sum(survey.checks.values(), Counter[str]()), sum("tuned_seconds" in row for row in timed)
    checks = f"{counts['passed']} passed, {counts['wrong'] + counts['crashed']} failed, {counts['skipped']} skipped"
    if survey.unfinished:
        checks += f"; time ran out in {len(survey.unfinished)} of {len(survey.checks)} families"
    ceilings = "not measured"
    if survey.ceilings:
        flops, nbytes = (rate / 1e9 for rate in survey.ceilings)
        ceilings = f"{flops:,.0f} GFLOP/s in float32, {nbytes:,.1f} GB/s from memory"
    print()
    workloads = f"{len(timed)} of {len(survey.rows)} timed, {tuned} tuned"
    print_table([("self-test", checks), ("ceilings", ceilings), ("workloads", workloads)])
    if survey.unfinished or tuned < len(survey.rows):
        print("More --minutes would reach further.")


def _cells(row: Row, which: str) -> tuple[str, str]:
    seconds, share = row.get(f"{which}_seconds"), row.get(f"{which}_share")
    return "" if seconds is None else duration(seconds), "" if share is None else f"{share:.0%}"
