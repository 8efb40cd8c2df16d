"""`reduce`."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pyopencl.array import Array

from clkern.calls.call import Call, Config, Events, Operands, Queue
from clkern.calls.dispatch import Fusible, operation
from clkern.dtypes import BOOL, FLOAT32, FLOAT64, INT64, UINT64, ScalarType
from clkern.errors import InvalidProblemError
from clkern.expr.inference import convert
from clkern.expr.nodes import Apply, Node
from clkern.kernels.fusion import Formula
from clkern.kernels.reduce import Reductions
from clkern.kernels.reduce.formulas import typed
from clkern.kernels.reduce.reducers import Reducer
from clkern.kernels.reduce.reduction import Reduction, count_as, element, formula_over, kept_shape, with_axes
from clkern.kernels.reduce.rescue import may_overflow, or_rescued, with_rescue
from clkern.layout import Shape, Tensor
from clkern.ops.checks.common import some_axes
from clkern.ops.checks.expressions import Expression, broadcast_shape, epilogue_formula
from clkern.runtime.arguments import Arguments

MAX_STORES = 8
_MOST_READ_AGAIN = 2**20  # elements; one work-item of a GPU would take too long over more
_REDUCERS = {
    "sum": "sum", "mean": "sum", "prod": "scaled_product", "max": "largest", "min": "smallest", "maxabs": "largest",
    "argmax": "argmax", "argmin": "argmin", "any": "largest", "all": "smallest",
}  # fmt: skip
_NEEDS_AN_ELEMENT = ("max", "min", "maxabs", "argmax", "argmin")
_INTEGER_REDUCERS = {"sum": "tally", "mean": "tally", "prod": "product"}
_ARITHMETIC = ("sum", "mean", "prod")


def _describe_reduce(
    args: Arguments,
    op: object,
    text: str | None,
    axis: object,
    keepdims: object,
    stored_texts: Sequence[object],
    epilogue: object,
    dtype: object,
) -> Reductions:
    if not isinstance(op, str) or op not in _REDUCERS:
        raise InvalidProblemError(f"op is {op!r}; expected one of {', '.join(_REDUCERS)}")
    asked = args.asked_type(dtype)
    value: Node
    sources: tuple[Tensor, ...]
    if text is None:
        x = args.tensor("x")
        value, shape, sources = element(x), x.shape, (x,)
    else:
        expression = Expression(args, text, "x")
        value = expression.node(FLOAT64 if op in _ARITHMETIC and asked is FLOAT64 else None)
        shape = broadcast_shape(expression.arrays)
        sources = expression.sources(value, shape)
    axes = some_axes(axis, shape)
    size = math.prod(shape[axis] for axis in axes)
    if op in _NEEDS_AN_ELEMENT and size == 0:
        raise InvalidProblemError(f"axis is {axis!r}, which is empty in the shape {shape}; {op} needs an element")

    reducer, fed, y = _reducer(op, value, asked, is_final=epilogue is None)
    reducers, values = [reducer], [fed]
    may_fail = op == "mean" and may_overflow(value.type, reducer.type)
    is_rescued = may_fail and not stored_texts and size <= _MOST_READ_AGAIN
    if is_rescued:
        y = convert(or_rescued(value.type, convert(y, reducer.type), "mean / unit"), y.type)
    elif may_fail:  # a second sum, of shrunk elements, stands in where the first overflows
        reducers.append(Reducer("shrunk", "sum", reducer.type))
        values.append(typed("x * 2.0**-32", x=fed))
        shrunk = typed("total / count * 2.0**32", total=reducers[1]["value"], count=count_as(reducer.type))
        y = convert(typed("y if isfinite(y) else shrunk", y=y, shrunk=shrunk), y.type)
    out_type = asked or (y if epilogue is None else Expression(args, epilogue, "epilogue", {"y": y}).node()).type
    kept = kept_shape(shape, axes)
    out = args.result(kept if keepdims else tuple(n for a, n in enumerate(shape) if a not in axes), out_type)
    finish = epilogue_formula(args, epilogue, y, out)

    stores, smaller, stored_sources = _stores(args, stored_texts, shape)
    # A result may be an array that is read only where it is written: by the epilogue alone, or else element by element.
    names = {tensor.name for tensor in (*sources, *stored_sources)}
    read = {slot.name: slot.tensor.size for slot in args.slots if slot.tensor and slot.name in names}
    args.in_place ^= {name for name, count in read.items() if count == math.prod(shape) or name in args.in_place}
    if smaller or (stores and size == 1):
        args.in_place.clear()

    reduction = Reduction(
        shape,
        axes,
        tuple(reducers),
        read=formula_over(shape, (*sources, *stored_sources), stores, values),
        finish=finish if keepdims else finish.map(lambda tensor: with_axes(tensor, axes)),
    )
    if is_rescued:
        reduction = with_rescue(reduction, value, sources, reducer["value"], None)
    return Reductions(op, (reduction, *smaller))


@operation(_describe_reduce, "x", "store", fusible=Fusible(prologue=lambda given: None if given.get("store") else "x"))
def reduce(
    op: str,
    x: Array | str,
    axis: int | Sequence[int] | None = None,
    *,
    keepdims: bool = False,
    store: Mapping[str, Array] | None = None,
    epilogue: str | None = None,
    operands: Operands = None,
    dtype: Any = None,
    out: Array | None = None,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[Array]:
    """Reduces `x`, an array or an expression over `operands`, along `axis`: None for all, an int or a tuple.

    `op` is sum, mean, prod, max, min, maxabs, argmax, argmin, any or all. The result has the shape of `x` without
    those axes, or with ones in their place under `keepdims`, and NumPy's type. `store={"a - b": d}` also writes that
    expression into `d` in the same pass. `epilogue` is an expression over the result `y` and `operands`.

    - "sum" and "prod" of bool and signed integers are int64, and of unsigned ones uint64. Their "mean" is float32. With
      float64 as `dtype` or `out`, these three also accumulate in float64.
    - "argmax" and "argmin" give the int64 index of the first NaN, or else of the first of equal values. Over several
      axes it counts through them in C order. NaN also wins "max" and "min".
    - Over an empty axis, "sum" is 0, "prod" 1, "mean" NaN, "any" false and "all" true. The others are errors.
    - A target of `store` may be exactly an operand. One that has only its own expression's smaller shape takes a launch
      of its own.
    """
    array, text = (None, x) if isinstance(x, str) else (x, None)
    if store is None:
        return Call((array,), (op, text, axis, keepdims, (), epilogue, dtype), queue, wait_for, config, out, operands)
    if not isinstance(store, Mapping):
        raise InvalidProblemError(f"store is of type {type(store).__name__}; expected a dict of expressions to arrays")
    options = op, text, axis, keepdims, tuple(store), epilogue, dtype
    return Call((array, *store.values()), options, queue, wait_for, config, out, operands)


def _reducer(op: str, value: Node, asked: ScalarType | None, is_final: bool) -> tuple[Reducer, Node, Node]:
    """The reducer, what it is fed, and its result with NumPy's type."""
    given = result = working = value.type
    if op in ("any", "all"):
        result = working = BOOL
    elif op == "maxabs":
        value = Apply("abs", (value,), given)
    elif op in _ARITHMETIC and asked is FLOAT64:
        result = working = FLOAT64
    elif op in _ARITHMETIC and not given.is_float:
        integer = UINT64 if given.kind == "u" else INT64
        # A 64-bit total is exact. It gives way to floats only where it could wrap and the result is a float.
        wants_float = op == "mean" or (is_final and asked is not None and asked.is_float)
        working = FLOAT32 if wants_float and (op == "prod" or given.size == 8) else integer
        result = FLOAT32 if op == "mean" else working

    kind = _REDUCERS[op] if working.is_float else _INTEGER_REDUCERS.get(op, _REDUCERS[op])
    reducer = Reducer("total" if op in _ARITHMETIC else "extreme", kind, working.computed)
    y: Node = reducer["value"]
    if kind == "scaled_product":
        y = Apply("with exponent", (y, reducer["exponent"]), reducer.type)
    if op == "mean":
        y = Apply("/", (convert(y, result.computed), count_as(result.computed)), result.computed)
    return reducer, convert(value, reducer.type), y if reducer.is_positional else convert(y, result)


def _stores(
    args: Arguments, texts: Sequence[object], shape: Shape
) -> tuple[dict[Tensor, Node], list[Formula], list[Tensor]]:
    """What the reduction's pass stores, formulas for arrays of other shapes, and the tensors that the first read."""
    if len(texts) > MAX_STORES:
        raise InvalidProblemError(f"store has {len(texts)} entries; the limit is {MAX_STORES}")
    stores, smaller = {}, []
    sources: list[Tensor] = []
    for text, name in zip(texts, list(args.inputs)[1:], strict=True):
        slot = args.inputs[name] = replace(args.inputs[name], label=f"store[{text!r}]")
        target = args.writable(args.tensor_of(slot), slot.label)
        expression = Expression(args, text, "store")
        node, own_shape = expression.node(target.type), broadcast_shape(expression.arrays)
        if target.shape == shape and all(tensor.broadcasts_to(shape) for tensor in expression.tensors):
            stores[target] = node
            sources += expression.sources(node, shape)
        elif target.shape == own_shape:
            smaller.append(formula_over(own_shape, expression.sources(node, own_shape), {target: node}))
        else:
            raise InvalidProblemError(f"{slot.label} has shape {target.shape}; expected its expression's, {own_shape}")
    return stores, smaller, sources
