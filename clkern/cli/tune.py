"""Find the fastest configs for the default device, or show, clear, export and import its records."""

from __future__ import annotations

import argparse
from pathlib import Path

from clkern.calls.stored import decode_call
from clkern.calls.tuning import tune_call
from clkern.cli import workloads
from clkern.cli.output import device_title, duration, pairs, print_table
from clkern.device import Device
from clkern.errors import InvalidProblemError, UnsupportedError
from clkern.runtime import record_file, records
from clkern.runtime.devices import default_queue
from clkern.runtime.target import state_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("ops", nargs="*", metavar="OP", help="tune only these ops (default: all standard workloads)")
    parser.add_argument("--budget", type=float, default=8, help="seconds for each workload (default: 8)")
    parser.add_argument("--workloads", type=Path, metavar="FILE", help="tune the calls in a workload file")
    shaped = parser.add_argument_group("your own shapes, as in: clkern tune linear --shape 1x4096x4096 --format int4")
    shaped.add_argument("--shape", action="append", default=[], help="MxNxK for a product; may be repeated")
    shaped.add_argument("--dtype", default="float32", help="of the activations (default: float32)")
    shaped.add_argument("--format", default="int4", help="of a packed weight, or 'plain' (default: int4)")
    shaped.add_argument("--group-size", type=int)
    shaped.add_argument("--activations", help="int8 or float8_e4m3fn")
    instead = parser.add_argument_group("in place of tuning").add_mutually_exclusive_group()
    instead.add_argument("--list", action="store_true", help="list the workloads")
    instead.add_argument("--show", action="store_true", help="show this device's records")
    instead.add_argument("--clear", action="store_true", help="delete this device's records")
    instead.add_argument("--export", type=Path, metavar="FILE", help="write this device's records to a file")
    instead.add_argument("--import", type=Path, metavar="FILE", dest="source", help="adopt an exported file's records")


def run(options: argparse.Namespace) -> int:
    manages_records = options.show or options.clear or options.export or options.source
    if manages_records and (options.ops or options.shape or options.workloads):
        raise InvalidProblemError("--show, --clear, --export and --import act on all records; give no workloads")
    calls = [] if manages_records else _calls(options)
    if options.list:
        print("\n".join(map(workloads.label, calls)))
        return 0
    queue = default_queue()
    device = state_of(queue).target.device
    if manages_records:
        _manage(device, options)
        return 0

    decoded = [decode_call(call, queue) for call in calls]
    print(f"Tuning {len(calls)} workload(s) on {device_title(device)}, about {options.budget:g} s each")
    for position, (stored, (op, call)) in enumerate(zip(calls, decoded, strict=True), 1):
        label = f"[{position}/{len(calls)}] {workloads.label(stored)}"
        try:
            result = tune_call(op, call, options.budget, label)
        except UnsupportedError as error:
            print(f"{label}: skipped: {error}")
            continue
        except TypeError as error:
            raise InvalidProblemError(f"{label}: {error}") from None
        times = f"{duration(result.default_s)} -> {duration(result.best_s)}"
        print(f"{label}: {times} in {len(result.trials)} trials ({pairs(result.config)})", flush=True)
    print(f"Records: {records.path_for(device.slug)}")
    return 0


def _calls(options: argparse.Namespace) -> list[workloads.StoredCall]:
    if options.shape:
        if options.workloads:
            raise InvalidProblemError("--shape and --workloads are both given; expected one")
        return [
            call for op in options.ops or ["linear"] for call in workloads.calls_for(op, options.shape, vars(options))
        ]
    calls = workloads.read_calls(options.workloads) if options.workloads else workloads.standard_calls()
    if not options.ops:
        return calls
    known = sorted({str(call["op"]) for call in calls})
    if unknown := [op for op in options.ops if op not in known]:
        raise InvalidProblemError(f"no workload has the op {unknown[0]!r}; expected one of {', '.join(known)}")
    return [call for call in calls if call["op"] in options.ops]


def _manage(device: Device, options: argparse.Namespace) -> None:
    own, path = records.user_records(device), records.path_for(device.slug)
    if options.clear:
        records.clear(device)
        print(f"Deleted {len(own)} record(s) of {device.name}")
    elif options.export:
        record_file.write(options.export, record_file.header(device), own)
        print(f"Wrote {len(own)} record(s) to {options.export}; adopt them with `clkern tune --import FILE`")
    elif options.source:
        _adopt(device, options.source)
    else:
        print(f"{len(own)} record(s) of {device.name} in {path}")
        if own:
            print_table(map(_row, own), "family", "kind", "sizes", "config", "default", "tuned")


def _adopt(device: Device, source: Path) -> None:
    file = record_file.parse(source.read_bytes())
    if file.is_newer or file.damage:
        raise InvalidProblemError(f"{source} cannot be imported: {file.damage or 'a newer clkern wrote it'}")
    if file.device.get("class") != device.device_class:
        raise InvalidProblemError(
            f"{source} is for the class {file.device.get('class')!r}, but {device.name} is {device.device_class!r}"
        )
    adopted = file.records
    records.store(device, adopted)
    print(f"Adopted {len(adopted)} record(s) for {device.name}")


def _row(record: record_file.Record) -> list[str]:
    times = (record.get(key) for key in ("default_seconds", "seconds"))
    shown = (duration(seconds) if isinstance(seconds, (int, float)) else "" for seconds in times)
    return [record["family"], pairs(record["kind"]), pairs(record["sizes"]), pairs(record["config"]), *shown]
