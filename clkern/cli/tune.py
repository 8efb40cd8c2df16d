"""Find the fastest configs for the default device, or show, clear, export and import its records."""

from __future__ import annotations

import argparse
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyopencl as cl

from clkern.calls.call import Call
from clkern.calls.dispatch import Operation
from clkern.calls.stored import StoredCall, decode_call
from clkern.calls.tuning import tune_call
from clkern.cli import records, shapes, workloads
from clkern.cli.flags import naming, refuse, require_budget
from clkern.cli.output import device_title, pairs
from clkern.cli.profile import profiled
from clkern.errors import InvalidProblemError, UnsupportedError
from clkern.kernels.base import schedule_from
from clkern.profiling.table import duration
from clkern.runtime.devices.listing import default_queue
from clkern.runtime.target import state_of
from clkern.tuner.records import path_for, save_or_raise
from clkern.tuner.search import TuneResult

_EACH_S, _SCRIPT_S = 8, 60

Workloads = dict[str, StoredCall]  # each by its place in a file or on the command line, for messages


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("ops", nargs="*", metavar="OP", help="tune only these ops (default: all standard workloads)")
    parser.add_argument(
        "--budget",
        type=float,
        help=f"seconds for each workload (default: {_EACH_S}), or for a script (default: {_SCRIPT_S})",
    )
    parser.add_argument(
        "--script", nargs=argparse.REMAINDER, help="tune what a Python file runs; all that follows is passed to it"
    )
    parser.add_argument(
        "--workloads", action="append", default=[], type=Path, metavar="FILE", help="a file of calls; may be repeated"
    )
    shapes.add_arguments(parser)
    instead = parser.add_argument_group("in place of tuning").add_mutually_exclusive_group()
    instead.add_argument("--list", action="store_true", help="list the workloads")
    instead.add_argument("--show", action="store_true", help="show this device's records")
    instead.add_argument("--clear", action="store_true", help="delete this device's records")
    instead.add_argument("--export", type=Path, metavar="FILE", help="write this device's records to a file")
    instead.add_argument("--import", type=Path, metavar="FILE", dest="source", help="adopt an exported file's records")


def run(options: argparse.Namespace) -> int:
    if options.show or options.clear or options.export or options.source:
        _manage_records(options)
        return 0
    if options.budget is None:
        options.budget = _EACH_S if options.script is None else _SCRIPT_S
    require_budget(options.budget)
    if options.script is not None:
        return _tune_script(options)
    if options.list:
        refuse(options, ["--budget"], "with --list")
    chosen = _chosen(options)
    if options.shape or options.workloads:
        for place, stored in chosen.items():
            with suppress(UnsupportedError):  # reported in its turn
                _checked(place, stored, default_queue())
    if options.list:
        print("\n".join(map(workloads.label, chosen.values())))
    else:
        _tune(chosen, options.budget)
    return 0


def _tune_script(options: argparse.Namespace) -> int:
    if options.ops or options.shape or options.workloads or options.list:
        raise InvalidProblemError("--script chooses the workloads itself; give no others, and no --list")
    refuse(options, shapes.FLAGS, "with --script")
    device = state_of(default_queue()).target.device
    save_or_raise(device)
    seen, status = profiled(options.script)
    if status:
        raise InvalidProblemError(f"{options.script[0]} ended with the status {status}, so nothing is tuned")
    print(f"Tuning the calls of {options.script[0]} on {device_title(device)}, about {options.budget:g} s in all")
    for label, result in seen.tune(options.budget).items():
        _show(label, result)
    save_or_raise(device)
    print(f"Records: {path_for(device.slug)}")
    return 0


def _show(label: str, result: TuneResult) -> None:
    times = f"{duration(result.default_s)} -> {duration(result.best_s)}"
    print(f"{label}: {times} in {len(result.trials)} trials ({pairs(result.config)})", flush=True)


def _manage_records(options: argparse.Namespace) -> None:
    if options.ops or options.shape or options.workloads:
        raise InvalidProblemError("--show, --clear, --export and --import act on all records; give no workloads")
    refuse(options, ["--budget", "--script", *shapes.FLAGS], "with --show, --clear, --export or --import")
    device = state_of(default_queue()).target.device
    if options.clear:
        records.clear(device)
    elif options.export:
        records.export(device, options.export)
    elif options.source:
        records.adopt(device, options.source)
    else:
        records.show(device)


def _chosen(options: argparse.Namespace) -> Workloads:
    if options.shape:
        if options.workloads:
            raise InvalidProblemError("--shape and --workloads are both given; expected one")
        return shapes.calls_for(options)
    refuse(options, shapes.FLAGS, "without --shape")
    found: Workloads = {}
    for path in options.workloads or workloads.standard_files():
        with naming("--workloads", path):
            found |= {f"call {n} of {path}": call for n, call in enumerate(workloads.read_calls(path), 1)}
    known = sorted({call["op"] for call in found.values()})
    if unknown := [op for op in options.ops if op not in known]:
        raise InvalidProblemError(f"no workload has the op {unknown[0]!r}; expected one of {', '.join(known)}")
    return {place: call for place, call in found.items() if not options.ops or call["op"] in options.ops}


def _checked(place: str, stored: StoredCall, queue: cl.CommandQueue) -> tuple[Operation, Call[Any]]:
    """The call, after every check that needs no compiler."""
    state = state_of(queue)
    device = state.target.device
    try:
        op, call = decode_call(stored, queue)
        problem, args = op.describe(call, state)
        for slot in args.slots:
            tensor = slot.tensor
            if tensor and (tensor.span[1] - tensor.span[0]) * tensor.type.size > device.max_allocation:
                raise UnsupportedError(f"{slot.label} is larger than a buffer of {device.name} can be")
        if call.config is not None:
            schedule_from(call.config, problem, device)
    except (InvalidProblemError, TypeError) as error:
        raise InvalidProblemError(f"{place}: {error}") from None
    return op, call


def _tune(chosen: Workloads, budget_s: float) -> None:
    queue = default_queue()
    device = state_of(queue).target.device
    save_or_raise(device)
    print(f"Tuning {len(chosen)} workload(s) on {device_title(device)}, about {budget_s:g} s each")
    for position, (place, stored) in enumerate(chosen.items(), 1):
        label = f"[{position}/{len(chosen)}] {workloads.label(stored)}"
        try:
            result = tune_call(*_checked(place, stored, queue), budget_s, label)
        except UnsupportedError as error:
            print(f"{label}: skipped: {error}")
            continue
        _show(label, result)
        save_or_raise(device)
    print(f"Records: {path_for(device.slug)}")
