"""Does what the flags ask. All that can be refused is refused before the weights are read."""

from __future__ import annotations

import argparse
import time

import clkern as ck
from clkern.cli.language.console import Pace, complete, converse, note, note_ending, note_thinking
from clkern.cli.language.flags import CONVERSATION_CONTEXT, DEFAULT_PROMPT, Program
from clkern.cli.language.keyboard import is_terminal, piped_text
from clkern.llm import saved
from clkern.llm.calibration import load_calibrated, read_passages
from clkern.llm.conversation import Conversation
from clkern.llm.generator import CHUNK, Generator
from clkern.llm.model import Model
from clkern.llm.opening import open_checkpoint, open_text
from clkern.llm.packing import load
from clkern.llm.prefix_cache import PrefixCache
from clkern.llm.reply import Reply, stop_strings
from clkern.llm.sampling import GREEDY, Sampling
from clkern.llm.settings import BadInput, require_count

_FEW_TOKENS = 8


class Command:
    def __init__(self, options: argparse.Namespace, program: Program) -> None:
        self._began, self._options, self._program = time.perf_counter(), options, program
        _check(options)
        # A shell passes '\n' on as two characters, and its user most likely means the end of a line.
        self._stops = [stop for given in options.stop or [] for stop in {given, given.replace("\\n", "\n")}]
        self._queue = ck.default_queue()
        name = next(name for name in (options.source, options.model, program.model) if name is not None)
        self._checkpoint = open_checkpoint(name, self._queue, needs_tokenizer=options.tokenizer is None)
        self._text, self._longest = (
            open_text(self._checkpoint, options.tokenizer),
            self._checkpoint.architecture.context,
        )
        if (options.context or 0) > self._longest:
            raise BadInput(f"--context is {options.context}; the model's context holds {self._longest}")
        self._sampling = (Sampling(seed=0) if program.is_example else self._text.sampling).updated(vars(options))

    def run(self) -> None:
        options, program = self._options, self._program
        is_conversation = options.chat and not options.prompt and is_terminal()
        pace = Pace()
        figures = self._converse(pace) if is_conversation else self._complete(pace)
        figures += pace.decoding() + ([] if program.is_example or is_conversation else pace.prompt())
        if program.is_chat:  # its output is the reply alone, for a pipe to take
            note("\n".join(["", *figures]))
        else:
            print("", *figures, sep="\n")

    def _converse(self, pace: Pace) -> list[str]:
        options = self._options
        context = options.context or min(self._longest, CONVERSATION_CONTEXT)
        conversation = self._conversation(context, options.max_new_tokens or self._program.conversation_new_tokens)
        conversation.reply(DEFAULT_PROMPT)  # tries the template
        model = self._model()
        converse(conversation, PrefixCache(Generator(model, context, cache=options.cache)), self._sampling, pace)
        return [_size(model)]

    def _complete(self, pace: Pace) -> list[str]:
        options = self._options
        longest, new_tokens = options.context or self._longest, options.max_new_tokens or self._program.new_tokens
        prompts = options.prompt or [self._unnamed_prompt(longest)]
        if options.chat:
            replies = [*map(self._conversation(longest, new_tokens).reply, prompts)]
        else:
            replies = [
                Reply(self._text, self._text.encode(p), False, self._stops, new_tokens, longest) for p in prompts
            ]
        model, tokens = self._model(), sum(len(reply.prompt) for reply in replies)
        context = max(len(reply.prompt) + reply.most_tokens - 1 for reply in replies)
        # A very short prompt is prefilled one token at a time. That is about as fast, and builds no prefill kernels.
        chunk = 1 if len(replies) == 1 and tokens <= _FEW_TOKENS else CHUNK
        complete(Generator(model, context, len(replies), self._sampling.seeded(), chunk, options.cache), replies, pace)
        for reply in replies if options.chat else []:
            note_ending(reply)
        first_token = f"first token: {pace.first - self._began:.2f} s, with loading and a prompt of {tokens} tokens"
        return [_size(model), first_token]

    def _unnamed_prompt(self, context: int) -> str:
        is_read = self._options.chat or not self._program.is_example
        piped = piped_text(context) if is_read and not is_terminal() else ""
        if self._program.is_chat and not piped:
            raise BadInput("the input is empty; pipe some text in, give --prompt, or chat on a terminal")
        return piped or DEFAULT_PROMPT

    def _conversation(self, context: int, new_tokens: int) -> Conversation:
        options = self._options
        conversation = Conversation(self._text, context, new_tokens, options.system, options.think, self._stops)
        if options.think is not None:
            note_thinking(conversation)
        return conversation

    def _model(self) -> Model:
        options, checkpoint = self._options, self._checkpoint
        destination = None if options.save is None else saved.destination(options.save)
        activations = None if options.weights == "float16" or options.float_activations else "int8"
        if options.calibrate is None:
            model = load(checkpoint, self._queue, options.weights, activations)
            if options.weights and set(model.bytes_by_format()) - {options.weights, None}:
                note(f"note: --weights {options.weights} leaves alone the matrices that are packed already")
        else:
            passages = read_passages(options.calibrate, self._text, self._longest)
            model = load_calibrated(checkpoint, self._queue, options.weights or "int4", activations, passages)
        if destination:
            saved.save(destination, model, self._text)
            note(f"saved; open it with --model {destination}")
        return model


def _check(options: argparse.Namespace) -> None:
    """What is wrong whichever the model is, so that nothing is downloaded for it."""
    require_count("--max-new-tokens", options.max_new_tokens)
    require_count("--context", options.context)
    GREEDY.updated(vars(options), lambda name: f"--{name.replace('_', '-')}")
    stop_strings(options.stop, "--stop")
    if None not in (options.source, options.model) and options.source != options.model:
        raise BadInput(f"the model is given twice, as {options.source} and as {options.model}; expected one")
    if options.calibrate is not None and options.weights == "float16":
        raise BadInput("--calibrate is for --weights int4 or int8")
    for flag, value in ("--system", options.system), ("--think" if options.think else "--no-think", options.think):
        if value is not None and not options.chat:
            raise BadInput(f"{flag} has no effect on raw text; add --chat")


def _size(model: Model) -> str:
    sizes = model.bytes_by_format()
    return f"{' + '.join(format for format, _ in sizes.most_common() if format)} weights: {sizes.total() / 1e6:.1f} MB"
