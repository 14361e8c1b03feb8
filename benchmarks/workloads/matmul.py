"""A matrix product. By hand: packed panels of `b` in parallel, and a tile of `c` in registers."""

import numpy as np

import vecdsl as vd
from benchmarks import halide_peer
from benchmarks.workload import Array, Function, Shape, Work, Workload, float32_lanes, uniform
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


def with_halide(left: Array, right: Array) -> Function:
    import halide as hl

    a, b = halide_peer.parameter("a", left), halide_peer.parameter("b", right)
    i, j, io, jo, ii, ji = map(hl.Var, ("i", "j", "io", "jo", "ii", "ji"))
    k = hl.RDom([(0, left.shape[1])])
    packed, total, c = map(hl.Func, ("packed", "total", "c"))
    packed[j, i] = b[j, i]
    total[j, i] = hl.f32(0)
    total[j, i] += a[k.x, i] * packed[j, k.x]
    c[j, i] = total[j, i]

    c.tile(j, i, jo, io, ji, ii, columns(), ROWS).reorder(ji, ii, io, jo)
    c.unroll(ii).vectorize(ji).parallel(jo)
    total.compute_at(c, io).unroll(i).vectorize(j)
    total.update().reorder(j, i, k.x).unroll(i).vectorize(j)
    packed.compute_at(c, jo).vectorize(j)
    return halide_peer.compiled(c, (left.shape[0], right.shape[1]), [a, b])


def _cost(a: Shape, b: Shape) -> Work:
    (n, m), (_, p) = a, b
    return Work(4 * (n * m + m * p + n * p), 2 * n * m * p)


WORKLOAD = Workload(
    matmul,
    np.matmul,
    shapes={"small": [(37, 53), (53, 131)], "cpu": [(1024, 1024)] * 2, "gpu": [(4096, 4096)] * 2},
    cost=_cost,
    draw=uniform,
    hand={"hand": lambda *_: matmul.with_schedule(schedule())},
    libraries={"halide": with_halide},
)
