"""The operators that fill a tensor from its coordinates. PyTorch's factories make an empty one and call these."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

import clkern as ck
from clkern.torch.aten.fallback import on_cpu
from clkern.torch.aten.lowerings.table import call, cast
from clkern.torch.aten.tensors import is_computed
from clkern.torch.compat.private_api import Op, aten

Formula = tuple[str, dict[str, Any]]

# From the nearer end, so that both ends are exact.
_EVEN_STEPS = "where(2 * index(0) < count, start + step * index(0), end - step * (count - 1 - index(0)))"


def _range(dtype: torch.dtype, start: Any, end: Any, step: Any = 1) -> Formula | None:
    if all(isinstance(number, int) for number in (start, end, step)):
        return "start + step * index(0)", {"start": start, "step": step}
    place = "float64(index(0))" if is_computed(torch.float64) else "index(0)"
    operands = {"start": float(start), "step": float(step)}
    return (f"start + step * {place}", operands) if dtype.is_floating_point else None


def _linear_steps(dtype: torch.dtype, start: Any, end: Any, count: int) -> Formula | None:
    operands = {"start": float(start), "end": float(end), "step": (end - start) / max(1, count - 1), "count": count}
    return (_EVEN_STEPS, operands) if dtype.is_floating_point else None


def _powers(dtype: torch.dtype, start: Any, end: Any, count: int, base: float = 10.0) -> Formula | None:
    exponents = _linear_steps(dtype, start, end, count)
    return exponents and (f"base ** {exponents[0]}", {**exponents[1], "base": base})


def _identity(dtype: torch.dtype, rows: int, columns: int | None = None) -> Formula:
    return cast("index(0) == index(1)", torch.bool, dtype), {}


def _shape(factory: Callable[..., torch.Tensor], args: tuple[Any, ...], dtype: torch.dtype) -> tuple[int, ...]:
    """Python counts an integer range. The meta device is slow at it, and decoding takes several for each token."""
    is_plain = factory is torch.arange and dtype is torch.int64 and all(type(number) is int for number in args)
    length = is_plain and len(range(*args))
    return (length,) if length else factory(*args, dtype=dtype, device="meta").shape


def _kernel(op: Op, factory: Callable[..., torch.Tensor], formula: Callable[..., Formula | None]) -> tuple[Op, Any]:
    def fill(*args: Any, out: torch.Tensor) -> torch.Tensor:
        try:
            shape = _shape(factory, args, out.dtype)
            found = formula(out.dtype, *args) if is_computed(out.dtype) else None
        except (OverflowError, RuntimeError, TypeError, ValueError):
            found = None
        if found is None:
            return on_cpu(op, args, {"out": out})
        call(ck.elementwise, *found, out=out.resize_(shape))
        return out

    return op, fill


KERNELS = dict(
    [
        _kernel(aten.arange.start_out, torch.arange, _range),
        _kernel(aten.linspace.out, torch.linspace, _linear_steps),
        _kernel(aten.logspace.out, torch.logspace, _powers),
        _kernel(aten.eye.out, torch.eye, _identity),
        _kernel(aten.eye.m_out, torch.eye, _identity),
    ]
)
