"""The tokenizer, chat template and end tokens, as entries of a saved model's description."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from tokenizers import Tokenizer

from clkern.llm.chat_template import ChatTemplate
from clkern.llm.text import Text, TextSource


def described(text: Text) -> dict[str, Any]:
    return {
        "tokenizer": text.tokenizer.to_str(),
        "template": text.template and asdict(text.template),
        "stop_tokens": text.stop_tokens,
    }


class SavedText(TextSource):
    def __init__(self, description: Mapping[str, Any]) -> None:
        self._tokenizer = Tokenizer.from_str(description["tokenizer"])
        self._template = description["template"] and ChatTemplate(**description["template"])
        self._stop_tokens = description["stop_tokens"]

    def tokenizer(self) -> Tokenizer:
        return self._tokenizer

    def template(self) -> ChatTemplate | None:
        return self._template

    def stop_tokens(self, tokenizer: Tokenizer) -> list[int]:
        return self._stop_tokens
