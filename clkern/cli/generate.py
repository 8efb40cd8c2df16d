"""Continue a text with a language model, and say how fast that was."""

from __future__ import annotations

import argparse

from clkern.cli import language
from clkern.cli.language.flags import GENERATE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    language.add_arguments(parser, GENERATE)


def run(options: argparse.Namespace) -> int:
    return language.run(options, GENERATE)
