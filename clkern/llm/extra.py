"""The packages of the extra clkern[llm]. Most are imported only when they are needed, for a quick start."""

from __future__ import annotations

from importlib.util import find_spec

import clkern as ck


class MissingExtra(ck.UnsupportedError, ImportError):
    """A package of the extra is not installed."""


def require(package: str) -> None:
    if find_spec(package) is None:
        raise MissingExtra(f"clkern.llm needs {package}, from the extra `llm`: pip install 'clkern[llm]'")
