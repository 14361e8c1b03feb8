"""Time calls so that a busy machine misleads little."""

import math
import statistics
import time
from collections.abc import Callable, Sequence

from vecdsl.runtime.cuda.card import Card
from vecdsl.runtime.devices import OUR_STREAM, UNKNOWN_STREAM, Device

# Calls are timed in batches at least this long, beside which reading the clock costs nothing.
_BATCH_SECONDS = 2e-4
_TURN_SECONDS, _LONG_CALL_SECONDS = 2e-3, 0.05


class Stopwatch:
    """Times `call`, which runs on `device`, or on the CPU if that is None."""

    def __init__(self, call: Callable[[], object], device: Device | None = None) -> None:
        self._call, self._device, self._calls = call, device, 1

    def turn(self) -> float:
        """The seconds that one call takes, at best. The first may find the caches cold."""
        times, end = [self._batch()], time.perf_counter() + _TURN_SECONDS
        while times[0] < _LONG_CALL_SECONDS and (len(times) < 2 or time.perf_counter() < end):
            self._calls = math.ceil(_BATCH_SECONDS / min(times))
            times.append(self._batch())
        return min(times)

    def _batch(self) -> float:
        start = time.perf_counter()
        for _ in range(self._calls):
            self._call()
        if isinstance(self._device, Card):
            self._device.order(UNKNOWN_STREAM, OUR_STREAM)
        return (time.perf_counter() - start) / self._calls


def race(watches: Sequence[Stopwatch], rounds: int, seconds: float = 0) -> list[list[float]]:
    """Each one's times over at least `rounds` rounds, and more until `seconds` have passed.

    They take turns, and none always runs in the wake of the same other one.
    """
    times, end = [list[float]() for _ in watches], time.perf_counter() + seconds
    while len(times[0]) < rounds or time.perf_counter() < end:
        for at in range(len(watches))[:: -1 if len(times[0]) % 2 else 1]:
            times[at].append(watches[at].turn())
    return times


def speedups(own: Sequence[float], other: Sequence[float]) -> list[float]:
    """One for each round, so that a slow spell which hits both sides cancels."""
    return [theirs / ours for ours, theirs in zip(own, other, strict=True)]


def speedup(own: Sequence[float], other: Sequence[float]) -> float:
    return statistics.median(speedups(own, other))
