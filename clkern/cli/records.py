"""`clkern tune --show`, `--clear`, `--export` and `--import`."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

from clkern.cli.flags import naming
from clkern.cli.output import duration, pairs, print_table
from clkern.device import Device
from clkern.errors import ClkernError, InvalidProblemError
from clkern.files import is_stream, read_bounded
from clkern.tuner import record_file, records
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
    """A record that won a search stays, unless the new one comes from a device that is more like this one."""
    with naming("--import", source):
        file = record_file.parse(read_bounded(source, record_file.MAX_FILE_BYTES))
    if file.is_newer or file.damage:
        raise InvalidProblemError(f"{source} cannot be imported: {file.damage or 'a newer clkern wrote it'}")
    if record_file.distance(file.device, device) == record_file.FOREIGN:
        raise InvalidProblemError(
            f"{source} is for the class {file.device.get('class')!r}, but {device.name} is {device.device_class!r}"
        )
    if file.invalid:
        warnings.warn(f"{source} has {len(file.invalid)} damaged record(s); they are left out", stacklevel=1)
    stored = record_file.by_bucket(records.user_records(device))
    origin = {key: file.device.get(key) for key in record_file.IDENTITY}
    offered = ({**record, "tuned_on": record.get("tuned_on", origin)} for record in file.records)
    adopted = [
        new for new in offered if all(_gives_way(old, new, device) for old in stored.get(record_file.bucket(new), []))
    ]
    replaced = [old for new in adopted for old in stored.get(record_file.bucket(new), [])]
    save(device, adopted, replaced.__contains__)
    print(f"Adopted {len(adopted)} record(s) for {device.name}")
    if others := len(file.records) - len(adopted):
        print(f"Left out {others} whose problems have a record; to replace those, run `clkern tune --clear` first")


def save(device: Device, new: Sequence[Record] = (), is_replaced: records.RecordFilter = lambda stored: False) -> None:
    """Unlike `records.store`, it raises if the file cannot be written: a command's unsaved records would be lost."""
    try:
        records.save(device, new, is_replaced)
    except OSError as error:
        raise ClkernError(
            f"cannot save records in {records.path_for(device.slug).parent}: {error.strerror or error}; "
            "set CLKERN_TUNING_DIR to a folder that can be written"
        ) from None


def _gives_way(old: Record, new: Record, device: Device) -> bool:
    if old.get("trials") == 1:  # only the default was timed
        return True
    old_source = old.get("tuned_on", record_file.header(device))
    return record_file.distance(new["tuned_on"], device) < record_file.distance(old_source, device)


def _row(record: Record) -> list[str]:
    times = (record.get(key) for key in ("default_seconds", "seconds"))
    shown = (duration(seconds) if isinstance(seconds, (int, float)) else "" for seconds in times)
    return [record["family"], pairs(record["kind"]), pairs(record["sizes"]), pairs(record["config"]), *shown]
