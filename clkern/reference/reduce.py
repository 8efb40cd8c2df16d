"""Reductions, softmax and cross entropy in plain NumPy. Floats are computed in float64."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

Axis = int | tuple[int, ...] | None


def reduce(op: str, x: NDArray[Any], axis: Axis = None, keepdims: bool = False) -> NDArray[Any]:
    x = x if x.dtype.kind in "biu" else x.astype(np.float64)
    if op in ("argmax", "argmin") and isinstance(axis, tuple):
        axes = sorted(entry % x.ndim for entry in axis)
        last = np.moveaxis(x, axes, range(x.ndim - len(axes), x.ndim))
        kept = last.shape[: x.ndim - len(axes)]
        found = reduce(op, last.reshape(*kept, int(np.prod(last.shape[len(kept) :]))), -1)
        return np.expand_dims(found, tuple(axes)) if keepdims else found
    with np.errstate(all="ignore"):
        if op == "maxabs":
            return reduce("max", np.abs(x), axis, keepdims)
        if op == "mean":
            count = np.ones_like(x, np.float64).sum(axis, keepdims=keepdims)
            return np.asarray(x.sum(axis, np.float64, keepdims=keepdims) / count)
        return np.asarray(getattr(np, op)(x, axis=axis, keepdims=keepdims))


def log_softmax(x: NDArray[Any], axis: Axis = -1) -> NDArray[Any]:
    with np.errstate(all="ignore"):
        x = x.astype(np.float64)
        shifted = x - x.max(axis, keepdims=True, initial=-np.inf)
        return np.asarray(shifted - np.log(np.exp(shifted).sum(axis, keepdims=True)))


def softmax(x: NDArray[Any], axis: Axis = -1) -> NDArray[Any]:
    return np.asarray(np.exp(log_softmax(x, axis)))


def cross_entropy(logits: NDArray[Any], labels: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    logs, labels = log_softmax(logits), np.expand_dims(labels, -1)
    logs = np.where(labels >= np.int64(logits.shape[-1]), np.nan, logs)
    is_target, is_counted = labels == np.arange(logits.shape[-1]), labels >= 0
    losses = np.where(is_target.any(-1), -np.where(is_target, logs, 0).sum(-1), np.nan)
    with np.errstate(all="ignore"):
        loss = np.where(is_counted[..., 0], losses, 0).sum() / is_counted.sum()
        return np.asarray(loss), np.where(is_counted, (np.exp(logs) - is_target) / is_counted.sum(), 0)
