"""llama.cpp on the same checkpoint, with every matrix in Q4_0."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import llama_cpp
import numpy as np
import platformdirs

_NAMES = {
    "input_layernorm": "attn_norm",
    "q_proj": "attn_q",
    "k_proj": "attn_k",
    "v_proj": "attn_v",
    "o_proj": "attn_output",
    "post_attention_layernorm": "ffn_norm",
    "gate_proj": "ffn_gate",
    "up_proj": "ffn_up",
    "down_proj": "ffn_down",
}


def q4_0_file(c: Any) -> Path:
    """The Checkpoint `c` as a GGUF file in the user's cache folder. It has no tokenizer: both sides take ids."""
    path = platformdirs.user_cache_path("clkern") / "benchmarks" / f"{c.folder.name}-q4_0.gguf"
    if path.exists():
        return path
    tensors = {
        "token_embd": c.tensor("model.embed_tokens.weight", c.vocabulary, c.width),
        "output_norm": c.tensor("model.norm.weight", c.width),
    }
    if not c.is_tied:
        tensors["output"] = c.tensor("lm_head.weight", c.vocabulary, c.width)
    for index in range(c.layers):
        for name, tensor in c.layer(index).items():
            if name in ("q_proj", "k_proj"):  # llama.cpp turns neighbouring columns of a head, not its halves
                tensor = tensor.reshape(-1, 2, c.head_size // 2, c.width).swapaxes(1, 2).reshape(tensor.shape)
            tensors[f"blk.{index}.{_NAMES[name]}"] = tensor

    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_suffix(f".{os.getpid()}")
    writer = gguf.GGUFWriter(unfinished, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(c.vocabulary)
    writer.add_context_length(c.context)
    writer.add_block_count(c.layers)
    writer.add_embedding_length(c.width)
    writer.add_feed_forward_length(c.mlp_width)
    writer.add_head_count(c.heads)
    writer.add_head_count_kv(c.kv_heads)
    writer.add_rope_dimension_count(c.head_size)
    writer.add_rope_freq_base(c.theta)
    writer.add_layer_norm_rms_eps(c.eps)
    for name, tensor in tensors.items():
        kind = gguf.GGMLQuantizationType.Q4_0 if tensor.ndim == 2 else gguf.GGMLQuantizationType.F32
        writer.add_tensor(f"{name}.weight", gguf.quantize(tensor.astype(np.float32), kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return unfinished.replace(path)


class LlamaCpp:
    """Calls the C interface directly, which spares it the Python wrapper's copies."""

    def __init__(self, checkpoint: Any, context: int, threads: int, flash_attention: bool) -> None:
        llama_cpp.llama_log_set(_silent, None)
        llama_cpp.llama_backend_init()
        path = os.fsencode(q4_0_file(checkpoint))
        self._model = llama_cpp.llama_model_load_from_file(path, llama_cpp.llama_model_default_params())
        if not self._model:
            raise RuntimeError(f"llama.cpp cannot load {path!r}; delete it to have it written again")
        settings = llama_cpp.llama_context_default_params()
        settings.n_ctx, settings.flash_attn_type = context, int(flash_attention)
        settings.n_threads = settings.n_threads_batch = threads
        self._context = llama_cpp.llama_init_from_model(self._model, settings)
        self._vocabulary, self._length = checkpoint.vocabulary, context

    def forward(self, ids: list[int], position: int) -> np.ndarray:
        """The logits after `ids`, which replace whatever the cache held from `position` on."""
        llama_cpp.llama_memory_seq_rm(llama_cpp.llama_get_memory(self._context), 0, position, -1)
        tokens = (llama_cpp.llama_token * len(ids))(*ids)
        if status := llama_cpp.llama_decode(self._context, llama_cpp.llama_batch_get_one(tokens, len(ids))):
            raise RuntimeError(f"llama_decode returned {status}")
        return np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(self._context, -1), (self._vocabulary,))

    def generate(self, prompt: list[int]) -> Iterator[int]:
        """The greedy tokens that follow `prompt`, until the cache is full."""
        yield (token := int(self.forward(prompt, 0).argmax()))
        for position in range(len(prompt), self._length):
            yield (token := int(self.forward([token], position).argmax()))


@ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_char_p, ctypes.c_void_p)
def _silent(level: int, text: bytes, user_data: Any) -> None:
    pass
