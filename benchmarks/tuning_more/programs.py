"""The programs in vecdsl and in NumPy. A function `*_in` serves several libraries."""

from collections.abc import Callable
from functools import partial, reduce
from math import prod
from typing import Any

import numpy as np

import vecdsl as vd
from benchmarks.workload import Array, Shape, Work, Workload, uniform
from vecdsl import Tensor

EPSILON = 1e-5
GROUPS = 12
STRIDE = 2
SIDE = 5
CENTRE, SIDES = 0.25, 0.125
BINS = 61, 47


def group_norm_in(library: Any, x: Any, gain: Any, bias: Any) -> Any:
    """Then SiLU. Channels are first."""
    groups = x.reshape(x.shape[0], GROUPS, x.shape[1] // GROUPS, *x.shape[2:])
    centred = groups - groups.mean((2, 3, 4), keepdims=True)
    scale = 1 / library.sqrt((centred * centred).mean((2, 3, 4), keepdims=True) + EPSILON)
    z = (centred * scale).reshape(x.shape) * gain[:, None, None] + bias[:, None, None]
    return z / (1 + library.exp(-z))


def rms_norm_in(rsqrt: Callable[[Any], Any], x: Any, gain: Any) -> Any:
    return x * rsqrt((x * x).mean(-1, keepdims=True) + EPSILON) * gain


def _rms_norm_vjp(x: Array, gain: Array, dy: Array) -> tuple[Array, Array]:
    scale = 1 / np.sqrt(np.vecdot(x, x) / len(gain) + EPSILON)[:, None]
    z, dz = x * scale, dy * gain
    return scale * (dz - z * (np.vecdot(dz, z) / len(gain))[:, None]), np.einsum("ij,ij->j", dy, z)


def strided(x: Shape, w: Shape) -> Shape:
    return x[0], (x[1] - w[0]) // STRIDE + 1, (x[2] - w[1]) // STRIDE + 1, w[3]


@vd.kernel
def stem(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
    """A network's first convolution: three channels, a wide window and a stride. Then ReLU."""

    @vd.func(strided(x.shape, w.shape))
    def y(b: Tensor, i: Tensor, j: Tensor, f: Tensor) -> Tensor:
        term = lambda u, v, c: x[b, STRIDE * i + u, STRIDE * j + v, c] * w[u, v, c, f]
        return vd.maximum(vd.sum(w.shape[:3], term) + bias[f], 0)

    return y


def _stem(x: Array, w: Array, bias: Array) -> Array:
    windows = np.lib.stride_tricks.sliding_window_view(x, w.shape[:2], (1, 2))
    y = np.tensordot(windows[:, ::STRIDE, ::STRIDE].transpose(0, 1, 2, 4, 5, 3), w, 3)
    y += bias
    return np.maximum(y, 0, out=y)


def opening_in(library: Any, image: Any) -> Any:
    """An erosion and then a dilation by a square, each along one axis at a time."""
    for pick in library.minimum, library.maximum:
        height, width = (extent - SIDE + 1 for extent in image.shape)
        image = reduce(pick, [image[k : height + k] for k in range(SIDE)])
        image = reduce(pick, [image[:, k : width + k] for k in range(SIDE)])
    return image


def jacobi(u: Any) -> Any:
    """Two sweeps of a seven-point stencil, each of which loses the outer shell."""
    for _ in range(2):
        m = slice(1, -1)
        around = u[:-2, m, m] + u[2:, m, m] + u[m, :-2, m] + u[m, 2:, m]
        u = CENTRE * u[m, m, m] + SIDES * (around + u[m, m, :-2] + u[m, m, 2:])
    return u


@vd.kernel
def similarities(a: Tensor, b: Tensor) -> Tensor:
    """`einsum("ink,jnk->nij")`: small products, with the batch in the middle."""

    @vd.func((a.shape[1], a.shape[0], b.shape[0]))
    def s(n: Tensor, i: Tensor, j: Tensor) -> Tensor:
        return vd.sum(a.shape[2], lambda k: a[i, n, k] * b[j, n, k])

    return s


def log_sum_exp_in(library: Any, x: Any) -> Any:
    """Along the middle axis."""
    most = x.max(1)
    return library.log(library.exp(x - most[:, None]).sum(1)) + most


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


@vd.kernel
def tridiagonal(lower: Tensor, diagonal: Tensor, upper: Tensor, right: Tensor) -> Tensor:
    """A system in each column, by Thomas's algorithm."""

    @vd.recurrence(right.shape, (right.dtype, right.dtype), over="i")
    def swept(swept: tuple[Tensor, Tensor], i: Tensor, j: Tensor) -> tuple[Tensor, Tensor]:
        c, d = (vd.where(i == 0, 0, each[i - 1, j]) for each in swept)
        pivot = diagonal[i, j] - lower[i, j] * c
        return upper[i, j] / pivot, (right[i, j] - lower[i, j] * d) / pivot

    @vd.recurrence(right.shape, right.dtype, over="i", reverse=True)
    def x(x: Tensor, i: Tensor, j: Tensor) -> Tensor:
        c, d = (each[i, j] for each in swept)
        return vd.where(i == right.shape[0] - 1, d, d - c * x[i + 1, j])

    return x


def eliminated(before: tuple[Any, Any], row: Any) -> tuple[Any, Any]:
    (c, d), (lower, diagonal, upper, right) = before, row
    pivot = diagonal - lower * c
    return upper / pivot, (right - lower * d) / pivot


def tridiagonal_in(library: Any, step: Callable[..., Any], *bands: Any) -> Any:
    rows = [(library.zeros_like(bands[0][0]), library.zeros_like(bands[0][0]))]
    for row in zip(*bands, strict=True):
        rows.append(step(rows[-1], row))
    x = [rows[0][0]]
    for c, d in rows[:0:-1]:
        x.append(d - c * x[-1])
    return library.stack(x[:0:-1])


def _draw_bands(rng: np.random.Generator, *shapes: Shape) -> tuple[Array, ...]:
    lower, diagonal, upper, right = (rng.uniform(-1, 1, shape) for shape in shapes)
    return lower, diagonal + 4, upper, right


WORKLOADS = {
    "group-norm": Workload(
        vd.kernel(lambda x, gain, bias: group_norm_in(vd, x, gain, bias)),
        partial(group_norm_in, np),
        shapes={"small": [(2, 24, 5, 7), (24,), (24,)], "cpu": [(25, 84, 45, 45), (84,), (84,)]},
        cost=lambda x, *_: Work(4 * 2 * prod(x), 10 * prod(x)),
    ),
    "rms-norm-vjp": Workload(
        vd.vjp(vd.kernel(lambda x, gain: rms_norm_in(vd.rsqrt, x, gain))),
        _rms_norm_vjp,
        shapes={"small": [(131, 47), (47,), (131, 47)], "cpu": [(70_001, 47), (47,), (70_001, 47)]},
        cost=lambda x, *_: Work(4 * 3 * prod(x), 11 * prod(x)),
        tolerance=1e-4,
        batch={0: 0, 2: 0},
    ),
    "stem": Workload(
        stem,
        _stem,
        shapes={
            "small": [(2, 15, 21, 3), (7, 7, 3, 24), (24,)],
            "cpu": [(6, 229, 229, 3), (7, 7, 3, 24), (24,)],
        },
        cost=lambda x, w, _: Work(
            4 * (prod(x) + prod(strided(x, w))), 2 * prod(strided(x, w)) * prod(w[:3])
        ),
    ),
    "opening": Workload(
        vd.kernel(lambda image: opening_in(vd, image)),
        partial(opening_in, np),
        shapes={"small": [(71, 133)], "cpu": [(4001, 6007)]},
        cost=lambda x: Work(2 * prod(x), SIDE * prod(x)),
        draw=lambda rng, x: (rng.integers(256, size=x, dtype=np.uint8),),
        dtype=np.uint8,
    ),
    "jacobi": Workload(
        vd.kernel(jacobi),
        jacobi,
        shapes={"small": [(9, 13, 37)], "cpu": [(203, 171, 83)]},
        cost=lambda u: Work(8 * 2 * prod(u), 16 * prod(u)),
        draw=lambda rng, u: (rng.random(u),),
        dtype=np.float64,
        tolerance=1e-12,
    ),
    "similarities": Workload(
        similarities,
        lambda a, b: a.transpose(1, 0, 2) @ b.transpose(1, 2, 0),
        shapes={"small": [(7, 5, 19), (11, 5, 19)], "cpu": [(23, 2003, 50), (29, 2003, 50)]},
        cost=lambda a, b: Work(4 * (prod(a) + prod(b) + a[0] * b[0] * a[1]), 2 * prod(a) * b[0]),
        batch={0: 1, 1: 1},
    ),
    "log-sum-exp": Workload(
        vd.kernel(lambda x: log_sum_exp_in(vd, x)),
        partial(log_sum_exp_in, np),
        shapes={"small": [(3, 37, 19)], "cpu": [(101, 1013, 67)]},
        cost=lambda x: Work(4 * prod(x), 4 * prod(x)),
    ),
    "deposit": Workload(
        deposit,
        _deposit,
        shapes={"small": [(1031, 2), (1031,)], "cpu": [(3_000_017, 2), (3_000_017,)]},
        cost=lambda _, weights: Work(4 * 3 * weights[0], 5 * weights[0]),
        draw=_draw_points,
        batch={0: 0, 1: 0},
    ),
    "tridiagonal": Workload(
        tridiagonal,
        partial(tridiagonal_in, np, eliminated),
        shapes={"small": [(19, 37)] * 4, "cpu": [(129, 7001)] * 4},
        cost=lambda x, *_: Work(8 * 5 * prod(x), 8 * prod(x)),
        draw=_draw_bands,
        dtype=np.float64,
        tolerance=1e-12,
        batch=dict.fromkeys(range(4), 1),
    ),
}
