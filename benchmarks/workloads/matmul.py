"""A matrix product. By hand: packed panels of `b` in parallel, and a tile of `c` in registers."""

import numpy as np

import vecdsl as vd
from benchmarks.workload import Shape, Work, Workload, float32_lanes, uniform
from vecdsl import target

ROWS = 6


def columns() -> int:
    """The tile's width, at which its accumulators take three quarters of the registers."""
    return float32_lanes() * (target.current().vector_registers // 8)


@vd.kernel
def matmul(a: vd.Tensor, b: vd.Tensor) -> vd.Tensor:
    n, m = a.shape
    vd.require(b.shape[0] == m, "a's columns must match b's rows")

    @vd.func((n, b.shape[1]))
    def c(i: vd.Tensor, j: vd.Tensor) -> vd.Tensor:
        return vd.sum(m, lambda k: a[i, k] * b[k, j])

    return c


def schedule() -> vd.Schedule:
    s = vd.Schedule()
    s["c"].tile(i=ROWS, j=columns()).reorder("jo", "io", "k", "ii", "ji")
    s["c"].unroll("ii").vectorize("ji").parallel("jo").cache_read("b", at="jo")
    s["b_cache"].vectorize("i1")
    return s


def _cost(a: Shape, b: Shape) -> Work:
    (n, m), (_, p) = a, b
    return Work(4 * (n * m + m * p + n * p), 2 * n * m * p)


WORKLOAD = Workload(
    matmul,
    np.matmul,
    shapes={"small": [(37, 53), (53, 131)], "cpu": [(1024, 1024)] * 2, "gpu": [(4096, 4096)] * 2},
    cost=_cost,
    draw=uniform,
    hand={"packed": schedule},
)
