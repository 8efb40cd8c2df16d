"""The foreach operators on floats. PyTorch's own kernel, which runs an operator for each tensor, serves the rest."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

import clkern as ck
from clkern.torch.aten.lists import Work, run_on_lists
from clkern.torch.aten.lowerings.pointwise import FORMULAS
from clkern.torch.aten.lowerings.table import call, lower
from clkern.torch.aten.schemas import named, outs, written
from clkern.torch.compat.private_api import Op, aten, cpu_kernel, overloads, untraced
from clkern.torch.runtime.memory import Layout

# What the formulas call the arguments, in the order that every foreach overload has them.
_USUAL_NAMES = ("self", "other", "alpha")
_NAMES = {
    "addcdiv": ("self", "tensor1", "tensor2", "value"),
    "addcmul": ("self", "tensor1", "tensor2", "value"),
    "clamp_max": ("self", "max"),
    "clamp_min": ("self", "min"),
    "lerp": ("self", "end", "weight"),
    "pow": ("self", "exponent"),
}


def evaluate(texts: tuple[str, ...], names: tuple[str, ...], *values: Any) -> None:
    """Stores each expression over one of the first `values`."""
    words = re.findall(r"\w+", " ".join(texts))
    operands = {name: value for name, value in zip(names, values, strict=True) if name in words}
    call(ck.elementwise, texts, operands, out=values[: len(texts)])


def _like(tensor: Tensor) -> Layout:
    return Layout.of(torch.empty_like(tensor, device="meta"))


def _is_number(value: Any, count: int) -> bool:
    values = value if type(value) is list and len(value) == count else [value]
    return all(type(each) in (int, float) for each in values)


@untraced
def _pointwise(name: str, op: Op, *args: Any, **kwargs: Any) -> Any:
    arguments = dict(zip(_NAMES.get(name, _USUAL_NAMES), named(op, args, kwargs).values(), strict=False))
    lists, numbers, made = {}, {}, None
    count = len(args[0]) if isinstance(args[0], list) else 0
    for key, value in arguments.items() if count else ():
        if isinstance(value, Tensor) and not value.ndim:
            lists[key] = [value] * count
        elif isinstance(value, list) and value and isinstance(value[0], Tensor):
            lists[key] = value
        elif _is_number(value, count):
            numbers[key] = value
    if len(lists) + len(numbers) == len(arguments):
        formula = FORMULAS[name]
        facts = SimpleNamespace(**{"alpha": 1, **arguments}, dtype=args[0][0].dtype)
        texts, names = (formula if isinstance(formula, str) else formula(facts),), (*lists, *numbers)
        work = Work(evaluate, (texts, names), 1) if written(op) else Work(evaluate, (texts, ("out", *names)), 0, _like)
        made = run_on_lists(work, [*lists.values()], [*numbers.values()])
    return cpu_kernel(op)(*args, **kwargs) if made is None else made or None


def _norm(order: float, out: Tensor, x: Tensor) -> None:
    lower(aten.linalg_vector_norm.default, [out], [x, order, None, False, None])


def _one_number(tensor: Tensor) -> Layout:
    return Layout(tensor.dtype, (), (), tensor.itemsize)


def _norms(tensors: list[Tensor], order: Any = 2, dtype: torch.dtype | None = None) -> list[Tensor]:
    """Gradient clipping calls it."""
    is_plain = tensors and dtype is None and _is_number(order, 0)
    made = is_plain and run_on_lists(Work(_norm, (order,), 0, _one_number), [tensors], [])
    return made or cpu_kernel(aten._foreach_norm.Scalar)(tensors, order, dtype)


KERNELS: dict[Op, Callable[..., Any]] = {
    op: partial(_pointwise, name, op)
    for name in FORMULAS
    for op in overloads(f"_foreach_{name}") + overloads(f"_foreach_{name}_")
    if not outs(op)
} | {aten._foreach_norm.Scalar: _norms}
