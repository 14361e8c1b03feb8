"""Locks that another thread may hold at a `fork` would stay held in the child for ever."""

# These have locks of their own, which a fork must take after ours, and so must register first.
import concurrent.futures.thread  # noqa: F401
import contextlib
import functools
import os
import threading
from _thread import RLock
from collections.abc import Callable
from typing import Any, TypeVar

_T = TypeVar("_T")

_PATIENCE_SECONDS, _FOR_EVER = 0.2, -1

# Held while the package's modules are imported, which is when the other locks are made.
IMPORTING = RLock()
_locks: list[RLock] = []
# Threads that fork take turns. Otherwise they could hand each other the locks for ever.
_turn = RLock()


class _Taken(threading.local):
    def __init__(self) -> None:
        self.locks: list[RLock] = []


_taken = _Taken()


def lock(made: RLock | None = None) -> RLock:
    """A lock, new unless it is given, that a fork waits for."""
    made = made or RLock()
    _locks.append(made)
    return made


def _take_all() -> None:
    """No order is safe, since the garbage collector may take one lock inside any other.

    So a long wait is made with none of the others held.
    """
    _turn.acquire()
    while busy := _first_busy():
        _release_all()
        _take(busy, _FOR_EVER)


def _first_busy() -> RLock | None:
    """Take locks up to one that does not come free. Later ones are usually the outer ones."""
    if not _take(IMPORTING, _PATIENCE_SECONDS):
        return IMPORTING
    return next((each for each in _locks[::-1] if not _take(each, _PATIENCE_SECONDS)), None)


def _take(each: RLock, seconds: float) -> bool:
    if is_taken := each.acquire(timeout=seconds):
        _taken.locks.append(each)
    return is_taken


def _release_all() -> None:
    while _taken.locks:
        _taken.locks.pop().release()


def _end_turn() -> None:
    _release_all()
    _turn.release()


os.register_at_fork(before=_take_all, after_in_parent=_end_turn, after_in_child=_end_turn)


class cached_property(functools.cached_property[_T]):
    """Without the lock that Python 3.11's shares among all instances."""

    def __init__(self, function: Callable[[Any], _T]) -> None:
        super().__init__(function)
        self.lock = contextlib.nullcontext()
