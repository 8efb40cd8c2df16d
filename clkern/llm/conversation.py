"""A chat of many turns, in which the model reads each token once."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice, takewhile
from operator import eq

from clkern.llm.chat_template import Message
from clkern.llm.generator import Generator
from clkern.llm.settings import BadInput
from clkern.llm.text import Text


class Conversation:
    def __init__(self, generator: Generator, text: Text, max_new_tokens: int) -> None:
        self.generator, self.text, self.max_new_tokens = generator, text, max_new_tokens
        self.messages: list[Message] = []
        self.forgotten = 0  # turns that no longer fit the context
        self._cached: list[int] = []

    def reply(self, said: str) -> Iterator[int]:
        """The tokens of the answer, with its end token. What was given before it is closed counts as the answer."""
        prompt = self._prompt({"role": "user", "content": said})
        # A template may rewrite earlier turns, and a reply's text may split into other tokens than it was made of.
        kept = sum(takewhile(bool, map(eq, self._cached, prompt[:-1])))
        self._cached, answer = prompt[:kept], []
        try:
            for token in islice(self.generator.generate(prompt, kept), self.max_new_tokens):
                self._cached = prompt + answer  # a token enters the cache when the next is made
                if token in self.text.stop_tokens:
                    yield token
                    break
                answer.append(token)
                yield token
        finally:
            self.messages.append({"role": "assistant", "content": self.text.tokenizer.decode(answer)})

    def _prompt(self, message: Message) -> list[int]:
        """Adds the message. If too little room is left for a reply, the oldest turns go, until half is free."""
        context, messages = self.generator.context, [*self.messages, message]
        prompt = self.text.encode_chat(messages)
        if len(prompt) > context - min(self.max_new_tokens, context // 4):
            while len(messages) > 1 and len(prompt) > context // 2:  # more than is needed, since the rest is read again
                messages = messages[2:]
                prompt = self.text.encode_chat(messages)
        if len(prompt) > context:
            raise BadInput(f"the message has {len(prompt)} tokens; the context holds {context}")
        self.forgotten += (len(self.messages) + 1 - len(messages)) // 2
        self.messages = messages
        return prompt
