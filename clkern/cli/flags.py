"""What the commands' flags share. A flag is obeyed or refused, never ignored."""

from __future__ import annotations

import argparse
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from clkern.errors import ClkernError, InvalidProblemError


class Once(argparse.Action):
    """Stores a value, and notes the flag in `options.given`. A second value would silently hide the first."""

    def __call__(self, parser: Any, options: argparse.Namespace, value: Any, flag: str | None = None) -> None:
        if flag:
            if flag in options.given and options.given[flag] != value:
                parser.error(f"{flag} is given twice, as {options.given[flag]} and as {value}; expected one")
            options.given = {**options.given, flag: value}
        setattr(options, self.dest, value)


def refuse(options: argparse.Namespace, flags: Iterable[str], reason: str) -> None:
    for flag in flags:
        if flag in options.given:
            raise InvalidProblemError(f"{flag} is {options.given[flag]}, but it has no effect {reason}")


def require_budget(seconds: float) -> None:
    if not seconds >= 0:
        raise InvalidProblemError(f"--budget is {seconds:g}; expected a number of seconds, zero or more")


@contextmanager
def naming(flag: str, path: Path) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise ClkernError(f"{flag} {path}: {error.strerror or error}") from None
