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

import filelock
import platformdirs

from clkern import settings
from clkern.device import Device
from clkern.errors import ClkernError
from clkern.kernels.base import Config, Problem
from clkern.layout import next_power_of_two
from clkern.resources import TUNING
from clkern.tuner import record_file
from clkern.tuner.record_file import Record, RecordFile, by_bucket

SHIPPED = TUNING / "db"
# How far a neighbour's sizes may be from a record's, in doublings. Shipped records come from another machine, so they
# are trusted less far.
USER_REACH, SHIPPED_REACH = 3, 1
_LOCK_TIMEOUT_S = 30

RecordFilter = Callable[[Record], bool]
_Buckets = dict[str, list[Record]]

_unsaved: dict[Path, _Buckets] = {}  # what could not be written still serves this process
_changes = 0  # counts this process's writes, since two within one tick of the file system's clock look alike
_warned: set[object] = set()


class Records(list[Record]):
    """The records of one file, indexed so that a look-up touches only those of its family and kind."""

    def __init__(self, records: Iterable[Record]) -> None:
        super().__init__(records)
        self.by_family: dict[tuple[str, int], dict[Hashable, list[tuple[dict[str, int], Record]]]] = {}
        for record in self:
            by_kind = self.by_family.setdefault((record["family"], record["family_version"]), {})
            by_kind.setdefault(frozenset(record["kind"].items()), []).append((_log_sizes(record["sizes"]), record))


def nearby(records: Records, problem: Problem, reach: int) -> list[Record]:
    """The records whose sizes are each within `reach` doublings of the problem's, the nearest first.

    Reading a traced problem's kind or sizes narrows the trace, so each is read only if a record could match.
    """
    by_kind = records.by_family.get((problem.family, problem.version))
    if not (alike := by_kind and by_kind.get(frozenset(_kind(problem).items()))):
        return []
    wanted, found = _log_sizes(problem.sizes), []
    for sizes, record in alike:
        if sizes.keys() == wanted.keys():
            gaps = [abs(sizes[name] - wanted[name]) for name in wanted]
            if max(gaps, default=0) <= reach:
                found.append((sum(gaps), record))
    return [record for _, record in sorted(found, key=itemgetter(0))]


def make_record(problem: Problem, config: Config, **measured: object) -> Record:
    identity = {"family": problem.family, "family_version": problem.version, "kind": _kind(problem)}
    return {**identity, "sizes": rounded_sizes(problem), "config": config, **measured}


def rounded_sizes(problem: Problem) -> dict[str, int]:
    return {name: int(next_power_of_two(size)) for name, size in problem.sizes.items()}


def stamp(device: Device) -> Hashable:
    """Changes whenever the records that serve `device` may have. It is cheap enough to ask for each new plan."""
    path = _usual_path_of(device, *_settings())
    usual = _file_stamp(path)
    beside = _file_stamp(_beside_newer(path)) if usual and _read(path, usual).is_newer else None
    return path, usual, beside, _changes, SHIPPED


def user_records(device: Device) -> Records:
    path = path_for(device.slug)
    _name_strays(path, device.slug, device.device_class, _file_stamp(path.parent))
    return _user_records(path, _file_stamp(path), _changes)


def shipped_records(device: Device) -> list[Records]:
    """The records of each shipped file that serves `device`: its own, its architecture's, its class's."""
    return _shipped_records(SHIPPED, device, _changes)


def path_for(slug: str) -> Path:
    """The user's file for a device. One that a newer release wrote is left alone, and another is used."""
    path = _usual_path(slug, *_settings())
    return _beside_newer(path) if _read(path, _file_stamp(path)).is_newer else path


def save(device: Device, records: Sequence[Record], is_replaced: RecordFilter = lambda stored: True) -> None:
    """Merges `records` into the user's file: lock, reread, merge, rename. Raises OSError if it cannot.

    An old record for the same problem stays ahead of the new one, unless `is_replaced` is true of it.
    """
    path = path_for(device.slug)
    path.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(path.with_suffix(".lock"), timeout=_LOCK_TIMEOUT_S):
        current = record_file.read(path)
        if current.damage:
            shutil.copyfile(path, path.with_suffix(".damaged"))
        buckets = _stored_buckets(path, current)
        buckets |= _merged(buckets, records, is_replaced)
        kept = [record for name in sorted(buckets) for record in buckets[name]]
        record_file.write(path, record_file.header(device), kept + current.invalid)
    _note_change(path, unsaved={})


def save_or_raise(device: Device, new: Sequence[Record] = (), is_replaced: RecordFilter = lambda stored: False) -> None:
    """For a command, whose unsaved records would be lost. With no records it checks that the folder can be written."""
    try:
        save(device, new, is_replaced)
    except OSError as error:
        raise ClkernError(
            f"cannot save records in {path_for(device.slug).parent}: {error.strerror or error}; "
            "set CLKERN_TUNING_DIR to a folder that can be written"
        ) from None


def store(device: Device, records: Sequence[Record], is_replaced: RecordFilter = lambda stored: True) -> None:
    """As `save`, but records that cannot be saved last for this process."""
    path = path_for(device.slug)
    try:
        save(device, records, is_replaced)
    except OSError as error:
        changed = _merged(by_bucket(user_records(device)), records, is_replaced)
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


@lru_cache(maxsize=16)
def _name_strays(own: Path, slug: str, device_class: str, folder_stamp: Hashable) -> None:
    """Warns of each file of records in the folder that was probably meant for this device, but has another name."""
    for path in sorted(own.parent.glob("*.json")):
        if path in (own, own.with_stem(slug)) or not path.is_file() or not (file := record_file.read(path)).records:
            continue
        is_another_devices = path.name.startswith(f"{file.device.get('slug')}.")
        if not is_another_devices or (file.device.get("class") == device_class and not own.exists()):
            warn_once(
                path,
                f"{path} is not used, as this device's records are in {own.name}; run `clkern tune --import` on it",
            )


def _kind(problem: Problem) -> Mapping[str, str | int | bool]:
    return {name: value if isinstance(value, (str, bool)) else int(value) for name, value in problem.kind.items()}


def _log_sizes(sizes: Mapping[str, int]) -> dict[str, int]:
    return {name: int(next_power_of_two(size)).bit_length() for name, size in sizes.items()}


def _stored_buckets(path: Path, file: RecordFile) -> _Buckets:
    return by_bucket(file.records) | _unsaved.get(path, {})


def _merged(stored: _Buckets, records: Iterable[Record], is_replaced: RecordFilter) -> _Buckets:
    """The buckets that `records` belong in. They take the place of the first record that they replace, or go last."""
    changed = {}
    for name, new in by_bucket(records).items():
        old, repeats = stored.get(name, []), [(record["config"], record.get("default")) for record in new]
        replaced = [each for each in old if (each["config"], each.get("default")) in repeats or is_replaced(each)]
        place = old.index(replaced[0]) if replaced else len(old)
        changed[name] = [*old[:place], *new, *(record for record in old[place:] if record not in replaced)]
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
    """The settings, like the stamps and counts below, are only there to key the cache."""
    folder = settings.folder("CLKERN_TUNING_DIR") or platformdirs.user_cache_path("clkern") / "tuning"
    return folder / f"{slug}.json"


@lru_cache(maxsize=32)  # `stamp` runs for each new size, and making a slug is slow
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
    return Records(record for bucket in _stored_buckets(path, _read(path, file_stamp)).values() for record in bucket)


@lru_cache(maxsize=32)
def _shipped_records(shipped: Path, device: Device, changes: int) -> list[Records]:
    files = [_read(path, _file_stamp(path)) for path in sorted(shipped.glob("*.json"))]
    ranked = sorted(((record_file.distance(file.device, device), file) for file in files), key=itemgetter(0))
    return [Records(file.records) for distance, file in ranked if distance < record_file.FOREIGN]


@lru_cache(maxsize=64)
def _read(path: Path, file_stamp: Hashable) -> RecordFile:
    """What can be used of a file, with one warning if that is not all of it."""
    file = record_file.read(path) if file_stamp else RecordFile()
    if file.is_newer:
        warn_once(path, f"{path} was written by a newer clkern; it is ignored and left as it is")
    elif file.damage:
        warn_once(path, f"{path} is damaged ({file.damage}); {len(file.records)} tuning record(s) can be read")
    elif file.invalid:
        warn_once(path, f"{path} has entries that are damaged or are not tuning records; they are ignored")
    return file
