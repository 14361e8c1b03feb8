"""Where tuning records are kept: a folder for each algorithm, and a file for each case.

They lie beside the disk cache, but are never evicted. A file is replaced whole, so readers need no
lock. A process reads an algorithm's records once, and again after it has changed any itself.
"""

import fcntl
import functools
import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from vecdsl.errors import FormatError
from vecdsl.jit import shortcuts
from vecdsl.jit.records.record import Case, Record, dumps, loads
from vecdsl.runtime import cache

_KEPT = 1024

# Those that this process has stored, which it can use even if they could not be written.
_own: dict[tuple[Path, Case], Record] = {}
_changes = 0


def directory() -> Path:
    return cache.directory() / "vecdsl-records"


def changes() -> int:
    """A number that rises whenever this process changes a record."""
    return _changes


def of_algorithm(fingerprint: str) -> Mapping[Case, Record]:
    return _of_algorithm(directory(), fingerprint, _changes)


def everything() -> list[Record]:
    folders = [each.name for each in directory().glob("*/")]
    names = {*folders, *[case.algorithm for place, case in _own if place == directory()]}
    found = [each for name in names for each in _read(directory(), name).values()]
    return sorted(found, key=lambda each: (each.kernel, each.case.key))


def unwritten() -> int:
    """How many records only this process has."""
    return sum(place == directory() for place, _ in list(_own))


def latest(case: Case) -> Record | None:
    """The record as it is now, whichever process wrote it."""
    return _read(directory(), case.algorithm).get(case)


def put(case: Case, record: Record | None, replacing: Record | None = None) -> None:
    """Keep `record`, or none, unless there is a better one than it, other than `replacing`."""
    global _changes
    path = directory() / case.algorithm / f"{case.key}.json"
    if not _gives_way(_own.get((directory(), case)), record, replacing):
        return
    _own.pop((directory(), case), None)
    try:
        with _locked(path.parent):
            if _gives_way(_set_aside_if_unreadable(path), record, replacing):
                if record:
                    cache.write_atomically(path, dumps([record]))
                else:
                    path.unlink(missing_ok=True)
    except OSError as error:
        if record and _gives_way(latest(case), record, replacing):
            _own[directory(), case] = record
            _warn(f"cannot write {path} ({error.strerror}), so only this process has the record.")
    _changes += 1
    shortcuts.forget_all()


def _gives_way(there: Record | None, record: Record | None, replacing: Record | None) -> bool:
    return there is None or there == replacing or bool(record and record.speedup > there.speedup)


@functools.lru_cache(_KEPT)
def _of_algorithm(place: Path, fingerprint: str, changes: int) -> Mapping[Case, Record]:
    return _read(place, fingerprint)


def _read(place: Path, fingerprint: str) -> dict[Case, Record]:
    found: dict[Case, Record] = {}
    for path in sorted((place / fingerprint).glob("*.json")):
        try:
            found |= {each.case: each for each in loads(path.read_bytes(), str(path))}
        except FormatError as error:
            _warn(f"{error} The record is not used.")
        except OSError:
            continue
    own = [each for (at, _), each in list(_own.items()) if at == place]
    return found | {each.case: each for each in own if each.case.algorithm == fingerprint}


def _set_aside_if_unreadable(path: Path) -> Record | None:
    """A later release may be able to read what this one cannot."""
    try:
        return next(iter(loads(path.read_bytes(), str(path))), None)
    except FileNotFoundError:
        return None
    except FormatError:
        path.rename(path.with_suffix(f".{os.urandom(4).hex()}.unreadable"))
        return None


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    cache.directory().mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "ab") as file:
        # Some network file systems have no locks. The last writer then wins.
        with suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            # A forked child shares the open file, so closing it would not be enough.
            with suppress(OSError):
                fcntl.flock(file, fcntl.LOCK_UN)


def _warn(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=2)
