"""Builds the default kernels with the compilers of GPUs that are not here, and prints what they use.

The exit status is 1 after a build error, a new use of scratch memory, or a count that has slipped from the baseline.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from scripts.ensure_runtime import UnavailableError
from scripts.gpu_compilers.baseline import Baseline
from scripts.gpu_compilers.cache import built
from scripts.gpu_compilers.facts import misdescribed
from scripts.gpu_compilers.report import HEADING, report
from scripts.gpu_compilers.stacks import STACKS, Driver
from scripts.gpu_compilers.workloads import COUNTED, Workload, described, every_workload, kernels_of, probes

_PROBES = Workload("probes", {})


def faults_of(name: str, options: argparse.Namespace) -> Iterator[str]:
    """Prints the table of one stack."""
    stack, device, baseline = STACKS[name], described.DEVICES[name], Baseline(name)
    workloads = [_PROBES, *every_workload(stack, device)]
    kernels = {
        workload.name: probes(stack, device)
        if workload is _PROBES
        else kernels_of(workload, stack, device, options.config)
        for workload in workloads
        if _is_chosen(workload, options.workloads)
    }
    if options.source:
        source = options.source.read_text()
        kernels = {key: [k._replace(source=source) for k in kernels[key] if f" {k.name}(" in source] for key in kernels}
    builds = built(stack, (kernel for each in kernels.values() for kernel in each), options.jobs)
    print(f"\n{name}: {len(builds)} kernels\n{HEADING}")
    for workload in (workload for workload in workloads if workload.name in kernels):
        own = {kernel: builds[kernel] for kernel in kernels[workload.name]}
        result = report(workload, stack, own, options.assembly and options.assembly / name)
        outcome = workload.name, result.scratch, result.measure, result.value
        if options.update and not result.faults:
            baseline.record(*outcome)
        faults = result.faults or baseline.slips(*outcome)
        if workload is _PROBES and isinstance(stack, Driver) and not result.faults:
            faults += misdescribed(device, next(iter(own.values())))
        measure = f": {result.value} {result.measure.unit}" if result.measure else ""
        print(workload.name + measure, *result.rows, sep="\n", flush=True)
        yield from (f"{name}, {workload.name}: {fault}" for fault in faults)
    if options.update:
        baseline.save([workload.name for workload in workloads])


def _is_chosen(workload: Workload, patterns: list[str]) -> bool:
    if not patterns or ("counted" in patterns and workload in COUNTED):
        return True
    return any(re.fullmatch(pattern, workload.name) for pattern in patterns)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m scripts.gpu_compilers", description=__doc__)
    add, counted = parser.add_argument, ", ".join(workload.name for workload in COUNTED)
    add("-s", "--stacks", nargs="+", choices=STACKS, default=list(STACKS), help="default: all")
    add("-w", "--workloads", nargs="+", default=[], help=f"patterns for whole names, or `counted` for {counted}")
    add("--config", type=json.loads, default={}, help='entries in place of the default ones, such as {"rows": 8}')
    add("--assembly", type=Path, metavar="FOLDER", help="write sources and assembly there, and count each loop")
    add("--source", type=Path, metavar="FILE", help="build this edited source in place of the kernel of its name")
    add("--update", action="store_true", help="write the results to the baseline")
    add("-j", "--jobs", type=int, default=os.cpu_count(), help="builds at once")
    options, not_run = parser.parse_args(), []
    faults: list[str] = []
    if options.update and (options.config or options.source):
        parser.error("the baseline holds only the default kernels")
    for name in options.stacks:
        try:
            STACKS[name].root.install()
        except UnavailableError as error:
            not_run.append(f"NOT RUN {name}: {error}")
        else:
            faults += faults_of(name, options)
    summary = f"{len(options.stacks) - len(not_run)} stacks run, {len(not_run)} not run, {len(faults)} faults"
    print("", *not_run, *(f"FAULT {fault}" for fault in faults), summary, sep="\n")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
