"""A 3x3 convolution with bias and ReLU. Channels are last, and there is no padding."""

from math import prod

import numpy as np

import vecdsl as vd
from benchmarks.workload import Array, Shape, Work, Workload


def formula(x: Array, w: Array, bias: Array) -> Array:
    rows, columns = x.shape[1] - w.shape[0] + 1, x.shape[2] - w.shape[1] + 1
    taps = np.ndindex(w.shape[:2])
    total = sum(np.tensordot(x[:, u : u + rows, v : v + columns], w[u, v], 1) for u, v in taps)
    return np.maximum(total + bias, 0)


@vd.kernel
def convolution(x: vd.Tensor, w: vd.Tensor, bias: vd.Tensor) -> vd.Tensor:
    (n, height, width, channels), (rows, columns, _, filters) = x.shape, w.shape
    vd.require(w.shape[2] == channels, "w's third axis must match x's channels")

    @vd.func((n, height - rows + 1, width - columns + 1, filters))
    def y(b: vd.Tensor, i: vd.Tensor, j: vd.Tensor, f: vd.Tensor) -> vd.Tensor:
        term = lambda u, v, c: x[b, i + u, j + v, c] * w[u, v, c, f]
        return vd.maximum(vd.sum((rows, columns, channels), term) + bias[f], 0)

    return y


def _cost(x: Shape, w: Shape, bias: Shape) -> Work:
    results = x[0] * (x[1] - w[0] + 1) * (x[2] - w[1] + 1) * w[3]
    return Work(4 * (prod(x) + prod(w) + bias[0] + results), results * (2 * prod(w[:3]) + 2))


WORKLOAD = Workload(
    convolution,
    formula,
    shapes={
        "small": [(2, 9, 13, 5), (3, 3, 5, 19), (19,)],
        "cpu": [(8, 58, 58, 64), (3, 3, 64, 64), (64,)],
        "gpu": [(128, 58, 58, 64), (3, 3, 64, 64), (64,)],
    },
    cost=_cost,
)
