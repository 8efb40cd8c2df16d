"""Tuning records: one versioned JSON file for each device. A bad file never stops a call."""

from __future__ import annotations

import contextlib
import json
import math
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeGuard

import filelock
import platformdirs

from clkern.device import Device
from clkern.files import replace_atomically
from clkern.kernels.base import Config, Problem
from clkern.layout import next_power_of_two
from clkern.resources import TUNING

FORMAT = "clkern-tuning"
VERSION = 1
MAX_FILE_BYTES = 16 << 20
SHIPPED = TUNING / "db"
# How many doublings of each size a record reaches. The heuristic knows the exact sizes, so a record that the user
# never asked for must be close to beat it.
USER_REACH, SHIPPED_REACH = 3, 1
_LOCK_TIMEOUT_S = 30
_RECORD_START = re.compile(r'\{\s*"family"')

Record = dict[str, Any]

_parsed: dict[Path, tuple[object, RecordFile]] = {}
_unsaved: dict[Path, list[Record]] = {}  # what could not be written still serves this process
_warned: set[object] = set()


@dataclass
class RecordFile:
    device: Mapping[str, Any] = field(default_factory=dict)
    records: list[Any] = field(default_factory=list)  # may hold entries that `is_record` refuses
    damage: str | None = None
    is_newer: bool = False


def folder() -> Path:
    return _folder(*map(os.environ.get, ("CLKERN_TUNING_DIR", "XDG_CACHE_HOME", "HOME")))


@lru_cache(maxsize=8)  # every new plan asks
def _folder(chosen: str | None, *what_the_default_depends_on: str | None) -> Path:
    return Path(chosen or platformdirs.user_cache_path("clkern") / "tuning")


def path_for(slug: str) -> Path:
    """The user's file for a device. One that a newer release wrote is left alone, and another is used."""
    path = folder() / f"{slug}.json"
    return path.with_suffix(f".v{VERSION}.json") if read(path).is_newer else path


def make_record(problem: Problem, config: Config, **measured: object) -> Record:
    sizes = {name: next_power_of_two(size) for name, size in problem.sizes.items()}
    return {**_identity(problem), "sizes": sizes, "config": config, **measured}


def is_record(entry: object) -> TypeGuard[Record]:
    shape = {"family": str, "family_version": int, "kind": dict, "sizes": dict, "config": dict}
    if not isinstance(entry, dict) or not all(isinstance(entry.get(key), of) for key, of in shape.items()):
        return False
    return all(type(size) is int and size > 0 for size in entry["sizes"].values())


def user_records(device: Device) -> list[Record]:
    path = path_for(device.slug)
    return _merged(filter(is_record, read(path).records), _unsaved.get(path, ()))


def shipped_records(device: Device) -> list[list[Record]]:
    """The records of each shipped file that serves `device`: its own, then those of its class."""
    try:
        return _shipped_records(device, SHIPPED, SHIPPED.stat().st_mtime_ns)
    except OSError:
        return []


@lru_cache(maxsize=32)  # files arrive by a rename, which stamps their folder
def _shipped_records(device: Device, shipped: Path, stamp: int) -> list[list[Record]]:
    files = [read(path) for path in sorted(shipped.glob("*.json"))]
    alike = [file for file in files if file.device.get("class") == device.device_class]
    alike.sort(key=lambda file: file.device.get("slug") != device.slug)
    return [list(filter(is_record, file.records)) for file in alike]


def nearby(records: Iterable[Record], problem: Problem, reach: int) -> list[Record]:
    """The records that may serve `problem`, the nearest first."""
    if not (records := [record for record in records if record["family"] == problem.family]):
        return []
    identity, wanted = _identity(problem), make_record(problem, {})["sizes"]
    found = []
    for record in records:
        if all(record[key] == value for key, value in identity.items()) and record["sizes"].keys() == wanted.keys():
            gaps = [abs(math.log2(record["sizes"][name]) - math.log2(size)) for name, size in wanted.items()]
            if max(gaps, default=0) <= reach:
                found.append((sum(gaps), record))
    return [record for _, record in sorted(found, key=lambda entry: entry[0])]


def header(device: Device) -> dict[str, Any]:
    return {"slug": device.slug, "class": device.device_class, "name": device.name, "driver": device.driver}


def store(device: Device, records: Iterable[Record]) -> None:
    """Merges `records` into the user's file: lock, reread, merge, rename."""
    path, records = path_for(device.slug), list(records)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(path.with_suffix(".lock"), timeout=_LOCK_TIMEOUT_S):
            current = _parse_file(path)
            if current.damage:
                path.with_suffix(".damaged").write_bytes(path.read_bytes())
            foreign = [entry for entry in current.records if not is_record(entry)]
            merged = _merged(filter(is_record, current.records), [*_unsaved.get(path, ()), *records])
            write(path, header(device), merged + foreign)
        _unsaved.pop(path, None)
    except OSError as error:
        _unsaved[path] = _merged(_unsaved.get(path, ()), records)
        warn_once((path, "write"), f"cannot save tuning records in {path} ({error}); they last for this process")


def clear(device: Device) -> None:
    path = path_for(device.slug)
    _unsaved.pop(path, None)
    path.unlink(missing_ok=True)


def write(path: Path, device: Mapping[str, Any], records: Iterable[Any]) -> None:
    """One record on each line, so that a file cut short loses only its end."""
    lines = ",\n".join(f"  {json.dumps(record)}" for record in records)
    head = f'"format": "{FORMAT}", "version": {VERSION},\n "device": {json.dumps(device)}'
    text = f'{{{head},\n "records": [\n{lines}\n]}}\n'
    with replace_atomically(path) as temporary:
        temporary.write_text(text, "utf-8")


def read(path: Path) -> RecordFile:
    """What can be used of a file, with one warning if that is not all of it. A missing file is empty."""
    try:
        status = path.stat()
    except OSError:
        return RecordFile()
    stamp = status.st_ino, status.st_mtime_ns, status.st_size
    if path not in _parsed or _parsed[path][0] != stamp:
        _parsed[path] = stamp, _parse_file(path)
    file = _parsed[path][1]
    if file.is_newer:
        warn_once(path, f"{path} was written by a newer clkern; it is ignored and left as it is")
    elif file.damage:
        warn_once(path, f"{path} is damaged ({file.damage}); {len(file.records)} tuning record(s) can be read")
    elif not all(map(is_record, file.records)):
        warn_once(path, f"{path} has entries that are not tuning records; they are ignored")
    return file


def warn_once(about: object, message: str) -> None:
    if about not in _warned:
        _warned.add(about)
        warnings.warn(message, RuntimeWarning, stacklevel=2)


def parse(data: bytes) -> RecordFile:
    text = data.decode(json.detect_encoding(data), errors="replace")
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        version = re.search(r'"version"\s*:\s*(\d{1,9})', text)
        if version and int(version[1]) > VERSION:
            return RecordFile(is_newer=True)
        return RecordFile(records=list(_salvaged(text)), damage=f"not JSON: {error}")
    if not isinstance(content, dict) or content.get("format") != FORMAT or type(content.get("version")) is not int:
        return RecordFile(damage=f"not a {FORMAT} file")
    if content["version"] > VERSION:
        return RecordFile(is_newer=True)
    if not isinstance(content.get("device"), dict) or not isinstance(content.get("records"), list):
        return RecordFile(records=list(_salvaged(text)), damage="no device or no list of records")
    return RecordFile(content["device"], content["records"])


def _parse_file(path: Path) -> RecordFile:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            return RecordFile(damage=f"larger than the limit of {MAX_FILE_BYTES} bytes")
        return parse(path.read_bytes())
    except FileNotFoundError:
        return RecordFile()
    except OSError as error:
        return RecordFile(damage=str(error))


def _salvaged(text: str) -> Iterator[Record]:
    decoder = json.JSONDecoder()
    for start in _RECORD_START.finditer(text):
        with contextlib.suppress(ValueError, RecursionError):
            entry, _ = decoder.raw_decode(text[start.start() : start.start() + 4096])
            if is_record(entry):
                yield entry


def _identity(problem: Problem) -> Record:
    return {"family": problem.family, "family_version": problem.version, "kind": dict(problem.kind)}


def _merged(older: Iterable[Record], newer: Iterable[Record]) -> list[Record]:
    def key(record: Record) -> str:
        return json.dumps([record[part] for part in ("family", "family_version", "kind", "sizes")], sort_keys=True)

    by_key = {key(record): record for record in (*older, *newer)}
    return [by_key[name] for name in sorted(by_key)]
