"""Attention for a batch of heads: `softmax(q @ k^T / 8) @ v`."""

from math import prod

import vecdsl as vd
from benchmarks.workload import Array, Shape, Work, Workload
from benchmarks.workloads import softmax

SCALE = 1 / 8


def formula(q: Array, k: Array, v: Array) -> Array:
    return softmax.formula(q @ k.transpose(0, 2, 1) * SCALE) @ v


@vd.kernel
def attention(q: vd.Tensor, k: vd.Tensor, v: vd.Tensor) -> vd.Tensor:
    return softmax.softmax(q @ k.transpose(0, 2, 1) * SCALE) @ v


def _cost(q: Shape, k: Shape, v: Shape) -> Work:
    scores = q[0] * q[1] * k[1]
    return Work(4 * (2 * prod(q) + prod(k) + prod(v)), scores * (4 * q[2] + 6))


WORKLOAD = Workload(
    attention,
    formula,
    shapes={"small": [(3, 37, 11)] * 3, "cpu": [(16, 512, 64)] * 3, "gpu": [(512, 512, 64)] * 3},
    cost=_cost,
    batch={0: 0, 1: 0, 2: 0},
)
