"""The self-test as a supervised worker: `worker FAMILY EACH SKIP` checks up to EACH configs of each schedule."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from typing import Any

import pyopencl as cl

import clkern as ck
from clkern.selftest import supervisor
from clkern.selftest.case import Case, cases_of


def configs_of(case: Case, each: int) -> Iterator[dict[str, Any]]:
    """Up to `each` configs of every schedule, spread over its candidates. Its default is the first."""
    by_schedule: dict[str, list[dict[str, Any]]] = {}
    for config in ck.plan(case.op, *case.args, **case.kwargs).candidates:
        by_schedule.setdefault(config["schedule"], []).append(config)
    for configs in by_schedule.values():
        yield from configs[:: max(1, len(configs) // each)][:each]


def check_family(family: str, queue: cl.CommandQueue, each: int, skip: int, say: Callable[..., None]) -> None:
    """Says "running" before each check, then "passed", "wrong" or "skipped"."""
    position = 0
    for case in cases_of(family, queue):
        try:
            configs: list[dict[str, Any] | None] = list(configs_of(case, each))
        except ck.ClkernError:
            configs = [None]  # the check below meets the error again, and reports it
        for config in configs:
            position += 1
            if position > skip:
                _check(case, config, say)


def _check(case: Case, config: dict[str, Any] | None, say: Callable[..., None]) -> None:
    about = {"case": case.label, "config": config, "kernel": "(being built)"}
    say(event="running", **about)
    try:
        about["kernel"] = ck.plan(case.op, *case.args, **case.kwargs, config=config).name
        say(event="running", **about)
        fault = case.fault(config)
    except ck.UnsupportedError as error:
        say(event="skipped", detail=str(error), **about)
    except (ck.ClkernError, cl.Error) as error:
        say(event="wrong", detail=error.log if isinstance(error, ck.BuildError) else str(error), **about)
    else:
        say(event="wrong" if fault else "passed", detail=fault, **about)


if __name__ == "__main__":
    check_family(sys.argv[1], ck.default_queue(), int(sys.argv[2]), int(sys.argv[3]), supervisor.say)
