"""The programs in vecdsl and in NumPy. A function `*_in` serves several libraries."""

from collections.abc import Callable
from functools import partial
from math import inf, prod
from typing import Any

import numpy as np

import vecdsl as vd
from benchmarks.workload import Array, Shape, Work, Workload, normal, uniform
from vecdsl import Tensor

RATE, MOMENTUM, MEMORY, EPSILON = 0.125, 0.9, 0.99, 1e-3
AROUND = [(u, v) for u in range(3) for v in range(3) if (u, v) != (1, 1)]


def adam_in(library: Any, weights: Any, gradient: Any, mean: Any, square: Any) -> tuple[Any, ...]:
    """One step of the optimizer: new weights, and both new moments."""
    mean = MOMENTUM * mean + (1 - MOMENTUM) * gradient
    square = MEMORY * square + (1 - MEMORY) * gradient * gradient
    return weights - RATE * mean / (library.sqrt(square) + EPSILON), mean, square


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


def differences(images: Any) -> tuple[Any, Any]:
    here = images[:, :-1, :-1]
    return images[:, 1:, :-1] - here, images[:, :-1, 1:] - here


def variation_in(library: Any, images: Any) -> Any:
    """Each image's total variation, smoothed at zero."""
    down, across = differences(images)
    return library.sqrt(down * down + across * across + EPSILON).sum((1, 2))


def _variation_vjp(images: Array, d_loss: Array) -> Array:
    down, across = differences(images)
    scale = d_loss[:, None, None] / np.sqrt(down * down + across * across + EPSILON)
    down *= scale
    across *= scale
    d_images = np.zeros_like(images)
    d_images[:, 1:, :-1] = down
    d_images[:, :-1, 1:] += across
    d_images[:, :-1, :-1] -= down + across
    return d_images


@vd.kernel
def fir(signals: Tensor, taps: Tensor) -> Tensor:
    """One filter along each row, wherever it fits."""

    @vd.func((signals.shape[0], signals.shape[1] - taps.size + 1))
    def y(c: Tensor, t: Tensor) -> Tensor:
        return vd.sum(taps.size, lambda k: signals[c, t + k] * taps[k])

    return y


def fir_by_slices(signals: Any, taps: Any) -> Any:
    length = signals.shape[1] - taps.shape[0] + 1
    return sum(signals[:, k : k + length] * taps[k] for k in range(taps.shape[0]))


def lives(at: Callable[[int, int], Any]) -> Any:
    """Conway's rule for the middle cell of a 3x3 window."""
    first, *others = (at(u, v) for u, v in AROUND)
    count = sum(others, first)
    return (count == 3) | ((count == 2) & (at(1, 1) == 1))


@vd.kernel
def life(cells: Tensor) -> Tensor:
    """One generation, on a torus."""
    torus = vd.extend(cells, "wrap")

    @vd.func(cells.shape, dtype=cells.dtype)
    def new(i: Tensor, j: Tensor) -> Tensor:
        return lives(lambda u, v: torus[i + u - 1, j + v - 1])

    return new


def life_in(concatenate: Callable[..., Any], cells: Any) -> Any:
    """The result is boolean."""
    height, width = cells.shape
    tall = concatenate([cells[-1:], cells, cells[:1]], 0)
    torus = concatenate([tall[:, -1:], tall, tall[:, :1]], 1)
    return lives(lambda u, v: torus[u : u + height, v : v + width])


def mahalanobis(points: Any, centre: Any, whitening: Any) -> Any:
    """Squared distances, given a factor of the inverse covariance."""
    z = (points - centre) @ whitening
    return (z * z).sum(1)


def _mahalanobis(points: Array, centre: Array, whitening: Array) -> Array:
    z = (points - centre) @ whitening
    return np.vecdot(z, z)


@vd.kernel
def viterbi(emitted: Tensor, moves: Tensor) -> Tensor:
    """The score of each sequence's best path to each last state. Time is the first axis."""

    @vd.recurrence(emitted.shape, emitted.dtype, over="t")
    def best(best: Tensor, t: Tensor, b: Tensor, j: Tensor) -> Tensor:
        reached = vd.max(moves.shape[0], lambda i: best[t - 1, b, i] + moves[i, j])
        return emitted[t, b, j] + vd.where(t == 0, 0, reached)

    return best[-1]


def advanced(most: Callable[..., Any], best: Any, emitted: Any, moves: Any) -> Any:
    return emitted + most(best[:, :, None] + moves, 1)


def viterbi_in(step: Callable[..., Any], emitted: Any, moves: Any) -> Any:
    best = emitted[0]
    for each in emitted[1:]:
        best = step(best, each, moves)
    return best


def _viterbi(emitted: Array, moves: Array) -> Array:
    """With the sequences last, NumPy's inner loops are long."""
    step = lambda best, each, moves: each + (best[:, None] + moves[:, :, None]).max(0)
    return viterbi_in(step, np.ascontiguousarray(emitted.transpose(0, 2, 1)), moves).T


def blended(at: Callable[[int, int], Any], down: Any, across: Any) -> Any:
    mix = lambda a, b, share: a + (b - a) * share
    return mix(mix(at(0, 0), at(0, 1), across), mix(at(1, 0), at(1, 1), across), down)


@vd.kernel
def warp(image: Tensor, ys: Tensor, xs: Tensor) -> Tensor:
    """Bilinear samples of an image, at places inside it."""

    @vd.func(ys.shape)
    def sampled(i: Tensor, j: Tensor) -> Tensor:
        top, left = vd.floor(ys[i, j]), vd.floor(xs[i, j])
        at = lambda u, v: image[top.astype(np.int32) + u, left.astype(np.int32) + v]
        return blended(at, ys[i, j] - top, xs[i, j] - left)

    return sampled


def warp_in(library: Any, whole: Callable[[Any], Any], image: Any, ys: Any, xs: Any) -> Any:
    """`library.take` indexes the flat image."""
    top, left, width = library.floor(ys), library.floor(xs), image.shape[1]
    first = whole(top) * width + whole(left)
    return blended(lambda u, v: library.take(image, first + (u * width + v)), ys - top, xs - left)


def _draw_lens(
    rng: np.random.Generator, image: Shape, places: Shape, _: Shape
) -> tuple[Array, ...]:
    """The places that undo a lens's distortion."""
    y, x = np.meshgrid(*(np.linspace(-1, 1, n, dtype=np.float32) for n in places), indexing="ij")
    scale = 0.83 + 0.08 * (x * x + y * y)
    ys, xs = ((each * scale + 1) * ((n - 1) / 2) for each, n in zip((y, x), image, strict=True))
    return *uniform(rng, image), ys, xs


WORKLOADS = {
    "adam": Workload(
        vd.kernel(lambda weights, g, mean, square: adam_in(vd, weights, g, mean, square)),
        partial(adam_in, np),
        shapes={"small": [(1031,)] * 4, "cpu": [(2_000_003,)] * 4},
        cost=lambda x, *_: Work(4 * 7 * prod(x), 12 * prod(x)),
        draw=lambda rng, *shapes: (*normal(rng, *shapes[:3]), *uniform(rng, shapes[3])),
        batch=dict.fromkeys(range(4), 0),
    ),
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
    "variation-vjp": Workload(
        vd.vjp(vd.kernel(lambda images: variation_in(vd, images)), 0),
        _variation_vjp,
        shapes={"small": [(3, 19, 37), (3,)], "cpu": [(27, 321, 481), (27,)]},
        cost=lambda x, _: Work(4 * 2 * prod(x), 13 * prod(x)),
        draw=uniform,
        batch={0: 0, 1: 0},
    ),
    "fir": Workload(
        fir,
        lambda signals, taps: np.stack([np.correlate(each, taps) for each in signals]),
        shapes={"small": [(3, 331), (13,)], "cpu": [(6, 441_001), (45,)]},
        cost=lambda x, taps: Work(4 * 2 * prod(x), 2 * prod(x) * taps[0]),
    ),
    "life": Workload(
        life,
        lambda cells: life_in(np.concatenate, cells).view(np.uint8),
        shapes={"small": [(71, 133)], "cpu": [(3989, 5003)]},
        cost=lambda x: Work(2 * prod(x), 3 * prod(x)),
        draw=lambda rng, x: (rng.integers(2, size=x, dtype=np.uint8),),
        dtype=np.uint8,
    ),
    "mahalanobis": Workload(
        vd.kernel(mahalanobis),
        _mahalanobis,
        shapes={"small": [(131, 19), (19,), (19, 19)], "cpu": [(40_009, 75), (75,), (75, 75)]},
        cost=lambda x, *_: Work(4 * prod(x), 2 * prod(x) * x[1]),
    ),
    "viterbi": Workload(
        viterbi,
        _viterbi,
        shapes={"small": [(7, 37, 11), (11, 11)], "cpu": [(151, 509, 27), (27, 27)]},
        cost=lambda x, _: Work(4 * prod(x), 2 * prod(x) * x[2]),
        batch={0: 1},
    ),
    "warp": Workload(
        warp,
        partial(warp_in, np, lambda x: x.astype(np.intp)),
        shapes={
            "small": [(41, 53), (37, 43), (37, 43)],
            "cpu": [(1213, 1621), (1081, 1443), (1081, 1443)],
        },
        cost=lambda image, ys, _: Work(4 * (prod(image) + 3 * prod(ys)), 13 * prod(ys)),
        draw=_draw_lens,
        tolerance=1e-3,  # PyTorch takes places from -1 to 1, which rounds them.
        batch={1: 0, 2: 0},
    ),
}
