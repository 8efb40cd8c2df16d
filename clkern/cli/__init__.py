"""The command line: `clkern chat | generate | devices | demo | profile | tune | selftest | report`."""

from __future__ import annotations

import argparse
import io
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

import pyopencl as cl

from clkern import __version__
from clkern.cli.flags import Once
from clkern.errors import ClkernError

_COMMANDS = "chat", "generate", "devices", "demo", "profile", "tune", "selftest", "report"  # each is a module here
_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("clkern", description="Tuned machine-learning kernels for any OpenCL device.")
    parser.add_argument("--version", action="version", version=f"clkern {__version__}")
    commands = parser.add_subparsers(title="commands", dest="command", required=True)
    arguments = sys.argv[1:] if arguments is None else arguments
    # A command that is named does not wait for the imports of the others.
    for name in [name for name in _COMMANDS if name in arguments[:1]] or _COMMANDS:
        module = import_module(f"clkern.cli.{name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        command.register("action", None, Once)
        module.add_arguments(command)
        command.set_defaults(run=module.run, given={})
    options = parser.parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):  # names come from files and drivers, in any alphabet
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"clkern: warning: {message}", file=sys.stderr)
            return int(options.run(options))
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        return 1
    except (ClkernError, OSError, MemoryError, cl.Error) as error:
        print(f"clkern: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        kept = "; what was found is kept" if options.command in ("tune", "report") else ""
        print(f"clkern: interrupted{kept}", file=sys.stderr)
        return _INTERRUPTED
