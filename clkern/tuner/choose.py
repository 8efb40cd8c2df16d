"""Chooses a config: the caller's, else the user's records, else the shipped ones, else the heuristic's."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from clkern.device import Device
from clkern.errors import BuildError, InvalidProblemError, UnsupportedError
from clkern.kernels.base import Config, Problem, Schedule, heuristics, schedule_from, why_not
from clkern.runtime.arguments import Arguments
from clkern.runtime.executable import Executable, GroupLimitError
from clkern.runtime.lowered import Lowered
from clkern.runtime.target import Target
from clkern.tuner import records
from clkern.tuner.record_file import Record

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
    build: bool = True,
) -> Executable:
    """Compiles the first choice that the device takes. `device` is given to retry with a lower work-group limit."""
    device = device or target.device
    failures: list[BuildError | UnsupportedError] = []
    for schedule, origin in choices(problem, device, config, with_records):
        try:
            executable = Executable(Lowered(problem, schedule, args, device), origin, target)
            executable = executable.built() if build else executable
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


def needs_tuning(problem: Problem, device: Device) -> bool:
    """Whether autotuning should search: not if the user has tuned a nearby problem with the same default config."""
    near = records.nearby(records.user_records(device), problem, records.USER_REACH)
    default = default_config(problem, device)
    return all(problem.sizes.values()) and not any(record.get("default") == default for record in near)


def default_config(problem: Problem, device: Device) -> Config | None:
    return next((schedule.config for schedule in heuristics(problem, device)), None)


def is_own(record: Record, problem: Problem, default: Config | None, is_shipped: bool = False) -> bool:
    """Whether a record of the problem's kind was measured on this very problem.

    Two shapes can have equal `sizes`, so the default config must match too. That of another device's record cannot.
    """
    if "measured_at" not in record:
        return bool(record["sizes"] == records.rounded_sizes(problem))
    is_from_elsewhere = is_shipped or "tuned_on" in record
    return record["measured_at"] == problem.sizes and (is_from_elsewhere or record.get("default", default) == default)


def _recorded(problem: Problem, device: Device) -> Iterator[Choice]:
    """The problem's own records, then its neighbours' winners that beat the config that it would otherwise get."""
    files = [("tuned", records.user_records(device), records.USER_REACH)]
    files += [("shipped", file, records.SHIPPED_REACH) for file in records.shipped_records(device)]
    near = [(origin, found) for origin, file, reach in files if (found := records.nearby(file, problem, reach))]
    default = default_config(problem, device) if near else None
    for origin, found in near:
        own = (record for record in found if is_own(record, problem, default, origin == "shipped"))
        for record in sorted(own, key=lambda record: "measured_at" not in record):
            try:
                yield schedule_from(record["config"], problem, device), origin
            except InvalidProblemError as error:
                if origin == "tuned":
                    path = records.path_for(device.slug)
                    records.warn_once(path, f"a tuning record in {path} is ignored: {error}")
    for origin, found in near:
        alike = (record for record in found if record.get("default", ()) == default)
        # A nearer search in which the default stood outweighs a further one in which it lost.
        for record in itertools.takewhile(lambda record: record.get("won"), alike):
            with suppress(InvalidProblemError):
                yield schedule_from(record["config"], problem, device), origin
