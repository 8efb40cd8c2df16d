"""The transformer itself. An Architecture says which of its branches a model takes."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array as cla

import clkern as ck
from clkern.llm.architecture import GLUS, QKV, Architecture, DeltaNet, Mixture
from clkern.llm.cache import Cache, KvCache, RecurrentCache

Weights = dict[str, Any]  # arrays and PackedWeights, by name

_L2_EPS = 1e-6  # of DeltaNet's norm of queries and keys; no checkpoint states it


class Model:
    """`ends` holds the weights outside the layers. `activations` is the type of the inputs of quantized ones."""

    def __init__(
        self, queue: cl.CommandQueue, a: Architecture, ends: Weights, layers: list[Weights], activations: str | None
    ) -> None:
        self.queue, self.architecture, self.ends, self.layers, self.activations = queue, a, ends, layers, activations
        ropes = [a.rope, a.rope.longer or a.rope, a.window_rope or a.rope]
        self.frequencies = {rope: ck.to_device(np.array(rope.frequencies, np.float32), queue) for rope in ropes}

    def states(self, ids: cla.Array, positions: cla.Array, cache: Cache, padding: int = 0) -> cla.Array:
        """Adds the tokens `ids[B, T]` to the cache at `positions[B, T]`. Gives the last layer's `[B, T, width]`.

        The last `padding` of them only fill the shape, and the next tokens will take their positions.
        """
        run, x = Pass(self, positions, cache, padding), self.embed(ids)
        for n, weights in enumerate(self.layers):
            run.layer(n, weights, x)
        return x

    def embed(self, ids: cla.Array) -> cla.Array:
        scale = {"scale": self.architecture.embedding_scale}
        return ck.embedding(self.ends["token_embd.weight"], ids, epilogue="scale * y", operands=scale)

    def logits(self, states: cla.Array, out: cla.Array | None = None) -> cla.Array:
        """The logits of the token that follows each hidden state."""
        a = self.architecture
        normed = ck.rms_norm(states, self.ends["output_norm.weight"], a.eps)
        epilogue, operands = "scale * y", {"scale": a.logit_scale}
        if a.logit_cap:
            epilogue, operands = "cap * tanh(scale * y)", {"scale": a.logit_scale / a.logit_cap, "cap": a.logit_cap}
        name = "token_embd" if a.is_tied else "output"
        return self.linear(normed, self.ends, name, epilogue=epilogue, operands=operands, out=out)

    def linear(
        self, x: cla.Array, weights: Weights, name: str, experts: cla.Array | None = None, **options: Any
    ) -> cla.Array:
        """With `experts`, the weight is a stack, and they choose each row's matrix."""
        weight, bias = weights[f"{name}.weight"], weights.get(f"{name}.bias")
        activations = self.activations if getattr(weight, "group_size", None) else None
        if experts is None:
            return ck.linear(x, weight, bias, activations=activations, **options)
        return ck.expert_linear(x, weight, experts, bias, activations=activations, **options)

    def bytes_by_format(self) -> Counter[str | None]:
        """The weights' bytes in each format. The norms, the biases and the routers count under None."""
        sizes: Counter[str | None] = Counter()
        for weights in self.ends, *self.layers:
            for weight in weights.values():
                sizes[getattr(weight, "format", None)] += weight.nbytes
        return sizes


class Pass:
    """Takes the tokens at `positions[B, T]` through layers, which all share its buffers."""

    def __init__(self, model: Model, positions: cla.Array, cache: Cache, padding: int = 0) -> None:
        self.model, self.a, self.cache, self.buffers = model, model.architecture, cache, dict[object, cla.Array]()
        self.batch, self.tokens, self.padding, a = *positions.shape, padding, self.a
        self.positions, self.starts = positions.reshape(self.batch, self.tokens, 1), positions[:, :1]
        self.places = positions.reshape(self.batch, 1, self.tokens, 1)
        self.lengths = ck.elementwise("last + 1", {"last": positions[:, -1]})

        # Attention's views are made once, because slicing is slow.
        q_end, kv_width = a.heads * a.head_size, a.kv_heads * a.head_size
        self.qkv, self.mixed = self.buffer("qkv", q_end + 2 * kv_width), self.buffer("mixed", q_end)
        self.qkv_parts = self.qkv[:, :, :q_end], self.qkv[:, :, q_end:-kv_width], self.qkv[:, :, -kv_width:]
        heads, self.mixed_heads = (_heads(rows, a.head_size) for rows in (self.qkv, self.mixed))
        self.q, self.k, self.kv = heads[:, : a.heads], heads[:, a.heads : -a.kv_heads], heads[:, a.heads :]
        self.rotated = heads[:, : -a.kv_heads, :, : 2 * len(a.rope.frequencies)]

    def layer(self, index: int, weights: Weights, x: cla.Array) -> None:
        """Updates `x[B, T, width]` in place."""
        a, cache, normed = self.a, self.cache.layers[index], self.buffer("normed", self.a.width)
        ck.rms_norm(x, weights["attn_norm.weight"], a.eps, out=normed)
        if isinstance(cache, KvCache):
            mixed = self.attention(normed, weights, cache, a.window(index))
            self.add(x, mixed, weights, "attn_output", weights.get("post_attention_norm.weight"))
        elif a.delta_net:
            self.add(x, self.delta_net(normed, weights, cache, a.delta_net), weights, "ssm_out")

        ck.rms_norm(x, weights["ffn_norm.weight"], a.eps, out=normed)
        if mixture := a.mixture_of(index):
            self.add_experts(x, normed, weights, mixture)
        else:
            hidden = self.glu(normed, weights, "", self.buffer("hidden", a.mlp_width))
            self.add(x, hidden, weights, "ffn_down", weights.get("post_ffw_norm.weight"))

    def attention(self, normed: cla.Array, weights: Weights, cache: KvCache, window: int | None) -> cla.Array:
        a = self.a
        if "attn_qkv.weight" in weights:
            self.linear(normed, weights, "attn_qkv", out=self.qkv)
        else:
            for name, part in zip(QKV, self.qkv_parts, strict=True):
                self.linear(normed, weights, name, out=part)
        if a.has_head_norms:
            ck.rms_norm(self.q, weights["attn_q_norm.weight"], a.eps, out=self.q)
            ck.rms_norm(self.k, weights["attn_k_norm.weight"], a.eps, out=self.k)

        rope = a.window_rope if window and a.window_rope else a.rope.for_context(self.cache.context)
        frequencies, scale = self.model.frequencies[rope], a.attention_scale or a.head_size**-0.5
        ck.rope(self.rotated, self.starts, frequencies=frequencies, interleaved=rope.interleaved, out=self.rotated)
        if self.rotated.shape[-1] == a.head_size:
            scale *= rope.gain**2
        elif rope.gain != 1:  # it is only for the rotated columns, so the scores' scale cannot take it
            ck.elementwise("gain * qk", {"qk": self.rotated, "gain": rope.gain}, out=self.rotated)

        cache.write(self.places, self.kv)
        ck.attention(
            *(self.q, cache.keys, cache.values),
            k_scale=cache.k_scale,
            v_scale=cache.v_scale,
            scale=scale,
            sinks=weights.get("attn_sinks.weight"),
            causal=True,
            window=window,
            lengths=self.lengths,
            out_of_range="ignore",
            out=self.mixed_heads,
        )
        if a.has_output_gate:
            mixed = {"mixed": self.mixed}
            self.linear(normed, weights, "attn_gate", epilogue="mixed * sigmoid(y)", operands=mixed, out=self.mixed)
        return self.mixed

    def delta_net(self, normed: cla.Array, weights: Weights, cache: RecurrentCache, net: DeltaNet) -> cla.Array:
        # Q, K and V go through a causal convolution, whose first taps read what the last call left.
        past, count = net.taps - 1, self.tokens - self.padding
        inputs = self.buffer("inputs", net.channels, tokens=past + self.tokens)
        operands = {"recent": cache.recent, "start": self.positions[:, :1]}
        ck.elementwise("where(start == 0, 0, recent)", operands, out=inputs[:, :past])
        self.linear(normed, weights, "attn_qkv", out=inputs[:, past:])
        ck.copy(inputs[:, count : count + past], out=cache.recent)
        qkv, taps = self.buffer("convolved", net.channels), weights["ssm_conv1d.weight"].reshape(-1, 1, net.taps)
        ck.conv(_transposed(inputs), taps, groups=net.channels, epilogue="silu(y)", out=_transposed(qkv))

        split = 2 * net.key_heads * net.key_size
        qk, v = _heads(qkv, net.key_size, slice(split)), _heads(qkv, net.value_size, slice(split, None))
        ck.rms_norm(qk, None, _L2_EPS / net.key_size, epilogue="s * y", operands={"s": net.key_size**-0.5}, out=qk)
        operands = {"position": self.positions, "a": weights["ssm_a"], "bias": weights["ssm_dt.bias"]}
        decay = "where(position == 0, -inf, a * softplus(y + bias))"  # a new sequence forgets the state wholly
        log_decay = _transposed(self.linear(normed, weights, "ssm_alpha", epilogue=decay, operands=operands))
        beta = _transposed(self.linear(normed, weights, "ssm_beta", epilogue="sigmoid(y)"))

        mixed = self.buffer("recalled", net.value_heads * net.value_size)
        y, q, k = _heads(mixed, net.value_size), qk[:, : net.key_heads], qk[:, net.key_heads :]
        lengths = ck.elementwise("n", {"n": count}, shape=self.batch, queue=self.model.queue) if self.padding else None
        tile = net.key_heads if net.is_tiled else net.value_heads
        for first in range(0, net.value_heads, tile):
            h = np.s_[:, first : first + tile]
            ck.gated_delta_rule(q, k, v[h], log_decay[h], beta[h], cache.state[h], lengths=lengths, out=y[h])
        # The model also divides the queries by sqrt(key_size). After this norm, only eps shows that.
        ck.rms_norm(y, weights["ssm_norm.weight"], self.a.eps * net.key_size, out=y)
        return self.linear(
            normed, weights, "attn_gate", epilogue="mixed * silu(y)", operands={"mixed": mixed}, out=mixed
        )

    def add_experts(self, x: cla.Array, normed: cla.Array, weights: Weights, mixture: Mixture) -> None:
        scores = self.linear(normed, weights, "ffn_gate_inp")
        if mixture.is_normalized:
            scores, experts = ck.top_k(scores, mixture.chosen)
            shares = ck.softmax(scores)
        else:
            shares, experts = ck.top_k(ck.softmax(scores), mixture.chosen)
        rows, parts = normed.reshape(self.batch, self.tokens, 1, -1), self.buffer("parts", mixture.chosen, self.a.width)
        hidden = self.glu(rows, weights, "_exps", self.buffer("hidden", mixture.chosen, mixture.width), experts)
        operands = {"share": shares.reshape(*shares.shape, 1)}
        self.linear(hidden, weights, "ffn_down_exps", experts, epilogue="share * y", operands=operands, out=parts)
        ck.reduce(
            "sum", parts, axis=2, epilogue="x + scale * y", operands={"x": x, "scale": self.a.residual_scale}, out=x
        )

        if mixture.shared_width:
            share = self.linear(normed, weights, "ffn_gate_inp_shexp", epilogue="sigmoid(y)")
            hidden = self.glu(normed, weights, "_shexp", self.buffer("hidden", mixture.shared_width))
            operands = {"x": x, "share": share}
            self.linear(hidden, weights, "ffn_down_shexp", epilogue="x + share * y", operands=operands, out=x)

    def glu(
        self, rows: cla.Array, weights: Weights, suffix: str, out: cla.Array, experts: cla.Array | None = None
    ) -> cla.Array:
        """The first half of an MLP: its gate and up projections."""
        operands = {"gate": self.linear(rows, weights, f"ffn_gate{suffix}", experts, out=out), **self.a.glu_constants}
        return self.linear(
            rows, weights, f"ffn_up{suffix}", experts, epilogue=GLUS[self.a.glu], operands=operands, out=out
        )

    def add(self, x: cla.Array, rows: cla.Array, weights: Weights, name: str, norm: cla.Array | None = None) -> None:
        """Adds a block's last product to the residual `x`."""
        added: dict[str, Any] = {"epilogue": "x + scale * y", "operands": {"x": x, "scale": self.a.residual_scale}}
        if norm is None:
            self.linear(rows, weights, name, **added, out=x)
        else:
            result = self.linear(rows, weights, name, out=self.buffer("result", self.a.width))
            ck.rms_norm(result, norm, self.a.eps, **added, out=x)

    def linear(
        self, x: cla.Array, weights: Weights, name: str, experts: cla.Array | None = None, **options: Any
    ) -> cla.Array:
        """Every product of a layer comes through here, where calibration watches its input."""
        return self.model.linear(x, weights, name, experts, **options)

    def buffer(self, name: str, *row: int, tokens: int | None = None) -> cla.Array:
        """A float32 `[B, T, *row]`. It is the same array in every layer, as allocating costs more than a launch."""
        if (key := (name, row)) not in self.buffers:
            self.buffers[key] = cla.empty(self.model.queue, (self.batch, tokens or self.tokens, *row), np.float32)
        return self.buffers[key]


def _heads(rows: cla.Array, size: int, columns: slice = slice(None)) -> cla.Array:
    """Those columns of `rows[B, T, width]`, as `[B, heads, T, size]`."""
    part = rows[:, :, columns]
    (batch, tokens, width), (across_batch, across_tokens, item) = part.shape, part.strides
    shape, strides = (batch, width // size, tokens, size), (across_batch, size * item, across_tokens, item)
    return cla.Array(rows.queue, shape, rows.dtype, strides=strides, data=rows.base_data, offset=part.offset)


def _transposed(rows: cla.Array) -> cla.Array:
    columns: cla.Array = rows.transpose((0, 2, 1))
    return columns
