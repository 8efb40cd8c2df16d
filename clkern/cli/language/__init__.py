"""What `clkern chat`, `clkern generate` and examples/llama.py share."""

from __future__ import annotations

import argparse

from clkern.cli.language.flags import Program, add_arguments

__all__ = ["add_arguments", "run"]


def run(options: argparse.Namespace, program: Program) -> int:
    from clkern.cli.language.command import Command  # only now, so that other commands do not wait for clkern.llm

    Command(options, program).run()
    return 0
