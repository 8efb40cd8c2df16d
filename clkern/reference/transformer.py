"""`rope`, `attention` and its gradients in plain NumPy, in float64."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

Values = NDArray[Any]


def rope(
    x: Values,
    position: int | Values = 0,
    theta: float = 10000.0,
    interleaved: bool = False,
    frequencies: Values | None = None,
    inverse: bool = False,
) -> Values:
    tokens, depth = x.shape[-2:]
    rates = theta ** (-np.arange(0, depth, 2) / max(1, depth)) if frequencies is None else frequencies
    places = np.asarray(position, np.int64)[..., None] + np.arange(tokens)
    angles = places[..., None] * rates.astype(np.float64) * (-1 if inverse else 1)
    halves = slice(depth // 2), slice(depth // 2, None)
    first, second = (slice(0, None, 2), slice(1, None, 2)) if interleaved else halves
    result = x.astype(np.float64)
    rotated = (result[..., first] + 1j * result[..., second]) * np.exp(1j * angles)
    result[..., first], result[..., second] = rotated.real, rotated.imag
    return result


def attention(
    q: Values,
    k: Values,
    v: Values,
    causal: bool = False,
    scale: float | None = None,
    *,
    return_stats: bool = False,
    sinks: Values | None = None,
    k_scale: Values | None = None,
    v_scale: Values | None = None,
    **seen: Any,
) -> Any:
    """`seen` holds `mask`, `lengths`, `window` and `softcap`."""
    k = k if k_scale is None else k.astype(np.float64) * k_scale.astype(np.float64)
    v = v if v_scale is None else v.astype(np.float64) * v_scale.astype(np.float64)
    weights, lse = _softmax(_scores(q, k, causal, scale, **seen), sinks)
    y = weights @ _for_each_head(v, q)
    return (y, lse) if return_stats else y


def attention_backward(
    dy: Values,
    q: Values,
    k: Values,
    v: Values,
    causal: bool = False,
    scale: float | None = None,
    *,
    mask_grad: bool = False,
    softcap: float | None = None,
    sinks: Values | None = None,
    **seen: Any,
) -> tuple[Values, ...]:
    weights, _ = _softmax(_scores(q, k, causal, scale, softcap=softcap, **seen), sinks)
    dy, scale = dy.astype(np.float64), _scale(q, scale)
    dweights = dy @ _for_each_head(v, q).swapaxes(-1, -2)
    dscores = weights * (dweights - (weights * dweights).sum(axis=-1, keepdims=True))
    ddots = scale * dscores
    if softcap:
        ddots *= 1 - np.tanh(_scaled_dots(q, k, scale) / softcap) ** 2

    def for_each_key_head(gradient: Values, shape: tuple[int, ...]) -> Values:
        grouped = gradient.reshape(*gradient.shape[:-3], shape[-3], q.shape[-3] // shape[-3], *shape[-2:])
        return _summed_to(grouped.sum(axis=-3), shape)

    dq = _summed_to(ddots @ _for_each_head(k, q), q.shape)
    dk = for_each_key_head(ddots.swapaxes(-1, -2) @ q.astype(np.float64), k.shape)
    dv = for_each_key_head(weights.swapaxes(-1, -2) @ dy, v.shape)
    return (dq, dk, dv, _summed_to(dscores, seen["mask"].shape)) if mask_grad else (dq, dk, dv)


def _scores(
    q: Values,
    k: Values,
    causal: bool,
    scale: float | None,
    mask: Values | None = None,
    lengths: Values | None = None,
    window: int | None = None,
    softcap: float | None = None,
) -> Values:
    queries, keys = q.shape[-2], k.shape[-2]
    scores = _scaled_dots(q, k, scale)
    if softcap:
        scores = softcap * np.tanh(scores / softcap)
    length = np.clip(keys if lengths is None else lengths.astype(np.int64), 0, keys)[..., None, None, None]
    key, place = np.arange(keys), length - queries + np.arange(queries)[:, None]
    is_seen = (key < length) & ((key <= place) | (not causal))
    if window is not None:
        is_seen = is_seen & (key > place - window)
    if mask is not None:
        scores = scores + (np.where(mask, 0, -np.inf) if mask.dtype == bool else mask.astype(np.float64))
    return np.where(is_seen, scores, -np.inf)


def gated_delta_rule(
    q: Values, k: Values, v: Values, log_decay: Values, beta: Values, state: Values, lengths: Values | None = None
) -> tuple[Values, Values]:
    """The outputs, and the final state."""
    q, k = _for_each_head(q, v), _for_each_head(k, v)
    v, log_decay, beta, state = (array.astype(np.float64) for array in (v, log_decay, beta, state))
    y = np.zeros(v.shape)
    for b in range(len(v)):
        for t in range(v.shape[2] if lengths is None else lengths[b]):
            state[b] *= np.exp(log_decay[b, :, t, None, None])
            delta = beta[b, :, t, None] * (v[b, :, t] - np.einsum("hk,hkv->hv", k[b, :, t], state[b]))
            state[b] += k[b, :, t, :, None] * delta[:, None]
            y[b, :, t] = np.einsum("hk,hkv->hv", q[b, :, t], state[b])
    return y, state


def _scaled_dots(q: Values, k: Values, scale: float | None) -> Values:
    return q.astype(np.float64) @ _for_each_head(k, q).swapaxes(-1, -2) * _scale(q, scale)


def _softmax(scores: Values, sinks: Values | None = None) -> tuple[Values, Values]:
    if sinks is not None:
        column = np.broadcast_to(sinks.astype(np.float64)[:, None, None], (*scores.shape[:-1], 1))
        weights, lse = _softmax(np.concatenate([scores, column], axis=-1))
        return weights[..., :-1], lse
    peak = scores.max(axis=-1, keepdims=True, initial=np.finfo(np.float64).min)
    weights = np.exp(scores - peak)
    total = weights.sum(axis=-1, keepdims=True)
    with np.errstate(divide="ignore"):
        return weights / np.where(total == 0, 1, total), (peak + np.log(total))[..., 0]


def _scale(q: Values, scale: float | None) -> float:
    return max(1, q.shape[-1]) ** -0.5 if scale is None else scale


def _for_each_head(array: Values, q: Values) -> Values:
    return np.repeat(array.astype(np.float64), q.shape[-3] // array.shape[-3], axis=-3)


def _summed_to(gradient: Values, shape: tuple[int, ...]) -> Values:
    """Over the axes along which an array of `shape` was broadcast."""
    padded = (1,) * (gradient.ndim - len(shape)) + shape
    return np.reshape(gradient.sum(axis=tuple(axis for axis, size in enumerate(padded) if size == 1)), shape)
