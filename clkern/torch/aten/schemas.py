"""An operator's arguments by name, and how its in-place and `out=` forms relate to its functional one."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import torch

from clkern.torch.compat.private_api import Op, overloads, schema


def named(op: Op, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Every argument of the call in the schema's order, with the defaults that the dispatcher leaves out."""
    defaults = _defaults(op)
    return {**defaults, **dict(zip(defaults, args, strict=False)), **kwargs}


def called(op: Op, inputs: Sequence[Any]) -> Any:
    """`op` on all its arguments in the schema's order, those that it takes by keyword too."""
    keywords = [argument.name for argument in schema(op).arguments if argument.kwarg_only]
    count = len(inputs) - len(keywords)
    return op(*inputs[:count], **dict(zip(keywords, inputs[count:], strict=True)))


@cache
def _defaults(op: Op) -> dict[str, Any]:
    return {argument.name: argument.default_value for argument in schema(op).arguments}


@cache
def written(op: Op) -> tuple[str, ...]:
    """The names of the arguments that `op` writes."""
    return tuple(a.name for a in schema(op).arguments if a.alias_info and a.alias_info.is_write)


def changed(op: Op) -> tuple[str, ...]:
    """As `written`, with the running statistics that a batch norm's schema leaves out."""
    moves_statistics = name_of(op) in ("native_batch_norm", "batch_norm_update_stats")
    return written(op) + ("running_mean", "running_var") * moves_statistics


@cache
def outs(op: Op) -> tuple[str, ...]:
    return tuple(argument.name for argument in schema(op).arguments if argument.is_out)


def name_of(op: Op) -> str:
    return op.overloadpacket.__name__


@cache
def functional(op: Op) -> Op:
    """The form of `op` that returns new tensors, or `op` itself if there is no other."""
    if op.namespace != "aten" or not written(op):
        return op
    name = name_of(op)
    name = f"__{name[3:]}" if name.startswith("__i") else name.removesuffix("_")
    same = (other for other in overloads(name) if not written(other) and _inputs(other) == _inputs(op))
    return next(same, op)


def forms(op: Op) -> list[Op]:
    """`op`, and the operators whose functional form it is."""
    name = name_of(op)
    others = overloads(name) + overloads(f"__i{name[2:]}" if name.startswith("__") else f"{name}_")
    return [op, *(other for other in others if other is not op and functional(other) is op)]


def _inputs(op: Op) -> list[tuple[str, bool]]:
    return [(str(argument.type), argument.kwarg_only) for argument in schema(op).arguments if not argument.is_out]


def mapped(function: Callable[[torch.Tensor], Any], value: Any) -> Any:
    """`value` with `function` of each tensor in its lists, tuples and dicts."""
    if isinstance(value, torch.Tensor):
        return function(value)
    if isinstance(value, dict):
        return {key: mapped(function, entry) for key, entry in value.items()}
    if isinstance(value, (list, tuple)):
        return (list if isinstance(value, list) else tuple)(mapped(function, entry) for entry in value)
    return value


def tensors_in(value: Any) -> list[torch.Tensor]:
    found: list[torch.Tensor] = []
    mapped(found.append, value)
    return found
