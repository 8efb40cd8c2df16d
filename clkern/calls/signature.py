"""Turns the values of a call into `Arguments`, refusing what no op takes. This runs only for a new plan."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from pyopencl.array import Array

from clkern.calls.packed import Packed
from clkern.dtypes import ALL_TYPES, scalar_type
from clkern.errors import InvalidProblemError
from clkern.layout import MAX_RANK, Shape, Tensor
from clkern.runtime.arguments import Arguments, Slot, result_name
from clkern.runtime.target import Target

MAX_OPERANDS = 32


def arguments_of(
    names: Sequence[str], inputs: Sequence[Any], operands: Any, outs: Sequence[Any] | None, target: Target
) -> Arguments:
    """The values are numbered in this order: inputs, operands, outs. Inputs past `names` repeat the last."""
    operands = operands or {}
    if len(operands) > MAX_OPERANDS:
        raise InvalidProblemError(f"operands has {len(operands)} entries; the limit is {MAX_OPERANDS}")
    if strange := [key for key in operands if not isinstance(key, str)]:
        raise InvalidProblemError(f"operands has the key {strange[0]!r}; expected names as str")
    input_names = [*names[: len(inputs)], *(f"{names[-1]}{n + 1}" for n in range(len(inputs) - len(names)))]
    labelled = [
        *((name, name, value) for name, value in zip(input_names, inputs, strict=True)),
        *((f"operand{n}", f"operand {key!r}", value) for n, (key, value) in enumerate(operands.items())),
        *((result_name(n), f"out[{n}]" if len(outs or ()) > 1 else "out", out) for n, out in enumerate(outs or ())),
    ]
    slots = [_slot(*entry, position, target) for position, entry in enumerate(labelled)]
    first_out = len(inputs) + len(operands)
    return Arguments(
        target.device,
        dict(zip(input_names, slots, strict=False)),
        dict(zip(operands, slots[len(inputs) : first_out], strict=True)),
        None if outs is None else slots[first_out:],
    )


def _slot(name: str, label: str, value: Any, position: int, target: Target) -> Slot:
    if isinstance(value, Packed):
        return Slot(name, label, _tensor(name, label, value._storage, target), value._layout, position=position)
    if isinstance(value, Array):
        return Slot(name, label, _tensor(name, label, value, target), position=position)
    scalar = python_scalar(value)
    if value is None or scalar is not None:
        return Slot(name, label, scalar=None if scalar is None else type(scalar), position=position)
    raise not_an_array(label, value)


def python_scalar(value: object) -> bool | int | float | None:
    """`value` as a plain bool, int or float, if it is a real number."""
    if isinstance(value, np.generic):
        value = value.item()
    return next((kind(value) for kind in (bool, int, float) if isinstance(value, kind)), None)


def not_an_array(label: str, value: object) -> TypeError:
    kind = "a NumPy array" if isinstance(value, np.ndarray) else f"of type {type(value).__name__}"
    return TypeError(
        f"{label} is {kind}; expected a device array, such as clkern.to_device or pyopencl.array.to_device makes"
    )


def _tensor(name: str, label: str, array: Array, target: Target) -> Tensor:
    if array.context != target.context:
        raise InvalidProblemError(
            f"{label} belongs to the context {array.context}, but the queue belongs to {target.context}; "
            "all arrays of a call must share the queue's context"
        )
    tensor = _checked_tensor(name, label, array.dtype, array.shape, array.strides)
    # pyopencl's own empty_like makes such arrays from strided views.
    low, high = (array.offset + reach * tensor.type.size for reach in tensor.span)
    if tensor.size and (room := getattr(array.base_data, "size", None)) and (low < 0 or high > room):
        raise InvalidProblemError(f"{label} spans the bytes {low} to {high}, but its buffer has {room}")
    return tensor


@lru_cache(maxsize=256)  # a growing cache is planned anew for each token, and its other arguments stay
def _checked_tensor(name: str, label: str, dtype: np.dtype[Any], shape: Shape, strides: Shape) -> Tensor:
    scalar = scalar_type(dtype, f"the dtype of {label}", ALL_TYPES)
    shape = tuple(map(int, shape))
    if len(shape) > MAX_RANK:
        raise InvalidProblemError(f"{label} has rank {len(shape)}; the limit is {MAX_RANK}")
    if any(size > 1 and stride % scalar.size for size, stride in zip(shape, strides, strict=True)):
        raise InvalidProblemError(f"{label} has byte strides {strides}; expected multiples of {scalar.size}")
    return Tensor(name, scalar, shape, tuple(int(stride) // scalar.size for stride in strides)).normalised()
