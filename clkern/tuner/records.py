"""The tuning records that serve a device: where they are kept, and which are near a problem.

A bad file never stops a call.
"""

from __future__ import annotations

import os
import shutil
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from operator import itemgetter
from pathlib import Path
from typing import Any

import filelock
import platformdirs

from clkern import settings
from clkern.device import Device
from clkern.kernels.base import Config, Problem
from clkern.layout import next_power_of_two
from clkern.resources import TUNING
from clkern.tuner import record_file
from clkern.tuner.record_file import Record, RecordFile, by_bucket

SHIPPED = TUNING / "db"
# How many doublings of each size a record reaches. The heuristic knows the exact sizes, so a record that the user
# never asked for must be close to beat it.
USER_REACH, SHIPPED_REACH = 3, 1
_LOCK_TIMEOUT_S = 30

_Buckets = dict[str, list[Record]]

_unsaved: dict[Path, _Buckets] = {}  # what could not be written still serves this process
_changes = 0  # by this process: two writes within one tick of the file system's clock can look alike
_warned: set[object] = set()


class Records:
    """The records of one file, indexed so that a look-up touches only those that are near."""

    def __init__(self, records: Iterable[Record]) -> None:
        self._records = list(records)
        # By family and version, by kind, by the names of the sizes, then by each size's doublings in turn.
        self.tree: dict[Any, Any] = {}
        for position, record in enumerate(self._records):
            names = tuple(sorted(record["sizes"]))
            branches = (
                (record["family"], record["family_version"]),
                frozenset(record["kind"].items()),
                names,
                *(_doublings(record["sizes"][name]) for name in names),
            )
            node = self.tree
            for branch in branches[:-1]:
                node = node.setdefault(branch, {})
            node.setdefault(branches[-1], []).append(position)

    def __len__(self) -> int:
        return len(self._records)

    def __iter__(self) -> Iterator[Record]:
        return iter(self._records)

    def __getitem__(self, position: int) -> Record:
        return self._records[position]


def nearby(records: Records, problem: Problem, reach: int) -> list[Record]:
    """The records that may serve `problem`, the nearest first.

    `problem.kind` is read only if its family has records, and `problem.sizes` only if its kind has.
    """
    kinds = records.tree.get((problem.family, problem.version))
    of_kind = kinds and kinds.get(frozenset(_kind(problem).items()))
    if not of_kind:
        return []
    sizes = problem.sizes
    names = tuple(sorted(sizes))
    found = [(0, of_kind[names])] if names in of_kind else []
    for name in names:
        wanted = _doublings(sizes[name])
        found = [
            (distance + abs(gap), node[wanted + gap])
            for distance, node in found
            for gap in range(-reach, reach + 1)
            if wanted + gap in node
        ]
    return [records[position] for _, positions in sorted(found) for position in positions]


def make_record(problem: Problem, config: Config, **measured: object) -> Record:
    identity = {"family": problem.family, "family_version": problem.version, "kind": _kind(problem)}
    return {**identity, "sizes": rounded_sizes(problem), "config": config, **measured}


def rounded_sizes(problem: Problem) -> dict[str, int]:
    return {name: int(next_power_of_two(size)) for name, size in problem.sizes.items()}


def stamp(device: Device) -> Hashable:
    """Changes whenever the records that serve `device` may have. It is cheap enough to ask for each new plan."""
    path = _usual_path_of(device, *_settings())
    usual = _file_stamp(path)
    stand_in = _file_stamp(_beside_newer(path)) if usual and _read(path, usual).is_newer else None
    return path, usual, stand_in, _changes, SHIPPED


def user_records(device: Device) -> Records:
    path = path_for(device.slug)
    return _user_records(path, _file_stamp(path), _changes)


def shipped_records(device: Device) -> list[Records]:
    """The records of each shipped file that serves `device`: its own, its architecture's, its class's."""
    return _shipped_records(SHIPPED, device, _changes)


def path_for(slug: str) -> Path:
    """The user's file for a device. One that a newer release wrote is left alone, and another is used."""
    path = _usual_path(slug, *_settings())
    return _beside_newer(path) if _read(path, _file_stamp(path)).is_newer else path


def save(device: Device, records: Sequence[Record], falls: Callable[[Record], bool] = lambda held: True) -> None:
    """Merges `records` into the user's file: lock, reread, merge, rename. Raises OSError if it cannot.

    A record that is held for the same problem stays, ahead of the new one, unless it `falls`.
    """
    path = path_for(device.slug)
    path.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(path.with_suffix(".lock"), timeout=_LOCK_TIMEOUT_S):
        current = record_file.read(path)
        if current.damage:
            shutil.copyfile(path, path.with_suffix(".damaged"))
        buckets = _held(path, current)
        buckets |= _contested(buckets, records, falls)
        kept = [record for name in sorted(buckets) for record in buckets[name]]
        record_file.write(path, record_file.header(device), kept + current.strays)
    _note_change(path, unsaved={})


def store(device: Device, records: Sequence[Record], falls: Callable[[Record], bool] = lambda held: True) -> None:
    """As `save`, but records that cannot be saved last for this process."""
    path = path_for(device.slug)
    try:
        save(device, records, falls)
    except OSError as error:
        changed = _contested(by_bucket(user_records(device)), records, falls)
        _note_change(path, unsaved=_unsaved.get(path, {}) | changed)
        warn_once((path, "write"), f"cannot save tuning records in {path} ({error}); they last for this process")


def clear(device: Device) -> None:
    path = path_for(device.slug)
    path.unlink(missing_ok=True)
    _note_change(path, unsaved={})


def warn_once(about: object, message: str) -> None:
    if about not in _warned:
        _warned.add(about)
        warnings.warn(message, RuntimeWarning, stacklevel=2)


def _kind(problem: Problem) -> Mapping[str, str | int | bool]:
    return {name: value if isinstance(value, (str, bool)) else int(value) for name, value in problem.kind.items()}


def _doublings(size: int) -> int:
    return int(next_power_of_two(size)).bit_length()


def _held(path: Path, file: RecordFile) -> _Buckets:
    return by_bucket(file.records) | _unsaved.get(path, {})


def _contested(held: _Buckets, records: Iterable[Record], falls: Callable[[Record], bool]) -> _Buckets:
    """The buckets that `records` belong in, with them in the place of the first record that falls."""
    changed = {}
    for name, new in by_bucket(records).items():
        old, verdicts = held.get(name, []), [(record["config"], record.get("default")) for record in new]
        fallen = [record for record in old if (record["config"], record.get("default")) in verdicts or falls(record)]
        place = old.index(fallen[0]) if fallen else len(old)
        changed[name] = [*old[:place], *new, *(record for record in old[place:] if record not in fallen)]
    return changed


def _note_change(path: Path, unsaved: _Buckets) -> None:
    global _changes
    _unsaved[path] = unsaved
    _changes += 1
    _read.cache_clear()


def _settings() -> Iterator[str | None]:
    return map(os.environ.get, ("CLKERN_TUNING_DIR", "XDG_CACHE_HOME", "HOME"))


@lru_cache(maxsize=32)
def _usual_path(slug: str, *settings_in_force: str | None) -> Path:
    folder = settings.folder("CLKERN_TUNING_DIR") or platformdirs.user_cache_path("clkern") / "tuning"
    return folder / f"{slug}.json"


@lru_cache(maxsize=32)  # spares `stamp` the making of a slug
def _usual_path_of(device: Device, *settings_in_force: str | None) -> Path:
    return _usual_path(device.slug, *settings_in_force)


def _beside_newer(path: Path) -> Path:
    return path.with_suffix(f".v{record_file.VERSION}.json")


def _file_stamp(path: Path) -> Hashable:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


@lru_cache(maxsize=32)
def _user_records(path: Path, file_stamp: Hashable, changes: int) -> Records:
    return Records(record for bucket in _held(path, _read(path, file_stamp)).values() for record in bucket)


@lru_cache(maxsize=32)
def _shipped_records(shipped: Path, device: Device, changes: int) -> list[Records]:
    files = [_read(path, _file_stamp(path)) for path in sorted(shipped.glob("*.json"))]
    ranked = sorted(((record_file.remoteness(file.device, device), file) for file in files), key=itemgetter(0))
    return [Records(file.records) for remoteness, file in ranked if remoteness < record_file.FOREIGN]


@lru_cache(maxsize=64)
def _read(path: Path, file_stamp: Hashable) -> RecordFile:
    """What can be used of a file, with one warning if that is not all of it."""
    file = record_file.read(path) if file_stamp else RecordFile()
    if file.is_newer:
        warn_once(path, f"{path} was written by a newer clkern; it is ignored and left as it is")
    elif file.damage:
        warn_once(path, f"{path} is damaged ({file.damage}); {len(file.records)} tuning record(s) can be read")
    elif file.strays:
        warn_once(path, f"{path} has entries that are damaged or are not tuning records; they are ignored")
    return file
