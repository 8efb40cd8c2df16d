"""Checks of plain arguments that several ops share."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from clkern.dtypes import FLOATS, ScalarType
from clkern.errors import InvalidProblemError, UnsupportedError
from clkern.layout import Shape, Tensor
from clkern.runtime.arguments import Arguments

MAX_EXTENT = 2**31 - 2**24


def integer(value: Any, argument: str, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, (int, np.integer)) or not least <= value <= MAX_EXTENT:
        raise InvalidProblemError(f"{argument} is {value!r}; expected an integer from {least} to {MAX_EXTENT}")
    return int(value)


def one_of(value: Any, argument: str, accepted: Collection[str]) -> str:
    if not isinstance(value, str) or value not in accepted:
        raise InvalidProblemError(f"{argument} is {value!r}; expected one of {', '.join(map(repr, accepted))}")
    return value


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
