"""Recurrent layers in float64. Gradients come from the forward pass, by complex-step differentiation."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

Values = NDArray[Any]
_STEP = 1e-30j


def recurrent(
    cell: str, x: Values, weight: Values, state: Values, bias: Any = 0, lengths: Any = None, reverse: bool = False
) -> tuple[Values, Values]:
    """`y` and the last state. `bias` may differ from step to step."""
    x, weight, state, bias = (_wide(array) for array in (x, weight, state, bias))
    y, bias = np.zeros((len(x), *state.shape[1:]), np.result_type(x, state, bias)), np.broadcast_to(bias, x.shape)
    for step in range(len(x))[:: -1 if reverse else 1]:
        is_live = True if lengths is None else (step < lengths)[:, None]
        state = np.where(is_live, _next(cell, x[step], state[0] @ weight.T + bias[step], state), state)
        y[step] = np.where(is_live, state[0], 0)
    return y, state


def recurrent_backward(
    cell: str, dy: Values, dstate: Values, x: Values, weight: Values, state: Values, bias: Any = 0, **options: Any
) -> tuple[Values, Values]:
    """`dgates` and the gradient of `state`. It takes a forward pass for each step and column."""
    given: dict[str, Any] = {"x": _wide(x), "state": _wide(state), "bias": np.broadcast_to(_wide(bias), x.shape)}

    def gradient(name: str) -> Values:
        found: Values = np.zeros(given[name].shape)
        for first, col in np.ndindex(len(found), found.shape[2]):  # for all the sequences at once
            moved = given[name].astype(complex)
            moved[first, :, col] += _STEP
            y, last = recurrent(cell, weight=weight, **{**given, name: moved}, **options)
            found[first, :, col] = ((y * _wide(dy)).sum((0, 2)) + (last * _wide(dstate)).sum((0, 2))).imag / _STEP.imag
        return found

    return np.stack([gradient(name) for name in (("x", "bias") if cell == "gru" else ("x",))], 2), gradient("state")


def _wide(array: Any) -> Values:
    return np.asarray(array).astype(complex if np.iscomplexobj(array) else np.float64)


def _sigmoid(x: Values) -> Any:
    return 1 / (1 + np.exp(-x))


def _next(cell: str, x: Values, hidden: Values, state: Values) -> Values:
    if cell == "lstm":
        i, f, g, o = np.split(x + hidden, 4, axis=1)
        c = _sigmoid(f) * state[1] + _sigmoid(i) * np.tanh(g)
        return np.stack([_sigmoid(o) * np.tanh(c), c])
    if cell == "gru":
        r, z, _ = np.split(_sigmoid(x + hidden), 3, axis=1)
        n = np.tanh(np.split(x, 3, axis=1)[2] + r * np.split(hidden, 3, axis=1)[2])
        return np.asarray((1 - z) * n + z * state)
    total = (x + hidden)[None]
    return np.asarray(np.tanh(total) if cell == "tanh" else total * (total.real > 0))
