"""`load`, and the model that it gives."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

import clkern as ck
from clkern.llm import packing, saved
from clkern.llm.cache import CACHE_TYPES
from clkern.llm.generator import Generator
from clkern.llm.model import Model
from clkern.llm.opening import open_checkpoint, open_text
from clkern.llm.prefix_cache import PrefixCache
from clkern.llm.reply import Reply, stop_strings
from clkern.llm.settings import BadInput, require_count
from clkern.llm.text import Prompt, Text

_FIRST_CONTEXT = 4096  # of a cache that grows. The whole of a model's context may be more than a device can hold


def load(
    source: str | os.PathLike[str],
    *,
    weights: str | None = None,
    activations: str | None = "int8",
    cache: str = "float16",
    context: int | None = None,
    tokenizer: str | os.PathLike[str] | None = None,
    queue: cl.CommandQueue | None = None,
) -> LanguageModel:
    """Opens a folder, a GGUF file, a saved model or a name on the Hugging Face hub, such as "OWNER/MODEL:Q4_K_M".

    `weights` is "float16", "int8" or "int4", for float matrices. None packs a folder's as int8, and leaves a file's as
    they are. `activations=None` multiplies quantized weights by floats. `cache` is "float16" or "int8". It holds
    `context` tokens, or for None grows up to the model's limit. `tokenizer` replaces the model's own.

    A cache that grows starts at 4096 tokens, and doubles until it holds a prompt and its `max_new_tokens`.
    """
    _require_one_of("weights", weights, None, "float16", "int8", "int4")
    _require_one_of("activations", activations, "int8", None)
    _require_one_of("cache", cache, *CACHE_TYPES)
    require_count("context", context)
    queue = ck.default_queue() if queue is None else queue
    checkpoint = open_checkpoint(os.fspath(source), queue, needs_tokenizer=tokenizer is None)
    text = open_text(checkpoint, None if tokenizer is None else os.fspath(tokenizer))
    if (context or 0) > checkpoint.architecture.context:
        raise BadInput(f"context is {context}; the model's context holds {checkpoint.architecture.context}")
    return LanguageModel(packing.load(checkpoint, queue, weights, activations), text, cache, context)


class LanguageModel:
    """A model with its tokenizer. `load` makes one."""

    def __init__(self, model: Model, text: Text, cache: str, context: int | None) -> None:
        self._model, self._text, self._cache_type, self._grows = model, text, cache, context is None
        self._context = int(context or model.architecture.context)
        self._cache: PrefixCache | None = None

    @property
    def stop_tokens(self) -> list[int]:
        """The ids that end a reply."""
        return [*self._text.stop_tokens]

    @property
    def context(self) -> int:
        """The most tokens that the model sees at once."""
        return self._context

    def encode(self, prompt: Prompt, *, think: bool | None = None) -> list[int]:
        """The token ids of a string, or of a list of {"role", "content"} messages in the model's chat template."""
        _require_one_of("think", think, None, True, False)
        return self._text.encode(prompt, think)

    def decode(self, ids: Sequence[int] | NDArray[np.integer[Any]]) -> str:
        """The text of token ids, without the special ones."""
        return str(self._text.tokenizer.decode(self._checked(ids))) if len(ids) else ""

    def logits(self, ids: Sequence[int] | NDArray[np.integer[Any]]) -> NDArray[np.float32]:
        """Float32 `[len(ids), V]`: row n scores the token after the first n + 1. It starts from its own empty cache."""
        tokens = self._checked(ids)
        if len(tokens) > self._context:
            raise BadInput(f"ids has {len(tokens)} tokens; the model's context holds {self._context}")
        logits, done = np.empty((len(tokens), self._text.vocabulary), np.float32), 0
        for states in Generator(self._model, len(tokens), cache=self._cache_type).states(tokens):
            logits[done : (done := done + states.shape[1])] = ck.to_host(self._model.logits(states))[0]
        return logits

    def generate(
        self,
        prompt: Prompt,
        *,
        max_new_tokens: int | None = 2048,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        min_p: float | None = None,
        repetition_penalty: float | None = None,
        stop: str | Iterable[str] | None = None,
        seed: int | None = None,
        think: bool | None = None,
    ) -> Iterator[str]:
        """Yields the text after `prompt` in pieces, until an end token, a `stop` string or a limit.

        A sampling setting that is None is the model's own, and a seed that is None is a fresh one. `think` switches a
        reasoning model's thinking. What the prompt shares with the last one and its reply is not read again.

        `prompt` is as for `encode`. `stop` is a string or a list, and `max_new_tokens=None` leaves only the context as
        a limit.
        """
        require_count("max_new_tokens", max_new_tokens)
        cuts = {"top_k": top_k, "top_p": top_p, "min_p": min_p}
        given = {"temperature": temperature, **cuts, "repetition_penalty": repetition_penalty, "seed": seed}
        sampling = self._text.sampling.updated(given).seeded()
        ids, is_chat = self.encode(prompt, think=think), not isinstance(prompt, str)
        reply = Reply(self._text, ids, is_chat, stop_strings(stop), int(max_new_tokens or self._context), self._context)
        cache = self._cache_for(len(ids) + reply.most_tokens - 1)
        return reply.pieces(cache.generate(ids, sampling, reply.most_tokens))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the packed weights, the tokenizer, the template and the sampling settings as one file, for `load`."""
        saved.save(saved.destination(os.fspath(path)), self._model, self._text)

    def _cache_for(self, tokens: int) -> PrefixCache:
        size, rope = self._context, self._model.architecture.rope
        if self._grows:
            size = min(size, max(_FIRST_CONTEXT, 1 << (tokens - 1).bit_length()))
            if rope.for_context(size) != rope.for_context(tokens):  # LongRoPE's frequencies follow the cache's size
                size = rope.reach
        held = self._cache.generator.context if self._cache else 0
        if not self._cache or held < size or rope.for_context(held) != rope.for_context(size):
            self._cache = None  # so that the device never holds both
            self._cache = PrefixCache(Generator(self._model, size, cache=self._cache_type))
        return self._cache

    def _checked(self, ids: Sequence[int] | NDArray[np.integer[Any]]) -> list[int]:
        array, vocabulary = np.asarray(ids), self._text.vocabulary
        if array.ndim != 1 or not array.size or array.dtype.kind not in "iu":
            raise BadInput(f"ids is {array.dtype} of shape {array.shape}; expected a list of one integer or more")
        if (outside := array[(array < 0) | (array >= vocabulary)]).size:
            raise BadInput(f"ids has {outside[0]}; the model has {vocabulary} tokens")
        return [*array.tolist()]


def _require_one_of(name: str, value: Any, *choices: Any) -> None:
    if value not in choices:
        raise BadInput(f"{name} is {value!r:.80}; expected {' or '.join(map(repr, choices))}")
