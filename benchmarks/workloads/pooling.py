"""The maximum of 3x3 windows at a stride of 2. Channels are last, and there is no padding."""

from functools import reduce
from itertools import product
from math import prod

import numpy as np

import vecdsl as vd
from benchmarks.workload import Array, Shape, Work, Workload

WINDOW, STRIDE = 3, 2


def taps(x: Array) -> list[Array]:
    """For each place in a window, that element of every window."""
    rows, columns = x.shape[1] - WINDOW + 1, x.shape[2] - WINDOW + 1
    places = product(range(WINDOW), repeat=2)
    return [x[:, u : u + rows : STRIDE, v : v + columns : STRIDE] for u, v in places]


def formula(x: Array) -> Array:
    return reduce(np.maximum, taps(x))


@vd.kernel
def max_pool(x: vd.Tensor) -> vd.Tensor:
    @vd.func(_pooled(x.shape))
    def y(b: vd.Tensor, i: vd.Tensor, j: vd.Tensor, c: vd.Tensor) -> vd.Tensor:
        return vd.max((WINDOW, WINDOW), lambda u, v: x[b, STRIDE * i + u, STRIDE * j + v, c])

    return y


def _pooled(shape: Shape) -> Shape:
    n, height, width, channels = shape
    return n, (height - WINDOW) // STRIDE + 1, (width - WINDOW) // STRIDE + 1, channels


WORKLOAD = Workload(
    max_pool,
    formula,
    shapes={"small": [(2, 11, 14, 19)], "cpu": [(8, 113, 113, 64)], "gpu": [(128, 113, 113, 64)]},
    cost=lambda x: Work(4 * (prod(x) + prod(_pooled(x))), (WINDOW**2 - 1) * prod(_pooled(x))),
)
