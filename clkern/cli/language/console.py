"""Prints text as it is made, and how fast that was."""

from __future__ import annotations

import io
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, suppress
from statistics import mean, median
from typing import TypeVar

from clkern.cli.language.flags import DEFAULT_PROMPT
from clkern.cli.language.keyboard import entries
from clkern.llm.conversation import Conversation
from clkern.llm.generator import Generator
from clkern.llm.prefix_cache import PrefixCache
from clkern.llm.reply import Reply
from clkern.llm.sampling import Sampling
from clkern.llm.settings import BadInput

Step = TypeVar("Step")

_COMMANDS = {
    "/clear": "forgets the conversation",
    "/think": "lets a reasoning model think before it answers",
    "/nothink": "makes it answer at once",
    "/help": "shows this list",
    "/bye": "ends the conversation, as Ctrl-D does",
}
_OTHER_NAMES = {"/exit": "/bye", "/quit": "/bye", "/?": "/help"}


class Pace:
    """The times at which tokens arrive."""

    def __init__(self) -> None:
        self.first = 0.0
        self.sequences = 1  # that the next step serves
        self._tokens, self._prompt_rate = 0, 0.0
        self._steps: list[tuple[int, float]] = []  # tokens and seconds; not those that read a prompt

    def timed(self, steps: Iterable[Step], prompt_tokens: int) -> Iterator[Step]:
        last = time.perf_counter()
        for count, step in enumerate(steps):
            now = time.perf_counter()
            if count:
                self._steps.append((self.sequences, now - last))
            elif not self.first:
                self.first, self._prompt_rate = now, prompt_tokens / (now - last)
            last = now
            self._tokens += self.sequences
            yield step

    def decoding(self) -> list[str]:
        if not self._steps:
            return []
        tokens, seconds = zip(*self._steps, strict=True)  # the median leaves out the step that builds the kernels
        return [f"decoding: {mean(tokens) / median(seconds):.1f} tokens/s over {self._tokens} tokens"]

    def prompt(self) -> list[str]:
        return [f"prompt: {self._prompt_rate:.1f} tokens/s"]


def note(text: str) -> None:
    print(text, file=sys.stderr)


def note_ending(reply: Reply) -> None:
    if reply.ending == "max_new_tokens":
        note(f"(the reply was cut short at {reply.most_tokens} tokens; --max-new-tokens allows more)")
    elif reply.ending == "context":
        note("(the reply was cut short, as the context is full)")


def note_thinking(conversation: Conversation) -> None:
    messages = conversation.messages(DEFAULT_PROMPT)
    if conversation.text.render(messages, think=True) == conversation.text.render(messages, think=False):
        note("(this model has no switch for thinking)")


@contextmanager
def _streaming() -> Iterator[Callable[[str], None]]:
    """Gives the function that prints a reply's pieces. Notices wait from its first piece until its line has ended."""
    notices = io.StringIO()
    with ExitStack() as ending:

        def show(piece: str) -> None:
            if piece and sys.stderr is not notices:
                ending.callback(lambda: print(notices.getvalue(), end="", file=sys.stderr))
                ending.enter_context(redirect_stderr(notices))
            print(piece, end="", flush=True)

        try:
            yield show
        finally:
            print(flush=True)


def complete(generator: Generator, replies: list[Reply], pace: Pace) -> None:
    """The first prompt's text appears as it is made, and the others when all have ended."""
    prompts, echo = [reply.prompt for reply in replies], replies[0].echo
    pace.sequences = len(replies)
    with _streaming() as show:
        for tokens in pace.timed(generator.generate_batch(prompts), sum(map(len, prompts))):
            pairs = zip(replies, tokens, strict=True)
            pieces = ["" if reply.ending or token is None else reply.add(token) for reply, token in pairs]
            show(echo + pieces[0])
            echo, pace.sequences = "", sum(not reply.ending for reply in replies)
            if not pace.sequences:
                break
        show("".join(f"\n\n{reply.echo}{reply.text}" for reply in replies[1:]))


def converse(conversation: Conversation, cache: PrefixCache, sampling: Sampling, pace: Pace) -> None:
    note("Ctrl-C stops a reply, /bye or Ctrl-D ends the conversation, and /help lists the commands.")
    for entry in entries([*_COMMANDS, *_OTHER_NAMES]):
        said = entry.strip()
        command = _OTHER_NAMES.get(said.lower(), said.lower())
        if command == "/bye":
            return
        try:
            if re.fullmatch("/[a-z]+", command):
                _obey(command, conversation)
            elif said:
                _answer(said, conversation, cache, sampling.seeded(), pace)
        except BadInput as error:  # the conversation so far is worth keeping
            note(f"error: {error}")


def _obey(command: str, conversation: Conversation) -> None:
    if command == "/clear":
        conversation.turns, conversation.forgotten = [], 0
        note("(the conversation is cleared)")
    elif command in ("/think", "/nothink"):
        conversation.think = command == "/think"
        note_thinking(conversation)
    elif command == "/help":
        note("\n".join(f"{name:9} {meaning}" for name, meaning in _COMMANDS.items()))
    else:
        raise BadInput(f"{command} is not a command; /help lists them")


def _answer(said: str, conversation: Conversation, cache: PrefixCache, sampling: Sampling, pace: Pace) -> None:
    forgotten = conversation.forgotten
    with suppress(KeyboardInterrupt), conversation.turn(said) as reply:
        if conversation.forgotten > forgotten:
            note(f"(the context is full, so the first {conversation.forgotten} turn(s) are forgotten)")
        with _streaming() as show:
            tokens = cache.generate(reply.prompt, sampling, reply.most_tokens)
            for piece in reply.pieces(pace.timed(tokens, len(reply.prompt))):
                show(piece)
        note_ending(reply)
