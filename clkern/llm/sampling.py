"""Chooses each next token, on the device."""

from __future__ import annotations

import math
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array as cla

import clkern as ck
from clkern.llm.settings import BadInput

_SEEDS = 2**32
_VALID: dict[str, tuple[type, Callable[[Any], bool], str]] = {
    "temperature": (Real, lambda t: 0 <= t < math.inf, "0 or more"),
    "top_k": (Integral, lambda k: k >= 1, "an integer, 1 or more"),
    "top_p": (Real, lambda p: 0 < p <= 1, "more than 0, and 1 at most"),
    "min_p": (Real, lambda p: 0 <= p <= 1, "0 to 1"),
    "repetition_penalty": (Real, lambda penalty: 0 < penalty < math.inf, "more than 0"),
    "seed": (Integral, lambda seed: 0 <= seed < _SEEDS, f"an integer from 0 to {_SEEDS - 1}"),
}


@dataclass(frozen=True)
class Sampling:
    temperature: float | None = None  # None is 1 with `top_k`, `top_p` or `min_p`, and otherwise 0
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    repetition_penalty: float | None = None
    seed: int | None = None

    def updated(self, given: Mapping[str, Any], naming: Callable[[str], str] = str) -> Sampling:
        """With the settings of `given` that are not None. `naming` says what its author called one."""
        changes: dict[str, Any] = {}
        for name, (kind, is_valid, expected) in _VALID.items():
            if (value := given.get(name)) is not None:
                if isinstance(value, bool) or not isinstance(value, kind) or not is_valid(value):
                    raise BadInput(f"{naming(name)} is {value!r:.80}; expected {expected}")
                changes[name] = (int if kind is Integral else float)(given[name])
        return replace(self, **changes)

    def seeded(self) -> Sampling:
        return replace(self, seed=secrets.randbelow(_SEEDS)) if self.seed is None else self


GREEDY = Sampling()


def advised(values: Mapping[str, Any], naming: Callable[[str], str]) -> Sampling:
    """A checkpoint's settings. There, a `top_k` of 0 or -1 is off, and a temperature of 0 turns all sampling off."""
    unused = {"seed"} | ({"top_k"} if values.get("top_k") in (0, -1) else set())
    if values.get("temperature") == 0:
        unused |= {"temperature", "top_k", "top_p", "min_p"}
    return GREEDY.updated({name: value for name, value in values.items() if name not in unused}, naming)


class Sampler:
    """The seed and the tokens that each sequence has had are on the device, so one graph serves every prompt."""

    def __init__(self, queue: cl.CommandQueue, batch: int, vocabulary: int) -> None:
        self.settings = GREEDY  # without the seed: a graph that holds `choose` is good while these stay the same
        self._seed = cla.empty(queue, (1,), np.int64)
        self._is_seen = cla.empty(queue, (batch, vocabulary), np.bool_)

    def start(self, sampling: Sampling, prompts: Sequence[list[int]]) -> None:
        self.settings = replace(sampling, seed=None)
        self._seed.set(np.array([(sampling.seed or 0) << 31], np.int64))
        if self._has_penalty:
            is_seen = np.zeros(self._is_seen.shape, np.bool_)
            for row, prompt in zip(is_seen, prompts, strict=True):
                row[prompt] = True
            self._is_seen.set(is_seen)

    def choose(self, logits: cla.Array, positions: cla.Array, out: cla.Array) -> None:
        """Writes to `out[B, 1]` the tokens that `logits[B, V]` give for `positions[B, 1]`."""
        settings, tokens = self.settings, out[:, 0]
        if self._has_penalty:
            operands = {"x": logits, "seen": self._is_seen, "penalty": settings.repetition_penalty}
            logits = ck.elementwise("where(seen, where(x < 0, x * penalty, x / penalty), x)", operands)
        cuts: dict[str, Any] = {"top_k": settings.top_k, "top_p": settings.top_p, "min_p": settings.min_p}
        is_cut = any(cut is not None for cut in cuts.values())
        if temperature := float(is_cut) if settings.temperature is None else settings.temperature:
            # Each position has its own seed, so every replay draws anew. `random` differs between a batch's rows.
            uniform = ck.elementwise("random(seed + position)", {"seed": self._seed, "position": positions[:, 0]})
            ck.sample(logits, uniform, temperature=temperature, **cuts, out=tokens)
        else:
            ck.reduce("argmax", logits, axis=-1, out=tokens)
        if self._has_penalty:
            ck.put_along_axis(self._is_seen, out, True, axis=1)

    @property
    def _has_penalty(self) -> bool:
        return self.settings.repetition_penalty not in (None, 1)
