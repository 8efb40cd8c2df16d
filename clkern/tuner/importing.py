"""Adopts the records that were exported from another device of the same class."""

from __future__ import annotations

import warnings
from pathlib import Path

from clkern.device import Device
from clkern.errors import InvalidProblemError
from clkern.files import read_bounded
from clkern.tuner import record_file, records
from clkern.tuner.record_file import Record


def adopt(device: Device, source: Path) -> tuple[int, int]:
    """Saves them among the user's, and counts those adopted and those left out.

    A record that won a search stays, unless the new one comes from a device that is more like this one.
    """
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
    records.save_or_raise(device, adopted, replaced.__contains__)
    return len(adopted), len(file.records) - len(adopted)


def _gives_way(old: Record, new: Record, device: Device) -> bool:
    if old.get("trials") == 1:  # only the default was timed
        return True
    old_source = old.get("tuned_on", record_file.header(device))
    return record_file.distance(new["tuned_on"], device) < record_file.distance(old_source, device)
