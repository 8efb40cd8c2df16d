"""Turns messages into the text that a model was trained on, by the conventions of Hugging Face's templates."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from clkern.llm.extra import require
from clkern.llm.settings import BadInput, is_utf8

Message = Mapping[str, Any]  # "role" and "content"

# Templates name the switch differently. These are Qwen's, Granite's and gpt-oss's, which cannot stop thinking.
_THINKING: dict[bool | None, dict[str, Any]] = {
    None: {},
    True: {"enable_thinking": True, "thinking": True, "reasoning_effort": "high"},
    False: {"enable_thinking": False, "thinking": False, "reasoning_effort": "low"},
}


@dataclass(frozen=True)
class ChatTemplate:
    source: str
    special_tokens: dict[str, str]  # such as "bos_token"

    def render(self, messages: Sequence[Message], think: bool | None = None) -> str:
        """The text up to where the model's next reply begins. `think=None` leaves thinking to the template."""
        require("jinja2")
        from clkern.llm.sandbox import rendered  # a raw completion is spared the import of Jinja

        if not is_utf8(self.source):
            raise BadInput("the chat template is not valid UTF-8")
        names = {"messages": [*messages], "add_generation_prompt": True, "tools": None, "documents": None}
        names |= self.special_tokens | _THINKING[think]
        try:
            return rendered(self.source, names, sum(len(message["content"]) for message in messages))
        except Exception as error:  # a template is a program, and may raise anything
            reason = " ".join(str(error).split()) or type(error).__name__
            raise BadInput(f"cannot apply the chat template: {reason:.300}") from None
