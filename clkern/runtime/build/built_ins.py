"""Declares the built-in functions that a source calls.

PoCL parses a header of 14,000 declarations for every program, which takes longer than compiling most kernels.
With these in front of a source it can skip that header. Each name gets all of its overloads but those of `half` and
of three lanes, so a call resolves as it would under the header.
"""

from __future__ import annotations

import re
from functools import cache
from itertools import product
from typing import NamedTuple

SKIP_HEADER = "-D_OPENCL_H_"  # the header's include guard

_SIGNED = ("char", "short", "int", "long")
_INTEGERS = (*_SIGNED, *(f"u{name}" for name in _SIGNED))
_FLOATS = ("float", "double")
_ALL = (*_INTEGERS, *_FLOATS)
_SAME_SIZE = {"float": "int", "double": "long"}
_WIDTHS = ("", "2", "4", "8", "16")
_SPACES = ("global", "local", "private", "")  # the last is generic, where the compiler has that
_CALL = re.compile(r"\b(\w+)\(")
_ROUNDING = "(?:_rt[enpz])?"
_WIDTH = "(?P<n>2|4|8|16|)"


class _Family(NamedTuple):
    """In `forms`, `t` is any vector of one of `scalars`, `s` its scalar, and `i` and `u` integers of its size."""

    names: str  # a pattern; the groups `n` and `to` fix the width and the result's scalar
    scalars: tuple[str, ...]
    forms: tuple[str, ...]
    attribute: str = "const"


_FAMILIES = (
    _Family("get_(global|local|group)_id|get_(global|local)_size", ("int",), ("size_t {f}(uint)",)),
    _Family("barrier", ("int",), ("void {f}(cl_mem_fence_flags)",), "convergent"),
    _Family(f"convert_(?P<to>{'|'.join(_ALL)}){_WIDTH}(?:_sat)?{_ROUNDING}", _ALL, ("{to}{n} {f}({t})",)),
    _Family("min|max", _ALL, ("{t} {f}({t}, {t})", "{t} {f}({t}, {s})")),
    _Family("clamp", _ALL, ("{t} {f}({t}, {t}, {t})", "{t} {f}({t}, {s}, {s})")),
    _Family("select", _ALL, ("{t} {f}({t}, {t}, {i})", "{t} {f}({t}, {t}, {u})")),
    _Family("abs", _INTEGERS, ("{u} {f}({t})",)),
    _Family("clz|popcount", _INTEGERS, ("{t} {f}({t})",)),
    _Family("mul_hi", _INTEGERS, ("{t} {f}({t}, {t})",)),
    _Family("any|all", _SIGNED, ("int {f}({t})",)),
    _Family(
        "a?(sin|cos|tan)h?|exp(2|m1)?|log(1p|2|10)?|erfc?|lgamma|r?sqrt|cbrt|fabs|floor|ceil|trunc|rint|round",
        _FLOATS,
        ("{t} {f}({t})",),
    ),
    _Family("atan2|hypot|copysign|fmod|pow", _FLOATS, ("{t} {f}({t}, {t})",)),
    _Family("fmin|fmax", _FLOATS, ("{t} {f}({t}, {t})", "{t} {f}({t}, {s})")),
    _Family("fma", _FLOATS, ("{t} {f}({t}, {t}, {t})",)),
    _Family("isnan|isinf|isfinite|signbit", _FLOATS, ("{truth} {f}({t})",)),
    _Family("isless", _FLOATS, ("{truth} {f}({t}, {t})",)),
    _Family("shuffle", _ALL, tuple(f"{{t}} {{f}}({{s}}{n}, {{u}})" for n in _WIDTHS[1:])),
    _Family(f"vload{_WIDTH}", _ALL, ("{t} {f}(size_t, const {space} {s} *)",), "pure"),
    _Family(f"vload_half{_WIDTH}", ("float",), ("{t} {f}(size_t, const {space} half *)",), "pure"),
    _Family(f"vstore{_WIDTH}", _ALL, ("void {f}({t}, size_t, {space} {s} *)",), ""),
    _Family(f"vstore_half{_WIDTH}{_ROUNDING}", _FLOATS, ("void {f}({t}, size_t, {space} half *)",), ""),
    _Family("upsample", ("ushort",), ("uint{n} {f}({t}, {t})",)),
    _Family("atomic_inc", ("int", "uint"), ("{s} {f}(volatile {space} {s} *)",), ""),
    _Family("atomic_or", ("int", "uint"), ("{s} {f}(volatile {space} {s} *, {s})",), ""),
    _Family("atomic_xchg", ("int", "uint", "float"), ("{s} {f}(volatile {space} {s} *, {s})",), ""),
    _Family("async_work_group_copy", _ALL, ("event_t {f}(local {t} *, const global {t} *, size_t, event_t)",), ""),
    _Family("wait_group_events", ("int",), ("void {f}(int, event_t *)",), ""),
)


def declarations(code: str) -> str:
    """A built-in that the table lacks stays undeclared, and the compiler then refuses the source."""
    return "".join(map(_declared, sorted(set(_CALL.findall(code)))))


@cache
def _declared(name: str) -> str:
    for family in _FAMILIES:
        if match := re.fullmatch(family.names, name):
            fixed = match.groupdict()
            widths = [fixed["n"]] if "n" in fixed else _WIDTHS
            overloads = (
                form.format(f=name, to=fixed.get("to"), space=space, **_types(scalar, width))
                for form, scalar, width, space in product(family.forms, family.scalars, widths, _SPACES)
            )
            return "".join(f"__attribute__((overloadable, {family.attribute})) {o};" for o in dict.fromkeys(overloads))
    return ""


def _types(scalar: str, width: str) -> dict[str, str]:
    signed = _SAME_SIZE.get(scalar, scalar.removeprefix("u")) + width
    return {
        "s": scalar,
        "t": scalar + width,
        "n": width,
        "i": signed,
        "u": f"u{signed}",
        "truth": signed if width else "int",
    }
