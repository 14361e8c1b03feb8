"""A 256-bin histogram of bytes."""

import numpy as np

import vecdsl as vd
from benchmarks.workload import Work, Workload

BINS = 256


@vd.kernel
def histogram(x: vd.Tensor) -> vd.Tensor:
    return vd.scatter(BINS, x.size, lambda k: (x[k], 1), name="counts")


WORKLOAD = Workload(
    histogram,
    formula=lambda x: np.bincount(x, minlength=BINS),
    shapes={"small": [(5003,)], "cpu": [(2**24,)], "gpu": [(2**28,)]},
    cost=lambda x: Work(x[0] + 8 * BINS, x[0]),
    draw=lambda rng, x: (rng.integers(BINS, size=x, dtype=np.uint8),),
    dtype=np.uint8,
)
