"""The tokenizer, chat template, end tokens and sampling settings of a GGUF file."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from tokenizers import Tokenizer

from clkern.llm.chat_template import ChatTemplate
from clkern.llm.gguf_tokenizer import Vocabulary
from clkern.llm.sampling import Sampling, advised
from clkern.llm.settings import Settings
from clkern.llm.text import TextSource

_SAMPLING = {
    "temperature": "general.sampling.temp",
    "top_k": "general.sampling.top_k",
    "top_p": "general.sampling.top_p",
    "min_p": "general.sampling.min_p",
    "repetition_penalty": "general.sampling.penalty_repeat",
}


class GgufText(TextSource):
    def __init__(self, source: str, metadata: Mapping[str, Any]) -> None:
        self._settings = Settings(source, metadata)

    def tokenizer(self) -> Tokenizer:
        return self._vocabulary.tokenizer()

    def template(self) -> ChatTemplate | None:
        source = self._settings.get("tokenizer.chat_template")
        return ChatTemplate(source, self._vocabulary.special_tokens()) if isinstance(source, str) else None

    def stop_tokens(self, tokenizer: Tokenizer) -> list[int]:
        return sorted(self._vocabulary.endings)

    def sampling(self) -> Sampling:
        values = {name: self._settings.get(key) for name, key in _SAMPLING.items()}
        return advised(values, lambda name: f"{_SAMPLING[name]} in {self._settings.source}")

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self._settings)
