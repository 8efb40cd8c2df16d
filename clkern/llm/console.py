"""Prints text as it is made, and how fast that was."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from itertools import islice
from statistics import mean, median
from typing import TypeVar

from clkern.llm.conversation import Conversation
from clkern.llm.generator import Generator
from clkern.llm.settings import BadInput
from clkern.llm.text import Speller, Text

Step = TypeVar("Step")


class Pace:
    """The times at which tokens arrive."""

    def __init__(self) -> None:
        self.first: float | None = None
        self.sequences = 1  # that the next step serves
        self._tokens = 0
        self._steps: list[tuple[int, float]] = []  # tokens and seconds; not those that read a prompt

    def timed(self, steps: Iterable[Step]) -> Iterator[Step]:
        last = None
        for step in steps:
            now = time.perf_counter()
            if last is not None:
                self._steps.append((self.sequences, now - last))
            self.first, last = self.first or now, now
            self._tokens += self.sequences
            yield step

    def report(self) -> None:
        if self._steps:  # the median leaves out the one step that builds the kernels for decoding
            tokens, seconds = zip(*self._steps, strict=True)
            print(f"decoding: {mean(tokens) / median(seconds):.1f} tokens/s over {self._tokens} tokens")


def complete(generator: Generator, text: Text, prompts: list[list[int]], max_new_tokens: int, echo: bool) -> Pace:
    """The first prompt's text appears as it is made, and the others when all have ended."""
    spellers, texts = [Speller(text) for _ in prompts], [[] for _ in prompts]

    def show(n: int, token: int) -> None:
        texts[n].append(spellers[n](token))
        if n == 0:
            print(texts[0][-1], end="", flush=True)

    for n, prompt in enumerate(prompts):
        for token in prompt if echo else []:
            show(n, token)
    pace, running = Pace(), list(range(len(prompts)))
    pace.sequences = len(running)
    for count, tokens in enumerate(pace.timed(islice(generator.generate_batch(prompts), max_new_tokens))):
        running = [n for n in running if tokens[n] not in text.stop_tokens]
        for n in running:
            show(n, tokens[n])
        running = [n for n in running if len(prompts[n]) + count < generator.context]
        pace.sequences = len(running)
        if not running:
            break
    print("".join("\n\n" + "".join(pieces) for pieces in texts[1:]), end="\n\n")
    return pace


def converse(conversation: Conversation) -> Pace:
    with suppress(ImportError):
        import readline  # noqa: F401  (gives `input` line editing and a history)
    print("Ctrl-C stops a reply, and Ctrl-D ends the conversation.", file=sys.stderr)
    pace = Pace()
    while True:
        try:
            if said := input("\n> ").strip():
                _answer(conversation, said, pace)
        except (EOFError, KeyboardInterrupt):
            print("\n")
            return pace
        except (BadInput, UnicodeDecodeError) as error:  # the conversation so far is worth keeping
            print(f"error: {error}", file=sys.stderr)


def _answer(conversation: Conversation, said: str, pace: Pace) -> None:
    spell, forgotten = Speller(conversation.text), conversation.forgotten
    with suppress(KeyboardInterrupt), closing(conversation.reply(said)) as tokens:
        for token in pace.timed(tokens):
            if token not in conversation.text.stop_tokens:
                print(spell(token), end="", flush=True)
    print()
    if conversation.forgotten > forgotten:
        print(f"(the context was full, so the first {conversation.forgotten} turn(s) are forgotten)", file=sys.stderr)
