"""Tuners on one machine compile side by side, but each times with the machine to itself.

The locks are files, so they hold among threads, processes and Dask workers, and end with their
holder. One who waits to be alone holds the door, so that no more come in to compile.
"""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import BinaryIO


def sharing() -> AbstractContextManager[None]:
    return _entered(fcntl.LOCK_SH)


def alone() -> AbstractContextManager[None]:
    return _entered(fcntl.LOCK_EX)


@contextmanager
def _entered(mode: int) -> Iterator[None]:
    with _opened("room") as room:
        with _opened("door") as door, _holding(door, fcntl.LOCK_EX):
            fcntl.flock(room, mode)
        with _holding(room, mode):
            yield


@contextmanager
def _holding(file: BinaryIO, mode: int) -> Iterator[None]:
    """A forked child shares the open file, so closing it would not be enough."""
    fcntl.flock(file, mode)
    try:
        yield
    finally:
        fcntl.flock(file, fcntl.LOCK_UN)


def _opened(name: str) -> BinaryIO:
    path = Path(tempfile.gettempdir(), f"vecdsl-{os.getuid()}-{name}.lock")
    return open(path, "ab", opener=lambda at, flags: os.open(at, flags | os.O_NOFOLLOW, 0o600))
