"""The programs in vecdsl and in NumPy. A function `*_in` serves several libraries."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np

import vecdsl as vd
from benchmarks.workload import Array, Shape, Work, Workload, uniform
from vecdsl import Tensor

STEPS, RATE = 24, 0.1875
CENTRE, SIDES = 0.25, 0.125
SOFTENING = 2**-6


def diffused(at: Callable[[int, int], Any]) -> Any:
    return (1 - 4 * RATE) * at(0, 0) + RATE * (at(-1, 0) + at(1, 0) + at(0, -1) + at(0, 1))


@vd.kernel
def heat(first: Tensor) -> Tensor:
    """Explicit steps of the heat equation. The border keeps its values."""
    height, width = first.shape

    @vd.recurrence((STEPS + 1, height, width), first.dtype, over="t")
    def u(u: Tensor, t: Tensor, i: Tensor, j: Tensor) -> Tensor:
        moves = (t > 0) & (i > 0) & (i < height - 1) & (j > 0) & (j < width - 1)
        return vd.where(moves, diffused(lambda a, b: u[t - 1, i + a, j + b]), first[i, j])

    return u[STEPS]


def interior_step(u: Any) -> Any:
    height, width = u.shape
    return diffused(lambda a, b: u[1 + a : height - 1 + a, 1 + b : width - 1 + b])


def _heat(first: Array) -> Array:
    u = first.copy()
    for _ in range(STEPS):
        u[1:-1, 1:-1] = interior_step(u)
    return u


def jacobi(u: Any) -> Any:
    """Two sweeps of a seven-point stencil, each of which loses the outer shell."""
    for _ in range(2):
        m = slice(1, -1)
        around = u[:-2, m, m] + u[2:, m, m] + u[m, :-2, m] + u[m, 2:, m]
        u = CENTRE * u[m, m, m] + SIDES * (around + u[m, m, :-2] + u[m, m, 2:])
    return u


@vd.kernel
def n_body(places: Tensor, masses: Tensor) -> Tensor:
    """Each body's acceleration under softened gravity."""
    apart = places[None] - places[:, None]
    nearness = vd.rsqrt((apart * apart).sum(2) + SOFTENING)
    return (apart * (masses * nearness * nearness * nearness)[..., None]).sum(1)


def n_body_in(
    library: Any, rsqrt: Callable[[Any], Any], places: Any, masses: Any, own: slice = slice(None)
) -> Any:
    """An axis at a time, which suits array libraries better than a last axis of 3."""
    apart = [places[:, k] - places[own, k, None] for k in range(3)]
    nearness = rsqrt(sum(each * each for each in apart) + SOFTENING)
    pull = masses * nearness * nearness * nearness
    return library.stack([library.sum(each * pull, 1) for each in apart], 1)


def _n_body(places: Array, masses: Array) -> Array:
    """A few bodies at a time, to stay in the cache."""
    blocks = (slice(first, first + 16) for first in range(0, len(places), 16))
    places, rsqrt = np.asfortranarray(places), lambda x: 1 / np.sqrt(x)
    return np.concatenate([n_body_in(np, rsqrt, places, masses, own) for own in blocks])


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
    "heat": Workload(
        heat,
        _heat,
        shapes={"small": [(71, 133)], "cpu": [(701, 1003)]},
        cost=lambda u: Work(4 * 2 * prod(u), 6 * STEPS * prod(u)),
        draw=uniform,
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
    "n-body": Workload(
        n_body,
        _n_body,
        shapes={"small": [(131, 3), (131,)], "cpu": [(3001, 3), (3001,)]},
        cost=lambda x, _: Work(4 * 7 * x[0], 19 * x[0] ** 2),
        draw=uniform,
        tolerance=1e-4,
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
