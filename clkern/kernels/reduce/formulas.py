"""Lets the formulas of reductions be written in the expression language."""

from __future__ import annotations

from clkern.dtypes import FLOAT64, ScalarType
from clkern.expr.inference import Typer, convert
from clkern.expr.nodes import Literal, Node
from clkern.expr.parser import parse
from clkern.kernels.reduce.reduction import element
from clkern.layout import Tensor


def typed(text: str, **symbols: Node) -> Node:
    return Typer(symbols, wide=any(node.type is FLOAT64 for node in symbols.values())).node(parse(text, "formula"))


def read_as(tensor: Tensor | None, scalar: ScalarType) -> Node:
    """An element of `tensor`. A missing tensor counts as ones."""
    return convert(element(tensor), scalar) if tensor else Literal(scalar.literal(1), scalar)
