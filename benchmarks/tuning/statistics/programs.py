"""The programs in vecdsl and in NumPy. A function `*_in` serves several libraries."""

from collections.abc import Callable
from functools import partial
from math import inf, prod
from typing import Any

import numpy as np

import vecdsl as vd
from benchmarks.workload import Array, Shape, Work, Workload, normal, uniform
from vecdsl import Tensor

SEGMENTS = 5003
BINS = 61, 47


def correlation_in(library: Any, a: Any, b: Any) -> Any:
    """Pearson's, of each row of `a` with the same row of `b`."""
    a, b = a - a.mean(1, keepdims=True), b - b.mean(1, keepdims=True)
    return (a * b).sum(1) / library.sqrt((a * a).sum(1) * (b * b).sum(1))


def _correlation(a: Array, b: Array) -> Array:
    a, b = a - a.mean(1, keepdims=True), b - b.mean(1, keepdims=True)
    return np.vecdot(a, b) / np.sqrt(np.vecdot(a, a) * np.vecdot(b, b))


def summary_in(library: Any, table: Any, is_known: Any) -> tuple[Any, ...]:
    """The mean, the least and the most of each column's known entries."""
    filled = partial(library.where, is_known, table)
    mean = filled(0).sum(0) / is_known.astype(table.dtype).sum(0)
    return mean, filled(inf).min(0), filled(-inf).max(0)


def _draw_table(rng: np.random.Generator, table: Shape, is_known: Shape) -> tuple[Array, ...]:
    return *uniform(rng, table), rng.random(is_known) < 0.9


def log_sum_exp_in(library: Any, x: Any) -> Any:
    """Along the middle axis."""
    most = x.max(1)
    return library.log(library.exp(x - most[:, None]).sum(1)) + most


def gram(x: Any) -> Any:
    return x.T @ x


@vd.kernel
def similarities(a: Tensor, b: Tensor) -> Tensor:
    """`einsum("ink,jnk->nij")`: small products, with the batch in the middle."""

    @vd.func((a.shape[1], a.shape[0], b.shape[0]))
    def s(n: Tensor, i: Tensor, j: Tensor) -> Tensor:
        return vd.sum(a.shape[2], lambda k: a[i, n, k] * b[j, n, k])

    return s


def mahalanobis(points: Any, centre: Any, whitening: Any) -> Any:
    """Squared distances, given a factor of the inverse covariance."""
    z = (points - centre) @ whitening
    return (z * z).sum(1)


def _mahalanobis(points: Array, centre: Array, whitening: Array) -> Array:
    z = (points - centre) @ whitening
    return np.vecdot(z, z)


@vd.kernel
def segment_sum(rows: Tensor, ids: Tensor) -> Tensor:
    shape = SEGMENTS, rows.shape[1]
    return vd.scatter(shape, rows.shape, lambda k, j: ((ids[k], j), rows[k, j]), name="sums")


def _segment_sum(rows: Array, ids: Array) -> Array:
    sums = np.zeros((SEGMENTS, rows.shape[1]), rows.dtype)
    np.add.at(sums, ids, rows)
    return sums


@vd.kernel
def deposit(points: Tensor, weights: Tensor) -> Tensor:
    """A weighted histogram of points in the unit square."""
    place = lambda k: tuple((points[k, d] * n).astype(np.int32) for d, n in enumerate(BINS))
    return vd.scatter(BINS, weights.size, lambda k: (place(k), weights[k]), name="grid")


def bin_numbers(truncate: Callable[[Any], Any], points: Any) -> Any:
    return truncate(points[:, 0] * BINS[0]) * BINS[1] + truncate(points[:, 1] * BINS[1])


def _deposit(points: Array, weights: Array) -> Array:
    numbers = bin_numbers(lambda x: x.astype(np.intp), points)
    return np.bincount(numbers, weights, prod(BINS)).reshape(BINS)


def _draw_points(rng: np.random.Generator, points: Shape, weights: Shape) -> tuple[Array, ...]:
    """Short fractions make the products exact, so that rounding cannot change a bin."""
    return rng.integers(2**12, size=points).astype(np.float32) / 2**12, *uniform(rng, weights)


WORKLOADS = {
    "correlation": Workload(
        vd.kernel(lambda a, b: correlation_in(vd, a, b)),
        _correlation,
        shapes={"small": [(37, 43)] * 2, "cpu": [(30_011, 173)] * 2},
        cost=lambda a, _: Work(4 * 2 * prod(a), 10 * prod(a)),
        batch={0: 0, 1: 0},
    ),
    "summary": Workload(
        vd.kernel(lambda table, is_known: summary_in(vd, table, is_known)),
        partial(summary_in, np),
        shapes={"small": [(131, 43)] * 2, "cpu": [(90_001, 91)] * 2},
        cost=lambda x, _: Work(5 * prod(x), 7 * prod(x)),
        draw=_draw_table,
        tolerance=1e-3,  # NumPy adds in order along any axis but the last.
        batch={0: 0, 1: 0},
    ),
    "log-sum-exp": Workload(
        vd.kernel(lambda x: log_sum_exp_in(vd, x)),
        partial(log_sum_exp_in, np),
        shapes={"small": [(3, 37, 19)], "cpu": [(101, 1013, 67)]},
        cost=lambda x: Work(4 * prod(x), 4 * prod(x)),
    ),
    "gram": Workload(
        vd.kernel(gram),
        gram,
        shapes={"small": [(131, 37)], "cpu": [(150_001, 37)]},
        cost=lambda x: Work(4 * prod(x), 2 * prod(x) * x[1]),
        tolerance=1e-4,
    ),
    "similarities": Workload(
        similarities,
        lambda a, b: a.transpose(1, 0, 2) @ b.transpose(1, 2, 0),
        shapes={"small": [(7, 5, 19), (11, 5, 19)], "cpu": [(23, 2003, 50), (29, 2003, 50)]},
        cost=lambda a, b: Work(4 * (prod(a) + prod(b) + a[0] * b[0] * a[1]), 2 * prod(a) * b[0]),
        batch={0: 1, 1: 1},
    ),
    "mahalanobis": Workload(
        vd.kernel(mahalanobis),
        _mahalanobis,
        shapes={"small": [(131, 19), (19,), (19, 19)], "cpu": [(40_009, 75), (75,), (75, 75)]},
        cost=lambda x, *_: Work(4 * prod(x), 2 * prod(x) * x[1]),
    ),
    "segment-sum": Workload(
        segment_sum,
        _segment_sum,
        shapes={"small": [(131, 27), (131,)], "cpu": [(200_003, 27), (200_003,)]},
        cost=lambda x, _: Work(4 * (x[0] + SEGMENTS) * x[1] + 8 * x[0], prod(x)),
        draw=lambda rng, x, ids: (*normal(rng, x), rng.integers(SEGMENTS, size=ids)),
        batch={0: 0, 1: 0},
    ),
    "deposit": Workload(
        deposit,
        _deposit,
        shapes={"small": [(1031, 2), (1031,)], "cpu": [(3_000_017, 2), (3_000_017,)]},
        cost=lambda _, weights: Work(4 * 3 * weights[0], 5 * weights[0]),
        draw=_draw_points,
        batch={0: 0, 1: 0},
    ),
}
