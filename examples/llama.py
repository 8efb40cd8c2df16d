"""Runs a Llama or Qwen language model on clkern alone.

python examples/llama.py --prompt "The capital of France is" --weights int4
python examples/llama.py --chat --model SmolLM2-360M-Instruct-Q4_K_M.gguf

docs/language-model.md is its manual, and clkern/llm/model.py is the transformer.
"""

from __future__ import annotations

import argparse
import io
import sys

import clkern as ck
from clkern.llm.settings import BadInput

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument_group("the text").add_argument
    add("--prompt", action="append", help="may be repeated, and the prompts are then decoded together")
    add("--chat", action="store_true", help="use the model's chat template; on a terminal with no --prompt, converse")
    add("--max-new-tokens", type=int, metavar="N", help="default: 64, or 1024 for each reply in a conversation")
    add("--context", type=int, metavar="N", help="the most tokens held (default: the model's; 4096 in a conversation)")

    add = parser.add_argument_group("the model").add_argument
    add("--model", default=DEFAULT_MODEL, help="a folder, a GGUF or saved file, or a name on the Hugging Face hub")
    add("--tokenizer", help="replaces the model's: a tokenizer.json, its folder, or a name on the hub")
    add("--weights", choices=["float16", "int4", "int8"], help="for float matrices (default: int8; int4 if calibrated)")
    add("--float-activations", action="store_true", help="do not quantize the inputs of products")
    add("--calibrate", metavar="TEXT_FILE", help="round the weights so that they do best on text like this")
    add("--save", metavar="FILE", help="write the packed model, for --model to open")

    add = parser.add_argument_group("sampling").add_argument
    add("--temperature", type=float, help="0 takes the likeliest token (default: 0, or 1 with --top-*)")
    add("--top-k", type=int, help="sample among this many of the likeliest tokens")
    add("--top-p", type=float, help="sample among the likeliest tokens that hold this much probability")
    add("--seed", type=int, default=0, help="the same seed samples the same text (default: 0)")
    return parser.parse_args(arguments)


def main(arguments: list[str] | None = None) -> None:
    options = parse(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a model may write what the terminal's encoding lacks
        sys.stdout.reconfigure(errors="replace")
    try:
        from clkern.llm.command import run

        run(options)
    except (BadInput, ck.ClkernError, OSError) as error:
        sys.exit(f"error: {error}")
    except ModuleNotFoundError as error:
        sys.exit(f"error: {error}; it comes with the extra clkern[examples]")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
