"""Time calls that return before their work is done, in the same way for every library."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

# The one wait in a burst takes some microseconds, which is a thousandth of this.
BURST_SECONDS = 0.03
# The driver makes the host wait once about a thousand launches are queued.
MOST_CALLS = 200


class Time(NamedTuple):
    """Seconds for each call: until the work is done, and until the call returns."""

    total: float
    host: float


def burst(call: Callable[[], Any], wait: Callable[[Any], object], count: int) -> Time:
    """Time `count` calls in a row, on a device that is idle before and after."""
    start = time.perf_counter()
    for _ in range(count):
        result = call()
    returned = time.perf_counter()
    wait(result)
    return Time((time.perf_counter() - start) / count, (returned - start) / count)


def turn(call: Callable[[], Any], wait: Callable[[Any], object]) -> Time:
    """The first calls bring the card back from another process, and fill the allocator's pool.

    They count only if a call is so long that this is lost in it.
    """
    if (first := burst(call, wait, 2)).total > BURST_SECONDS:
        return first
    count = int(BURST_SECONDS / burst(call, wait, 1).total)
    return burst(call, wait, max(1, min(count, MOST_CALLS)))
