"""The native entries that a call tries before Python looks at its arguments."""

import weakref
from collections.abc import Hashable
from typing import Any

from vecdsl.runtime.entry import Entry

_KEPT = 8
_all: "weakref.WeakValueDictionary[int, Shortcuts]" = weakref.WeakValueDictionary()


class Shortcuts:
    """An entry checks its own arguments, pins included, so one that gives a result was right.

    A status only means that the call must go the long way, which finds out why. Threads that add
    at once may lose an entry, which the next such call adds again.
    """

    __slots__ = ("__weakref__", "_by_case", "entries")

    def __init__(self) -> None:
        self._by_case: dict[Hashable, tuple[Entry, bool]] = {}
        self.entries: tuple[Entry, ...] = ()
        _all[id(self)] = self

    def attempt(self, arguments: tuple[Any, ...], out: Any) -> Any:
        """The call's result, or None. Where every nanosecond counts, callers repeat this loop."""
        for entry in self.entries:
            result = entry(arguments, out)
            if type(result) is not int:
                return result
        return None

    def add(self, case: Hashable, entry: Entry, leads: bool = False) -> None:
        """Try `entry` first from now on, in place of any other for `case`.

        One that `leads` stays ahead of those that do not, which may take its calls too.
        """
        if self._by_case.get(case) != (entry, leads):
            others = [pair for pair in self._by_case.items() if pair[0] != case]
            self._by_case = kept = dict([(case, (entry, leads)), *others][:_KEPT])
            self.entries = tuple(e for e, _ in sorted(kept.values(), key=lambda each: not each[1]))

    def clear(self) -> None:
        self._by_case, self.entries = {}, ()


def forget_all() -> None:
    """Send every kernel's next call the long way, where it may find better code."""
    for reference in _all.valuerefs():
        if (each := reference()) is not None:
            each.clear()
