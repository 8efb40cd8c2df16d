"""The tokenizer, chat template and end tokens of a GGUF file."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tokenizers import Tokenizer

from clkern.llm import gguf_tokenizer
from clkern.llm.chat_template import ChatTemplate
from clkern.llm.settings import Settings
from clkern.llm.text import TextSource


class GgufText(TextSource):
    def __init__(self, source: str, metadata: Mapping[str, Any]) -> None:
        self._settings = Settings(source, metadata, "tokenizer.")

    def tokenizer(self) -> Tokenizer:
        return gguf_tokenizer.tokenizer(self._settings)

    def template(self) -> ChatTemplate | None:
        return gguf_tokenizer.template(self._settings)

    def stop_tokens(self, tokenizer: Tokenizer) -> list[int]:
        return gguf_tokenizer.stop_tokens(self._settings)
