"""From a model's tokens to the text that its user sees."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Literal

from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

from clkern.llm.settings import BadInput
from clkern.llm.text import Text
from clkern.llm.thinking import CLOSING, OPENING, Channels, is_harmony

Ending = Literal["end token", "stop string", "max_new_tokens", "context"]


class Speller:
    """Gives the text of tokens as they come. A character may take several."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer, self._stream = tokenizer, DecodeStream(skip_special_tokens=True)
        self._unspelt: list[int] = []

    def __call__(self, token: int) -> str:
        try:
            piece = self._stream.step(self._tokenizer, token) or ""
        except Exception:  # stray bytes have spoilt a character that is already out; it raises nothing narrower
            self._stream = DecodeStream(skip_special_tokens=True)
            piece = "\N{REPLACEMENT CHARACTER}" + (self._stream.step(self._tokenizer, token) or "")
        self._unspelt = [] if piece else [*self._unspelt, token]
        return piece

    def rest(self) -> str:
        """The text of the last tokens, if they end inside a character."""
        return str(self._tokenizer.decode(self._unspelt))


class StopStrings:
    """Passes text on until one of `stops`. What could be the start of one is held back until the next text tells."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._stops, self.held, self.is_found = stops, "", False

    def __call__(self, piece: str) -> str:
        text = self.held + piece
        if found := [text.index(stop) for stop in self._stops if stop in text]:
            self.held, self.is_found = "", True
            return text[: min(found)]
        begun = (n for n in range(len(text)) if any(stop.startswith(text[n:]) for stop in self._stops))
        end = next(begun, len(text))
        self.held = text[end:]
        return text[:end]


def stop_strings(stop: str | Iterable[str] | None, name: str = "stop") -> list[str]:
    stops = [] if stop is None else [*stop] if isinstance(stop, Iterable) and not isinstance(stop, str) else [stop]
    for each in stops:
        if not isinstance(each, str) or not each:
            raise BadInput(f"{name} has {each!r}; expected a string that is not empty")
    return stops


class Reply:
    """Takes the tokens that follow `prompt` until `ending` is set, and gives their text."""

    def __init__(
        self, text: Text, prompt: list[int], is_chat: bool, stops: Sequence[str], max_new_tokens: int, context: int
    ) -> None:
        if len(prompt) > context:
            raise BadInput(f"the prompt has {len(prompt)} tokens; the model's context holds {context}")
        self.prompt, self.text = prompt, ""
        self.ending: Ending | None = None
        self.most_tokens = min(max_new_tokens, context - len(prompt) + 1)  # the last token needs no place in the cache
        self._limit: Ending = "max_new_tokens" if self.most_tokens == max_new_tokens else "context"
        self._count, self._tokenizer, self._stop_tokens = 0, text.tokenizer, text.stop_tokens
        self._spell, self._stops = Speller(text.tokenizer), StopStrings(stops)
        self._spelt_out = {OPENING, CLOSING, *stops}  # other special tokens have no text
        self._channels = Channels() if is_chat and is_harmony(text.tokenizer) else None
        # A completion is spelt after its prompt, or a SentencePiece model would lose its first space.
        self.echo = "" if is_chat else "".join(map(self._spell, prompt))
        # Some templates open the thoughts themselves, and the reply would show only where they close.
        tail = text.tokenizer.decode(prompt[-4:], skip_special_tokens=False) if is_chat else ""
        self._opening = f"{OPENING}\n" if tail.rstrip().endswith(OPENING) else ""

    def add(self, token: int) -> str:
        """The text that may now be shown."""
        self._count += 1
        is_end = token in self._stop_tokens
        is_last = is_end or self._count == self.most_tokens
        piece = "" if is_end else self._shown(token)
        shown = self._stops(piece + self._spell.rest() if is_last else piece)
        if self._stops.is_found:
            self.ending = "stop string"
        elif is_last:
            self.ending, shown = "end token" if is_end else self._limit, shown + self._stops.held
        self.text += shown
        return shown

    def pieces(self, tokens: Iterable[int]) -> Iterator[str]:
        for token in islice(tokens, self.most_tokens):
            if piece := self.add(token):
                yield piece
            if self.ending:
                return

    def _shown(self, token: int) -> str:
        name, piece = self._tokenizer.id_to_token(token), self._spell(token)
        if self._channels:
            return self._channels(name, piece)
        opening, self._opening = self._opening, ""
        return opening + (piece or (name if name in self._spelt_out else ""))
