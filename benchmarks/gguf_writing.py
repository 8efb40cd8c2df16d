"""Writes a Hugging Face folder of floats as a GGUF file, by llama.cpp's conventions."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np

import clkern as ck
from clkern.llm.architecture import Architecture, DeltaNet, prefix_of
from clkern.llm.folder import Folder
from clkern.llm.packing import is_packable

Type = gguf.GGMLQuantizationType


def write_gguf(
    folder: Path, path: Path, matrices: Type, words: str | None = None, add: Callable[[Any], object] | None = None
) -> Path:
    """`words` is llama.cpp's name for the rule by which a byte-level tokenizer splits text. None leaves that out.

    `add` gets the writer, for anything more that the file is to hold.
    """
    checkpoint, config = Folder(folder, ck.default_queue()), json.loads((folder / "config.json").read_text())
    config, a = config.get("text_config", config), checkpoint.architecture
    writer = gguf.GGUFWriter(path, checkpoint.family.gguf_name)
    _add_architecture(writer, a)
    _add_rope(writer, a, config)
    if words:
        _add_tokenizer(writer, folder, a.vocabulary, words)
    else:
        writer.add_tokenizer_model("none")
    if add:
        add(writer)
    for layer in a.parts():
        for name, tensor in _tensors(checkpoint, layer):
            kind = matrices if is_packable(name, tensor.ndim) else Type.F32
            writer.add_tensor(prefix_of(layer) + name, gguf.quantize(tensor.astype(np.float32), kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _add_architecture(writer: gguf.GGUFWriter, a: Architecture) -> None:
    keys: dict[str, Any] = {
        **{"vocab_size": a.vocabulary, "context_length": a.context, "block_count": a.layers},
        **{"embedding_length": a.width, "feed_forward_length": a.mlp_width},
        **{"attention.head_count": a.heads, "attention.head_count_kv": a.kv_heads},
        **{"attention.key_length": a.head_size, "attention.value_length": a.head_size},
        "attention.layer_norm_rms_epsilon": a.eps,
        "attention.sliding_window": max(filter(None, a.windows or []), default=None),
        "final_logit_softcapping": a.logit_cap and float(a.logit_cap),
    }
    if writer.arch.startswith("granite"):
        scales = a.embedding_scale, a.attention_scale, a.residual_scale, 1 / a.logit_scale
        keys |= zip(
            ["embedding_scale", "attention.scale", "residual_scale", "logit_scale"], map(float, scales), strict=True
        )
    if mixture := a.mixture:
        keys |= {"expert_count": mixture.experts, "expert_used_count": mixture.chosen}
        keys |= {"expert_feed_forward_length": mixture.width, "expert_shared_feed_forward_length": mixture.shared_width}
    if net := a.delta_net:
        keys |= {"ssm.conv_kernel": net.taps, "ssm.state_size": net.key_size, "ssm.group_count": net.key_heads}
        keys |= {"ssm.time_step_rank": net.value_heads, "ssm.inner_size": net.value_heads * net.value_size}
        keys["full_attention_interval"] = min(set(range(a.layers + 1)) - set(net.layers)) + 1
        writer.add_rope_dimension_sections([len(a.rope.frequencies) - 2, 1, 1, 0])
    for key, value in keys.items():
        if value:
            (writer.add_float32 if isinstance(value, float) else writer.add_uint32)(f"{writer.arch}.{key}", value)


def _add_rope(writer: gguf.GGUFWriter, a: Architecture, config: dict[str, Any]) -> None:
    rope = config.get("rope_parameters") or {"rope_theta": config["rope_theta"], **(config.get("rope_scaling") or {})}
    rope, pairs = rope.get("full_attention", rope), len(a.rope.frequencies)
    writer.add_rope_dimension_count(2 * pairs)
    writer.add_rope_freq_base(rope["rope_theta"])
    plain = float(rope["rope_theta"]) ** -(np.arange(pairs) / pairs)
    if a.rope.longer:
        writer.add_rope_scaling_orig_ctx_len(a.rope.reach)
        writer.add_rope_scaling_attn_factors(a.rope.gain)
        for name, each in ("short", a.rope), ("long", a.rope.longer):
            writer.add_tensor(f"rope_factors_{name}.weight", (plain / each.frequencies).astype(np.float32))
    elif (kind := rope.get("rope_type")) == "llama3":
        writer.add_tensor("rope_freqs.weight", (plain / a.rope.frequencies).astype(np.float32))
    elif kind in ("linear", "yarn"):
        writer.add_rope_scaling_type(gguf.RopeScalingType(kind))
        writer.add_rope_scaling_factor(rope["factor"])
        writer.add_rope_scaling_orig_ctx_len(rope.get("original_max_position_embeddings", a.context))


def _tensors(checkpoint: Folder, layer: int | None) -> Iterator[tuple[str, np.ndarray]]:
    a, family, tensors = checkpoint.architecture, checkpoint.family, checkpoint.take(layer)
    if family.is_interleaved_in_gguf:
        for name in [name for name in tensors if name.startswith(("attn_q.", "attn_k."))]:
            tensors[name] = _swapped(tensors[name], 2, a.head_size // 2, 1)
    if a.has_output_gate and "attn_q.weight" in tensors:
        halves = [tensors.pop(f"{name}.weight").reshape(a.heads, -1, a.width) for name in ("attn_q", "attn_gate")]
        tensors["attn_q.weight"] = np.concatenate(halves, axis=1).reshape(-1, a.width)
    if family.gguf_name == "phi3" and layer is not None:
        tensors["ffn_up.weight"] = np.concatenate([tensors.pop("ffn_gate.weight"), tensors["ffn_up.weight"]])
    if family.gguf_name in ("gpt-oss", "qwen35", "qwen35moe") and layer is not None:
        tensors["post_attention_norm.weight"] = tensors.pop("ffn_norm.weight")
    if layer is not None and (net := a.delta_net_of(layer)):
        _tile_value_heads(tensors, net)
    yield from tensors.items()


def _tile_value_heads(tensors: dict[str, np.ndarray], net: DeltaNet) -> None:
    def tiled(rows: np.ndarray, size: int) -> np.ndarray:
        return _swapped(rows, net.key_heads, net.value_heads // net.key_heads, size)

    for name in "attn_qkv.weight", "ssm_conv1d.weight":
        qk, v = np.split(tensors[name], [2 * net.key_heads * net.key_size])
        tensors[name] = np.concatenate([qk, tiled(v, net.value_size)])
    for name in "ssm_alpha.weight", "ssm_beta.weight", "ssm_a", "ssm_dt.bias":
        tensors[name] = tiled(tensors[name], 1)
    tensors["attn_gate.weight"] = tiled(tensors["attn_gate.weight"], net.value_size)
    tensors["ssm_out.weight"] = tiled(tensors["ssm_out.weight"].T, net.value_size).T


def _swapped(rows: np.ndarray, outer: int, inner: int, run: int) -> np.ndarray:
    """Rows that go as `[..., outer, inner, run]` come to go as `[..., inner, outer, run]`."""
    return rows.reshape(-1, outer, inner, run, *rows.shape[1:]).swapaxes(1, 2).reshape(rows.shape)


def _add_tokenizer(writer: gguf.GGUFWriter, folder: Path, vocabulary: int, words: str) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_text("utf-8"))
    tokens = {n: (token, gguf.TokenType.NORMAL) for token, n in tokenizer["model"]["vocab"].items()}
    for added in tokenizer["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]] = added["content"], kind
    texts, kinds = zip(*(tokens.get(n, (f"[PAD{n}]", gguf.TokenType.UNUSED)) for n in range(vocabulary)), strict=True)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(words)
    writer.add_token_list(texts)
    writer.add_token_types(kinds)
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)
