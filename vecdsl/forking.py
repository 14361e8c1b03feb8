"""Locks that another thread may hold at a `fork` would stay held in the child for ever."""

# These have locks of their own, which a fork must take after ours, and so must register first.
import concurrent.futures.thread  # noqa: F401
import contextlib
import functools
import os
import threading
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

_T = TypeVar("_T")
Lock: TypeAlias = contextlib.AbstractContextManager[Any]

# Held while the package's modules are imported, which is when the other locks are made.
IMPORTING = threading.RLock()
_locks: list[Lock] = []
_taken: list[Lock] = []


def lock(made: Lock | None = None) -> Lock:
    """A lock, new unless it is given, that a fork waits for. It takes later ones first."""
    made = made or threading.RLock()
    _locks.append(made)
    return made


def _take_all() -> None:
    IMPORTING.acquire()
    for each in _locks[::-1]:
        each.__enter__()
        _taken.append(each)


def _release_all() -> None:
    while _taken:
        _taken.pop().__exit__(None, None, None)
    IMPORTING.release()


os.register_at_fork(before=_take_all, after_in_parent=_release_all, after_in_child=_release_all)


class cached_property(functools.cached_property[_T]):
    """Without the lock that Python 3.11's shares among all instances."""

    def __init__(self, function: Callable[[Any], _T]) -> None:
        super().__init__(function)
        self.lock = contextlib.nullcontext()
