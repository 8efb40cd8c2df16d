"""Settings from the environment. Space around a value is ignored, as is the CR that a Windows file leaves."""

from __future__ import annotations

import os
from pathlib import Path

from clkern.errors import InvalidProblemError

_ON, _OFF = ("1", "on", "true", "yes"), ("0", "off", "false", "no")


def switch(name: str, default: bool = False) -> bool:
    """Whether the variable `name` is on. One that is unset or empty is `default`."""
    value = os.environ.get(name, "")
    word = value.strip().lower()
    if word and word not in _ON + _OFF:
        raise InvalidProblemError(f"{name} is {value!r}; expected one of {', '.join(_ON + _OFF)}")
    return word in _ON if word else default


def folder(name: str) -> Path | None:
    """The folder that the variable `name` gives, with `~` expanded, or None if it is unset or empty."""
    value = os.environ.get(name, "").strip()
    return Path(os.path.expanduser(value)) if value else None  # Path.expanduser raises for an unknown user
