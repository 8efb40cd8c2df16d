"""Writes a Hugging Face folder of Llama or Qwen as a GGUF file, by llama.cpp's conventions."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401  (lets safetensors read bfloat16)
import numpy as np
from safetensors.numpy import load_file

Type = gguf.GGMLQuantizationType
_ARCHITECTURES = {name: architecture for architecture, name in gguf.MODEL_ARCH_NAMES.items()}


def write_gguf(
    folder: Path, path: Path, matrices: Type, words: str | None = None, add: Callable[[Any], object] | None = None
) -> Path:
    """`words` is llama.cpp's name for the rule by which a byte-level tokenizer splits text. None leaves that out.

    `add` gets the writer, for anything more that the file is to hold.
    """
    config = json.loads((folder / "config.json").read_text())
    head_size = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    writer = gguf.GGUFWriter(path, config["model_type"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(head_size)
    writer.add_value_length(head_size)
    writer.add_rope_dimension_count(head_size)
    writer.add_rope_freq_base(config.get("rope_parameters", config)["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    if words:
        _add_tokenizer(writer, folder, config, words)
    else:
        writer.add_tokenizer_model("none")
    if add:
        add(writer)
    for name, tensor in _tensors(folder, config, head_size):
        kind = matrices if tensor.ndim == 2 else Type.F32
        writer.add_tensor(name, gguf.quantize(tensor.astype(np.float32), kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _tensors(folder: Path, config: dict[str, Any], head_size: int) -> Iterator[tuple[str, np.ndarray]]:
    names = gguf.get_tensor_name_map(_ARCHITECTURES[config["model_type"]], config["num_hidden_layers"])
    for name, tensor in load_file(folder / "model.safetensors").items():
        # For Llama alone, llama.cpp rotates neighbouring columns of a head, and not its halves.
        if config["model_type"] == "llama" and name.split(".")[-2] in ("q_proj", "k_proj"):
            tensor = tensor.reshape(-1, 2, head_size // 2, *tensor.shape[1:]).swapaxes(1, 2).reshape(tensor.shape)
        yield names.get_name(name, try_suffixes=(".weight", ".bias")), tensor


def _add_tokenizer(writer: gguf.GGUFWriter, folder: Path, config: dict[str, Any], words: str) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_text("utf-8"))
    tokens = {n: (token, gguf.TokenType.NORMAL) for token, n in tokenizer["model"]["vocab"].items()}
    for added in tokenizer["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]] = added["content"], kind
    texts, kinds = zip(
        *(tokens.get(n, (f"[PAD{n}]", gguf.TokenType.UNUSED)) for n in range(config["vocab_size"])), strict=True
    )
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(words)
    writer.add_token_list(texts)
    writer.add_token_types(kinds)
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)
