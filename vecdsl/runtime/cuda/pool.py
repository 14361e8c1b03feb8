"""Keep a card's memory for reuse, since the driver takes long to allocate and waits to free.

All our work is on one stream, so a block may be handed out again while work on it is pending.
pycuda's own pool ends the process if a block is dropped while no context is current.
"""

import gc
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any

_SMALLEST = 512
# Sizes are rounded up to this many leading bits, which wastes less than an eighth.
_SIZE_BITS = 4


class Block:
    """A `Memory`. Any thread may drop it."""

    __slots__ = ("_spares", "address")

    def __init__(self, address: int, spares: list[int]) -> None:
        self.address, self._spares = address, spares

    def __del__(self) -> None:
        self._spares.append(self.address)


class Pool:
    """`obtain(size)` gives an object whose `int` is an address, and `free` takes that back.

    Each change of state is one operation on a list or a dict, so threads need no lock.
    """

    def __init__(self, obtain: Callable[[int], Any], free: Callable[[Any], None]) -> None:
        self._obtain, self._free = obtain, free
        self._allocations: dict[int, Any] = {}
        self._spares: defaultdict[int, list[int]] = defaultdict(list)

    def allocate(self, size: int) -> Block:
        step = 1 << (size.bit_length() - _SIZE_BITS) if size > _SMALLEST else _SMALLEST
        size += -size % step
        spares = self._spares[size]
        try:
            address = spares.pop()
        except IndexError:
            address = None
        return Block(address or self._fresh(size), spares)

    def trim(self) -> None:
        """Give the driver every block that is not in use."""
        for spares in list(self._spares.values()):
            with suppress(IndexError):
                while True:
                    self._free(self._allocations.pop(spares.pop()))

    def with_room(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call `function`, and if the card is full, again once spare blocks are given back."""
        try:
            return function(*arguments)
        except MemoryError:
            gc.collect()
            self.trim()
            return function(*arguments)

    def _fresh(self, size: int) -> int:
        allocation = self.with_room(self._obtain, size)
        self._allocations[int(allocation)] = allocation
        return int(allocation)
