"""The transformer itself."""

from __future__ import annotations

from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl
import pyopencl.array as cla

import clkern as ck
from clkern.llm.architecture import QKV, Architecture

Weights = dict[str, Any]  # arrays and PackedWeights, by name


class Cache(NamedTuple):
    """One layer's KV cache. Its views are made once, because slicing is slow."""

    both: cla.Array  # [B, 2 * kv_heads, context, head_size]
    keys: cla.Array
    values: cla.Array

    @classmethod
    def empty(cls, queue: cl.CommandQueue, a: Architecture, batch: int, context: int) -> Cache:
        both = cla.empty(queue, (batch, 2 * a.kv_heads, context, a.head_size), np.float16)
        return cls(both, both[:, : a.kv_heads], both[:, a.kv_heads :])

    def of_sequence(self, n: int) -> Cache:
        return self if len(self.both) == 1 else Cache(*(view[n : n + 1] for view in self))


class Model:
    """`ends` holds the weights outside the layers. `activations` is the type of the inputs of quantized ones."""

    def __init__(
        self, queue: cl.CommandQueue, a: Architecture, ends: Weights, layers: list[Weights], activations: str | None
    ) -> None:
        self.queue, self.architecture, self.ends, self.layers, self.activations = queue, a, ends, layers, activations
        self.frequencies = ck.to_device(np.array(a.rope.frequencies, np.float32), queue)

    def states(self, ids: cla.Array, positions: cla.Array, caches: list[Cache]) -> cla.Array:
        """Adds the tokens `ids[B, T]` to the caches at `positions[B, T]`. Gives the last layer's `[B, T, width]`."""
        run, x = Pass(self, positions), ck.embedding(self.ends["token_embd.weight"], ids)
        for n, (weights, cache) in enumerate(zip(self.layers, caches, strict=True)):
            run.layer(n, weights, cache, x)
        return x

    def logits(self, states: cla.Array, out: cla.Array | None = None) -> cla.Array:
        """The logits of the token that follows each hidden state."""
        normed = ck.rms_norm(states, self.ends["output_norm.weight"], self.architecture.eps)
        return self.linear(normed, self.ends, "token_embd" if self.architecture.is_tied else "output", out=out)

    def linear(self, x: cla.Array, weights: Weights, name: str, **options: Any) -> cla.Array:
        weight = weights[f"{name}.weight"]
        activations = self.activations if getattr(weight, "group_size", None) else None
        return ck.linear(x, weight, weights.get(f"{name}.bias"), activations=activations, **options)

    def bytes_by_format(self) -> Counter[str | None]:
        """The weights' bytes in each format. The norms and the biases count under None."""
        sizes: Counter[str | None] = Counter()
        for weights in self.ends, *self.layers:
            for weight in weights.values():
                sizes[getattr(weight, "format", None)] += weight.nbytes
        return sizes


class Pass:
    """Takes the tokens at `positions[B, T]` through layers, which all share its buffers."""

    def __init__(self, model: Model, positions: cla.Array) -> None:
        self.model, a, (batch, tokens) = model, model.architecture, positions.shape
        q_end, kv_width = a.heads * a.head_size, a.kv_heads * a.head_size
        self.normed, self.qkv, self.mixed, self.hidden = (
            cla.empty(model.queue, (batch, tokens, width), np.float32)
            for width in (a.width, q_end + 2 * kv_width, q_end, a.mlp_width)
        )
        heads, self.mixed_heads = (
            rows.reshape(batch, tokens, -1, a.head_size).transpose((0, 2, 1, 3)) for rows in (self.qkv, self.mixed)
        )
        self.q, self.k = heads[:, : a.heads], heads[:, a.heads : -a.kv_heads]
        self.qk, self.kv = heads[:, : -a.kv_heads], heads[:, a.heads :]
        self.qkv_parts = self.qkv[:, :, :q_end], self.qkv[:, :, q_end:-kv_width], self.qkv[:, :, -kv_width:]
        self.starts, self.places = positions[:, :1], positions.reshape(batch, 1, tokens, 1)
        self.lengths = ck.elementwise("last + 1", {"last": positions[:, -1]})

    def layer(self, index: int, weights: Weights, cache: Cache, x: cla.Array) -> None:
        """Updates `x[B, T, width]` in place."""
        a, normed, hidden = self.model.architecture, self.normed, self.hidden
        ck.rms_norm(x, weights["attn_norm.weight"], a.eps, out=normed)
        if "attn_qkv.weight" in weights:
            self.linear(normed, weights, "attn_qkv", out=self.qkv)
        else:
            for name, part in zip(QKV, self.qkv_parts, strict=True):
                self.linear(normed, weights, name, out=part)
        self._attend(weights, cache, a.windows and a.windows[index])
        self.linear(self.mixed, weights, "attn_output", epilogue="x + y", operands={"x": x}, out=x)

        ck.rms_norm(x, weights["ffn_norm.weight"], a.eps, out=normed)
        self.linear(normed, weights, "ffn_gate", out=hidden)
        self.linear(normed, weights, "ffn_up", epilogue="silu(gate) * y", operands={"gate": hidden}, out=hidden)
        self.linear(hidden, weights, "ffn_down", epilogue="x + y", operands={"x": x}, out=x)

    def linear(self, x: cla.Array, weights: Weights, name: str, **options: Any) -> cla.Array:
        """Every product of a layer comes through here, where calibration watches its input."""
        return self.model.linear(x, weights, name, **options)

    def _attend(self, weights: Weights, cache: Cache, window: int | None) -> None:
        a = self.model.architecture
        if a.has_head_norms:
            ck.rms_norm(self.q, weights["attn_q_norm.weight"], a.eps, out=self.q)
            ck.rms_norm(self.k, weights["attn_k_norm.weight"], a.eps, out=self.k)
        ck.rope(self.qk, self.starts, frequencies=self.model.frequencies, interleaved=a.rope.interleaved, out=self.qk)
        # A sequence whose cache is full goes on with its batch, and its tokens are thrown away.
        ck.put_along_axis(cache.both, self.places, self.kv, axis=2, out_of_range="ignore")
        seen = {"causal": True, "lengths": self.lengths, "window": window, "out_of_range": "ignore"}
        scale = a.rope.gain**2 / a.head_size**0.5
        ck.attention(self.q, cache.keys, cache.values, scale=scale, **seen, out=self.mixed_heads)
