"""Forward substitution in float64: one large lower triangle, and a batch of small ones."""

from math import prod

import numpy as np

import vecdsl as vd
from benchmarks.workload import Array, Shape, Work, Workload


@vd.kernel
def solve(a: vd.Tensor, b: vd.Tensor) -> vd.Tensor:
    @vd.recurrence(b.shape, b.dtype, over="i")
    def x(x: vd.Tensor, i: vd.Tensor, j: vd.Tensor) -> vd.Tensor:
        return (b[i, j] - vd.sum(i, lambda k: a[i, k] * x[k, j])) / a[i, i]

    return x


@vd.kernel
def batched_solve(a: vd.Tensor, b: vd.Tensor) -> vd.Tensor:
    @vd.recurrence(b.shape, b.dtype, over="i")
    def x(x: vd.Tensor, n: vd.Tensor, i: vd.Tensor, j: vd.Tensor) -> vd.Tensor:
        return (b[n, i, j] - vd.sum(i, lambda k: a[n, i, k] * x[n, k, j])) / a[n, i, i]

    return x


def _draw(rng: np.random.Generator, a: Shape, b: Shape) -> tuple[Array, Array]:
    """A random triangle is ill-conditioned unless its diagonal dominates."""
    n = a[-1]
    return np.tril(rng.uniform(-1, 1, a)) / n + np.eye(n), rng.standard_normal(b)


def _cost(a: Shape, b: Shape) -> Work:
    n = a[-1]
    return Work(8 * (prod(a[:-1]) * (n + 1) // 2 + 2 * prod(b)), n * prod(b))


SINGLE = Workload(
    solve,
    np.linalg.solve,
    shapes={
        "small": [(19, 19), (19, 37)],
        "cpu": [(1024, 1024), (1024, 512)],
        "gpu": [(2048, 2048), (2048, 8192)],
    },
    cost=_cost,
    draw=_draw,
    dtype=np.float64,
    tolerance=1e-12,
    batch={1: 1},
)

BATCHED = Workload(
    batched_solve,
    np.linalg.solve,
    shapes={
        "small": [(37, 7, 7), (37, 7, 5)],
        "cpu": [(4096, 16, 16)] * 2,
        "gpu": [(131072, 16, 16)] * 2,
    },
    cost=_cost,
    draw=_draw,
    dtype=np.float64,
    tolerance=1e-12,
    batch={0: 0, 1: 0},
)
