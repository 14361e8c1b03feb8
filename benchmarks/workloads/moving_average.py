"""An exponential moving average down axis 0, which starts from the first row."""

from math import prod

import vecdsl as vd
from benchmarks.workload import Array, Work, Workload

DECAY = 0.9
# The steps that a peer's compiler may fuse.
UNROLLED = 16


def formula(x: Array) -> Array:
    y = x.copy()
    for t in range(1, len(x)):
        y[t] = DECAY * y[t - 1] + (1 - DECAY) * x[t]
    return y


@vd.kernel
def moving_average(x: vd.Tensor) -> vd.Tensor:
    @vd.recurrence(x.shape, x.dtype, over="t")
    def y(y: vd.Tensor, t: vd.Tensor, j: vd.Tensor) -> vd.Tensor:
        return vd.where(t == 0, x[t, j], DECAY * y[t - 1, j] + (1 - DECAY) * x[t, j])

    return y


WORKLOAD = Workload(
    moving_average,
    formula,
    shapes={"small": [(37, 131)], "cpu": [(2048, 2048)], "gpu": [(2048, 32768)]},
    cost=lambda x: Work(4 * 2 * prod(x), 3 * prod(x)),
)
