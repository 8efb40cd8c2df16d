"""From text and messages to tokens."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tokenizers import Tokenizer

from clkern.llm.chat_template import ChatTemplate, Message
from clkern.llm.sampling import GREEDY, Sampling
from clkern.llm.settings import BadInput, is_utf8
from clkern.llm.thinking import is_harmony, without_thoughts

Prompt = str | Sequence[Message]


class TextSource(ABC):
    """What a checkpoint says about text."""

    @abstractmethod
    def tokenizer(self) -> Tokenizer: ...

    @abstractmethod
    def template(self) -> ChatTemplate | None: ...

    @abstractmethod
    def stop_tokens(self, tokenizer: Tokenizer) -> list[int]: ...

    @abstractmethod
    def sampling(self) -> Sampling: ...


@dataclass(frozen=True)
class Text:
    tokenizer: Tokenizer
    template: ChatTemplate | None
    stop_tokens: list[int]
    vocabulary: int  # the model's
    sampling: Sampling = GREEDY  # what the model's makers advise

    def encode(self, prompt: Prompt, think: bool | None = None) -> list[int]:
        """A string gets the tokenizer's start token, if it has one. Messages get only what the template writes."""
        if isinstance(prompt, str):
            return self._ids(_checked(prompt), add_special_tokens=True)
        return self._ids(self.render(prompt, think), add_special_tokens=False)

    def render(self, messages: Sequence[Message], think: bool | None = None) -> str:
        _check_messages(messages)
        if self.template is None:
            raise BadInput("the model has no chat template; complete raw text, or name a tokenizer that has one")
        if is_harmony(self.tokenizer):  # its template expects the thoughts to be gone from earlier replies
            messages = [
                {**message, "content": without_thoughts(message["content"])}
                if message["role"] == "assistant"
                else message
                for message in messages
            ]
        return self.template.render(messages, think)

    def _ids(self, text: str, add_special_tokens: bool) -> list[int]:
        try:
            ids: list[int] = self.tokenizer.encode(text, add_special_tokens=add_special_tokens).ids
        except Exception as error:  # it raises nothing narrower
            raise BadInput(f"the tokenizer cannot encode the prompt: {error}") from None
        if not ids:
            raise BadInput("the prompt is empty")
        if max(ids) >= self.vocabulary:
            raise BadInput(f"the tokenizer gave the id {max(ids)}; the model has {self.vocabulary} tokens")
        return ids


def _check_messages(messages: Sequence[Message]) -> None:
    if not isinstance(messages, (list, tuple)):
        raise TypeError(f"the prompt is of type {type(messages).__name__}; expected a str or a list of messages")
    for message in messages:
        if not isinstance(message, Mapping) or not all(isinstance(message.get(k), str) for k in ("role", "content")):
            raise BadInput(f"a message is {message!r:.80}; expected a dict with strings for 'role' and 'content'")
        if message["content"]:
            _checked(message["content"])
    _checked(messages[-1]["content"] if messages else "")


def _checked(prompt: str) -> str:
    if not is_utf8(prompt):
        raise BadInput("the prompt is not valid UTF-8")
    if not prompt:
        raise BadInput("the prompt is empty")
    return prompt
