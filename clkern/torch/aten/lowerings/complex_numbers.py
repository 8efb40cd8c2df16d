"""The complex arithmetic of rotary embeddings and of their gradients, on views of the real and imaginary parts."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

import clkern as ck
from clkern.torch.aten.lowerings import indexing, movement, pointwise, reductions  # noqa: F401  # it extends their rows
from clkern.torch.aten.lowerings.table import LOWERINGS, Function, Lowering, call, lower, require
from clkern.torch.aten.schemas import mapped, tensors_in
from clkern.torch.compat.private_api import Op, aten


def _quotient(p: str, q: str) -> str:
    """(p c + q d) / (c c + d d), by Smith's method, in which no square can overflow."""
    flat, steep = "where(d == 0, 0, d / c)", "(c / d)"
    return (
        f"where(abs(c) >= abs(d), ({p} + {q} * {flat}) / (c + d * {flat}), ({p} * {steep} + {q}) / (c * {steep} + d))"
    )


# The parts of the result. The arguments are a + bi, c + di and e + fi, in the schema's order.
_FORMULAS: dict[tuple[Op, ...], Sequence[str]] = {
    (aten.mul.Tensor, aten.mul.Scalar): ("a * c - b * d", "a * d + b * c"),
    (aten.div.Tensor, aten.div.Scalar): (_quotient("a", "b"), _quotient("b", "-a")),
    (aten.add.Tensor, aten.add.Scalar): ("a + e * c", "b + e * d"),
    (aten.sub.Tensor, aten.sub.Scalar): ("a - e * c", "b - e * d"),
    (aten.neg.default,): ("-a", "-b"),
    (aten._conj_physical.default,): ("a", "-b"),
    (aten.sgn.default,): tuple(f"where((a == 0) & (b == 0), 0, {part} / hypot(a, b))" for part in "ab"),
    (aten.abs.default,): ("hypot(a, b)",),
    (aten.polar.default,): ("a * cos(c)", "a * sin(c)"),
    (aten.complex.default,): ("a", "c"),
    (aten.copy.default, aten.fill.Scalar, aten.fill.Tensor): ("c", "d"),
    (aten.zero.default,): ("0", "0"),
}


def _parts(value: Any) -> Sequence[Any]:
    if isinstance(value, Tensor) and not value.is_cpu:
        return torch.view_as_real(value).unbind(-1) if value.is_complex() else (value, 0.0)
    number = complex(value)
    return number.real, number.imag


def _compute(texts: Sequence[str], out: Tensor, *inputs: Any) -> None:
    require(out.is_complex() or out.is_floating_point())
    require(len(inputs) < 3 or not isinstance(inputs[2], complex))  # `alpha`
    outs = _parts(out) if out.is_complex() else [out]
    texts, given = list(texts[: len(outs)]), (part for value in inputs for part in _parts(value))
    names = re.findall(r"\w+", " ".join(texts))
    operands = {name: part for name, part in zip("abcdef", given, strict=False) if name in names}
    call(ck.elementwise, texts, operands, out=tuple(outs))


def _on_each_part(op: Op, out: Tensor, *inputs: Any) -> None:
    """For an operator that only moves or adds its complex inputs."""
    require(all(x.dtype is out.dtype for x in tensors_in(inputs[0])))
    for n, part in enumerate(_parts(out)):
        lower(op, [part], mapped(partial(_part, n), inputs))


def _part(n: int, tensor: Tensor) -> Tensor:
    return _parts(tensor)[n] if tensor.is_complex() else tensor


def _extend(op: Op, fill: Function, otherwise: Lowering) -> None:
    def either(out: Tensor, *inputs: Any) -> None:
        is_complex = any(tensor.is_complex() for tensor in tensors_in((out, inputs)))
        (fill if is_complex else otherwise.fill)(out, *inputs)

    LOWERINGS[op] = replace(otherwise, fill=either, takes_complex=True)


for _ops, _texts in _FORMULAS.items():
    for _op in _ops:
        _fill = partial(_compute, _texts)
        _extend(_op, _fill, LOWERINGS.get(_op) or Lowering(_fill, partial(pointwise.result_of, _op), is_pointwise=True))
for _op in (aten.cat.default, aten.index.Tensor, aten._index_put_impl.default, aten.sum.dim_IntList):
    _extend(_op, partial(_on_each_part, _op), LOWERINGS[_op])
