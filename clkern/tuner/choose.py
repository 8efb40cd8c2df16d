"""Chooses a config: the caller's, else the user's records, else the shipped ones, else the heuristic's."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from clkern.device import Device
from clkern.errors import BuildError, InvalidProblemError, UnsupportedError
from clkern.kernels.base import Problem, Schedule, heuristics, schedule_from, why_not
from clkern.runtime.arguments import Arguments
from clkern.runtime.executable import Executable, GroupLimitError
from clkern.runtime.target import Target
from clkern.tuner import records

_MAX_RECORDS = 2
_MAX_GUESSES = 6

Choice = tuple[Schedule[Any], str]  # and its origin


def choose(
    problem: Problem,
    args: Arguments,
    target: Target,
    config: object = None,
    with_records: bool = True,
    device: Device | None = None,
) -> Executable:
    """Compiles the first choice that the device takes. `device` is the target's, under a limit met on the way."""
    device = device or target.device
    failures: list[BuildError | UnsupportedError] = []
    for schedule, origin in choices(problem, device, config, with_records):
        try:
            executable = Executable(problem, schedule, origin, args, target, device)
        except GroupLimitError as error:
            return choose(problem, args, target, config, with_records, error.device)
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


def choices(problem: Problem, device: Device, config: object, with_records: bool = True) -> Iterator[Choice]:
    """The legal configs to try, in order."""
    if config is not None:
        yield schedule_from(config, problem, device), "explicit"
        return
    yield from itertools.islice(_recorded(problem, device), _MAX_RECORDS * with_records)
    yield from ((schedule, "heuristic") for schedule in itertools.islice(heuristics(problem, device), _MAX_GUESSES))


def _recorded(problem: Problem, device: Device) -> Iterator[Choice]:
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
