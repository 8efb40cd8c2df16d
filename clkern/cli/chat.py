"""Talk with a language model. Piped text is one turn."""

from __future__ import annotations

import argparse

from clkern.cli import language
from clkern.cli.language.flags import CHAT


def add_arguments(parser: argparse.ArgumentParser) -> None:
    language.add_arguments(parser, CHAT)


def run(options: argparse.Namespace) -> int:
    return language.run(options, CHAT)
