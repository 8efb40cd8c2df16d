"""`copy` and `elementwise`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, overload

import numpy as np
from pyopencl.array import Array
from typing_extensions import Unpack

from clkern.calls.call import Call, Config, Events, Keywords, Operands, Queue
from clkern.calls.dispatch import Fusible, operation
from clkern.dtypes import UINT16
from clkern.errors import InvalidProblemError
from clkern.expr.inference import convert
from clkern.expr.nodes import Input
from clkern.kernels.elementwise import Elementwise
from clkern.kernels.fusion import Formula
from clkern.layout import Shape
from clkern.ops.checks.expressions import Expression, broadcast_shape, broadcast_to
from clkern.runtime.arguments import Arguments

MAX_OUTPUTS = 16


class ElementwiseKeywords(Keywords, total=False):
    shape: int | Sequence[int] | None
    dtype: Any


def _describe_copy(args: Arguments, dtype: object) -> Elementwise:
    x = args.tensor("x")
    out = args.result(_output_shape(args, x.shape), args.asked_type(dtype) or x.type)
    args.in_place.add("x")
    (x,) = broadcast_to([args.inputs["x"]], out.shape)
    if x.type is out.type and x.type is not x.type.computed:  # as bits, which is quicker and keeps a NaN's payload
        x, out = replace(x, type=UINT16), replace(out, type=UINT16)
    return Elementwise("copy", (Formula((convert(Input("x", x.type), out.type),), (x,), (out,)),))


@operation(_describe_copy, "x", fusible=Fusible(expression=lambda given: ("x", {"x": given["x"]})))
def copy(
    x: Array,
    *,
    dtype: Any = None,
    out: Array | None = None,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[Array]:
    """A C-contiguous copy of any view `x`, cast to `dtype`. With `out`, fills that view; `x` broadcasts to it."""
    return Call((x,), (dtype,), queue, wait_for, config, out)


def _describe_elementwise(args: Arguments, expr: object, dtype: object, shape: object) -> Elementwise:
    texts = list(expr) if isinstance(expr, (tuple, list)) else [expr]
    if not 1 <= len(texts) <= MAX_OUTPUTS:
        raise InvalidProblemError(f"expr has {len(texts)} expressions; expected 1 to {MAX_OUTPUTS}")
    dtypes = list(dtype) if isinstance(dtype, (tuple, list)) else [dtype] * len(texts)
    if len(dtypes) != len(texts):
        raise InvalidProblemError(f"dtype has {len(dtypes)} entries; expected one type, or {len(texts)}")
    asked = None if shape is None else _checked_shape(shape)
    formulas: list[Formula] = []  # one for each shape
    for text, wanted in zip(texts, dtypes, strict=True):
        expression = Expression(args, text, "expr")
        root = expression.node(args.asked_type(wanted))
        out = args.result(
            _output_shape(args, broadcast_shape(expression.arrays)) if asked is None else asked, root.type
        )
        _join(formulas, Formula((root,), expression.sources(root, out.shape), (out,)))
    # Each shape has its own launch, and a later one must not read what an earlier one overwrote.
    if len(formulas) == 1:
        args.in_place.update(tensor.name for tensor in formulas[0].sources)
    if isinstance(expr, (tuple, list)):
        args.returns = tuple
    return Elementwise("elementwise", tuple(formulas))


def _one_expression(given: Mapping[str, Any]) -> tuple[str, Mapping[str, Any]] | None:
    return (given["expr"], given.get("operands") or {}) if isinstance(given["expr"], str) else None


@overload
def elementwise(expr: str, operands: Operands = ..., **keywords: Unpack[ElementwiseKeywords]) -> Array: ...
@overload
def elementwise(
    expr: list[str] | tuple[str, ...], operands: Operands = ..., **keywords: Unpack[ElementwiseKeywords]
) -> tuple[Array, ...]: ...
@operation(_describe_elementwise, fusible=Fusible(expression=_one_expression))
def elementwise(
    expr: str | Sequence[str],
    operands: Operands = None,
    *,
    shape: int | Sequence[int] | None = None,
    dtype: Any = None,
    out: Array | Sequence[Array] | None = None,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[Array | tuple[Array, ...]]:
    """Computes `expr` over `operands`, which are arrays or Python scalars, in one pass.

    The result has the broadcast shape of the operands that `expr` names, and NumPy's type unless `dtype` or
    `out` gives another. A sequence of expressions gives a tuple, from one launch for each shape among
    the results. `out` may be exactly an operand. `shape` or `out` may give a larger shape, which the operands
    broadcast to, as a range or random numbers need: `elementwise("index(0)", shape=5)`.

    With several expressions, `dtype` may be a sequence too, and `out` may be an operand only if all the results have
    one shape.
    """
    return Call((), (expr, dtype, shape), queue, wait_for, config, out, operands)


def _output_shape(args: Arguments, natural: Shape) -> Shape:
    """As in NumPy, `out` may be larger than the inputs, which then broadcast to it."""
    asked = args.asked_shape()
    return natural if asked is None else asked


def _checked_shape(shape: object) -> Shape:
    sizes: Sequence[Any] = shape if isinstance(shape, (tuple, list)) else [shape]
    if any(isinstance(size, bool) or not isinstance(size, (int, np.integer)) or size < 0 for size in sizes):
        raise InvalidProblemError(f"shape is {shape!r}; expected an int or a tuple of ints, none of them negative")
    return tuple(map(int, sizes))


def _join(formulas: list[Formula], new: Formula) -> None:
    """Adds `new` to the formula that has its shape, so that they share a launch, or else to the list."""
    for position, old in enumerate(formulas):
        if old.sinks[0].shape == new.sinks[0].shape:
            sources = {tensor.name: tensor for tensor in old.sources + new.sources}
            formulas[position] = Formula(old.roots + new.roots, tuple(sources.values()), old.sinks + new.sinks)
            return
    formulas.append(new)
