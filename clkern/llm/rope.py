"""The frequencies of rotary embeddings, plain or stretched for a longer context."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clkern.llm.settings import BadInput, Settings


@dataclass(frozen=True)
class Rope:
    frequencies: tuple[float, ...]  # radians for each position, one for each pair of rotated columns
    gain: float = 1.0  # multiplies the rotated columns of queries and keys: YaRN's attention factor
    interleaved: bool = False
    longer: Rope | None = None  # LongRoPE's other frequencies, for a context of more than `reach` tokens
    reach: int = 0

    def for_context(self, context: int) -> Rope:
        return self.longer if self.longer and context > self.reach else self

    def slowed(self, factors: NDArray[Any], label: str) -> Rope:
        """With each frequency divided by its factor."""
        if factors.shape != (len(self.frequencies),) or not ((factors > 0) & np.isfinite(factors)).all():
            raise BadInput(f"{label} is not {len(self.frequencies)} positive numbers, one for each rotated pair")
        return replace(self, frequencies=tuple((np.array(self.frequencies) / factors).tolist()))


def rope_of(settings: Settings, columns: int, context: int) -> Rope:
    """`settings` has the keys of Hugging Face's `rope_parameters`. The first `columns` of each head are rotated."""
    if columns < 2 or columns % 2:
        raise BadInput(
            f"{settings.source} implies that rope rotates {columns} columns of a head; it needs an even count"
        )
    kind = settings.one_of("rope_type", "default", "dynamic", "linear", "llama3", "yarn", "longrope")
    theta, pairs = settings.positive("rope_theta", 10000.0), np.arange(columns // 2)
    if theta <= 1:
        raise settings.refusal("rope_theta", "a number above 1")
    frequencies = theta ** (-2.0 * pairs / columns)
    plain = Rope(tuple(frequencies.tolist()))
    if kind in ("default", "dynamic"):  # dynamic scaling starts only past the model's context
        return plain

    trained = settings.count("original_max_position_embeddings", context, least=2)
    factor, gain = settings.positive("factor", context / trained if kind in ("yarn", "longrope") else None), 1.0
    if kind == "longrope":
        gain = settings.positive("attention_factor", math.sqrt(1 + math.log(max(factor, 1)) / math.log(trained)))
        short, long = (_by_list(replace(plain, gain=gain), settings, key) for key in ("short_factor", "long_factor"))
        return replace(short, longer=long, reach=trained)

    # The other kinds blend a frequency with that frequency over `factor`: low ones wholly, and high ones not at all.
    if kind == "linear":
        slowed = np.ones(len(pairs))
    elif kind == "llama3":
        revolutions = trained * frequencies / math.tau
        slowed = 1 - _ramp(revolutions, settings.positive("low_freq_factor"), settings.positive("high_freq_factor"))
    else:
        turns = np.array([settings.positive("beta_fast", 32), settings.positive("beta_slow", 1)])
        first, last = columns / 2 * np.log(trained / (turns * math.tau)) / math.log(theta)  # as indices of pairs
        if settings.one_of("truncate", True, False):
            first, last = np.floor(first), np.ceil(last)
        slowed = _ramp(pairs, max(first, 0), min(last, columns - 1))
        gain = settings.positive("attention_factor", _yarn_gain(settings, factor))
    return Rope(tuple((frequencies * (1 - slowed + slowed / factor)).tolist()), gain)


def _by_list(rope: Rope, settings: Settings, key: str) -> Rope:
    factors = settings.get(key)
    if not isinstance(factors, list) or not all(type(factor) in (int, float) and factor < 1e30 for factor in factors):
        raise settings.refusal(key, "a list of numbers")
    return rope.slowed(np.array([max(factor, 0) for factor in factors], np.float64), f"{settings.source}'s {key}")


def _ramp(x: NDArray[Any], start: float, end: float) -> NDArray[Any]:
    return np.asarray(np.clip((x - start) / (end - start or 1e-3), 0, 1))


def _yarn_gain(settings: Settings, factor: float) -> float:
    slope = 0.1 * math.log(max(factor, 1))
    if settings.get("mscale") and settings.get("mscale_all_dim"):
        return (1 + slope * settings.positive("mscale")) / (1 + slope * settings.positive("mscale_all_dim"))
    return 1 + slope
