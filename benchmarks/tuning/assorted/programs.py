"""The programs in vecdsl and in NumPy. A function `*_in` serves several libraries."""

from collections.abc import Callable
from functools import partial, reduce
from math import pi, prod
from operator import add
from typing import Any

import numpy as np

import vecdsl as vd
from benchmarks.workload import Array, Shape, Work, Workload, uniform
from vecdsl import Tensor

RADIAN, DIAMETER = pi / 180, 12_742
TAPS = 4
SPREAD_U, SPREAD_V, FEED, DECAY = 0.1875, 0.09375, 0.03125, 0.09375
BINOMIAL = (0.0625, 0.25, 0.375, 0.25, 0.0625)
HEIGHT, WIDTH, FAR = 271, 483, 2
ITERATIONS = 6


def haversine_in(library: Any, *degrees: Any, number: Callable[[float], Any] = float) -> Any:
    """Kilometres between two places, each a latitude and a longitude. `number` makes a constant."""
    north, east, to_north, to_east = (each * number(RADIAN) for each in degrees)
    up, across = library.sin((to_north - north) * 0.5), library.sin((to_east - east) * 0.5)
    chord = up * up + library.cos(north) * library.cos(to_north) * across * across
    return DIAMETER * library.arcsin(library.sqrt(chord))


def _draw_places(rng: np.random.Generator, *shapes: Shape) -> tuple[Array, ...]:
    """No two are antipodes, where the formula is ill-conditioned."""
    return tuple(100 * each - 40 for each in uniform(rng, *shapes))


def divergence_in(library: Any, teacher: Any, student: Any) -> Any:
    """Kullback and Leibler's, between the softmaxes of two rows of logits."""

    def log_softmax(x: Any) -> Any:
        shifted = x - x.max(1, keepdims=True)
        return shifted - library.log(library.exp(shifted).sum(1, keepdims=True))

    log_p, log_q = log_softmax(teacher), log_softmax(student)
    return (library.exp(log_p) * (log_p - log_q)).sum(1)


def short_convolution(x: Any, w: Any) -> Any:
    """A few taps along time, with a filter for each channel. Channels are last."""
    steps = x.shape[1] - TAPS + 1
    return reduce(add, [x[:, k : steps + k] * w[k] for k in range(TAPS)])


@vd.kernel
def _short_convolution(x: Tensor, w: Tensor) -> Tensor:
    @vd.func((x.shape[0], x.shape[1] - w.shape[0] + 1, x.shape[2]))
    def y(b: Tensor, t: Tensor, c: Tensor) -> Tensor:
        return vd.sum(w.shape[0], lambda k: x[b, t + k, c] * w[k, c])

    return y


def _short_convolution_vjp(x: Array, w: Array, dy: Array) -> tuple[Array, Array]:
    """A sequence at a time, to stay in the cache."""
    dx, dw, steps = np.zeros_like(x), np.zeros_like(w), dy.shape[1]
    for b, k in np.ndindex(len(x), TAPS):
        dx[b, k : steps + k] += dy[b] * w[k]
        dw[k] += np.einsum("tc,tc->c", x[b, k : steps + k], dy[b])
    return dx, dw


def reacted(u: Any, v: Any, around_u: Any, around_v: Any) -> tuple[Any, Any]:
    """A step of Gray and Scott's model, given the sums of each cell's four neighbours."""
    rate = u * v * v
    du = SPREAD_U * (around_u - 4 * u) - rate + FEED * (1 - u)
    dv = SPREAD_V * (around_v - 4 * v) + rate - DECAY * v
    return u + du, v + dv


@vd.kernel
def gray_scott(u: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
    """Two chemicals react and spread on a torus."""
    tori = vd.extend(u, "wrap"), vd.extend(v, "wrap")

    @vd.func(u.shape)
    def after(i: Tensor, j: Tensor) -> tuple[Tensor, Tensor]:
        around = (t[i - 1, j] + t[i + 1, j] + t[i, j - 1] + t[i, j + 1] for t in tori)
        return reacted(u[i, j], v[i, j], *around)

    return after


def gray_scott_by_rolls(roll: Callable[..., Any], u: Any, v: Any) -> tuple[Any, Any]:
    around = lambda t: roll(t, 1, 0) + roll(t, -1, 0) + roll(t, 1, 1) + roll(t, -1, 1)
    return reacted(u, v, around(u), around(v))


def gray_scott_by_slices(wrap: Callable[[Any], Any], u: Any, v: Any) -> tuple[Any, Any]:
    """`wrap` adds a cell on each side."""
    around = lambda t: t[:-2, 1:-1] + t[2:, 1:-1] + t[1:-1, :-2] + t[1:-1, 2:]
    return reacted(u, v, around(wrap(u)), around(wrap(v)))


def halved(shape: Shape) -> Shape:
    return shape[0], *((extent - len(BINOMIAL)) // 2 + 1 for extent in shape[1:])


def binomial(tap: Callable[[int], Any]) -> Any:
    return reduce(add, [weight * tap(k) for k, weight in enumerate(BINOMIAL)])


@vd.kernel
def pyramid(planes: Tensor) -> Tensor:
    """The next level of a Gaussian pyramid: a separable blur, at every other pixel."""

    @vd.func
    def rows(c: Tensor, i: Tensor, j: Tensor) -> Tensor:
        return binomial(lambda k: planes[c, 2 * i + k, j])

    @vd.func(halved(planes.shape))
    def level(c: Tensor, i: Tensor, j: Tensor) -> Tensor:
        return binomial(lambda k: rows[c, i, 2 * j + k])

    return level


def pyramid_by_slices(planes: Any) -> Any:
    _, height, width = halved(planes.shape)
    rows = binomial(lambda k: planes[:, k : k + 2 * height - 1 : 2])
    return binomial(lambda k: rows[:, :, k : k + 2 * width - 1 : 2])


def perceptron_in(library: Any, x: Any, w: Any, b: Any, v: Any, c: Any) -> Any:
    """Two narrow dense layers, with ReLU between them, on many rows."""
    return library.maximum(x @ w + b, 0) @ v + c


@vd.kernel
def kalman(motion: Tensor, covariance: Tensor, noise: Tensor) -> Tensor:
    """The predicted covariance of each of many tracks, each with its own motion."""
    return motion @ covariance @ motion.transpose(0, 2, 1) + noise


def kalman_by_products(motion: Any, covariance: Any, noise: Any) -> Any:
    return motion @ covariance @ motion.mT + noise


@vd.kernel
def seams(energy: Tensor) -> Tensor:
    """The cost of the cheapest seam from the top of each image to each pixel."""
    last = energy.shape[2] - 1

    @vd.recurrence(energy.shape, energy.dtype, over="i")
    def cost(cost: Tensor, b: Tensor, i: Tensor, j: Tensor) -> Tensor:
        left, right = cost[b, i - 1, vd.maximum(j - 1, 0)], cost[b, i - 1, vd.minimum(j + 1, last)]
        least = vd.minimum(vd.minimum(left, right), cost[b, i - 1, j])
        return energy[b, i, j] + vd.where(i == 0, 0, least)

    return cost


def _seams(energy: Array) -> Array:
    cost = np.empty_like(energy)
    cost[:, 0] = energy[:, 0]
    for i in range(1, cost.shape[1]):
        row, pairs = cost[:, i], np.minimum(cost[:, i - 1, :-1], cost[:, i - 1, 1:])
        np.minimum(pairs[:, :-1], pairs[:, 1:], out=row[:, 1:-1])
        row[:, 0], row[:, -1] = pairs[:, 0], pairs[:, -1]
        row += energy[:, i]
    return cost


def seam_row(minimum: Callable[..., Any], join: Callable[..., Any], above: Any, row: Any) -> Any:
    wider = join([above[:, :1], above, above[:, -1:]], 1)
    return row + minimum(minimum(wider[:, :-2], wider[:, 2:]), above)


def is_in_view(rows: Any, columns: Any) -> Any:
    return (rows >= 0) & (rows < HEIGHT) & (columns >= 0) & (columns < WIDTH)


@vd.kernel
def depth_map(rows: Tensor, columns: Tensor, depths: Tensor) -> Tensor:
    """The depth of the nearest point at each pixel. Some points are out of view."""
    point = lambda k: ((rows[k], columns[k]), depths[k], is_in_view(rows[k], columns[k]))
    return vd.scatter((HEIGHT, WIDTH), depths.size, point, combine="min", fill=FAR, name="nearest")


def pixels_in(library: Any, rows: Any, columns: Any) -> Any:
    """Places in the flat image. Points out of view share one more, past its end."""
    return library.where(is_in_view(rows, columns), rows * WIDTH + columns, HEIGHT * WIDTH)


def _depth_map(rows: Array, columns: Array, depths: Array) -> Array:
    nearest = np.full(HEIGHT * WIDTH + 1, FAR, depths.dtype)
    np.minimum.at(nearest, pixels_in(np, rows, columns), depths)
    return nearest[:-1].reshape(HEIGHT, WIDTH)


def _draw_points(rng: np.random.Generator, shape: Shape, *_: Shape) -> tuple[Array, ...]:
    places = (rng.integers(-3, extent + 3, shape, np.int32) for extent in (HEIGHT, WIDTH))
    return *places, *uniform(rng, shape)


def power_iteration_in(library: Any, matrices: Any, v: Any) -> Any:
    """A few steps towards each small matrix's leading eigenvector."""
    for _ in range(ITERATIONS):
        v = (matrices * v[:, None]).sum(2)
        v = v / library.sqrt((v * v).sum(1))[:, None]
    return v


def power_iteration_by_products_in(library: Any, matrices: Any, v: Any) -> Any:
    for _ in range(ITERATIONS):
        v = library.einsum("bij,bj->bi", matrices, v)
        v = v / library.sqrt(library.einsum("bi,bi->b", v, v))[:, None]
    return v


WORKLOADS = {
    "haversine": Workload(
        vd.kernel(lambda a, b, c, d: haversine_in(vd, a, b, c, d)),
        partial(haversine_in, np),
        shapes={"small": [(1031,)] * 4, "cpu": [(1_300_021,)] * 4},
        cost=lambda x, *_: Work(4 * 5 * prod(x), 20 * prod(x)),
        draw=_draw_places,
        batch=dict.fromkeys(range(4), 0),
    ),
    "divergence": Workload(
        vd.kernel(lambda teacher, student: divergence_in(vd, teacher, student)),
        partial(divergence_in, np),
        shapes={"small": [(131, 43)] * 2, "cpu": [(25_013, 101)] * 2},
        cost=lambda x, _: Work(4 * (2 * prod(x) + x[0]), 11 * prod(x)),
        batch={0: 0, 1: 0},
    ),
    "short-convolution-vjp": Workload(
        vd.vjp(_short_convolution),
        _short_convolution_vjp,
        shapes={
            "small": [(3, 22, 37), (TAPS, 37), (3, 23 - TAPS, 37)],
            "cpu": [(43, 1002, 88), (TAPS, 88), (43, 1003 - TAPS, 88)],
        },
        cost=lambda x, _, dy: Work(4 * (2 * prod(x) + prod(dy)), 4 * TAPS * prod(dy)),
        tolerance=1e-4,  # Some peers add the terms of a tap's gradient in order.
        batch={0: 0, 2: 0},
    ),
    "gray-scott": Workload(
        gray_scott,
        partial(gray_scott_by_slices, lambda t: np.pad(t, 1, "wrap")),
        shapes={"small": [(71, 133)] * 2, "cpu": [(1409, 1693)] * 2},
        cost=lambda u, _: Work(4 * 4 * prod(u), 23 * prod(u)),
        draw=uniform,
        batch={0: 0, 1: 0},
    ),
    "pyramid": Workload(
        pyramid,
        pyramid_by_slices,
        shapes={"small": [(3, 71, 133)], "cpu": [(3, 1531, 2043)]},
        cost=lambda x: Work(4 * (prod(x) + prod(halved(x))), 27 * prod(halved(x))),
        draw=uniform,
    ),
    "perceptron": Workload(
        vd.kernel(lambda x, w, b, v, c: perceptron_in(vd, x, w, b, v, c)),
        partial(perceptron_in, np),
        shapes={
            "small": [(131, 11), (11, 22), (22,), (22, 3), (3,)],
            "cpu": [(70_003, 29), (29, 60), (60,), (60, 7), (7,)],
        },
        cost=lambda x, w, _, v, c: Work(
            4 * (prod(x) + x[0] * c[0]), 2 * x[0] * (prod(w) + prod(v))
        ),
    ),
    "kalman": Workload(
        kalman,
        kalman_by_products,
        shapes={
            "small": [(37, 5, 5), (37, 5, 5), (5, 5)],
            "cpu": [(20_021, 13, 13), (20_021, 13, 13), (13, 13)],
        },
        cost=lambda f, *_: Work(4 * 3 * prod(f), 4 * prod(f) * f[1]),
        batch={0: 0, 1: 0},
    ),
    "seams": Workload(
        seams,
        _seams,
        shapes={"small": [(3, 19, 37)], "cpu": [(10, 563, 751)]},
        cost=lambda x: Work(4 * 2 * prod(x), 3 * prod(x)),
        draw=uniform,
    ),
    "depth-map": Workload(
        depth_map,
        _depth_map,
        shapes={"small": [(10_007,)] * 3, "cpu": [(2_000_029,)] * 3},
        cost=lambda k, *_: Work(4 * (3 * k[0] + HEIGHT * WIDTH), 5 * k[0]),
        draw=_draw_points,
        batch=dict.fromkeys(range(3), 0),
    ),
    "power-iteration": Workload(
        vd.kernel(lambda matrices, v: power_iteration_in(vd, matrices, v)),
        partial(power_iteration_by_products_in, np),
        shapes={"small": [(37, 5, 5), (37, 5)], "cpu": [(25_013, 10, 10), (25_013, 10)]},
        cost=lambda a, v: Work(
            4 * (prod(a) + 2 * prod(v)), ITERATIONS * (2 * prod(a) + 3 * prod(v))
        ),
        draw=uniform,
        batch={0: 0, 1: 0},
    ),
}
