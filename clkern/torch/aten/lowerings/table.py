"""What a lowering is, and what all of them use.

A lowering gets the tensors to fill, then every argument in the schema's order. It may call clkern's ops and other
lowered operators, but it never reads an element on the host: its launches are recorded once and then replayed.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from clkern.torch.aten.schemas import called, mapped
from clkern.torch.compat.private_api import Op
from clkern.torch.runtime.memory import NUMPY_TYPES, Layout, array_of

Function = Callable[..., Any]


class Declined(Exception):
    """These arguments are for a decomposition or the CPU, which also raises PyTorch's error if they are wrong."""


@dataclass(frozen=True)
class Lowering:
    fill: Function
    results: Function | None = None  # gives meta tensors for the arguments, in place of the operator's meta kernel
    check: Function | None = None  # says, on every call, whether the elements of the arguments will do
    is_pointwise: bool = False  # the result may overwrite any argument, and a 0-d tensor of the CPU is a number
    in_place: bool = False  # the result may overwrite the first argument
    takes_complex: bool = False  # complex tensors are computed by their parts


LOWERINGS: dict[Op, Lowering] = {}


def lowers(*ops: Op, **traits: Any) -> Callable[[Function], Function]:
    def add(fill: Function) -> Function:
        LOWERINGS.update(dict.fromkeys(ops, Lowering(fill, **traits)))
        return fill

    return add


def lower(op: Op, outs: Sequence[Tensor | None], inputs: Sequence[Any]) -> None:
    if any(out is not None and out.numel() for out in outs):
        LOWERINGS[op].fill(outs[0] if len(outs) == 1 else tuple(outs), *inputs)


def results_of(op: Op, inputs: Sequence[Any]) -> list[Layout | None]:
    """The types, shapes and strides that PyTorch gives the results."""
    own = LOWERINGS[op].results
    try:
        results = own(*inputs) if own else on_meta(op, *inputs)
    except Exception as error:
        raise Declined from error
    results = results if isinstance(results, (tuple, list)) else [results]
    return [None if result is None else Layout.of(result) for result in results]


def on_meta(op: Op, *inputs: Any) -> Any:
    return called(op, mapped(lambda t: t.new_empty_strided(t.shape, t.stride(), device="meta"), inputs))


def blank(shape: Sequence[int], dtype: torch.dtype, memory_format: Any = None) -> Tensor:
    return torch.empty(shape, dtype=dtype, device="meta", memory_format=memory_format)


def require(condition: object) -> None:
    if not condition:
        raise Declined


def require_one_type(*tensors: Tensor | None) -> None:
    """clkern's ops mix types where PyTorch's refuse to."""
    require(len({tensor.dtype for tensor in tensors if tensor is not None}) == 1)


def call(op: Function, *args: Any, **kwargs: Any) -> Any:
    """One of clkern's ops, on tensors."""
    args, kwargs = mapped(array_of, (args, kwargs))
    return op(*args, **kwargs)


def cast(name: str, given: torch.dtype, wanted: torch.dtype) -> str:
    """The text of the operand `name` in another type."""
    if given is wanted:
        return name
    if given.is_floating_point and wanted in (torch.uint8, torch.int8, torch.int16, torch.uint16, torch.uint32):
        name = f"int64({name})"  # so that it wraps, as on the CPU
    return f"{NUMPY_TYPES[wanted]}({name})"


def sum_type(dtype: torch.dtype) -> torch.dtype:
    return torch.promote_types(dtype, torch.float32)


def per_axis(values: Sequence[int], count: int) -> tuple[int, ...]:
    """PyTorch lets one stride, padding or the like stand for all the axes."""
    return tuple(values) * count if len(values) == 1 else tuple(values)
