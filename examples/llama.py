"""Runs a language model on clkern alone: `clkern generate` with a smaller model and greedy decoding by default.

python examples/llama.py --prompt "The capital of France is" --weights int4
python examples/llama.py --chat --model SmolLM2-360M-Instruct-Q4_K_M.gguf

docs/language-model.md is its manual, and clkern/llm/model.py is the transformer.
"""

import argparse
import io
import sys

import clkern as ck
from clkern.cli import language
from clkern.cli.language.flags import EXAMPLE

DEFAULT_MODEL = EXAMPLE.model


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    language.add_arguments(parser, EXAMPLE)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a model may write what the terminal's encoding lacks
        sys.stdout.reconfigure(errors="replace")
    try:
        language.run(parser.parse_args(arguments), EXAMPLE)
    except (ck.ClkernError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
