"""What the machine can do on all threads, measured at more length than for a profile."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from benchmarks.workload import Scale, Workload
from vecdsl import target
from vecdsl.profiling.limits import bandwidth, peak_flops

# The bytes that a copy reads and writes. Much of a workload may stay in the last cache.
FOOTPRINTS = [2**power for power in (22, 24, 25, 26, 28)]
_BYTES_A_TRY, _TRIES = 2**28, 20


class Limits(NamedTuple):
    """A copy's bytes a second, read and written, by its footprint; float32 operations a second."""

    bandwidths: Mapping[int, float]
    flops: float

    def best(self, other: "Limits") -> "Limits":
        """A busy spell can only lower a measurement."""
        rates = {size: max(rate, other.bandwidths[size]) for size, rate in self.bandwidths.items()}
        return Limits(rates, max(self.flops, other.flops))

    def least_seconds(self, workload: Workload, scale: Scale) -> tuple[float, str]:
        """The time that the tighter limit allows, and which it is."""
        work, sizes = workload.work(scale), np.log(list(self.bandwidths))
        bandwidth = np.interp(np.log(work.bytes), sizes, list(self.bandwidths.values()))
        flops = self.flops / 2 if workload.dtype == np.float64 else self.flops
        return max((work.bytes / float(bandwidth), "copy"), (work.flops / flops, "FMA"))


def measure(threads: int, small: bool) -> Limits:
    tries, footprints = (1, FOOTPRINTS[:1]) if small else (_TRIES, FOOTPRINTS)
    bandwidths = {size: bandwidth(size, threads, tries, _BYTES_A_TRY) for size in footprints}
    return Limits(bandwidths, peak_flops(target.current(), threads, tries))
