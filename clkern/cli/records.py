"""`clkern tune --show`, `--clear`, `--export` and `--import`."""

from __future__ import annotations

import sys
from pathlib import Path

from clkern.cli.flags import naming
from clkern.cli.output import pairs, print_table
from clkern.device import Device
from clkern.files import is_stream
from clkern.profiling.table import duration
from clkern.tuner import importing, record_file, records
from clkern.tuner.record_file import Record


def show(device: Device) -> None:
    own = records.user_records(device)
    print(f"{len(own)} record(s) of {device.name} in {records.path_for(device.slug)}")
    if own:
        print_table(map(_row, own), "family", "kind", "sizes", "config", "default", "tuned")


def clear(device: Device) -> None:
    count = len(records.user_records(device))
    records.clear(device)
    print(f"Deleted {count} record(s) of {device.name}")


def export(device: Device, path: Path) -> None:
    own = records.user_records(device)
    with naming("--export", path):
        record_file.write(path, record_file.header(device), own)
    report = sys.stderr if is_stream(path, 1) else sys.stdout
    print(f"Wrote {len(own)} record(s) to {path}; adopt them with `clkern tune --import FILE`", file=report)


def adopt(device: Device, source: Path) -> None:
    with naming("--import", source):
        adopted, others = importing.adopt(device, source)
    print(f"Adopted {adopted} record(s) for {device.name}")
    if others:
        print(f"Left out {others} whose problems have a record; to replace those, run `clkern tune --clear` first")


def _row(record: Record) -> list[str]:
    times = (record.get(key) for key in ("default_seconds", "seconds"))
    shown = (duration(seconds) if isinstance(seconds, (int, float)) else "" for seconds in times)
    return [record["family"], pairs(record["kind"]), pairs(record["sizes"]), pairs(record["config"]), *shown]
