"""Run a Python script, and show which kernels took the device's time."""

from __future__ import annotations

import argparse
import runpy
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path

from clkern.cli.flags import naming
from clkern.errors import InvalidProblemError
from clkern.profiling.profile import Profile, profile


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--trace", type=Path, metavar="FILE", help="write a trace, for Perfetto")
    parser.add_argument("--workloads", type=Path, metavar="FILE", help="write the calls, for `clkern tune --workloads`")
    parser.add_argument("script", help="all that follows it is passed to it, so clkern's own flags come first")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, metavar="ARGS")


def run(options: argparse.Namespace) -> int:
    files = {"--trace": (options.trace, Profile.save_trace), "--workloads": (options.workloads, Profile.save_workloads)}
    for flag, (path, _) in files.items():
        if path and (path.is_dir() or not path.parent.is_dir()):  # before the script has spent its time
            raise InvalidProblemError(f"{flag} is {path}; expected a file in a folder that exists")
    seen, status = profiled([options.script, *options.arguments])
    print(seen)
    for flag, (path, save) in files.items():
        if path:
            with naming(flag, path):
                save(seen, path)
            print(f"Wrote {path}")
    return status


def profiled(command: Sequence[str]) -> tuple[Profile, int]:
    """Runs a script as `python` would. Gives its profile, even if it failed or was interrupted, and its exit status."""
    if not command or not Path(command[0]).is_file():
        raise InvalidProblemError(f"the script is {command[0] if command else 'missing'}; expected a Python file")
    saved = sys.argv, sys.path
    sys.argv, sys.path = [*command], [str(Path(command[0]).resolve().parent), *sys.path]
    with profile() as seen:
        try:
            runpy.run_path(command[0], run_name="__main__")
        except SystemExit as ending:
            if ending.code is None or isinstance(ending.code, int):
                return seen, ending.code or 0
            print(ending.code, file=sys.stderr)
            return seen, 1
        except (Exception, KeyboardInterrupt):
            traceback.print_exc()
            return seen, 1
        finally:
            sys.argv, sys.path = saved
    return seen, 0
