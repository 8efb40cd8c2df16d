"""A reasoning model's thoughts. Whichever way a model marks them, a reply has them between <think> and </think>."""

from __future__ import annotations

from tokenizers import Tokenizer

OPENING, CLOSING = "<think>", "</think>"


def is_harmony(tokenizer: Tokenizer) -> bool:
    """Harmony is gpt-oss's format, in which a reply is several messages, each on a channel."""
    return all(tokenizer.token_to_id(token) is not None for token in ("<|channel|>", "<|message|>", "<|return|>"))


def without_thoughts(reply: str) -> str:
    return reply.partition(CLOSING)[2].lstrip() if reply.lstrip().startswith(OPENING) else reply


class Channels:
    """Rewrites a Harmony reply, and drops its headers. One looks like this:

    <|channel|>analysis<|message|>THOUGHTS<|end|><|start|>assistant<|channel|>final<|message|>ANSWER<|return|>
    """

    def __init__(self) -> None:
        self._header: str | None = ""  # None inside a message
        self._is_thinking, self._has_begun = False, False

    def __call__(self, token: str | None, text: str) -> str:
        """What to show for a token, given its name and its text."""
        if self._header is None:
            if token not in ("<|end|>", "<|start|>", "<|channel|>"):
                return text
            self._header = ""
        elif token != "<|message|>":
            self._header += text
        else:
            return self._begin("analysis" in self._header)
        return ""

    def _begin(self, is_thinking: bool) -> str:
        closing = f"\n{CLOSING}" if self._is_thinking and not is_thinking else ""
        gap = "\n\n" if self._has_begun else ""
        opening = f"{OPENING}\n" if is_thinking and not self._is_thinking else ""
        self._header, self._is_thinking, self._has_begun = None, is_thinking, True
        return closing + gap + opening
