"""The norms and their gradients in plain NumPy, in float64."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Values = NDArray[Any]


def layer_norm(
    x: Values, weight: Values | None = None, bias: Values | None = None, eps: float = 1e-5, axis: int = -1
) -> tuple[Values, Values, Values]:
    """y, mean and rstd."""
    normal, mean, rstd = _standardised(x, axis, eps, centred=True)
    return normal * _or(weight, 1) + _or(bias, 0), mean, rstd


def rms_norm(x: Values, weight: Values | None = None, eps: float = 1e-6, axis: int = -1) -> tuple[Values, Values]:
    """y and rstd."""
    normal, _, rstd = _standardised(x, axis, eps, centred=False)
    return normal * _or(weight, 1), rstd


def group_norm(
    x: Values,
    num_groups: int,
    weight: Values | None = None,
    bias: Values | None = None,
    eps: float = 1e-5,
    channels_last: bool = False,
) -> tuple[Values, Values, Values]:
    """y, mean and rstd."""
    first = np.moveaxis(x, -1, 1) if channels_last else x
    normal, mean, rstd = _standardised(_as_groups(first, num_groups), -1, eps, centred=True)
    y = np.moveaxis(normal.reshape(first.shape), 1, -1) * _or(weight, 1) + _or(bias, 0)
    return y if channels_last else np.moveaxis(y, -1, 1), mean, rstd


def layer_norm_backward(
    dy: Values, x: Values, weight: Values | None = None, eps: float = 1e-5, axis: int = -1, centred: bool = True
) -> tuple[Values, Values, Values]:
    """dx, dweight and dbias. Without `centred`, the first two are those of `rms_norm`."""
    dy, batch = dy.astype(np.float64), tuple(range(axis % x.ndim))
    normal, _, rstd = _standardised(x, axis, eps, centred)
    return _input_gradient(dy * _or(weight, 1), normal, rstd, centred), (dy * normal).sum(batch), dy.sum(batch)


def group_norm_backward(
    dy: Values, x: Values, num_groups: int, weight: Values | None = None, eps: float = 1e-5, channels_last: bool = False
) -> tuple[Values, Values, Values]:
    """dx, dweight and dbias."""
    if not channels_last:
        dx, *others = group_norm_backward(np.moveaxis(dy, 1, -1), np.moveaxis(x, 1, -1), num_groups, weight, eps, True)
        return np.moveaxis(dx, -1, 1), others[0], others[1]
    dy, batch = dy.astype(np.float64), tuple(range(x.ndim - 1))
    normal, _, rstd = group_norm(x, num_groups, eps=eps, channels_last=True)
    scaled, first = np.moveaxis(dy * _or(weight, 1), -1, 1), np.moveaxis(normal, -1, 1)
    dx = _input_gradient(_as_groups(scaled, num_groups), _as_groups(first, num_groups), rstd, centred=True)
    return np.moveaxis(dx.reshape(first.shape), 1, -1), (dy * normal).sum(batch), dy.sum(batch)


def _standardised(x: Values, axis: int, eps: float, centred: bool) -> tuple[Values, Values, Values]:
    x, first = x.astype(np.float64), axis % x.ndim
    mean = _mean_from(x, first) * centred
    rstd = 1 / np.sqrt(_mean_from((x - mean) ** 2, first) + eps)
    return (x - mean) * rstd, mean.reshape(x.shape[:first]), rstd.reshape(x.shape[:first])


def _input_gradient(scaled: Values, normal: Values, rstd: Values, centred: bool) -> Values:
    projected = scaled - _mean_from(scaled, rstd.ndim) * centred - normal * _mean_from(scaled * normal, rstd.ndim)
    return np.asarray(projected * np.expand_dims(rstd, tuple(range(rstd.ndim, normal.ndim))))


def _mean_from(x: Values, first: int) -> Values:
    with np.errstate(invalid="ignore"):
        return np.asarray(x.sum(tuple(range(first, x.ndim)), keepdims=True) / math.prod(x.shape[first:]))


def _as_groups(x: Values, num_groups: int) -> Values:
    return x.reshape(x.shape[0], num_groups, math.prod(x.shape[1:]) // num_groups)


def _or(parameter: Values | None, default: int) -> Values | int:
    return default if parameter is None else parameter.astype(np.float64)
