"""The two limits on a kernel's speed: that of memory, and that of arithmetic."""

import math
from collections.abc import Callable, Hashable
from typing import NamedTuple

from vecdsl.profiling.limits import bandwidth, peak_flops
from vecdsl.profiling.work import Work
from vecdsl.runtime.threads import thread_count
from vecdsl.target import current

# A shorter copy for each thread would time Python. A longer one finds no slower memory.
_LEAST_A_THREAD, _LARGEST_FOOTPRINT = 2**21, 2**28
_BYTES_A_TRY, _COPY_TRIES, _ARITHMETIC_TRIES = 2**27, 5, 20

_measured: dict[Hashable, float] = {}


class Roofline(NamedTuple):
    """The machine's speed on all threads: at a copy of a kernel's size, and at multiply-adds."""

    bytes_per_second: float
    flops_per_second: float


def roofline_for(work: Work, seconds: float) -> Roofline:
    """For a kernel that does `work` in `seconds`. Each power of two of bytes has its own."""
    threads, cost = thread_count(), 2 if work.is_float64 else 1
    size = min(max(work.bytes, _LEAST_A_THREAD * threads), _LARGEST_FOOTPRINT)
    copy = 2 ** round(math.log2(size)), threads, _COPY_TRIES, _BYTES_A_TRY
    arithmetic = current(), threads, _ARITHMETIC_TRIES
    return Roofline(
        _limit(bandwidth, copy, work.bytes / seconds),
        _limit(peak_flops, arithmetic, cost * (work.flops or 0) / seconds) / cost,
    )


def _limit(measure: Callable[..., float], arguments: tuple[Hashable, ...], seen: float) -> float:
    """It is measured again only if `seen` beats it, as after a spell when the machine was busy."""
    key = measure, arguments
    if _measured.get(key, 0) <= seen:
        _measured[key] = max(_measured.get(key, 0), measure(*arguments))
    return _measured[key]
