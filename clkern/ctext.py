"""Integer arithmetic as C text. It folds constants, so that no source carries a `+ 0` or a `* 1`."""

from __future__ import annotations

import math
import re

_INTEGER = re.compile(r"-?\d+")
_BRACKETED = re.compile(r"\([^()]*\)|\[[^\[\]]*\]")


def plus(*terms: object) -> str:
    constant, symbols = _sorted_out(terms)
    total = sum(constant)
    if not symbols or not total:
        return " + ".join(symbols) or str(total)
    return f"{' + '.join(symbols)} {'-' if total < 0 else '+'} {abs(total)}"


def times(*factors: object) -> str:
    constant, symbols = _sorted_out(factors)
    product = math.prod(constant)
    if not symbols or not product:
        return str(product)
    parts = [*symbols, str(product)] if product != 1 else symbols
    return parts[0] if len(parts) == 1 else " * ".join(map(grouped, parts))


def over(dividend: object, divisor: object) -> str:
    """The quotient of numbers that are not negative."""
    if str(divisor) == "1" or str(dividend) == "0":
        return str(dividend)
    return f"{grouped(dividend)} / {grouped(divisor)}"


def modulo(dividend: object, divisor: object) -> str:
    if str(divisor) == "1" or str(dividend) == "0":
        return "0"
    return f"{grouped(dividend)} % {grouped(divisor)}"


def grouped(value: object) -> str:
    """In brackets, unless it binds as tightly as a name does."""
    outline = text = str(value)
    while (shorter := _BRACKETED.sub("", outline)) != outline:
        outline = shorter
    return text if re.fullmatch(r"[\w.]*", outline) else f"({text})"


def _sorted_out(values: tuple[object, ...]) -> tuple[list[int], list[str]]:
    texts = [str(value) for value in values]
    return [int(t) for t in texts if _INTEGER.fullmatch(t)], [t for t in texts if not _INTEGER.fullmatch(t)]
