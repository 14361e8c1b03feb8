"""The programs in vecdsl and in NumPy. A function `*_in` serves several libraries."""

from collections.abc import Callable
from functools import partial, reduce
from math import pi, prod, sqrt
from typing import Any

import numpy as np

import vecdsl as vd
from benchmarks.workload import Array, Shape, Work, Workload, normal, uniform
from vecdsl import Tensor

INTEREST, VOLATILITY = 0.03125, 0.25
DRIFT = INTEREST + VOLATILITY**2 / 2
# The usual five-term fit to the normal distribution's tail, with the highest power first.
SPREAD, _TERMS = 0.2316419, (1.330274429, -1.821255978, 1.781477937, -0.356563782, 0.31938153)
TERMS = tuple(each / sqrt(2 * pi) for each in _TERMS)
SIDE, FLATNESS = 5, 2**-6
POOL = 2


def black_scholes_in(
    library: Any, price: Any, strike: Any, years: Any, number: Callable[[float], Any] = float
) -> tuple[Any, Any]:
    """The values of European calls and puts. `number` makes a constant."""

    def below(d: Any) -> Any:
        k = 1 / (1 + number(SPREAD) * library.abs(d))
        fit = reduce(lambda total, term: total * k + term, map(number, TERMS))
        tail = library.exp(-0.5 * d * d) * k * fit
        return library.where(d > 0, 1 - tail, tail)

    deviation, owed = VOLATILITY * library.sqrt(years), strike * library.exp(-INTEREST * years)
    d = (library.log(price / strike) + DRIFT * years) / deviation
    call = price * below(d) - owed * below(d - deviation)
    return call, call - price + owed


def _draw_options(rng: np.random.Generator, *shapes: Shape) -> tuple[Array, ...]:
    price, strike, years = uniform(rng, *shapes)
    return 50 + 100 * price, 50 + 100 * strike, 0.25 + 4 * years


def sinkhorn(x: Any) -> Any:
    """One step of balancing: the rows are scaled to sum to 1, and then the columns."""
    rows = x / x.sum(1, keepdims=True)
    return rows / rows.sum(0)


def _sinkhorn(x: Array) -> Array:
    rows = x / np.einsum("ij->i", x)[:, None]
    rows /= rows.sum(0)
    return rows


@vd.kernel
def weighted_pool(scores: Tensor, values: Tensor) -> Tensor:
    """Each sequence's mean value, weighted by the softmax of its scores."""
    e = vd.exp(scores - scores.max(1, keepdims=True))
    return ((e / e.sum(1, keepdims=True))[:, :, None] * values).sum(1)


def _weighted_pool_vjp(scores: Array, values: Array, d_mean: Array) -> tuple[Array, Array]:
    shares = np.exp(scores - scores.max(1, keepdims=True))
    shares /= shares.sum(1, keepdims=True)
    d_shares = (values @ d_mean[:, :, None])[:, :, 0]
    d_scores = shares * (d_shares - np.vecdot(shares, d_shares)[:, None])
    return d_scores, np.einsum("bt,bc->btc", shares, d_mean)


def _box(image: Any) -> Any:
    height, width = (extent - SIDE + 1 for extent in image.shape)
    columns = sum((image[k : height + k] for k in range(1, SIDE)), image[:height])
    total = sum((columns[:, k : width + k] for k in range(1, SIDE)), columns[:, :width])
    return total * (1 / SIDE**2)


def guided(image: Any) -> Any:
    """The guided filter, with the image as its own guide: it smooths, but keeps edges."""
    mean, lost = _box(image), SIDE - 1
    variance = _box(image * image) - mean * mean
    slope = variance / (variance + FLATNESS)
    return _box(slope) * image[lost:-lost, lost:-lost] + _box(mean - slope * mean)


@vd.kernel
def sparse_product(rows: Tensor, columns: Tensor, entries: Tensor, x: Tensor) -> Tensor:
    """A square matrix, given as its entries in no order, times a vector."""
    term = lambda k: (rows[k], entries[k] * x[columns[k]])
    return vd.scatter(x.size, entries.size, term, name="y")


def _sparse_product(rows: Array, columns: Array, entries: Array, x: Array) -> Array:
    return np.bincount(rows, entries * x.take(columns), len(x))


def _draw_entries(rng: np.random.Generator, *shapes: Shape) -> tuple[Array, ...]:
    places = (rng.integers(shapes[3][0], size=shape, dtype=np.int32) for shape in shapes[:2])
    return *places, *normal(rng, *shapes[2:])


@vd.kernel
def summed_area(images: Tensor) -> Tensor:
    """Each pixel becomes the sum of the rectangle from the image's first pixel to it."""

    @vd.recurrence(images.shape, images.dtype, over="j")
    def across(across: Tensor, b: Tensor, i: Tensor, j: Tensor) -> Tensor:
        return images[b, i, j] + vd.where(j == 0, 0, across[b, i, j - 1])

    @vd.recurrence(images.shape, images.dtype, over="i")
    def table(table: Tensor, b: Tensor, i: Tensor, j: Tensor) -> Tensor:
        return across[b, i, j] + vd.where(i == 0, 0, table[b, i - 1, j])

    return table


def _summed_area(images: Array) -> Array:
    """`cumsum` is slow along any axis but the last."""
    table = images.cumsum(2)
    for i in range(1, table.shape[1]):
        table[:, i] += table[:, i - 1]
    return table


def projection_in(library: Any, x: Any, w: Any, bias: Any) -> Any:
    """A wide dense layer on a few rows, then ReLU. Each output's weights are a row of `w`."""
    return library.maximum(x @ w.T + bias, 0)


def convolved(x: Shape, w: Shape) -> Shape:
    return x[0], w[0], x[2] - w[2] + 1, x[3] - w[3] + 1


def pooled(x: Shape, w: Shape) -> Shape:
    n, filters, height, width = convolved(x, w)
    return n, filters, height // POOL, width // POOL


@vd.kernel
def lenet(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
    """A small network's layer: a convolution, ReLU and a max pool. Channels are first."""

    @vd.func(convolved(x.shape, w.shape))
    def features(b: Tensor, f: Tensor, i: Tensor, j: Tensor) -> Tensor:
        total = vd.sum(w.shape[1:], lambda c, u, v: x[b, c, i + u, j + v] * w[f, c, u, v])
        return vd.maximum(total + bias[f], 0)

    @vd.func(pooled(x.shape, w.shape))
    def y(b: Tensor, f: Tensor, i: Tensor, j: Tensor) -> Tensor:
        return vd.max((POOL, POOL), lambda u, v: features[b, f, POOL * i + u, POOL * j + v])

    return y


def pool_by_slices(maximum: Callable[[Any, Any], Any], features: Any) -> Any:
    height, width = (extent - POOL + 1 for extent in features.shape[2:])
    tap = lambda u, v: features[:, :, u : height + u : POOL, v : width + v : POOL]
    return reduce(maximum, [tap(u, v) for u in range(POOL) for v in range(POOL)])


def _lenet(x: Array, w: Array, bias: Array) -> Array:
    """An image at a time, so that its windows stay in the cache."""
    windows = np.lib.stride_tricks.sliding_window_view(x, w.shape[2:], (2, 3))
    totals = np.stack([np.tensordot(w, each.transpose(0, 3, 4, 1, 2), 3) for each in windows])
    return np.maximum(pool_by_slices(np.maximum, totals) + bias[:, None, None], 0)


@vd.kernel
def cholesky(a: Tensor) -> Tensor:
    """The lower factor of each matrix, row by row."""

    @vd.recurrence(a.shape, a.dtype, over=("i", "j"))
    def low(low: Tensor, b: Tensor, i: Tensor, j: Tensor) -> Tensor:
        rest = a[b, i, j] - vd.sum(j, lambda k: low[b, i, k] * low[b, j, k])
        return vd.where(j > i, 0, vd.where(j == i, vd.sqrt(rest), rest / low[b, j, j]))

    return low


def _draw_definite(rng: np.random.Generator, shape: Shape) -> tuple[Array]:
    a = rng.uniform(-0.5, 0.5, shape)
    return (a + a.mT + (shape[1] + 1) * np.eye(shape[1]),)


WORKLOADS = {
    "black-scholes": Workload(
        vd.kernel(lambda price, strike, years: black_scholes_in(vd, price, strike, years)),
        partial(black_scholes_in, np),
        shapes={"small": [(1031,)] * 3, "cpu": [(1_500_007,)] * 3},
        cost=lambda x, *_: Work(4 * 5 * prod(x), 54 * prod(x)),
        draw=_draw_options,
        batch=dict.fromkeys(range(3), 0),
    ),
    "sinkhorn": Workload(
        vd.kernel(sinkhorn),
        _sinkhorn,
        shapes={"small": [(131, 43)], "cpu": [(50_021, 83)]},
        cost=lambda x: Work(4 * 2 * prod(x), 4 * prod(x)),
        draw=uniform,
        tolerance=1e-4,  # NumPy adds in order along any axis but the last.
    ),
    "weighted-pool-vjp": Workload(
        vd.vjp(weighted_pool),
        _weighted_pool_vjp,
        shapes={
            "small": [(13, 19), (13, 19, 37), (13, 37)],
            "cpu": [(1801, 53), (1801, 53, 61), (1801, 61)],
        },
        cost=lambda _, values, __: Work(4 * 2 * prod(values), 3 * prod(values)),
        batch=dict.fromkeys(range(3), 0),
    ),
    "guided": Workload(
        vd.kernel(guided),
        guided,
        shapes={"small": [(83, 133)], "cpu": [(1203, 1805)]},
        cost=lambda x: Work(4 * 2 * prod(x), 45 * prod(x)),
        draw=uniform,
    ),
    "sparse-product": Workload(
        sparse_product,
        _sparse_product,
        shapes={"small": [*[(1031,)] * 3, (37,)], "cpu": [*[(2_500_009,)] * 3, (20_011,)]},
        cost=lambda k, _, __, x: Work(4 * (3 * k[0] + 2 * x[0]), 2 * k[0]),
        draw=_draw_entries,
        batch=dict.fromkeys(range(3), 0),
    ),
    "summed-area": Workload(
        summed_area,
        _summed_area,
        shapes={"small": [(3, 19, 37)], "cpu": [(13, 487, 653)]},
        cost=lambda x: Work(4 * 2 * prod(x), 2 * prod(x)),
        draw=uniform,
    ),
    "projection": Workload(
        vd.kernel(lambda x, w, bias: projection_in(vd, x, w, bias)),
        partial(projection_in, np),
        shapes={"small": [(5, 67), (37, 67), (37,)], "cpu": [(19, 1531), (5003, 1531), (5003,)]},
        cost=lambda x, w, _: Work(4 * (prod(x) + prod(w) + x[0] * w[0]), 2 * x[0] * prod(w)),
    ),
    "lenet": Workload(
        lenet,
        _lenet,
        shapes={
            "small": [(2, 3, 15, 39), (10, 3, 5, 5), (10,)],
            "cpu": [(37, 6, 63, 63), (10, 6, 5, 5), (10,)],
        },
        cost=lambda x, w, _: Work(
            4 * (prod(x) + prod(pooled(x, w))), 2 * POOL**2 * prod(pooled(x, w)) * prod(w[1:])
        ),
    ),
    "cholesky": Workload(
        cholesky,
        np.linalg.cholesky,
        shapes={"small": [(37, 7, 7)], "cpu": [(4001, 19, 19)]},
        cost=lambda a: Work(8 * 3 * prod(a) // 2, prod(a) * a[1] // 3),
        draw=_draw_definite,
        dtype=np.float64,
        tolerance=1e-12,
    ),
}
