"""A chat of many turns, in which the model reads each token once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from clkern.llm.chat_template import Message
from clkern.llm.reply import Reply
from clkern.llm.text import Text
from clkern.llm.thinking import without_thoughts


@dataclass
class Conversation:
    text: Text
    context: int
    max_new_tokens: int
    system: str | None = None
    think: bool | None = None
    stops: Sequence[str] = ()
    turns: list[tuple[str, str]] = field(default_factory=list)  # what the user said, and the answer
    forgotten: int = 0  # turns that no longer fit the context

    def messages(self, said: str, first_turn: int = 0) -> list[Message]:
        spoken = [] if self.system is None else [("system", self.system)]
        for question, answer in self.turns[first_turn:]:
            spoken += ("user", question), ("assistant", answer)
        return [{"role": role, "content": content} for role, content in [*spoken, ("user", said)]]

    def reply(self, said: str) -> Reply:
        """An empty reply to `said`. If too little room is left for it, the oldest turns go, until half is free."""
        prompt, dropped = self.text.encode(self.messages(said), self.think), 0
        if len(prompt) > self.context - min(self.max_new_tokens, self.context // 4):
            # This frees more than is needed, since all that stays has to be read again.
            while dropped < len(self.turns) and len(prompt) > self.context // 2:
                dropped += 1
                prompt = self.text.encode(self.messages(said, dropped), self.think)
        reply = Reply(self.text, prompt, True, self.stops, self.max_new_tokens, self.context)
        del self.turns[:dropped]
        self.forgotten += dropped
        return reply

    @contextmanager
    def turn(self, said: str) -> Iterator[Reply]:
        """What the reply holds when the block ends counts as the answer. A turn that was stopped at once is dropped."""
        reply = self.reply(said)
        try:
            yield reply
        finally:
            if reply.text or reply.ending:
                self.turns.append((said, without_thoughts(reply.text)))
