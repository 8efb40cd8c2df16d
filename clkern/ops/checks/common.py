"""Checks of plain arguments that several ops share."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, Literal

import numpy as np

from clkern.dtypes import FLOATS, ScalarType
from clkern.errors import InvalidProblemError, UnsupportedError
from clkern.layout import Shape, Tensor
from clkern.runtime.arguments import Arguments

MAX_EXTENT = 2**31 - 2**24
_MAX_LENGTH = 2**30 - 2**16

OutOfRange = Literal["raise", "ignore"]


def integer(value: Any, argument: str, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, (int, np.integer)) or not least <= value <= MAX_EXTENT:
        raise InvalidProblemError(f"{argument} is {value!r}; expected an integer from {least} to {MAX_EXTENT}")
    return int(value)


def one_of(value: Any, argument: str, accepted: Collection[str]) -> str:
    if not isinstance(value, str) or value not in accepted:
        raise InvalidProblemError(f"{argument} is {value!r}; expected one of {', '.join(map(repr, accepted))}")
    return value


def is_checked(out_of_range: object) -> bool:
    """Whether the kernels should report an index or a length that is out of range."""
    return one_of(out_of_range, "out_of_range", ("raise", "ignore")) == "raise"


def shaped(args: Arguments, name: str, shape: Shape, meaning: str, accepted: Collection[ScalarType] = FLOATS) -> Tensor:
    tensor = args.tensor(name, accepted)
    if tensor.shape != shape:
        raise InvalidProblemError(f"{name} has shape {tensor.shape}; expected {shape}, {meaning}")
    return tensor


def matrix(args: Arguments, name: str, accepted: Collection[ScalarType] = FLOATS) -> Tensor:
    tensor = args.tensor(name, accepted)
    if tensor.ndim != 2:
        raise InvalidProblemError(f"{name} has shape {tensor.shape}; expected two axes, [N, K]")
    if max(tensor.shape) > MAX_EXTENT:
        raise UnsupportedError(f"{name} has shape {tensor.shape}; each axis may be {MAX_EXTENT} long at most")
    return tensor


def matrix_or_stack(args: Arguments, name: str) -> Tensor:
    tensor = args.tensor(name, FLOATS)
    return tensor if tensor.ndim == 3 else matrix(args, name)


def one_axis(axis: object, shape: Shape) -> int:
    """`axis` counted from the front."""
    rank = len(shape)
    if isinstance(axis, bool) or not isinstance(axis, (int, np.integer)) or not -rank <= axis < rank:
        expected = f"an int from {-rank} to {rank - 1}" if rank else "an input with at least one axis"
        raise InvalidProblemError(f"axis is {axis!r} for the shape {shape}; expected {expected}")
    return int(axis) % rank


def some_axes(axis: object, shape: Shape) -> tuple[int, ...]:
    """The axes that None, an int or a tuple stands for, in order."""
    if axis is None:
        return tuple(range(len(shape)))
    axes = sorted(one_axis(entry, shape) for entry in (axis if isinstance(axis, (tuple, list)) else [axis]))
    if len(set(axes)) < len(axes):
        raise InvalidProblemError(f"axis is {axis!r}, which repeats an axis of {shape}; expected each at most once")
    return tuple(axes)


def require_lengths(tensor: Tensor, **lengths: int) -> None:
    for meaning, length in lengths.items():
        if length > _MAX_LENGTH:
            raise UnsupportedError(
                f"{tensor.name} has shape {tensor.shape}, so {length} {meaning}; the limit is {_MAX_LENGTH}"
            )
