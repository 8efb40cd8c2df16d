"""The tokenizer, chat template, end tokens and sampling settings, as entries of a saved model's description."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from tokenizers import Tokenizer

from clkern.llm.chat_template import ChatTemplate
from clkern.llm.sampling import GREEDY, Sampling
from clkern.llm.settings import Settings
from clkern.llm.text import Text, TextSource


def described(text: Text) -> dict[str, Any]:
    return {
        "tokenizer": text.tokenizer.to_str(),
        "template": text.template and asdict(text.template),
        "stop_tokens": text.stop_tokens,
        "sampling": asdict(text.sampling),  # files of clkern 0.1 lack it
    }


class SavedText(TextSource):
    def __init__(self, description: Mapping[str, Any]) -> None:
        settings, template = Settings("it", description), description["template"]
        self._tokenizer = Tokenizer.from_str(description["tokenizer"])
        self._template = (
            None if template is None else ChatTemplate(str(template["source"]), {**template["special_tokens"]})
        )
        self._stop_tokens = settings.list_of("stop_tokens", int)
        self._sampling = GREEDY.updated(settings.section("sampling").values)

    def tokenizer(self) -> Tokenizer:
        return self._tokenizer

    def template(self) -> ChatTemplate | None:
        return self._template

    def stop_tokens(self, tokenizer: Tokenizer) -> list[int]:
        return self._stop_tokens

    def sampling(self) -> Sampling:
        return self._sampling
