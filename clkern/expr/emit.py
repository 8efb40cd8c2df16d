"""Writes typed expressions as C statements on vectors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from clkern.dtypes import BOOL, FLOAT16, FLOAT64, Vector
from clkern.expr.nodes import Apply, Convert, HostScalar, Input, Literal, Node, walk
from clkern.expr.operators import OPERATORS


def emit(
    roots: Sequence[Node], width: int, leaves: Mapping[Node, str], prefix: str = "t"
) -> tuple[list[str], list[str]]:
    """Statements that compute `roots`, and the C text of each root.

    `leaves` has the C text of every Input, as a vector, and of every HostScalar, as a scalar.
    A subexpression that occurs twice is computed once.
    """
    statements: list[str] = []
    texts: dict[Node, str] = {}
    for node in walk(roots):
        vector = node.type.computed.vector(width)
        if isinstance(node, Literal):
            texts[node] = f"({vector})({node.text})"
        elif isinstance(node, HostScalar):
            texts[node] = f"({vector})({leaves[node]})"
        else:
            text = leaves[node] if isinstance(node, Input) else _operation(node, vector, texts)
            if not text.isidentifier():
                statements.append(f"const {vector} {prefix}{len(statements)} = {text};")
                text = f"{prefix}{len(statements) - 1}"
            texts[node] = text
    return statements, [texts[root] for root in roots]


def _operation(node: Convert | Apply, vector: Vector, texts: Mapping[Node, str]) -> str:
    if isinstance(node, Convert):
        return _conversion(node, vector, texts[node.argument])
    arguments = [texts[argument] for argument in node.arguments]
    if node.operator == "where":
        return "convert_{m}({}) != ({m})0 ? {} : {}".format(*arguments, m=vector.mask)
    working = vector.of(node.arguments[0].type.computed)
    form = OPERATORS[node.operator].form(working.scalar.kind)
    assert form is not None
    return form.format(*arguments, v=working)


def _conversion(node: Convert, vector: Vector, value: str) -> str:
    source = node.argument.type
    if node.type is BOOL and source is not BOOL:
        return f"convert_{vector}({value} != ({vector.of(source)})0) & (uchar)1"
    if source is FLOAT64 and node.type is FLOAT16:
        value = f"narrow_{vector.of(FLOAT64).tag}({value})"
    else:
        value = vector.convert(value, source)
    if node.rounds and node.type is not vector.scalar:
        return f"nearest_{vector.of(node.type).tag}({value})"
    return value
