"""The format of a file of tuning records: versioned JSON, from which every whole record can be salvaged."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeGuard

from clkern.device import Device
from clkern.files import read_bounded, saving

FORMAT = "clkern-tuning"
VERSION = 1
MAX_FILE_BYTES = 16 << 20
IDENTITY = ("slug", "architecture", "class")  # what two devices may have in common, the most specific first
FOREIGN = len(IDENTITY)
_MAX_NUMBER = 1 << 64
_RECORD_START = re.compile(r'\{\s*"family"')

Record = dict[str, Any]


@dataclass
class RecordFile:
    device: Mapping[str, Any] = field(default_factory=dict)
    entries: list[Any] = field(default_factory=list)
    damage: str | None = None
    is_newer: bool = False

    @property
    def records(self) -> list[Record]:
        return list(filter(is_record, self.entries))

    @property
    def invalid(self) -> list[Any]:
        return [entry for entry in self.entries if not is_record(entry)]


def is_record(entry: object) -> TypeGuard[Record]:
    shape = {"family": str, "family_version": int, "kind": dict, "sizes": dict, "config": dict}
    if not isinstance(entry, dict) or not all(isinstance(entry.get(key), of) for key, of in shape.items()):
        return False
    times = [entry[key] for key in ("seconds", "default_seconds") if isinstance(entry.get(key), (int, float))]
    return (
        all(type(size) is int and 0 < size <= _MAX_NUMBER for size in entry["sizes"].values())
        and all(isinstance(value, (str, int)) for value in entry["kind"].values())
        and not any(isinstance(value, (list, dict)) for value in entry["config"].values())
        and all(0 <= seconds <= _MAX_NUMBER for seconds in times)
    )


def bucket(record: Record) -> str:
    """Records of one bucket were measured at the same sizes. The first that can run serves."""
    parts = "family", "family_version", "kind", "sizes", "measured_at"
    return json.dumps([record.get(part) for part in parts], sort_keys=True)


def by_bucket(records: Iterable[Record]) -> dict[str, list[Record]]:
    buckets: dict[str, list[Record]] = {}
    for record in records:
        buckets.setdefault(bucket(record), []).append(record)
    return buckets


def header(device: Device) -> dict[str, Any]:
    kin = {"slug": device.slug, "architecture": device.architecture, "class": device.device_class}
    return {**kin, "name": device.name, "driver": device.driver}


def distance(source: object, device: Device) -> int:
    """0 if the header `source` is of `device`, 1 if of its architecture, 2 if of its class, and else FOREIGN."""
    own = header(device)
    if not isinstance(source, Mapping) or source.get("class") != own["class"]:
        return FOREIGN
    return next(step for step, key in enumerate(IDENTITY) if own[key] and source.get(key) == own[key])


def write(path: Path, device: Mapping[str, Any], entries: Iterable[Any], **more: object) -> None:
    """One record on each line, so that a file cut short loses only its end. `more` adds keys that readers ignore."""
    lines = ",\n".join(f"  {json.dumps(entry)}" for entry in entries)
    head = f'"format": "{FORMAT}", "version": {VERSION},\n "device": {json.dumps(device)}'
    tail = "".join(f',\n "{key}": {json.dumps(value, indent=1)}' for key, value in more.items())
    text = f'{{{head},\n "records": [\n{lines}\n]{tail}}}\n'
    with saving(path) as temporary:
        temporary.write_text(text, "utf-8")


def read(path: Path) -> RecordFile:
    """What can be used of a file. A missing one is empty."""
    try:
        return parse(read_bounded(path, MAX_FILE_BYTES))
    except FileNotFoundError:
        return RecordFile()
    except OSError as error:
        return RecordFile(damage=error.strerror or str(error))


def parse(data: bytes) -> RecordFile:
    text = data.decode(json.detect_encoding(data), errors="replace")
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        version = re.search(r'"version"\s*:\s*(\d{1,9})', text)
        if version and int(version[1]) > VERSION:
            return RecordFile(is_newer=True)
        return RecordFile(entries=list(_salvaged(text)), damage=f"not JSON: {error}")
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        return RecordFile(damage=f"not a {FORMAT} file")
    if type(content.get("version")) is not int:
        return RecordFile(damage=f"its version is {content.get('version')!r}; expected an integer")
    if content["version"] > VERSION:
        return RecordFile(is_newer=True)
    if not isinstance(content.get("device"), dict) or not isinstance(content.get("records"), list):
        return RecordFile(entries=list(_salvaged(text)), damage="no device or no list of records")
    return RecordFile(content["device"], content["records"])


def _salvaged(text: str) -> Iterator[Record]:
    decoder = json.JSONDecoder()
    for start in _RECORD_START.finditer(text):
        with contextlib.suppress(ValueError, RecursionError):
            entry, _ = decoder.raw_decode(text[start.start() : start.start() + 4096])
            if is_record(entry):
                yield entry
