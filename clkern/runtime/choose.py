"""Chooses a config: the caller's, else the user's records, else the shipped ones, else the heuristic's."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from clkern.device import Device
from clkern.errors import BuildError, InvalidProblemError, UnsupportedError
from clkern.kernels.base import Problem, Schedule, heuristics, schedule_from, why_not
from clkern.runtime import records
from clkern.runtime.arguments import Arguments
from clkern.runtime.executable import Executable
from clkern.runtime.target import Target

_MAX_ATTEMPTS = 6


def choose(problem: Problem, args: Arguments, target: Target, config: object = None) -> Executable:
    """Compiles the first choice that the device takes."""
    device = target.device
    if config is not None:
        return Executable(problem, schedule_from(config, problem, device), "explicit", args, target)
    return first_that_builds(problem, args, target, with_records=True)


def first_that_builds(problem: Problem, args: Arguments, target: Target, with_records: bool) -> Executable:
    device = target.device
    recorded = _recorded(problem, device) if with_records else ()
    guessed = ((schedule, "heuristic") for schedule in heuristics(problem, device))
    failures = []
    for schedule, origin in itertools.chain(itertools.islice(recorded, 2), itertools.islice(guessed, _MAX_ATTEMPTS)):
        try:
            executable = Executable(problem, schedule, origin, args, target)
        except (BuildError, UnsupportedError) as error:
            failures.append(error)
            continue
        if failures and isinstance(failures[0], BuildError):
            log = failures[0].log
            records.warn_once(log, f"{device.name} refused a kernel, so {schedule.config} runs instead:\n{log}")
        return executable
    if failures:
        raise failures[0]
    favourite = problem.schedules(device)[0].default(problem, device)
    raise UnsupportedError(f"no config can run this on {device.name}: {why_not(problem, favourite, device)}")


def _recorded(problem: Problem, device: Device) -> Iterator[tuple[Schedule[Any], str]]:
    for record in records.nearby(records.user_records(device), problem, records.USER_REACH):
        try:
            yield schedule_from(record["config"], problem, device), "tuned"
        except InvalidProblemError as error:
            # A record for another size may rightly not fit this one.
            if record["sizes"] == records.make_record(problem, {})["sizes"]:
                path = records.path_for(device.slug)
                records.warn_once(path, f"a tuning record in {path} is ignored: {error}")
    for file in records.shipped_records(device):
        for record in records.nearby(file, problem, records.SHIPPED_REACH):
            try:
                yield schedule_from(record["config"], problem, device), "shipped"
            except InvalidProblemError:
                continue
