"""List tuning records, and carry them from one machine to another in a file."""

import os
from collections.abc import Iterable
from pathlib import Path

from vecdsl.jit.kernel import Kernel
from vecdsl.jit.records import record, store
from vecdsl.jit.records.record import Record


def records(*kernels: Kernel | str) -> list[Record]:
    """The records of these kernels, or of kernels with these names, or else all records."""
    names = {each if isinstance(each, str) else each._definition.name for each in kernels}
    return [each for each in store.everything() if not names or _name(each) in names]


def export_records(path: str | os.PathLike[str], records: Iterable[Record] | None = None) -> int:
    """Write `records`, by default all, to a file that holds no code. Gives how many."""
    chosen = store.everything() if records is None else list(records)
    Path(path).write_bytes(record.dumps(chosen))
    return len(chosen)


def import_records(path: str | os.PathLike[str]) -> int:
    """Keep each record in the file, unless its case has a better one. Gives how many it holds.

    A damaged or newer file raises `FormatError`, and changes nothing.
    """
    found = record.loads(Path(path).read_bytes(), repr(os.fspath(path)))
    for each in found:
        if store.latest(each.case) != each:
            store.put(each.case, each)
    return len(found)


def _name(each: Record) -> str:
    return each.kernel.partition("(")[0]
