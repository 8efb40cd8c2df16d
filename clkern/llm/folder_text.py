"""The tokenizer, chat template, end tokens and sampling settings of a folder in Hugging Face's format."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Tokenizer

from clkern.llm.chat_template import ChatTemplate
from clkern.llm.sampling import Sampling, advised
from clkern.llm.settings import BadInput, Settings, existing
from clkern.llm.text import TextSource

_TOKEN_OPTIONS = "single_word", "lstrip", "rstrip", "normalized", "special"
_DEFAULT_TOP_K = 50  # of transformers, which leaves it out of the files that it writes


class FolderText(TextSource):
    def __init__(self, folder: Path, tokenizer_name: str = "tokenizer.json") -> None:
        self._folder, self._tokenizer_path = folder, folder / tokenizer_name

    def tokenizer(self) -> Tokenizer:
        source = _text_of(existing(self._tokenizer_path))
        try:
            tokenizer = Tokenizer.from_str(source)
        except Exception as error:  # it raises nothing narrower
            raise BadInput(f"cannot read {self._tokenizer_path}: {error}") from None
        # These are left over from the tokenizer's last use, and would cut or lengthen a prompt.
        tokenizer.no_truncation()
        tokenizer.no_padding()
        # As in transformers, tokenizer_config.json has the last word on which tokens are never split.
        tokenizer.add_tokens(self._listed_tokens())
        added = {token.content for token in tokenizer.get_added_tokens_decoder().values()}
        named = [token for token in self._special_tokens.values() if token not in added]
        tokenizer.add_special_tokens([token for token in named if tokenizer.token_to_id(token) is not None])
        return tokenizer

    def template(self) -> ChatTemplate | None:
        if (own_file := self._folder / "chat_template.jinja").is_file():
            source = _text_of(own_file)
        else:  # models with a vision part used to keep it in chat_template.json
            source = self._config.get("chat_template") or self._read("chat_template.json").get("chat_template")
        if isinstance(source, list):
            source = {str(each.get("name")): each.get("template") for each in source if isinstance(each, dict)}
        if isinstance(source, dict):
            source = source.get("default")
        return ChatTemplate(source, self._special_tokens) if isinstance(source, str) else None

    def stop_tokens(self, tokenizer: Tokenizer) -> list[int]:
        """A fine-tuned model's configs often name only its base's end token, while its tokenizer has the turn's."""
        config = self._read("config.json")
        sources = self._read("generation_config.json"), config, config.section("text_config")
        settings = next((each for each in sources if each.get("eos_token_id") is not None), config)
        token = settings.get("eos_token_id")
        tokens = [token] if type(token) is int else settings.list_of("eos_token_id", int, [])
        own = tokenizer.token_to_id(self._special_tokens.get("eos_token", ""))
        return tokens if own is None or own in tokens else [*tokens, own]

    def sampling(self) -> Sampling:
        settings = self._read("generation_config.json")
        values = {name: value for name, value in settings.values.items() if value is not None}
        if (is_sampled := settings.one_of("do_sample", None, True, False)) is not None:
            values = {"temperature": 1, "top_k": _DEFAULT_TOP_K} | values | ({} if is_sampled else {"temperature": 0})
        return advised(values, lambda name: f"{name} in {settings.source}")

    @cached_property
    def _config(self) -> Settings:
        return self._read("tokenizer_config.json")

    @cached_property
    def _special_tokens(self) -> dict[str, str]:
        """By names such as "eos_token"."""
        tokens = {}
        for settings in self._read("special_tokens_map.json"), self._config:
            for key, token in settings.values.items():
                token = token.get("content") if isinstance(token, dict) else token
                if key.endswith("_token") and isinstance(token, str):
                    tokens[key] = token
        return tokens

    def _listed_tokens(self) -> list[AddedToken]:
        listed: dict[str, Any] = {**self._config.section("added_tokens_decoder").values}
        try:
            entries = [listed[number] for number in sorted(listed, key=int)]
            return [AddedToken(e["content"], **{key: e[key] for key in _TOKEN_OPTIONS if key in e}) for e in entries]
        except (KeyError, TypeError, ValueError):
            raise self._config.refusal("added_tokens_decoder", "an object with a 'content' for each id") from None

    def _read(self, name: str) -> Settings:
        return Settings.read(self._folder / name, optional=True)


def _text_of(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise BadInput(f"cannot read {path}: it is not valid UTF-8 at byte {error.start}") from None
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
