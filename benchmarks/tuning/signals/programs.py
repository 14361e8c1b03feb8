"""The programs in vecdsl and in NumPy. A function `*_in` serves several libraries."""

from collections.abc import Callable
from functools import partial, reduce
from itertools import product
from math import ceil, prod
from operator import add
from types import SimpleNamespace
from typing import Any

import numpy as np

import vecdsl as vd
from benchmarks.workload import Array, Shape, Work, Workload, normal, uniform
from vecdsl import Tensor

RADIUS, NEARNESS, LIKENESS = 2, -0.125, -8.0
WINDOW, DISPARITIES = 5, 23
LAGS = 17
_LIBRARY = SimpleNamespace(
    clip=vd.clip, min=Tensor.min, sqrt=vd.sqrt, sum=Tensor.sum, where=vd.where
)


def rotary_in(library: Any, x: Any, cos: Any, sin: Any) -> Any:
    """Rotary position embedding. The axes are sequence, position, head and feature."""
    half, cos, sin = cos.shape[1], cos[:, None], sin[:, None]
    a, b = x[..., :half], x[..., half:]
    return library.concatenate([a * cos - b * sin, a * sin + b * cos], 3)


def dense_in(library: Any, x: Any, w: Any, b: Any) -> Any:
    return library.tanh(x @ w + b)


def dense_vjp(x: Array, w: Array, b: Array, dy: Array) -> tuple[Array, Array, Array]:
    y = dense_in(np, x, w, b)
    dz = dy * (1 - y * y)
    return dz @ w.T, x.T @ dz, dz.sum(0)


def _draw_layer(rng: np.random.Generator, *shapes: Shape) -> tuple[Array, ...]:
    """Small weights do not saturate `tanh`, and make a recurrence forget its rounding errors."""
    x, w, *others = normal(rng, *shapes)
    return x, w * (0.8 / len(w) ** 0.5), *others


@vd.kernel
def elman(inputs: Tensor, w: Tensor) -> Tensor:
    """Each state of a simple recurrent layer, given its projected inputs. Time is first."""

    @vd.recurrence(inputs.shape, inputs.dtype, over="t")
    def h(h: Tensor, t: Tensor, b: Tensor, j: Tensor) -> Tensor:
        fed_back = vd.sum(w.shape[0], lambda k: h[t - 1, b, k] * w[k, j])
        return vd.tanh(inputs[t, b, j] + vd.where(t == 0, 0, fed_back))

    return h


def _elman(inputs: Array, w: Array) -> Array:
    states, h = np.empty_like(inputs), np.zeros_like(inputs[0])
    for x, out in zip(inputs, states, strict=True):
        h = np.tanh(x + h @ w, out=out)
    return states


@vd.kernel
def bilateral(image: Tensor) -> Tensor:
    """Each pixel's neighbours, weighted by their nearness and their likeness to it."""
    around, window = vd.extend(image, "edge"), (vd.range(-RADIUS, RADIUS + 1),) * 2

    @vd.func(image.shape)
    def smooth(i: Tensor, j: Tensor) -> Tensor:
        def weight(a: Tensor, b: Tensor) -> Tensor:
            step = around[i + a, j + b] - image[i, j]
            return vd.exp(LIKENESS * step * step + NEARNESS * (a * a + b * b))

        total = vd.sum(window, lambda a, b: weight(a, b) * around[i + a, j + b])
        return total / vd.sum(window, weight)

    return smooth


def bilateral_by_taps(exp: Callable[[Any], Any], tap: Callable[[int, int], Any]) -> Any:
    """`tap` takes offsets from the window's corner."""
    middle, total, weights = tap(RADIUS, RADIUS), 0, 0
    for a, b in product(range(-RADIUS, RADIUS + 1), repeat=2):
        other = tap(RADIUS + a, RADIUS + b)
        step = other - middle
        weight = exp(LIKENESS * step * step + NEARNESS * (a * a + b * b))
        total, weights = total + weight * other, weights + weight
    return total / weights


def bilateral_in(library: Any, padded: Any) -> Any:
    height, width = (extent - 2 * RADIUS for extent in padded.shape)
    return bilateral_by_taps(library.exp, lambda a, b: padded[a : a + height, b : b + width])


def matched(shape: Shape) -> Shape:
    return shape[0] - WINDOW + 1, shape[1] - WINDOW - DISPARITIES + 2


def box(tap: Callable[[int], Any]) -> Any:
    return reduce(add, [tap(k) for k in range(WINDOW)])


@vd.kernel
def stereo(left: Tensor, right: Tensor) -> Tensor:
    """The shift at which each block of one image differs least from the other image."""

    @vd.func
    def difference(i: Tensor, j: Tensor, d: Tensor) -> Tensor:
        return vd.abs(left[i, j + d].astype(np.int16) - right[i, j].astype(np.int16))

    @vd.func
    def columns(i: Tensor, j: Tensor, d: Tensor) -> Tensor:
        return box(lambda k: difference[i + k, j, d])

    @vd.func(matched(left.shape))
    def disparity(i: Tensor, j: Tensor) -> Tensor:
        return vd.argmin(DISPARITIES, lambda d: box(lambda k: columns[i, j + k, d]))

    return disparity


def block_costs(left: Any, right: Any, d: int) -> Any:
    """The images are int16."""
    height, width = matched(left.shape)
    reach = width + WINDOW - 1
    difference = abs(left[:, d : d + reach] - right[:, :reach])
    columns = box(lambda k: difference[k : k + height])
    return box(lambda k: columns[:, k : k + width])


def stereo_in(library: Any, left: Any, right: Any) -> Any:
    return library.argmin(
        library.stack([block_costs(left, right, d) for d in range(DISPARITIES)]), 0
    )


def stereo_by_keys(library: Any, left: Any, right: Any, widen: Callable[[Any], Any]) -> Any:
    """A minimum is quicker than an `argmin`, so the shift rides in an int32's low digits."""
    keys = (widen(block_costs(left, right, d)) * 32 + d for d in range(DISPARITIES))
    return reduce(library.minimum, keys) & 31


def _draw_bytes(rng: np.random.Generator, *shapes: Shape) -> tuple[Array, ...]:
    return tuple(rng.integers(0, 256, shape, np.uint8) for shape in shapes)


def repulsion(squared: Any) -> Any:
    """Lennard-Jones's force over the distance, given the distance's square."""
    inverse = 1 / squared
    sixth = inverse * inverse * inverse
    return 24 * inverse * sixth * (2 * sixth - 1)


def forces(places: Any, neighbours: Any) -> Any:
    """The force on each atom from those in its list."""
    apart = places[:, None] - places[neighbours]
    return (repulsion((apart * apart).sum(2))[:, :, None] * apart).sum(1)


def forces_by_axes_in(library: Any, places: Any, neighbours: Any) -> Any:
    """An axis at a time, which suits array libraries better than a last axis of 3."""
    axes = (places[:, axis] for axis in range(3))
    x, y, z = apart = [each[:, None] - library.take(each, neighbours) for each in axes]
    strength = repulsion(x * x + y * y + z * z)
    return library.stack([library.sum(strength * each, 1) for each in apart], 1)


def _draw_atoms(rng: np.random.Generator, places: Shape, lists: Shape) -> tuple[Array, ...]:
    """A shaken cubic lattice. Each atom lists the sites around it, in no order."""
    count, side = places[0], ceil(places[0] ** (1 / 3))
    sites = np.stack(np.unravel_index(np.arange(count), (side,) * 3), 1)
    steps = [(a * side + b) * side + c for a, b, c in product((-1, 0, 1), repeat=3) if a or b or c]
    neighbours = rng.permuted((np.arange(count)[:, None] + steps[: lists[1]]) % count, axis=1)
    return (1.1 * sites + 0.15 * rng.random(places)).astype(np.float32), neighbours.astype(np.int32)


def _softmax_in(library: Any, scores: Any) -> Any:
    e = library.exp(scores - scores.max(1, keepdims=True))
    return e / e.sum(1, keepdims=True)


def mixture_in(library: Any, x: Any, means: Any, precisions: Any, priors: Any) -> Any:
    """Each diagonal Gaussian's share in each point. `priors` are logarithms."""
    apart = x[:, None] - means
    offsets = priors + 0.5 * library.log(precisions).sum(1)
    return _softmax_in(library, offsets - 0.5 * (apart * apart * precisions).sum(2))


def scores_by_products_in(library: Any, x: Any, means: Any, precisions: Any, priors: Any) -> Any:
    """The logarithms of the shares, unnormalized, with the square multiplied out."""
    offsets = priors + 0.5 * library.sum(library.log(precisions) - means * means * precisions, 1)
    linear, quadratic = (library.swapaxes(m * precisions, 0, 1) for m in (means, -0.5))
    return x @ linear + (x * x) @ quadratic + offsets


def _draw_mixture(rng: np.random.Generator, *shapes: Shape) -> tuple[Array, ...]:
    x, means, precisions, priors = normal(rng, *shapes)
    return x, means, np.exp(precisions / 4), priors


@vd.kernel
def autocorrelation(frames: Tensor, window: Tensor) -> Tensor:
    """The first few lags of each windowed frame, as linear prediction needs them."""
    tapered = frames * window

    @vd.func((frames.shape[0], LAGS))
    def r(f: Tensor, lag: Tensor) -> Tensor:
        return vd.sum(frames.shape[1] - lag, lambda t: tapered[f, t] * tapered[f, t + lag])

    return r


def autocorrelation_in(library: Any, frames: Any, window: Any) -> Any:
    x, length = frames * window, frames.shape[1]
    return library.stack([library.vecdot(x[:, : length - k], x[:, k:]) for k in range(LAGS)], 1)


def signed_distance_in(library: Any, x: Any, y: Any, outline: Any) -> Any:
    """From points to a polygon, negative inside it. The outline ends where it starts."""
    start, end = outline[:-1], outline[1:]
    ex, ey = end[:, 0] - start[:, 0], end[:, 1] - start[:, 1]
    px, py = x[:, None] - start[:, 0], y[:, None] - start[:, 1]
    along = library.clip((px * ex + py * ey) * (1 / (ex * ex + ey * ey)), 0.0, 1.0)
    dx, dy = px - along * ex, py - along * ey
    distance = library.sqrt(library.min(dx * dx + dy * dy, 1))
    above, below, left = py >= 0, y[:, None] < end[:, 1], ex * py > ey * px
    crosses = (above & below & left) | ~(above | below | left)
    return library.where(library.sum(library.where(crosses, 1, 0), 1) % 2 > 0, -distance, distance)


def _draw_polygon(rng: np.random.Generator, *shapes: Shape) -> tuple[Array, ...]:
    angles = np.linspace(0, 2 * np.pi, shapes[2][0])
    outline = np.stack([np.cos(angles), np.sin(angles)], 1) * rng.uniform(0.4, 1, (len(angles), 1))
    outline[-1] = outline[0]
    points = (rng.uniform(-1, 1, shape) for shape in shapes[:2])
    return tuple(each.astype(np.float32) for each in (*points, outline))


WORKLOADS = {
    "rotary": Workload(
        vd.kernel(lambda x, cos, sin: rotary_in(vd, x, cos, sin)),
        partial(rotary_in, np),
        shapes={
            "small": [(3, 19, 5, 22), (19, 11), (19, 11)],
            "cpu": [(11, 509, 11, 72), (509, 36), (509, 36)],
        },
        cost=lambda x, cos, _: Work(4 * 2 * (prod(x) + prod(cos)), 3 * prod(x)),
    ),
    "dense-vjp": Workload(
        vd.vjp(vd.kernel(lambda x, w, b: dense_in(vd, x, w, b))),
        dense_vjp,
        shapes={
            "small": [(131, 19), (19, 11), (11,), (131, 11)],
            "cpu": [(30_011, 45), (45, 27), (27,), (30_011, 27)],
        },
        cost=lambda x, w, _, dy: Work(4 * (2 * prod(x) + prod(dy)), 6 * x[0] * prod(w)),
        draw=_draw_layer,
        tolerance=1e-4,  # Some peers add the terms of a weight's gradient in order.
        batch={0: 0, 3: 0},
    ),
    "elman": Workload(
        elman,
        _elman,
        shapes={"small": [(19, 7, 22), (22, 22)], "cpu": [(401, 75, 50), (50, 50)]},
        cost=lambda x, w: Work(4 * 2 * prod(x), 2 * prod(x) * (w[0] + 1)),
        draw=_draw_layer,
        batch={0: 1},
    ),
    "bilateral": Workload(
        bilateral,
        lambda image: bilateral_in(np, np.pad(image, RADIUS, "edge")),
        shapes={"small": [(71, 133)], "cpu": [(601, 803)]},
        cost=lambda x: Work(4 * 2 * prod(x), 8 * (2 * RADIUS + 1) ** 2 * prod(x)),
        draw=uniform,
    ),
    "stereo": Workload(
        stereo,
        lambda left, right: stereo_in(np, left.astype(np.int16), right.astype(np.int16)),
        shapes={"small": [(37, 133)] * 2, "cpu": [(375, 1242)] * 2},
        cost=lambda x, _: Work(
            2 * prod(x) + 8 * prod(matched(x)), (2 * WINDOW + 1) * DISPARITIES * prod(matched(x))
        ),
        draw=_draw_bytes,
        dtype=np.uint8,
        batch={0: 0, 1: 0},
    ),
    "lennard-jones": Workload(
        vd.kernel(forces),
        forces,
        shapes={"small": [(331, 3), (331, 26)], "cpu": [(50_021, 3), (50_021, 26)]},
        cost=lambda x, lists: Work(4 * (2 * prod(x) + prod(lists)), 22 * prod(lists)),
        draw=_draw_atoms,
        batch={0: 0, 1: 0},
    ),
    "mixture": Workload(
        vd.kernel(lambda x, means, precisions, p: mixture_in(vd, x, means, precisions, p)),
        partial(mixture_in, np),
        shapes={
            "small": [(131, 5), (7, 5), (7, 5), (7,)],
            "cpu": [(120_011, 9), (14, 9), (14, 9), (14,)],
        },
        cost=lambda x, m, *_: Work(4 * x[0] * (x[1] + m[0]), x[0] * m[0] * (4 * x[1] + 5)),
        draw=_draw_mixture,
    ),
    "autocorrelation": Workload(
        autocorrelation,
        partial(autocorrelation_in, np),
        shapes={"small": [(37, 53), (53,)], "cpu": [(7001, 441), (441,)]},
        cost=lambda x, _: Work(4 * (prod(x) + x[0] * LAGS), 2 * LAGS * prod(x)),
    ),
    "signed-distance": Workload(
        vd.kernel(lambda x, y, outline: signed_distance_in(_LIBRARY, x, y, outline)),
        partial(signed_distance_in, np),
        shapes={"small": [(331,), (331,), (12, 2)], "cpu": [(200_003,), (200_003,), (62, 2)]},
        cost=lambda x, _, outline: Work(4 * 3 * x[0], 22 * x[0] * (outline[0] - 1)),
        draw=_draw_polygon,
        batch={0: 0, 1: 0},
    ),
}
