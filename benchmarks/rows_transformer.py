"""Attention, the gated delta rule, `rope` and `adamw_step` beside PyTorch."""

from __future__ import annotations

import itertools
from functools import partial
from typing import Any

import numpy as np
import pyopencl as cl

import clkern as ck
from benchmarks.harness import SIXTEEN_BIT, Contest, Row
from clkern import to_device, to_host


def _pair(queue: cl.CommandQueue, *shape: int, dtype: str = "float32", seed: int = 0) -> tuple[Any, Any]:
    """The same values on the device in `dtype`, and in PyTorch in float32."""
    import torch

    device = ck.copy(to_device(np.random.default_rng(seed).standard_normal(shape, np.float32), queue), dtype=dtype)
    return device, torch.from_numpy(to_host(device).astype(np.float32))


def attention(
    queue: cl.CommandQueue, heads: int, kv_heads: int, t: int, s: int, depth: int, cache: str = "float32"
) -> Contest:
    from torch.nn.functional import scaled_dot_product_attention

    q, peer_q = _pair(queue, 1, heads, t, depth)
    (k, peer_k), (v, peer_v) = (_pair(queue, 1, kv_heads, s, depth, dtype=cache, seed=seed) for seed in (1, 2))
    out = cl.array.empty_like(q)
    return Contest(
        lambda: ck.attention(q, k, v, causal=True, out=out),
        {"PyTorch": lambda: scaled_dot_product_attention(peer_q, peer_k, peer_v, is_causal=t > 1, enable_gqa=True)},
        flops=4 * heads * depth * t * (s - (t - 1) / 2),
        bytes=k.nbytes + v.nbytes if t == 1 else 0,
        elements=heads * depth * t * (s - (t - 1) / 2),
    )


def int8_cache(queue: cl.CommandQueue) -> Contest:
    """The peer is clkern itself, with the same numbers in a float16 cache."""
    rng = np.random.default_rng(0)
    q = to_device(rng.standard_normal((32, 1, 128), np.float32), queue)
    caches = [ck.quantize(to_device(rng.standard_normal((8, 4096, 128), np.float32), queue), "int8") for _ in "kv"]
    (k, k_scale), (v, v_scale) = caches
    halves = [ck.dequantize(*cache, dtype="float16") for cache in caches]
    return Contest(
        partial(ck.attention, q, k, v, k_scale=k_scale, v_scale=v_scale, out=cl.array.empty_like(q)),
        {"float16 cache": partial(ck.attention, q, *halves, out=cl.array.empty_like(q))},
        tolerance=2e-3,
        bytes=sum(array.nbytes for cache in caches for array in cache),
    )


def padded_attention(
    queue: cl.CommandQueue, backward: bool, t: int = 256, dtype: str = "float32", is_full: bool = False
) -> Contest:
    """The sequences are from half as long as T to all of it. A mask that `is_full` has a line for every query."""
    import torch

    batch, heads, depth = 8, 12, 64
    pairs = [_pair(queue, batch, heads, t, depth, dtype=dtype, seed=seed) for seed in range(4)]
    (dy, q, k, v), (peer_dy, *peer_inputs) = zip(*pairs, strict=True)
    lengths = np.linspace(t, t // 2, batch).astype(int)
    seen = np.repeat((np.arange(t) < lengths[:, None])[:, None, None], t if is_full else 1, axis=2)
    mask, elements = to_device(seen, queue), heads * depth * t * float(lengths.sum())
    peer = partial(torch.nn.functional.scaled_dot_product_attention, *peer_inputs, torch.from_numpy(seen))
    tolerance = 1e-4 if dtype == "float32" else 2e-2
    y, lse = ck.attention(q, k, v, mask=mask, return_stats=True)
    if not backward:
        ours = partial(ck.attention, q, k, v, mask=mask, out=y)
        return Contest(ours, {"PyTorch": peer}, tolerance, flops=4 * elements, elements=elements)

    leaves, out = [tensor.requires_grad_() for tensor in peer_inputs], [cl.array.empty_like(x) for x in (q, k, v)]
    peer_y = peer()
    return Contest(
        lambda: ck.attention_backward(dy, q, k, v, y, lse, mask=mask, out=out)[1],
        {"PyTorch": lambda: torch.autograd.grad(peer_y, leaves, peer_dy, retain_graph=True)[1]},
        tolerance,
        flops=10 * elements,
        elements=elements,
    )


def rope(queue: cl.CommandQueue, interleaved: bool = False, dtype: str = "float32") -> Contest:
    """The peer has its table of sines and cosines ready."""
    import torch

    tokens, depth = 1024, 128
    x, peer_x = _pair(queue, 32, tokens, depth, dtype=dtype)
    angles = np.outer(np.arange(tokens), 1e4 ** (-np.arange(0, depth, 2) / depth))
    table = torch.from_numpy(np.exp(1j * angles).astype(np.complex64))
    cosine, sine = table.real.contiguous(), table.imag.contiguous()

    def peer() -> Any:
        if interleaved:
            return torch.view_as_real(torch.view_as_complex(peer_x.unflatten(-1, (-1, 2))) * table).flatten(-2)
        a, b = peer_x.chunk(2, dim=-1)
        return torch.cat([a * cosine - b * sine, b * cosine + a * sine], dim=-1)

    out = cl.array.empty_like(x)
    return Contest(
        lambda: ck.rope(x, interleaved=interleaved, out=out),
        {"PyTorch": peer},
        tolerance=1e-4 if dtype == "float32" else 1e-2,
        bytes=2 * x.nbytes,
        elements=x.size,
    )


def adamw(queue: cl.CommandQueue) -> Contest:
    import torch

    (param, peer_param), (grad, peer_param.grad) = (_pair(queue, 2048, 2048, seed=seed) for seed in (0, 1))
    m, v = cl.array.zeros_like(param), cl.array.zeros_like(param)
    optimizer = torch.optim.AdamW([peer_param], fused=True)
    steps = itertools.count(1)
    return Contest(
        lambda: ck.adamw_step(param, grad, m, v, step=next(steps)) or param,
        {"PyTorch, fused": lambda: optimizer.step() or peer_param},
        tolerance=1e-6,
        bytes=7 * param.nbytes,
    )


def delta_rule(queue: cl.CommandQueue, tokens: int) -> Contest:
    """Beside the PyTorch code of Transformers, which works in chunks for a prompt. Both start from a state of zeros."""
    import torch
    from transformers.models.qwen3_next import modeling_qwen3_next as peer

    torch.manual_seed(0)
    q, k, v = torch.nn.functional.normalize(torch.randn(3, 1, tokens, 32, 128), dim=-1)
    log_decay, beta, state = -torch.rand(1, tokens, 32) / 10, torch.rand(1, tokens, 32), torch.zeros(1, 32, 128, 128)
    log_decay[:, 0] = -100  # forgets the state that the last call left
    rule = peer.torch_recurrent_gated_delta_rule if tokens == 1 else peer.torch_chunk_gated_delta_rule
    arrays = [to_device(each.transpose(1, 2).numpy(), queue) for each in (q / 128**0.5, k, v, log_decay, beta)]
    ours = partial(ck.gated_delta_rule, *arrays, to_device(state.numpy(), queue), out=cl.array.empty_like(arrays[2]))
    theirs = partial(rule, q, k, v, log_decay, beta, initial_state=state, output_final_state=True)
    return Contest(ours, {"Transformers": lambda: theirs()[0].transpose(1, 2)}, flops=7 * state.numel() * tokens)


def _attention_row(name: str, title: str, heads: int, kv_heads: int, t: int, s: int, depth: int, cache: str) -> Row:
    title = f"causal attention {title}, {heads}/{kv_heads} heads of {depth}, T={t}, S={s}, {cache} cache"
    return Row(
        name, title, None, partial(attention, heads=heads, kv_heads=kv_heads, t=t, s=s, depth=depth, cache=cache)
    )


def _padded_rows(name: str, title: str, target: float, backward: bool) -> list[Row]:
    title = f"{title} with a padding mask, 8 x 12 heads of 64, T=256"
    return Row(name, title, target, partial(padded_attention, backward=backward)).with_neighbours(
        odd=("T=257, bfloat16", {"t": 257, "dtype": "bfloat16"}), full=("a T x S mask", {"is_full": True})
    )


ROWS = [
    *_attention_row("attention-prompt", "for a prompt", 16, 4, 1024, 1024, 64, "float32").with_neighbours(
        odd=("1025 tokens, heads of 80, float16 cache", {"t": 1025, "s": 1025, "depth": 80, "cache": "float16"})
    ),
    *_attention_row("attention-decode", "for a token", 32, 8, 1, 4096, 128, "float16").with_neighbours(
        odd=("S=4097, bfloat16 cache", {"s": 4097, "cache": "bfloat16"})
    ),
    Row("attention-int8-cache", "attention for a token, 32/8 heads of 128, S=4096, int8 cache", 1, int8_cache),
    *_padded_rows("attention-padded", "attention", 1.4, backward=False),
    *_padded_rows("attention-backward", "the gradients of attention", 1.1, backward=True),
    *Row("rope", "rope [32, 1024, 128]", None, rope).with_neighbours(**SIXTEEN_BIT),
    Row("rope-interleaved", "interleaved rope [32, 1024, 128]", 1.2, partial(rope, interleaved=True)),
    Row("delta-rule-token", "gated delta rule, 32 heads of 128, a token", 2, partial(delta_rule, tokens=1)),
    Row("delta-rule-prompt", "the same for 512 tokens", 2, partial(delta_rule, tokens=512)),
    Row("adamw", "AdamW on 2048 x 2048", None, adamw),
]
