"""Check every op family, under each of its schedules, against NumPy, and print a report for a bug."""

from __future__ import annotations

import argparse
from collections import Counter
from collections.abc import Generator

import clkern as ck
from clkern.cli.output import pairs, print_table, progress_bar, setup_facts
from clkern.runtime.target import state_of
from clkern.selftest import worker
from clkern.selftest.case import families
from clkern.selftest.supervisor import Message, supervised

_OUTCOMES = ("passed", "wrong", "crashed", "skipped")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("families", nargs="*", metavar="FAMILY", help=f"any of {', '.join(families())} (default: all)")
    parser.add_argument("--configs", type=int, default=1, help="how many configs of each schedule (default: 1)")


def run(options: argparse.Namespace) -> int:
    chosen = options.families or families()
    if unknown := [family for family in chosen if family not in families()]:
        raise ck.InvalidProblemError(f"there is no family {unknown[0]!r}; expected one of {', '.join(families())}")
    if options.configs < 1:
        raise ck.InvalidProblemError(f"--configs is {options.configs}; expected 1 or more")
    print_table(setup_facts(state_of(ck.default_queue()).target.device))

    counts: dict[str, Counter[str]] = {family: Counter() for family in chosen}
    notes = []
    with progress_bar() as progress:
        task = progress.add_task("", total=len(counts))
        for family in counts:
            for message in checks(family, options.configs):
                if message["event"] == "running":
                    progress.update(task, description=f"{family}: {message['case']}")
                    continue
                counts[family][message["event"]] += 1
                if message["event"] != "passed":
                    notes.append(message)
            progress.advance(task)

    print()
    print_table(([family, *(count[o] for o in _OUTCOMES)] for family, count in counts.items()), "family", *_OUTCOMES)
    for note in notes:
        print(f"\n{note['event'].upper()}: {note['case']}\n  kernel: {note['kernel']}")
        print(f"  config: {pairs(note['config'] or {})}\n  {note['detail']}")
    total = sum(counts.values(), Counter[str]())
    failed = total["wrong"] + total["crashed"]
    print(f"\n{total['passed']} passed, {failed} failed, {total['skipped']} skipped")
    return 1 if failed else 0


def checks(family: str, each: int, timeout_s: float | None = None) -> Generator[Message, None, None]:
    between = {"case": f"preparing the cases of {family}", "kernel": "(unknown)", "config": None}
    return supervised(worker.__name__, [family, each], between, timeout_s)
