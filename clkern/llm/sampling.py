"""Chooses each next token, on the device."""

from __future__ import annotations

import math
from dataclasses import dataclass

import pyopencl.array as cla

import clkern as ck
from clkern.llm.settings import BadInput


@dataclass(frozen=True)
class Sampling:
    temperature: float | None = None  # None is 1 with `top_k` or `top_p`, and otherwise 0
    top_k: int | None = None
    top_p: float | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        for flag, value, is_valid, expected in [
            ("--temperature", self.temperature, lambda t: 0 <= t < math.inf, "0 or more"),
            ("--top-k", self.top_k, lambda k: k >= 1, "1 or more"),
            ("--top-p", self.top_p, lambda p: 0 < p <= 1, "more than 0, and 1 at most"),
            ("--seed", self.seed, lambda seed: 0 <= seed < 2**32, "0 to 4294967295"),
        ]:
            if value is not None and not is_valid(value):
                raise BadInput(f"{flag} is {value}; expected {expected}")

    def choose(self, logits: cla.Array, positions: cla.Array, out: cla.Array) -> None:
        """Writes to `out[B]` the tokens that `logits[B, V]` give for `positions[B]`."""
        temperature = float(bool(self.top_k or self.top_p)) if self.temperature is None else self.temperature
        if temperature == 0:
            ck.reduce("argmax", logits, axis=-1, out=out)
            return
        # Each position has its own seed, so every replay draws anew. `random` already differs between a batch's rows.
        uniform = ck.elementwise("random(seed + position)", {"seed": self.seed << 31, "position": positions})
        ck.sample(logits, uniform, temperature=temperature, top_k=self.top_k, top_p=self.top_p, out=out)


GREEDY = Sampling()
