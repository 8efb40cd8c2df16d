"""The flags of the commands that run a language model, and their defaults."""

from __future__ import annotations

import argparse
from typing import NamedTuple

CONVERSATION_CONTEXT = 4096
DEFAULT_PROMPT = "The capital of France is"


class Program(NamedTuple):
    model: str
    new_tokens: int  # for a prompt
    conversation_new_tokens: int
    is_chat: bool = False
    is_example: bool = False  # examples/llama.py ignores the model's sampling settings, and its seed is 0


# Of the models that need no licence to be accepted, this is a small one that still holds a conversation.
CHAT = Program("HuggingFaceTB/SmolLM2-360M-Instruct", 2048, 2048, is_chat=True)
GENERATE = Program(CHAT.model, 64, 2048)
EXAMPLE = Program("HuggingFaceTB/SmolLM2-135M-Instruct", 64, 1024, is_example=True)


def add_arguments(parser: argparse.ArgumentParser, program: Program) -> None:
    add = parser.add_argument_group("the model").add_argument
    sources = "a folder, a GGUF or saved file, or OWNER/MODEL[:Q4_K_M] on the Hugging Face hub"
    add("source", nargs="?", metavar="MODEL", help=f"{sources} (default: {program.model})")
    add("--model", help="the same, as a flag")
    add("--tokenizer", help="replaces the model's: a tokenizer.json, its folder, or a name on the hub")
    add("--weights", choices=["float16", "int4", "int8"], help="for float matrices (a folder's default: int8)")
    add("--float-activations", action="store_true", help="do not quantize the inputs of products")
    add("--cache", choices=["float16", "int8"], default="float16", help="for keys and values (default: float16)")
    add("--calibrate", metavar="TEXT_FILE", help="round the weights, to int4 by default, to do best on text like this")
    add("--save", metavar="FILE", help="write the packed model, to be opened as MODEL")

    add = parser.add_argument_group("the text").add_argument
    add("--prompt", action="append", help="may be repeated, and the prompts are then decoded together")
    chat = "use the model's chat template; on a terminal with no --prompt, converse"
    add("--chat", action="store_true", default=program.is_chat, help=argparse.SUPPRESS if program.is_chat else chat)
    add("--system", metavar="TEXT", help="the system message of a chat")
    add("--think", action=argparse.BooleanOptionalAction, help="switch a reasoning model's thinking on or off")
    add("--stop", action="append", metavar="TEXT", help="end a reply before this text; may be repeated")
    limits = f"{program.new_tokens}" + (
        "" if program.is_chat else f", or {program.conversation_new_tokens} to converse"
    )
    add("--max-new-tokens", type=int, metavar="N", help=f"the most in one reply (default: {limits})")
    context = f"the most tokens held (default: the model's; {CONVERSATION_CONTEXT} in a conversation)"
    add("--context", type=int, metavar="N", help=context)

    default = "The default is the likeliest token." if program.is_example else "The defaults are the model's own."
    add = parser.add_argument_group("sampling", default).add_argument
    add("--temperature", type=float, help="0 takes the likeliest token; without it, the next three flags imply 1")
    add("--top-k", type=int, help="sample among this many of the likeliest tokens")
    add("--top-p", type=float, help="sample among the likeliest tokens that hold this much probability")
    add("--min-p", type=float, help="drop the tokens that are less likely than this share of the likeliest")
    add("--repetition-penalty", type=float, help="above 1, makes the tokens that have come before less likely")
    add(
        "--seed",
        type=int,
        help=f"the same seed samples the same text (default: {0 if program.is_example else 'fresh'})",
    )
