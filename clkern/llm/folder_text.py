"""The tokenizer, chat template and end tokens of a folder in Hugging Face's format."""

from __future__ import annotations

from pathlib import Path

from tokenizers import Tokenizer

from clkern.llm.chat_template import ChatTemplate
from clkern.llm.settings import Settings
from clkern.llm.text import TextSource, read_template, read_tokenizer


class FolderText(TextSource):
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def tokenizer(self) -> Tokenizer:
        return read_tokenizer(self._folder / "tokenizer.json")

    def template(self) -> ChatTemplate | None:
        return read_template(self._folder)

    def stop_tokens(self, tokenizer: Tokenizer) -> list[int]:
        settings = Settings.read(self._folder / "generation_config.json", optional=True)
        if settings.get("eos_token_id") is None:
            settings = Settings.read(self._folder / "config.json", optional=True)
        token = settings.get("eos_token_id")
        return [token] if type(token) is int else settings.list_of("eos_token_id", int, [])
