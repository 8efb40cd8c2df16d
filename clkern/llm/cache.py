"""What a model remembers of the tokens that it has read."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pyopencl as cl
import pyopencl.array as cla

import clkern as ck
from clkern.llm.architecture import Architecture, DeltaNet
from clkern.llm.settings import BadInput

CACHE_TYPES = "float16", "int8"


class KvCache:
    """One layer's keys and values. Its views are made once, because slicing is slow."""

    def __init__(self, both: cla.Array, scales: cla.Array | None) -> None:
        """`both` is `[B, 2 * kv_heads, context, head_size]`. If it is int8, `scales` has one for each of its rows."""
        heads = both.shape[1] // 2
        self.both, self.keys, self.values, self.scales = both, both[:, :heads], both[:, heads:], scales
        self.k_scale: cla.Array | None = None if scales is None else scales[:, :heads]
        self.v_scale: cla.Array | None = None if scales is None else scales[:, heads:]

    @classmethod
    def empty(cls, queue: cl.CommandQueue, a: Architecture, batch: int, context: int, dtype: str) -> KvCache:
        rows = batch, 2 * a.kv_heads, context
        scales = cla.empty(queue, (*rows, 1), np.float32) if dtype == "int8" else None
        return cls(cla.empty(queue, (*rows, a.head_size), np.dtype(dtype)), scales)

    def of_sequence(self, n: int) -> KvCache:
        return KvCache(self.both[n : n + 1], None if self.scales is None else self.scales[n : n + 1])

    def write(self, places: cla.Array, kv: cla.Array) -> None:
        """A sequence whose cache is full goes on with its batch, and its tokens are thrown away."""
        if self.scales is not None:
            kv, scales = ck.quantize(kv, "int8")
            ck.put_along_axis(self.scales, places, scales, axis=2, out_of_range="ignore")
        ck.put_along_axis(self.both, places, kv, axis=2, out_of_range="ignore")


class RecurrentCache(NamedTuple):
    """One DeltaNet layer's memory, whose size is fixed. A token at position 0 wipes it."""

    recent: cla.Array  # [B, taps - 1, channels]: the convolution's inputs for the last tokens
    state: cla.Array  # [B, value_heads, key_size, value_size]

    @classmethod
    def empty(cls, queue: cl.CommandQueue, net: DeltaNet, batch: int) -> RecurrentCache:
        shapes = (batch, net.taps - 1, net.channels), (batch, net.value_heads, net.key_size, net.value_size)
        return cls(*(ck.to_device(np.zeros(shape, np.float32), queue) for shape in shapes))

    def of_sequence(self, n: int) -> RecurrentCache:
        return RecurrentCache(self.recent[n : n + 1], self.state[n : n + 1])


class Cache(NamedTuple):
    """Every layer's memory of `batch` sequences, each of up to `context` tokens."""

    layers: list[KvCache | RecurrentCache]
    batch: int
    context: int

    @classmethod
    def empty(cls, queue: cl.CommandQueue, a: Architecture, batch: int, context: int, dtype: str = "float16") -> Cache:
        if dtype not in CACHE_TYPES:
            raise BadInput(f"cache is {dtype!r}; expected {' or '.join(map(repr, CACHE_TYPES))}")
        layers = [
            RecurrentCache.empty(queue, net, batch) if net else KvCache.empty(queue, a, batch, context, dtype)
            for net in map(a.delta_net_of, range(a.layers))
        ]
        return cls(layers, batch, context)

    def of_sequence(self, n: int) -> Cache:
        return self if self.batch == 1 else Cache([layer.of_sequence(n) for layer in self.layers], 1, self.context)

    def rewind(self, position: int) -> int:
        """Gives the position, `position` at most, from which tokens can be read again.

        Keys and values are simply overwritten. A recurrent state cannot take a token back, so it starts again.
        """
        return 0 if any(isinstance(layer, RecurrentCache) for layer in self.layers) else position
