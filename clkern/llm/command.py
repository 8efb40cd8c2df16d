"""Does what llama.py's flags ask."""

from __future__ import annotations

import argparse
import sys
import time

import pyopencl as cl

import clkern as ck
from clkern.llm import saved
from clkern.llm.calibration import load_calibrated, read_passages
from clkern.llm.checkpoint import Checkpoint
from clkern.llm.console import complete, converse
from clkern.llm.conversation import Conversation
from clkern.llm.generator import CHUNK, Generator
from clkern.llm.model import Model
from clkern.llm.opening import open_checkpoint, open_text
from clkern.llm.packing import load
from clkern.llm.sampling import Sampling
from clkern.llm.settings import BadInput
from clkern.llm.text import Text

DEFAULT_PROMPT = "The capital of France is"
NEW_TOKENS = 64
CONVERSATION_NEW_TOKENS, CONVERSATION_CONTEXT = 1024, 4096
_FEW_TOKENS = 8


def run(options: argparse.Namespace) -> None:
    """What can be refused is refused before the weights are packed."""
    began = time.perf_counter()
    for flag, value in ("--max-new-tokens", options.max_new_tokens), ("--context", options.context):
        if value is not None and value < 1:
            raise BadInput(f"{flag} is {value}; expected 1 or more")
    if options.calibrate is not None and options.weights == "float16":
        raise BadInput("--calibrate is for --weights int4 or int8")
    sampling = Sampling(options.temperature, options.top_k, options.top_p, options.seed)
    queue = ck.default_queue()
    checkpoint = open_checkpoint(options.model, queue)
    text, longest = open_text(checkpoint, options.tokenizer), checkpoint.architecture.context
    if (options.context or 0) > longest:
        raise BadInput(f"--context is {options.context}; the model's context holds {longest}")

    if options.chat and not options.prompt and sys.stdin and sys.stdin.isatty():
        _encoded(text, DEFAULT_PROMPT, True, longest)  # tries the template
        model = _model(options, checkpoint, text, queue)
        generator = Generator(model, options.context or min(longest, CONVERSATION_CONTEXT), 1, sampling)
        pace = converse(Conversation(generator, text, options.max_new_tokens or CONVERSATION_NEW_TOKENS))
        print(_size(model))
    else:
        longest, new_tokens = options.context or longest, options.max_new_tokens or NEW_TOKENS
        prompts = [_encoded(text, prompt, options.chat, longest) for prompt in options.prompt or [DEFAULT_PROMPT]]
        model = _model(options, checkpoint, text, queue)
        context = min(longest, max(map(len, prompts)) + new_tokens - 1)
        generator = Generator(model, context, len(prompts), sampling, _chunk(prompts))
        pace = complete(generator, text, prompts, min(new_tokens, longest), echo=not options.chat)
        print(_size(model))
        print(f"first token: {pace.first - began:.2f} s, with loading and a prompt of {sum(map(len, prompts))} tokens")
    pace.report()


def _chunk(prompts: list[list[int]]) -> int:
    """A very short prompt is prefilled one token at a time. That is about as fast, and builds no prefill kernels."""
    return 1 if len(prompts) == 1 and len(prompts[0]) <= _FEW_TOKENS else CHUNK


def _encoded(text: Text, prompt: str, is_chat: bool, context: int) -> list[int]:
    ids = text.encode_chat([{"role": "user", "content": prompt}]) if is_chat else text.encode(prompt)
    if len(ids) > context:
        raise BadInput(f"the prompt has {len(ids)} tokens; the model's context holds {context}")
    return ids


def _model(options: argparse.Namespace, checkpoint: Checkpoint, text: Text, queue: cl.CommandQueue) -> Model:
    destination = None if options.save is None else saved.destination(options.save)
    activations = None if options.weights == "float16" or options.float_activations else "int8"
    if options.calibrate is None:
        model = load(checkpoint, queue, options.weights, activations)
    else:
        passages = read_passages(options.calibrate, text, checkpoint.architecture.context)
        model = load_calibrated(checkpoint, queue, options.weights or "int4", activations, passages)
    if options.weights and set(model.bytes_by_format()) - {options.weights, None} and options.calibrate is None:
        print(f"note: --weights {options.weights} leaves alone the matrices that are packed already", file=sys.stderr)
    if destination:
        saved.save(destination, model, text)
        print(f"saved; open it with --model {destination}", file=sys.stderr)
    return model


def _size(model: Model) -> str:
    sizes = model.bytes_by_format()
    return f"{' + '.join(format for format, _ in sizes.most_common() if format)} weights: {sizes.total() / 1e6:.1f} MB"
