"""Typed expressions. They hold no user text and no sizes, so they can key a program.

A node's `type` is the one that NumPy would give it. Its value in a kernel has the type `type.computed`.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from clkern.dtypes import BOOL, FLOAT64, ScalarType
from clkern.errors import InvalidProblemError
from clkern.expr.operators import OPERATORS
from clkern.expr.parser import CASTS, Call, Name, Tree


@dataclass(frozen=True)
class Input:
    """An array's element, or a value that the kernel supplies, such as `y`."""

    name: str
    type: ScalarType


@dataclass(frozen=True)
class Literal:
    text: str
    type: ScalarType


@dataclass(frozen=True)
class HostScalar:
    """A scalar, or arithmetic on Python's, done on the host at each call and passed as an argument."""

    tree: Tree
    type: ScalarType

    def value(self, scalars: Mapping[str, Any]) -> int | float:
        value = scalars[self.tree.name] if type(self.tree) is Name else evaluate(self.tree, scalars)
        if type(value) is float and self.type.kind == "f" and -3e38 < value < 3e38:  # the usual case, on every call
            return value
        return to_type(value, self.type)


@dataclass(frozen=True)
class Convert:
    argument: Node
    type: ScalarType
    rounds: bool = False  # to 16 bits; only a written cast does


@dataclass(frozen=True)
class Apply:
    operator: str  # a key of OPERATORS, or "where"
    arguments: tuple[Node, ...]
    type: ScalarType


Node = Input | Literal | HostScalar | Convert | Apply


def walk(roots: Iterable[Node]) -> list[Node]:
    """Every node once, each after its arguments."""
    seen: dict[Node, None] = {}

    def visit(node: Node) -> None:
        if node not in seen:
            if isinstance(node, Apply):
                for argument in node.arguments:
                    visit(argument)
            elif isinstance(node, Convert):
                visit(node.argument)
            seen[node] = None

    for root in roots:
        visit(root)
    return list(seen)


def substitute(node: Node, replacements: Mapping[Node, Node]) -> Node:
    """`node`, with each subtree that is a key of `replacements` replaced."""
    if node in replacements:
        return replacements[node]
    if isinstance(node, Apply):
        return replace(node, arguments=tuple(substitute(argument, replacements) for argument in node.arguments))
    return replace(node, argument=substitute(node.argument, replacements)) if isinstance(node, Convert) else node


def evaluate(tree: Tree, scalars: Mapping[str, Any]) -> Any:
    """The value of a tree of Python scalars."""
    if isinstance(tree, Name):
        return scalars[tree.name]
    if not isinstance(tree, Call):
        return tree.value
    values = [evaluate(argument, scalars) for argument in tree.arguments]
    if tree.function == "clip":
        return min(max(values[0], values[1]), values[2])
    if tree.function in CASTS:  # to a 16-bit float
        with np.errstate(over="ignore"):
            return float(CASTS[tree.function].dtype.type(to_type(values[0], FLOAT64)))
    on_scalars = OPERATORS[tree.function].on_scalars
    assert on_scalars is not None
    try:
        return on_scalars(*values)
    except (OverflowError, TypeError) as error:
        raise InvalidProblemError(f"cannot apply {tree.function} to these scalars: {error}") from None


def to_type(value: Any, scalar: ScalarType) -> int | float:
    """A Python scalar as `scalar` holds it. Like NumPy, this refuses an integer that does not fit."""
    if scalar is BOOL:
        return int(bool(value))
    if scalar.is_float:
        if isinstance(value, int) and value.bit_length() > 1023:
            raise InvalidProblemError(f"a scalar of {value.bit_length()} bits does not fit any float type")
        if scalar is FLOAT64 or -3e38 < value < 3e38:
            return float(value)
        with np.errstate(over="ignore"):
            return float(np.float32(float(value)))
    low, high = scalar.limits
    if isinstance(value, float) or not low <= value <= high:
        shown = value if isinstance(value, float) or abs(value) < 2**128 else "a huge value"
        raise InvalidProblemError(
            f"the scalar {shown} meets {scalar.name}, which holds the integers {low} to {high}; "
            "cast the array to a wider type"
        )
    return int(value)
