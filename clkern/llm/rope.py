"""The frequencies of rotary embeddings, plain or stretched for a longer context."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from clkern.llm.settings import Settings


@dataclass(frozen=True)
class Rope:
    frequencies: list[float]  # radians for each position, one for each pair of a head's columns
    gain: float = 1.0  # multiplies queries and keys: YaRN's attention factor
    interleaved: bool = False


def rope_of(settings: Settings, head_size: int, context: int) -> Rope:
    """`settings` has the keys of Hugging Face's `rope_parameters`."""
    settings.one_of("partial_rotary_factor", 1)
    kind = settings.one_of("rope_type", "default", "dynamic", "linear", "llama3", "yarn")
    theta, pairs = settings.positive("rope_theta", 10000.0), np.arange(head_size // 2)
    frequencies = theta ** (-2.0 * pairs / head_size)
    if kind in ("default", "dynamic"):  # dynamic scaling starts only past the model's context
        return Rope(frequencies.tolist())

    # Each kind blends a frequency with that frequency over `factor`: low ones are scaled wholly, high ones not at all.
    trained = settings.count("original_max_position_embeddings", context)
    factor, gain = settings.positive("factor", context / trained if kind == "yarn" else None), 1.0
    if kind == "linear":
        slowed = 1.0
    elif kind == "llama3":
        revolutions = trained * frequencies / math.tau
        slowed = 1 - _ramp(revolutions, settings.positive("low_freq_factor"), settings.positive("high_freq_factor"))
    else:
        turns = np.array([settings.positive("beta_fast", 32), settings.positive("beta_slow", 1)])
        first, last = head_size / 2 * np.log(trained / (turns * math.tau)) / math.log(theta)  # as indices of pairs
        if settings.one_of("truncate", True, False):
            first, last = math.floor(first), math.ceil(last)
        slowed = _ramp(pairs, max(first, 0), min(last, head_size - 1))
        gain = settings.positive("attention_factor", _yarn_gain(settings, factor))
    return Rope((frequencies * (1 - slowed + slowed / factor)).tolist(), gain)


def _ramp(x: np.ndarray, start: float, end: float) -> np.ndarray:
    return np.clip((x - start) / (end - start or 1e-3), 0, 1)


def _yarn_gain(settings: Settings, factor: float) -> float:
    slope = 0.1 * math.log(max(factor, 1))
    if settings.get("mscale") and settings.get("mscale_all_dim"):
        return (1 + slope * settings.positive("mscale")) / (1 + slope * settings.positive("mscale_all_dim"))
    return 1 + slope
