"""Runs the self-test, and more products of bytes, on emulated Arm processors with and without their dot products."""

from __future__ import annotations

import argparse
import sys

from clkern.selftest.case import families
from scripts.arm.root import POCL
from scripts.ensure_runtime import ROOT, UnavailableError

# The dots that the probe must find on each.
PROCESSORS = {"cortex-a53": "portable", "cortex-a76": "sdot,portable", "neoverse-n2": "sdot,i8mm,portable"}
_QUIET = {"PYTHONWARNINGS": "ignore:Overwriting existing generated code"}  # Debian's pyopencl, for each kernel


def main() -> int:
    parser, known = argparse.ArgumentParser(prog="python -m scripts.arm", description=__doc__), ["dots", *families()]
    parser.add_argument("-p", "--processors", nargs="+", choices=PROCESSORS, default=PROCESSORS, help="default: all")
    parser.add_argument("-f", "--families", nargs="+", choices=known, default=known, help="default: all")
    options, has_failed = parser.parse_args(), False
    try:
        POCL.install()
    except UnavailableError as error:
        print(f"NOT RUN: {error}")
        return 0
    for processor in options.processors:
        for family in options.families:  # a process for each, so that a crash loses only one
            worker = "/usr/bin/python3", "-m", "scripts.arm.worker", PROCESSORS[processor], family
            result = POCL.run(ROOT, *worker, environment={"QEMU_CPU": processor, **_QUIET})
            status = f" (status {result.returncode})" if result.returncode else ""
            print(f"{processor}, {family}{status}: {result.stdout.strip()}", flush=True)
            has_failed |= result.returncode != 0
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
