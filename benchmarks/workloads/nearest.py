"""For each point, the nearest of some centres."""

import numpy as np

import vecdsl as vd
from benchmarks.workload import Array, Shape, Work, Workload


def formula(points: Array, centres: Array) -> Array:
    return ((centres * centres).sum(1) - 2 * points @ centres.T).argmin(1)


@vd.kernel
def nearest(points: vd.Tensor, centres: vd.Tensor) -> vd.Tensor:
    n, width = points.shape
    vd.require(centres.shape[1] == width, "points and centres must be equally wide")

    @vd.func
    def distance(i: vd.Tensor, c: vd.Tensor) -> vd.Tensor:
        return vd.sum(width, lambda k: vd.square(points[i, k] - centres[c, k]))

    @vd.func(n)
    def label(i: vd.Tensor) -> vd.Tensor:
        return vd.argmin(centres.shape[0], lambda c: distance[i, c])

    return label


def _draw(rng: np.random.Generator, *shapes: Shape) -> tuple[Array, ...]:
    """Small integers make every distance exact, so that rounding cannot change a winner."""
    return tuple(rng.integers(256, size=shape).astype(np.float32) for shape in shapes)


def _cost(points: Shape, centres: Shape) -> Work:
    (n, width), (count, _) = points, centres
    return Work(4 * (n + count) * width + 8 * n, n * count * (2 * width + 1))


WORKLOAD = Workload(
    nearest,
    formula,
    shapes={
        "small": [(131, 5), (37, 5)],
        "cpu": [(65536, 16), (256, 16)],
        "gpu": [(2**21, 16), (256, 16)],
    },
    cost=_cost,
    draw=_draw,
)
