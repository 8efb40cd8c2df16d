"""Layer, RMS, group and batch norms, and their gradients."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

import clkern as ck
from clkern.torch.aten.lowerings.table import blank, call, lowers, require, sum_type
from clkern.torch.compat.private_api import aten, memory_format

Outs = tuple[Any, ...]
Maybe: TypeAlias = Tensor | None


def _require_parameters(x: Tensor, *parameters: Maybe) -> None:
    """As PyTorch requires, the parameters have the type of `x`, or all are float32 beside a 16-bit `x`."""
    types = {parameter.dtype for parameter in parameters if parameter is not None}
    require(x.numel() and x.is_floating_point() and (types <= {x.dtype} or types == {sum_type(x.dtype)}))


def _like(x: Tensor) -> Tensor:
    return blank(x.shape, x.dtype, memory_format(x))


def _gradients(dx: Tensor, shape: Sequence[int], weight: Maybe, wanted: Sequence[bool]) -> list[Maybe]:
    parameter = blank(shape, dx.dtype if weight is None else weight.dtype)
    return [
        result if is_wanted else None for result, is_wanted in zip((dx, parameter, parameter), wanted, strict=False)
    ]


def _row_results(x: Tensor, shape: list[int], *parameters: Maybe) -> tuple[Tensor, Tensor]:
    require(shape and list(x.shape[-len(shape) :]) == shape)
    _require_parameters(x, *parameters)
    return blank(x.shape, x.dtype), blank(x.shape[: -len(shape)] + (1,) * len(shape), sum_type(x.dtype))


def _rows(statistic: Tensor, x: Tensor, shape: list[int]) -> Tensor:
    return statistic.view(x.shape[: -len(shape)])


def _layer_results(x: Tensor, shape: list[int], weight: Maybe, bias: Maybe, eps: float) -> Outs:
    y, statistic = _row_results(x, shape, weight, bias)
    return y, statistic, statistic


@lowers(aten.native_layer_norm.default, results=_layer_results)
def _layer_norm(outs: Outs, x: Tensor, shape: list[int], weight: Maybe, bias: Maybe, eps: float) -> None:
    outs = outs[0], _rows(outs[1], x, shape), _rows(outs[2], x, shape)
    call(ck.layer_norm, x, weight, bias, eps, axis=-len(shape), return_stats=True, out=outs)


def _layer_gradients(dy: Tensor, x: Tensor, shape: list[int], *others: Any) -> list[Maybe]:
    *_, weight, bias, wanted = others
    return _gradients(_row_results(x, shape)[0], shape, bias if weight is None else weight, wanted)


@lowers(aten.native_layer_norm_backward.default, results=_layer_gradients)
def _layer_norm_backward(outs: Outs, dy: Tensor, x: Tensor, shape: list[int], *others: Any) -> None:
    mean, rstd, weight, _, _ = others
    call(
        ck.layer_norm_backward, dy, x, _rows(mean, x, shape), _rows(rstd, x, shape), weight, axis=-len(shape), out=outs
    )


@lowers(aten._fused_rms_norm.default, results=lambda x, shape, weight, eps: _row_results(x, shape, weight))
def _rms_norm(outs: Outs, x: Tensor, shape: list[int], weight: Maybe, eps: float | None) -> None:
    eps = torch.finfo(sum_type(x.dtype)).eps if eps is None else eps
    call(ck.rms_norm, x, weight, eps, axis=-len(shape), return_stats=True, out=(outs[0], _rows(outs[1], x, shape)))


def _rms_gradients(dy: Tensor, x: Tensor, shape: list[int], rstd: Tensor, weight: Maybe, wanted: Any) -> list[Maybe]:
    return _gradients(_row_results(x, shape)[0], shape, weight, wanted)


@lowers(aten._fused_rms_norm_backward.default, results=_rms_gradients)
def _rms_norm_backward(
    outs: Outs, dy: Tensor, x: Tensor, shape: list[int], rstd: Tensor, weight: Maybe, _: Any
) -> None:
    call(ck.rms_norm_backward, dy, x, _rows(rstd, x, shape), weight, axis=-len(shape), out=outs)


def _group_results(x: Tensor, weight: Maybe, bias: Maybe, n: int, c: int, area: int, groups: int, eps: float) -> Outs:
    _require_parameters(x, weight, bias)
    require(x.shape[:2] == (n, c))
    statistic = blank((n, groups), sum_type(x.dtype))
    return _like(x), statistic, statistic


@lowers(aten.native_group_norm.default, results=_group_results)
def _group_norm(outs: Outs, x: Tensor, weight: Maybe, bias: Maybe, *options: Any) -> None:
    *_, groups, eps = options
    call(ck.group_norm, x, groups, weight, bias, eps, return_stats=True, out=outs)


def _group_gradients(dy: Tensor, x: Tensor, mean: Tensor, rstd: Tensor, weight: Maybe, *options: Any) -> list[Maybe]:
    _require_parameters(x)
    return _gradients(_like(x), x.shape[1:2], weight, options[-1])


@lowers(aten.native_group_norm_backward.default, results=_group_gradients)
def _group_norm_backward(outs: Outs, dy: Tensor, x: Tensor, mean: Tensor, rstd: Tensor, *others: Any) -> None:
    weight, *_, groups, _ = others
    call(ck.group_norm_backward, dy, x, groups, mean, rstd, weight, out=outs)


def _batch_results(x: Tensor, *others: Any) -> Outs:
    weight, bias, mean, var, training, _, _ = others
    _require_parameters(x, weight, bias, mean, var)
    require((mean is None) == (var is None) and (training or mean is not None))
    require(all(tensor is None or tensor.shape == x.shape[1:2] for tensor in (mean, var)))
    statistic = blank((x.shape[1] if training else 0,), sum_type(x.dtype))
    return _like(x), statistic, statistic


@lowers(aten.native_batch_norm.default, results=_batch_results)
def _batch_norm(outs: Outs, x: Tensor, weight: Maybe, bias: Maybe, *others: Any) -> None:
    (y, mean, rstd), (running_mean, running_var, training, momentum, eps) = outs, others
    if not training:
        call(ck.batch_norm, x, weight, bias, eps, mean=running_mean, var=running_var, out=y)
        return
    _, _, var = call(ck.batch_norm, x, weight, bias, eps, return_stats=True, out=(y, mean, None))
    texts, targets, count = ["rsqrt(var + eps)"], [rstd], float(x.numel() // x.shape[1])
    operands = {"var": var, "eps": eps}
    if running_mean is not None:
        texts += ["(1 - rate) * old_mean + rate * mean", "(1 - rate) * old_var + rate * (var * count / (count - 1))"]
        targets += [running_mean, running_var]
        operands |= {"mean": mean, "old_mean": running_mean, "old_var": running_var, "rate": momentum, "count": count}
    call(ck.elementwise, texts, operands, out=targets)


def _batch_gradients(dy: Tensor, x: Tensor, weight: Maybe, *others: Any) -> list[Maybe]:
    _require_parameters(x)
    return _gradients(_like(x), x.shape[1:2], weight, others[-1])


@lowers(aten.native_batch_norm_backward.default, results=_batch_gradients)
def _batch_norm_backward(outs: Outs, dy: Tensor, x: Tensor, weight: Maybe, *others: Any) -> None:
    mean, var, saved_mean, saved_rstd, training, eps, _ = others
    if training:  # the saved rstd includes eps
        mean, var, eps = saved_mean, call(ck.elementwise, "rstd ** -2", {"rstd": saved_rstd}), 0.0
    call(ck.batch_norm_backward, dy, x, mean, var, weight, eps, frozen=not training, out=outs)
