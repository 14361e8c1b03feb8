"""Softmax over rows."""

from math import prod

import numpy as np

import vecdsl as vd
from benchmarks.workload import Array, Work, Workload


def formula(x: Array) -> Array:
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


@vd.kernel
def softmax(x: vd.Tensor) -> vd.Tensor:
    e = vd.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


WORKLOAD = Workload(
    softmax,
    formula,
    shapes={"small": [(13, 131)], "cpu": [(4096, 1024)], "gpu": [(65536, 1024)]},
    cost=lambda x: Work(4 * 2 * prod(x), 5 * prod(x)),
)
