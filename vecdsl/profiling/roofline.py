"""The two limits on a kernel's speed: that of memory, and that of arithmetic."""

import functools
import math
from typing import NamedTuple

from vecdsl.profiling.limits import bandwidth, peak_flops
from vecdsl.profiling.work import Work
from vecdsl.runtime.threads import thread_count
from vecdsl.target import current

# A shorter copy for each thread would time Python. A longer one finds no slower memory.
_LEAST_A_THREAD, _LARGEST_FOOTPRINT = 2**19, 2**28
_BYTES_A_TRY, _COPY_TRIES, _ARITHMETIC_TRIES = 2**27, 5, 20

_peak_flops, _bandwidth = functools.cache(peak_flops), functools.cache(bandwidth)


class Roofline(NamedTuple):
    """The machine's speed on all threads: at a copy of a kernel's size, and at multiply-adds."""

    bytes_per_second: float
    flops_per_second: float


def roofline_for(work: Work) -> Roofline:
    """Measured once in a process for each power of two of bytes."""
    threads = thread_count()
    size = min(max(work.bytes, _LEAST_A_THREAD * threads), _LARGEST_FOOTPRINT)
    flops = _peak_flops(current(), threads, _ARITHMETIC_TRIES)
    return Roofline(
        _bandwidth(2 ** round(math.log2(size)), threads, _COPY_TRIES, _BYTES_A_TRY),
        flops / 2 if work.is_float64 else flops,
    )
