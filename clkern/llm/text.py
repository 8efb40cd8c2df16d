"""From text to tokens, and back."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

from clkern.llm.chat_template import ChatTemplate, Message
from clkern.llm.settings import BadInput, Settings, existing


class TextSource(ABC):
    """What a checkpoint says about text."""

    @abstractmethod
    def tokenizer(self) -> Tokenizer: ...

    @abstractmethod
    def template(self) -> ChatTemplate | None: ...

    @abstractmethod
    def stop_tokens(self, tokenizer: Tokenizer) -> list[int]: ...


@dataclass(frozen=True)
class Text:
    tokenizer: Tokenizer
    template: ChatTemplate | None
    stop_tokens: list[int]
    vocabulary: int  # the model's

    def encode(self, prompt: str) -> list[int]:
        return self._ids(_checked(prompt), add_special_tokens=True)

    def encode_chat(self, messages: list[Message]) -> list[int]:
        if self.template is None:
            raise BadInput("the model has no chat template; leave out --chat, or give a --tokenizer that has one")
        _checked(messages[-1]["content"])
        return self._ids(self.template.render(messages), add_special_tokens=False)

    def _ids(self, text: str, add_special_tokens: bool) -> list[int]:
        ids = self.tokenizer.encode(text, add_special_tokens=add_special_tokens).ids
        if not ids:
            raise BadInput("the prompt is empty")
        if max(ids) >= self.vocabulary:
            raise BadInput(f"the tokenizer gave the id {max(ids)}; the model has {self.vocabulary} tokens")
        return ids


class Speller:
    """Gives the text of tokens as they come. A character may take several."""

    def __init__(self, text: Text) -> None:
        self._tokenizer, self._stream = text.tokenizer, DecodeStream(skip_special_tokens=True)

    def __call__(self, token: int) -> str:
        try:
            return self._stream.step(self._tokenizer, token) or ""
        except Exception:  # stray bytes have spoilt a character that is already out; it raises nothing narrower
            self._stream = DecodeStream(skip_special_tokens=True)
            return "\N{REPLACEMENT CHARACTER}" + (self._stream.step(self._tokenizer, token) or "")


def read_tokenizer(path: Path) -> Tokenizer:
    existing(path)
    try:
        tokenizer = Tokenizer.from_str(path.read_text("utf-8-sig"))
    except Exception as error:  # it raises nothing narrower
        raise BadInput(f"cannot read {path}: {error}") from None
    # These are left over from the tokenizer's last use, and would cut or lengthen a prompt.
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def read_special_tokens(folder: Path) -> dict[str, str]:
    """By names such as "eos_token"."""
    tokens = {}
    for name in "special_tokens_map.json", "tokenizer_config.json":
        for key, token in Settings.read(folder / name, optional=True).values.items():
            token = token.get("content") if isinstance(token, dict) else token
            if key.endswith("_token") and isinstance(token, str):
                tokens[key] = token
    return tokens


def read_template(folder: Path) -> ChatTemplate | None:
    source = Settings.read(folder / "tokenizer_config.json", optional=True).get("chat_template")
    if (own_file := folder / "chat_template.jinja").is_file():
        try:
            source = own_file.read_text("utf-8-sig")
        except (ValueError, OSError) as error:
            raise BadInput(f"cannot read {own_file}: {error}") from None
    if isinstance(source, list):
        source = {each.get("name"): each.get("template") for each in source if isinstance(each, dict)}
    if isinstance(source, dict):
        source = source.get("default")
    return ChatTemplate(source, read_special_tokens(folder)) if isinstance(source, str) else None


def _checked(prompt: str) -> str:
    if prompt != prompt.encode(errors="replace").decode():
        raise BadInput("the prompt is not valid UTF-8")
    if not prompt:
        raise BadInput("the prompt is empty")
    return prompt
