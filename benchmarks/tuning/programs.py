"""The programs in vecdsl and in NumPy. A function `*_in` serves several libraries."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

import vecdsl as vd
from benchmarks.workload import Array, Shape, Work, Workload, normal, uniform
from vecdsl import Tensor

EPSILON = 1e-5
TAPS, AMOUNT = (1 / 16, 4 / 16, 6 / 16, 4 / 16, 1 / 16), 1.5
STEPS, RATE = 24, 0.1875
SEGMENTS = 5003
SOFTENING = 2**-6


@vd.kernel
def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    shifted = logits - logits.max(1, keepdims=True)
    return vd.log(vd.exp(shifted).sum(1)) - vd.func(labels.size, lambda i: shifted[i, labels[i]])


def _cross_entropy_vjp(logits: Array, labels: Array, d_loss: Array) -> Array:
    e = logits - logits.max(1, keepdims=True)
    np.exp(e, out=e)
    e *= (d_loss / e.sum(1))[:, None]
    e[np.arange(len(e)), labels] -= d_loss
    return e


def _draw_labelled(rng: np.random.Generator, x: Shape, ids: Shape, d: Shape) -> tuple[Array, ...]:
    return *normal(rng, x), rng.integers(x[1], size=ids), *normal(rng, d)


def batch_norm_in(library: Any, x: Any, gain: Any, bias: Any) -> Any:
    """With the batch's own statistics, and ReLU. Channels are last."""
    centred = x - x.mean((0, 1, 2))
    variance = (centred * centred).mean((0, 1, 2))
    return library.maximum(centred * (gain / library.sqrt(variance + EPSILON)) + bias, 0)


@vd.kernel
def depthwise(x: Tensor, w: Tensor) -> Tensor:
    """3x3, with zeros around the image. Channels are last."""
    wide = vd.extend(x)

    @vd.func(x.shape)
    def y(b: Tensor, i: Tensor, j: Tensor, c: Tensor) -> Tensor:
        return vd.sum((3, 3), lambda u, v: wide[b, i + u - 1, j + v - 1, c] * w[u, v, c])

    return y


def depthwise_in(pad: Callable[..., Any], x: Any, w: Any) -> Any:
    wide, (_, height, width, _) = pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), x.shape
    return sum(wide[:, u : u + height, v : v + width] * w[u, v] for u, v in np.ndindex(3, 3))


def unsharp(image: Any) -> Any:
    """An interleaved colour image, plus some of what a separable 5x5 Gaussian takes from it."""
    height, width, _ = image.shape
    columns = sum(tap * image[k : height - 4 + k] for k, tap in enumerate(TAPS))
    blurred = sum(tap * columns[:, k : width - 4 + k] for k, tap in enumerate(TAPS))
    return (1 + AMOUNT) * image[2:-2, 2:-2] - AMOUNT * blurred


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


def gram(x: Any) -> Any:
    return x.T @ x


@vd.kernel
def segment_sum(rows: Tensor, ids: Tensor) -> Tensor:
    shape = SEGMENTS, rows.shape[1]
    return vd.scatter(shape, rows.shape, lambda k, j: ((ids[k], j), rows[k, j]), name="sums")


def _segment_sum(rows: Array, ids: Array) -> Array:
    sums = np.zeros((SEGMENTS, rows.shape[1]), rows.dtype)
    np.add.at(sums, ids, rows)
    return sums


@vd.kernel
def returns(rewards: Tensor, discounts: Tensor) -> Tensor:
    """Discounted returns, backwards along each row."""
    last = rewards.shape[1] - 1

    @vd.recurrence(rewards.shape, rewards.dtype, over="t", reverse=True)
    def g(g: Tensor, b: Tensor, t: Tensor) -> Tensor:
        return rewards[b, t] + vd.where(t == last, 0, discounts[b, t] * g[b, t + 1])

    return g


def _returns(rewards: Array, discounts: Array) -> Array:
    g = rewards.copy()
    for t in reversed(range(g.shape[1] - 1)):
        g[:, t] += discounts[:, t] * g[:, t + 1]
    return g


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


WORKLOADS = {
    "cross-entropy-vjp": Workload(
        vd.vjp(cross_entropy, 0),
        _cross_entropy_vjp,
        shapes={"small": [(13, 131), (13,), (13,)], "cpu": [(4099, 1001), (4099,), (4099,)]},
        cost=lambda x, *_: Work(4 * 2 * prod(x), 5 * prod(x)),
        draw=_draw_labelled,
        batch={0: 0, 1: 0, 2: 0},
    ),
    "batch-norm": Workload(
        vd.kernel(lambda x, gain, bias: batch_norm_in(vd, x, gain, bias)),
        lambda *arrays: batch_norm_in(np, *arrays),
        shapes={"small": [(3, 5, 7, 24), (24,), (24,)], "cpu": [(50, 57, 57, 24), (24,), (24,)]},
        cost=lambda x, *_: Work(4 * 2 * prod(x), 7 * prod(x)),
        tolerance=1e-3,  # NumPy adds in order along any axis but the last.
    ),
    "depthwise": Workload(
        depthwise,
        lambda x, w: depthwise_in(np.pad, x, w),
        shapes={"small": [(2, 9, 13, 40), (3, 3, 40)], "cpu": [(17, 75, 75, 40), (3, 3, 40)]},
        cost=lambda x, _: Work(4 * 2 * prod(x), 18 * prod(x)),
    ),
    "unsharp": Workload(
        vd.kernel(unsharp),
        unsharp,
        shapes={"small": [(71, 37, 3)], "cpu": [(1083, 1923, 3)]},
        cost=lambda x: Work(4 * 2 * prod(x), 19 * prod(x)),
        draw=uniform,
    ),
    "heat": Workload(
        heat,
        _heat,
        shapes={"small": [(71, 133)], "cpu": [(701, 1003)]},
        cost=lambda u: Work(4 * 2 * prod(u), 6 * STEPS * prod(u)),
        draw=uniform,
    ),
    "gram": Workload(
        vd.kernel(gram),
        gram,
        shapes={"small": [(131, 37)], "cpu": [(150_001, 37)]},
        cost=lambda x: Work(4 * prod(x), 2 * prod(x) * x[1]),
        tolerance=1e-4,
    ),
    "segment-sum": Workload(
        segment_sum,
        _segment_sum,
        shapes={"small": [(131, 27), (131,)], "cpu": [(200_003, 27), (200_003,)]},
        cost=lambda x, _: Work(4 * (x[0] + SEGMENTS) * x[1] + 8 * x[0], prod(x)),
        draw=lambda rng, x, ids: (*normal(rng, x), rng.integers(SEGMENTS, size=ids)),
        batch={0: 0, 1: 0},
    ),
    "returns": Workload(
        returns,
        _returns,
        shapes={"small": [(37, 19)] * 2, "cpu": [(10_007, 301)] * 2},
        cost=lambda x, _: Work(4 * 3 * prod(x), 2 * prod(x)),
        draw=uniform,
        batch={0: 0, 1: 0},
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
}
