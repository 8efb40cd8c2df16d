"""`take`, `take_along_axis` and `put_along_axis`."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from pyopencl.array import Array

from clkern.calls.call import Call, Config, Events, Operands, Queue
from clkern.calls.dispatch import operation
from clkern.dtypes import ALL_TYPES, INTEGERS
from clkern.errors import InvalidProblemError, UnsupportedError
from clkern.expr.inference import convert
from clkern.expr.nodes import Input
from clkern.kernels.bits import as_bits, bits_of
from clkern.kernels.fusion import Formula
from clkern.kernels.indexing.places import Places
from clkern.kernels.indexing.put import ACCUMULATIONS, Put
from clkern.kernels.indexing.take import Take
from clkern.layout import Tensor, broadcast_shapes
from clkern.ops.checks.common import MAX_EXTENT, OutOfRange, is_checked, one_axis, one_of, require_lengths
from clkern.ops.checks.expressions import epilogue_formula, run_time_scalar
from clkern.runtime.arguments import Arguments


def _between(x: Tensor, indices: Tensor, first: int, end: int) -> Places:
    """The axes of `indices` stand in for those of `x` from `first` to `end`."""
    shape = (*x.shape[:first], *indices.shape, *x.shape[end:])
    strides = (*x.strides[:first], *[0] * indices.ndim, *x.strides[end:], *x.strides[first:end])
    return Places(
        replace(x, shape=shape + x.shape[first:end], strides=strides),
        replace(indices, shape=shape, strides=(*[0] * first, *indices.strides, *[0] * (x.ndim - end))),
    )


def _along(x: Tensor, indices: Tensor, axis: object) -> tuple[Places, tuple[int, ...]]:
    """The places, and the axes of their indices along which one line of `x` serves."""
    rank = 1 if axis is None else x.ndim
    along = None if axis is None else one_axis(axis, x.shape)
    if indices.ndim != rank:
        meaning = "as axis is None" if axis is None else f"as x has shape {x.shape}"
        raise InvalidProblemError(f"indices has shape {indices.shape}; expected rank {rank}, {meaning}")
    if along is None:
        return _between(x, indices, 0, x.ndim), (0,)
    lines = replace(x, shape=(*x.shape[:along], 1, *x.shape[along + 1 :]))
    try:
        shape = broadcast_shapes(lines.shape, indices.shape)
    except ValueError:
        raise InvalidProblemError(
            f"indices has shape {indices.shape}; expected one that broadcasts with x's {x.shape} but for axis {along}"
        ) from None
    strides = (*lines.broadcast(shape).strides, x.strides[along])
    places = Places(replace(x, shape=(*shape, x.shape[along]), strides=strides), indices.broadcast(shape))
    return places, tuple(axis for axis, size in enumerate(lines.shape) if size == 1)


def _taken(args: Arguments, places: Places, checked: bool, epilogue: object, dtype: object) -> Take:
    scalar = places.x.type
    out = args.result(places.indices.shape, args.asked_type(dtype, ALL_TYPES) or scalar)
    missing = math.nan if scalar.is_float else 0
    if epilogue is None and out.type is scalar:
        places, out, missing = replace(places, x=as_bits(places.x)), as_bits(out), bits_of(missing, scalar)
    formula = epilogue_formula(args, epilogue, Input("y", places.x.type), out)
    return Take(places, formula, places.x.type.literal(missing), checked)


def _describe_take(args: Arguments, axis: object, out_of_range: object, *options: object) -> Take:
    x, indices = args.tensor("x", ALL_TYPES), args.tensor("indices", INTEGERS)
    first = 0 if axis is None else one_axis(axis, x.shape)
    return _taken(
        args, _between(x, indices, first, x.ndim if axis is None else first + 1), is_checked(out_of_range), *options
    )


@operation(_describe_take, "x", "indices")
def take(
    x: Array,
    indices: Array,
    axis: int | None = 0,
    *,
    out_of_range: OutOfRange = "raise",
    epilogue: str | None = None,
    operands: Operands = None,
    dtype: Any = None,
    out: Array | None = None,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[Array]:
    """The slices of `x` at `indices`, whose axes replace `axis`. With `axis=None`, they count through all of `x`.

    A negative index counts from the end. One out of range gives NaN, or 0 in a type without it, and is an error at
    the next wait unless `out_of_range` is "ignore".
    """
    return Call((x, indices), (axis, out_of_range, epilogue, dtype), queue, wait_for, config, out, operands)


def _describe_take_along_axis(args: Arguments, axis: object, out_of_range: object, *options: object) -> Take:
    places, _ = _along(args.tensor("x", ALL_TYPES), args.tensor("indices", INTEGERS), axis)
    return _taken(args, places, is_checked(out_of_range), *options)


@operation(_describe_take_along_axis, "x", "indices")
def take_along_axis(
    x: Array,
    indices: Array,
    axis: int | None,
    *,
    out_of_range: OutOfRange = "raise",
    epilogue: str | None = None,
    operands: Operands = None,
    dtype: Any = None,
    out: Array | None = None,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[Array]:
    """From each line of `x` along `axis`, the elements at that line's `indices`. The other axes broadcast.

    A negative index counts from the end. One out of range gives NaN, or 0 in a type without it, and is an error at
    the next wait unless `out_of_range` is "ignore".

    `indices` has the rank of `x`.
    """
    return Call((x, indices), (axis, out_of_range, epilogue, dtype), queue, wait_for, config, out, operands)


def _describe_put(args: Arguments, axis: object, how: object, out_of_range: object) -> Put:
    checked = is_checked(out_of_range)
    accumulate = one_of(how, "accumulate", ACCUMULATIONS) if isinstance(how, str) else "sum" if how else None
    x, indices = args.writable(args.tensor("x", ALL_TYPES), "x"), args.tensor("indices", INTEGERS)
    places, entry_axes = _along(x, indices, axis)
    shape = places.indices.shape
    require_lengths(indices, **{"for each line of x": places.indices.extent(entry_axes)})
    if places.length > MAX_EXTENT:
        raise UnsupportedError(f"x has shape {x.shape}; the indexed axis may be {MAX_EXTENT} long at most")
    if args.inputs["values"].scalar:
        return Put(places, Formula((run_time_scalar("values", x.type),)), entry_axes, accumulate, checked)
    values = args.tensor("values", ALL_TYPES)
    if not values.broadcasts_to(shape):
        raise InvalidProblemError(f"values has shape {values.shape}; expected one that broadcasts to {shape}")
    if values.type is x.type and not accumulate:
        places, values = replace(places, x=as_bits(places.x)), as_bits(values)
    root = convert(Input(values.name, values.type), places.x.type)
    return Put(places, Formula((root,), (values.broadcast(shape),)), entry_axes, accumulate, checked)


@operation(_describe_put, "x", "indices", "values")
def put_along_axis(
    x: Array,
    indices: Array,
    values: Array | float,
    axis: int | None,
    *,
    accumulate: bool | str = False,
    out_of_range: OutOfRange = "raise",
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[None]:
    """Writes `values`, cast to the type of `x`, in place where `take_along_axis` would read.

    Of equal indices the last in C order wins. With `accumulate`, which is "sum" (or True), "prod", "max" or "min", all
    are joined with what `x` holds, in a fixed order. A negative index counts from the end, and one out of range is
    dropped. That is an error at the next wait unless `out_of_range` is "ignore".

    `values` is a Python scalar, or an array that broadcasts to what `take_along_axis` would give. When accumulating,
    integers wrap, NaN wins a maximum or a minimum, and floats under 32 bits are joined in float32 and rounded once.
    Bools are joined by "or" for a sum or a maximum, and otherwise by "and". The time does not depend on the length of
    the indexed axis, and stays linear when most indices are equal.
    """
    how = accumulate if isinstance(accumulate, str) else bool(accumulate)
    return Call((x, indices, values), (axis, how, out_of_range), queue, wait_for, config)
