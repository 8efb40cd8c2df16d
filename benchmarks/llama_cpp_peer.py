"""llama.cpp, and its quantizer."""

from __future__ import annotations

import ctypes
import os
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import llama_cpp
import numpy as np


def quantize(source: Path, destination: Path, kind: str) -> None:
    """`kind` is a name such as Q4_K_M."""
    llama_cpp.llama_log_set(_silent, None)
    settings = llama_cpp.llama_model_quantize_default_params()
    settings.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
    if llama_cpp.llama_model_quantize(os.fsencode(source), os.fsencode(destination), ctypes.byref(settings)):
        raise RuntimeError(f"llama.cpp cannot quantize {source} to {kind}")


class LlamaCpp:
    """Calls the C interface directly, which spares it the Python wrapper's work."""

    def __init__(self, path: Path, context: int, threads: int, flash_attention: bool) -> None:
        llama_cpp.llama_log_set(_silent, None)
        llama_cpp.llama_backend_init()
        self._model = llama_cpp.llama_model_load_from_file(os.fsencode(path), llama_cpp.llama_model_default_params())
        if not self._model:
            raise RuntimeError(f"llama.cpp cannot load {path}; delete it to have it written again")
        settings = llama_cpp.llama_context_default_params()
        settings.n_ctx, settings.flash_attn_type = context, int(flash_attention)
        settings.n_batch = max(settings.n_batch, context)  # it still works through them in its own smaller steps
        settings.n_threads = settings.n_threads_batch = threads
        self._context = llama_cpp.llama_init_from_model(self._model, settings)
        self._vocabulary = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(self._model))
        self._length = context
        weakref.finalize(self, _free, self._context, self._model)

    def forward(self, ids: list[int], position: int) -> np.ndarray:
        """The logits after `ids`, which replace whatever the cache held from `position` on."""
        llama_cpp.llama_memory_seq_rm(llama_cpp.llama_get_memory(self._context), 0, position, -1)
        tokens = (llama_cpp.llama_token * len(ids))(*ids)
        if status := llama_cpp.llama_decode(self._context, llama_cpp.llama_batch_get_one(tokens, len(ids))):
            raise RuntimeError(f"llama_decode returned {status}")
        return np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(self._context, -1), (self._vocabulary,)).copy()

    def generate(self, prompt: list[int], kept: int = 0) -> Iterator[int]:
        """The greedy tokens that follow `prompt`, until the cache is full. It holds the first `kept` already."""
        yield (token := int(self.forward(prompt[kept:], kept).argmax()))
        for position in range(len(prompt), self._length):
            yield (token := int(self.forward([token], position).argmax()))


def _free(context: Any, model: Any) -> None:
    llama_cpp.llama_free(context)
    llama_cpp.llama_model_free(model)


@ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_char_p, ctypes.c_void_p)
def _silent(level: int, text: bytes, user_data: Any) -> None:
    pass
