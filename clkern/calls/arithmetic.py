"""The type that products may multiply in. It is a part of a call's signature, and so of its plan."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from clkern.dtypes import FLOAT16, FLOAT32, ScalarType, scalar_type

_of_block: ContextVar[ScalarType] = ContextVar("arithmetic", default=FLOAT32)
current_arithmetic = _of_block.get


@contextmanager
def arithmetic(dtype: Any) -> Iterator[None]:
    """With "float16", this thread's products and convolutions of float16 operands may multiply in half.

    They then add up 32 products at a time in half, where a sum past 65504 is infinite, and those sums in float32.
    For a matrix unit, `attention` may round float32 queries to the type of a float16 cache.
    Nothing changes where half is no faster. "float32" is the default.
    """
    token = _of_block.set(arithmetic_type(dtype))
    try:
        yield
    finally:
        _of_block.reset(token)


def arithmetic_type(dtype: object) -> ScalarType:
    return scalar_type(dtype, "the arithmetic", (FLOAT32, FLOAT16))
