"""Checked reading of a checkpoint's settings, and the error for whatever cannot be run."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any

import clkern as ck


class BadInput(ck.InvalidProblemError):
    """A model, a flag or a prompt that cannot be run. The message is one line."""


def is_utf8(text: str) -> bool:
    """Bytes that were not UTF-8, in an argument or a GGUF file, reach Python as lone surrogates."""
    return text == text.encode(errors="replace").decode()


def existing(path: Path) -> Path:
    if not path.is_file():
        raise BadInput(f"{path.parent} has no {path.name}")
    return path


@dataclass(frozen=True)
class Settings:
    """A setting that is null counts as left out."""

    source: str  # for messages
    values: Mapping[str, Any]
    prefix: str = ""  # of every key

    @classmethod
    def read(cls, path: Path, optional: bool = False) -> Settings:
        if optional and not path.exists():
            return cls(path.name, {})
        try:
            values = json.loads(existing(path).read_bytes())
        except RecursionError:
            raise BadInput(f"cannot read {path}: it is nested too deeply") from None
        except (ValueError, OSError) as error:
            raise BadInput(f"cannot read {path}: {error}") from None
        if not isinstance(values, dict):
            raise BadInput(f"{path} does not hold a JSON object")
        return cls(path.name, values)

    def get(self, key: str, default: Any = None) -> Any:
        value = self.values.get(self.prefix + key)
        return default if value is None else value

    def refusal(self, key: str, expected: str) -> BadInput:
        found = f"no {self.prefix}{key}" if self.get(key) is None else f"{self.prefix}{key} {self.get(key)!r:.80}"
        return BadInput(f"{self.source} has {found}; expected {expected}")

    def count(self, key: str, default: int | None = None, least: int = 1, most: int = 2**31 - 1) -> int:
        value = self.get(key, default)
        if type(value) is not int or not least <= value <= most:
            raise self.refusal(key, f"an integer from {least} to {most}")
        return value

    def positive(self, key: str, default: float | None = None) -> float:
        value = self.get(key, default)
        if type(value) not in (int, float) or not 0 < value < 1e38:  # it must fit a float32
            raise self.refusal(key, "a positive number")
        return float(value)

    def one_of(self, key: str, *choices: Any, required: bool = False) -> Any:
        """The first choice is the default."""
        value = self.get(key, None if required else choices[0])
        if value not in choices:
            raise self.refusal(key, " or ".join(map(repr, choices)))
        return value

    def list_of(self, key: str, kind: type, default: list[Any] | None = None) -> list[Any]:
        values = self.get(key, default)
        if not isinstance(values, list) or not all(type(value) is kind for value in values):
            raise self.refusal(key, f"a list of {kind.__name__}")
        return values

    def section(self, key: str) -> Settings:
        if not isinstance(values := self.get(key, {}), dict):
            raise self.refusal(key, "a JSON object")
        return Settings(f"{self.source}'s {key}", values)


def require_count(name: str, value: Any) -> None:
    """Of an argument or a flag that may be left out."""
    if value is not None and (isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1):
        raise BadInput(f"{name} is {value!r:.80}; expected an integer, 1 or more")
