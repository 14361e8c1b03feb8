"""The programs in vecdsl and in NumPy. A function `*_in` serves several libraries."""

from collections.abc import Sequence
from functools import partial, reduce
from math import prod
from operator import add
from typing import Any

import numpy as np

import vecdsl as vd
from benchmarks.workload import Array, Function, Shape, Work, Workload, normal, uniform
from vecdsl import Tensor

# The Laplacian to fourth order in three dimensions: the weights at distances 0, 1 and 2.
CENTRE, NEAR, FAR = -7.5, 4 / 3, -1 / 12
REACH, INFLUENCES = 2, 4


def overlap_in(library: Any, a: Sequence[Any], b: Sequence[Any]) -> Any:
    """Intersection over union. A box is its top, left, bottom and right."""
    height = library.minimum(a[2], b[2]) - library.maximum(a[0], b[0])
    width = library.minimum(a[3], b[3]) - library.maximum(a[1], b[1])
    shared = library.clip(height, 0, None) * library.clip(width, 0, None)
    return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)


@vd.kernel
def box_overlaps(a: Tensor, b: Tensor) -> Tensor:
    """The intersection over union of each box of `a` with each box of `b`."""

    @vd.func((a.shape[0], b.shape[0]))
    def overlap(i: Tensor, j: Tensor) -> Tensor:
        height = vd.minimum(a[i, 2], b[j, 2]) - vd.maximum(a[i, 0], b[j, 0])
        width = vd.minimum(a[i, 3], b[j, 3]) - vd.maximum(a[i, 1], b[j, 1])
        shared = vd.maximum(height, 0) * vd.maximum(width, 0)
        area = lambda box, k: (box[k, 2] - box[k, 0]) * (box[k, 3] - box[k, 1])
        return shared / (area(a, i) + area(b, j) - shared)

    return overlap


def box_overlaps_in(library: Any, a: Any, b: Any) -> Any:
    sides = library.stack([b[:, k] for k in range(4)])
    return overlap_in(library, [a[:, k, None] for k in range(4)], [sides[k] for k in range(4)])


def _draw_boxes(rng: np.random.Generator, *shapes: Shape) -> tuple[Array, ...]:
    box = lambda x: np.concatenate([0.6 * x[:, :2], 0.6 * x[:, :2] + 0.05 + 0.35 * x[:, 2:]], 1)
    return tuple(map(box, uniform(rng, *shapes)))


@vd.kernel
def detrend(x: Tensor) -> Tensor:
    """Each row, less the line that fits it best."""
    n = x.shape[1]
    t = vd.func(n, lambda j: j - (n - 1) / 2, dtype=x.dtype)
    slope = (x * t).sum(1, keepdims=True) / (t * t).sum()
    return x - x.mean(1, keepdims=True) - slope * t


def detrend_in(library: Any, x: Any) -> Any:
    t = library.arange(x.shape[1], dtype=x.dtype) - (x.shape[1] - 1) / 2
    slope = library.sum(x * t, 1) / library.sum(t * t)
    return x - library.mean(x, 1)[:, None] - slope[:, None] * t


def detrend_by_products_in(library: Any, x: Any) -> Any:
    """The line is the row's projection on two orthogonal vectors."""
    t = library.arange(x.shape[1], dtype=x.dtype) - (x.shape[1] - 1) / 2
    basis = library.stack([library.ones_like(t), t])
    duals = library.stack([basis[0] / x.shape[1], t / library.sum(t * t)], 1)
    return x - (x @ duals) @ basis


def _draw_trends(rng: np.random.Generator, shape: Shape) -> tuple[Array, ...]:
    noise, level, rise = normal(rng, shape, (shape[0], 1), (shape[0], 1))
    return (noise + level + rise * np.linspace(0, 1, shape[1], dtype=np.float32),)


def snake_in(library: Any, x: Any, alpha: Any) -> Any:
    """A vocoder's periodic activation, with a learned frequency for each channel."""
    return x + library.sin(alpha * x) ** 2 / alpha


@vd.kernel
def snake(x: Tensor, alpha: Tensor) -> Tensor:
    return snake_in(vd, x, alpha)


def snake_vjp_in(library: Any, x: Any, alpha: Any, dy: Any) -> tuple[Any, Any]:
    angle = 2 * alpha * x
    sin, cos = library.sin(angle), library.cos(angle)
    return dy * (1 + sin), library.sum(dy * (angle * sin + cos - 1), (0, 1)) / (2 * alpha * alpha)


def _draw_sound(rng: np.random.Generator, x: Shape, alpha: Shape, dy: Shape) -> tuple[Array, ...]:
    return *normal(rng, x), 0.5 + rng.random(alpha, np.float32), *normal(rng, dy)


@vd.kernel
def keypoints(maps: Tensor) -> tuple[Tensor, Tensor]:
    """The mean row and column under the softmax of each heat map. Channels are last."""
    batch, height, width, channels = maps.shape
    e = vd.exp(maps - maps.max((1, 2), keepdims=True))
    p = e / e.sum((1, 2), keepdims=True)

    @vd.func((batch, channels))
    def row(n: Tensor, c: Tensor) -> Tensor:
        return vd.sum((height, width), lambda i, j: i * p[n, i, j, c])

    @vd.func((batch, channels))
    def column(n: Tensor, c: Tensor) -> Tensor:
        return vd.sum((height, width), lambda i, j: j * p[n, i, j, c])

    return row, column


def _softmax_and_places_in(library: Any, maps: Any) -> tuple[Any, Any, Any]:
    e = library.exp(maps - library.amax(library.amax(maps, 1), 1)[:, None, None])
    i, j = (library.arange(n, dtype=maps.dtype)[:, None] for n in maps.shape[1:3])
    return e * (1 / library.sum(library.sum(e, 1), 1))[:, None, None], i, j


def keypoints_in(library: Any, maps: Any) -> tuple[Any, Any]:
    p, i, j = _softmax_and_places_in(library, maps)
    return library.sum(i * library.sum(p, 2), 1), library.sum(j * library.sum(p, 1), 1)


def keypoints_vjp_in(library: Any, maps: Any, d_row: Any, d_column: Any) -> Any:
    p, i, j = _softmax_and_places_in(library, maps)
    dp = (i * d_row[:, None])[:, :, None] + (j * d_column[:, None])[:, None]
    return p * (dp - library.sum(library.sum(p * dp, 1), 1)[:, None, None])


def laplacian(at: Function, number: Function = float) -> Any:
    """`at` takes an offset along each axis, and `number` makes a constant."""
    six = lambda d: reduce(add, [at(s, 0, 0) + at(0, s, 0) + at(0, 0, s) for s in (-d, d)])
    return number(CENTRE) * at(0, 0, 0) + number(NEAR) * six(1) + number(FAR) * six(2)


@vd.kernel
def acoustic_wave(now: Tensor, before: Tensor, courant: Tensor) -> Tensor:
    """A leapfrog step of pressure in a volume whose speed of sound varies. It is 0 outside."""
    wide = vd.extend(now)

    @vd.func(now.shape)
    def after(i: Tensor, j: Tensor, k: Tensor) -> Tensor:
        curvature = laplacian(lambda a, b, c: wide[i + a, j + b, k + c])
        return 2 * now[i, j, k] - before[i, j, k] + courant[i, j, k] ** 2 * curvature

    return after


def leapfrog(wide: Any, before: Any, courant: Any) -> Any:
    """`wide` is the present pressure, with a border of `REACH`."""

    def at(*offsets: int) -> Any:
        axes = zip(offsets, before.shape, strict=True)
        return wide[tuple(slice(REACH + d, REACH + d + n) for d, n in axes)]

    return 2 * at(0, 0, 0) - before + courant * courant * laplacian(at)


def _draw_medium(rng: np.random.Generator, *shapes: Shape) -> tuple[Array, ...]:
    return *normal(rng, *shapes[:2]), 0.2 + 0.25 * rng.random(shapes[2], np.float32)


def bayer_sites(at: Function) -> list[list[tuple[Any, Any, Any]]]:
    """A pixel's red, green and blue, for each place that it may have in an RGGB tile."""
    own, across, down = at(0, 0), (at(0, -1) + at(0, 1)) / 2, (at(-1, 0) + at(1, 0)) / 2
    sides, corners = (across + down) / 2, (at(-1, -1) + at(-1, 1) + at(1, -1) + at(1, 1)) / 4
    return [
        [(own, sides, corners), (across, own, down)],
        [(down, own, across), (corners, sides, own)],
    ]


@vd.kernel
def demosaic(raw: Tensor) -> Tensor:
    """A sensor's Bayer mosaic as interleaved RGB, by bilinear interpolation."""
    wide = vd.extend(raw, "reflect")

    @vd.func(raw.shape)
    def channels(i: Tensor, j: Tensor) -> tuple[Tensor, ...]:
        even, odd = bayer_sites(lambda a, b: wide[i + a, j + b])
        return vd.where(i % 2 == 0, vd.where(j % 2 == 0, *even), vd.where(j % 2 == 0, *odd))

    return vd.stack(channels, 2)


def demosaic_in(library: Any, wide: Any) -> Any:
    """`wide` has a border of one pixel. Each place in the tile gets only the means it needs."""
    height, width = wide.shape[0] - 2, wide.shape[1] - 2
    planes = {
        (i, j): wide[i : i + height - 1 : 2, j : j + width - 1 : 2]
        for i in range(4)
        for j in range(4)
    }

    def site(i: int, j: int) -> list[Any]:
        own = planes[i + 1, j + 1]
        across = planes[i + 1, j] + planes[i + 1, j + 2]
        down = planes[i, j + 1] + planes[i + 2, j + 1]
        if i != j:
            rgb = [0.5 * across, own, 0.5 * down]
        else:
            corners = reduce(add, [planes[i + a, j + b] for a in (0, 2) for b in (0, 2)])
            rgb = [own, 0.25 * (across + down), 0.25 * corners]
        return rgb[::-1] if i else rgb

    rows = [library.stack(site(i, 0) + site(i, 1), 2) for i in range(2)]
    return library.reshape(library.stack(rows, 1), (height, width, 3))


def demosaic_by_masks_in(library: Any, wide: Any) -> Any:
    height, width = wide.shape[0] - 2, wide.shape[1] - 2
    sites = bayer_sites(lambda a, b: wide[1 + a : 1 + a + height, 1 + b : 1 + b + width])
    is_top, is_left = library.arange(height)[:, None] % 2 == 0, library.arange(width) % 2 == 0
    row = lambda i, c: library.where(is_left, sites[i][0][c], sites[i][1][c])
    return library.stack([library.where(is_top, row(0, c), row(1, c)) for c in range(3)], 2)


@vd.kernel
def skinning(points: Tensor, joints: Tensor, weights: Tensor, bones: Tensor) -> Tensor:
    """Each point, moved by a weighted mean of the 3x4 matrices of the few bones that it names."""
    blend = (weights[:, :, None, None] * bones[joints]).sum(1)
    return (blend[:, :, :3] * points[:, None]).sum(2) + blend[:, :, 3]


def skinning_in(library: Any, points: Any, weights: Any, named: Any) -> Any:
    """`named` is `bones[joints]`."""
    blend = library.einsum("nk,nkij->nij", weights, named)
    return library.einsum("nij,nj->ni", blend[:, :, :3], points) + blend[:, :, 3]


def skinning_by_terms(pick: Function, points: Any, joints: Any, weights: Any, bones: Any) -> Any:
    """`pick` gathers along the first axis."""
    terms = [weights[:, k, None, None] * pick(bones, joints[:, k]) for k in range(INFLUENCES)]
    blend = reduce(add, terms)
    return reduce(add, [blend[:, :, c] * points[:, c, None] for c in range(3)], blend[:, :, 3])


def _draw_rig(rng: np.random.Generator, *shapes: Shape) -> tuple[Array, ...]:
    (points, bones), (weights,) = normal(rng, shapes[0], shapes[3]), uniform(rng, shapes[2])
    joints = rng.integers(0, len(bones), shapes[1], np.int32)
    return points, joints, weights / weights.sum(1, keepdims=True), bones


@vd.kernel
def selective_scan(x: Tensor, dt: Tensor, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """A state space layer whose steps depend on its input. `x` is batch by time by channel."""

    @vd.recurrence((*x.shape, a.shape[1]), x.dtype, over="t")
    def h(h: Tensor, n: Tensor, t: Tensor, d: Tensor, s: Tensor) -> Tensor:
        last = vd.where(t > 0, h[n, t - 1, d, s], 0)
        return vd.exp(dt[n, t, d] * a[d, s]) * last + dt[n, t, d] * x[n, t, d] * b[n, t, s]

    return (h * c[:, :, None]).sum(3)


def scan_step_in(library: Any, a: Any, h: Any, x: Any, dt: Any, b: Any, c: Any) -> tuple[Any, Any]:
    """The next state and its output. Channels are last in `a` and in the state."""
    h = library.exp(dt[:, None] * a) * h + (dt * x)[:, None] * b[:, :, None]
    return h, library.sum(h * c[:, :, None], 1)


def _selective_scan(x: Array, dt: Array, a: Array, b: Array, c: Array) -> Array:
    a, h, y = a.T.copy(), 0, np.empty_like(x)
    for t in range(x.shape[1]):
        h, y[:, t] = scan_step_in(np, a, h, x[:, t], dt[:, t], b[:, t], c[:, t])
    return y


def _draw_sequences(rng: np.random.Generator, *shapes: Shape) -> tuple[Array, ...]:
    (x, b, c), (dt, a) = normal(rng, shapes[0], *shapes[3:]), uniform(rng, *shapes[1:3])
    return x, 0.001 + 0.1 * dt, -1 - 15 * a, b, c


@vd.kernel
def linear_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Attention whose weights are products of the features `elu(x) + 1`, for each head."""
    q, k = (vd.where(each > 0, each + 1, vd.exp(each)) for each in (q, k))
    memory = k.transpose(0, 2, 1) @ v
    return (q @ memory) / (q * k.sum(1, keepdims=True)).sum(2, keepdims=True)


def linear_attention_in(library: Any, feature: Function, q: Any, k: Any, v: Any) -> Any:
    q, k = feature(q), feature(k)
    return (q @ (library.swapaxes(k, 1, 2) @ v)) / (q @ library.sum(k, 1)[:, :, None])


WORKLOADS = {
    "box-overlaps": Workload(
        box_overlaps,
        partial(box_overlaps_in, np),
        shapes={"small": [(131, 4), (37, 4)], "cpu": [(8732, 4), (601, 4)]},
        cost=lambda a, b: Work(4 * (prod(a) + prod(b) + a[0] * b[0]), 12 * a[0] * b[0]),
        draw=_draw_boxes,
    ),
    "detrend": Workload(
        detrend,
        partial(detrend_in, np),
        shapes={"small": [(37, 53)], "cpu": [(9001, 375)]},
        cost=lambda x: Work(4 * 2 * prod(x), 6 * prod(x)),
        draw=_draw_trends,
    ),
    "snake-vjp": Workload(
        vd.vjp(snake),
        partial(snake_vjp_in, np),
        shapes={
            "small": [(3, 37, 19), (19,), (3, 37, 19)],
            "cpu": [(7, 3001, 72), (72,), (7, 3001, 72)],
        },
        cost=lambda x, *_: Work(4 * 3 * prod(x), 10 * prod(x)),
        draw=_draw_sound,
        tolerance=1e-4,
        batch={0: 0, 2: 0},
    ),
    "keypoints-vjp": Workload(
        vd.vjp(keypoints, wrt=0),
        partial(keypoints_vjp_in, np),
        shapes={
            "small": [(3, 13, 11, 5), (3, 5), (3, 5)],
            "cpu": [(30, 63, 47, 17), (30, 17), (30, 17)],
        },
        cost=lambda maps, *_: Work(4 * 2 * prod(maps), 9 * prod(maps)),
        tolerance=1e-4,
        batch={0: 0, 1: 0, 2: 0},
    ),
    "acoustic-wave": Workload(
        acoustic_wave,
        lambda now, *rest: leapfrog(np.pad(now, REACH), *rest),
        shapes={"small": [(11, 13, 37)] * 3, "cpu": [(101, 123, 157)] * 3},
        cost=lambda x, *_: Work(4 * 4 * prod(x), 20 * prod(x)),
        draw=_draw_medium,
        batch={0: 0, 1: 0, 2: 0},
    ),
    "demosaic": Workload(
        demosaic,
        lambda raw: demosaic_in(np, np.pad(raw, 1, "reflect")),
        shapes={"small": [(38, 70)], "cpu": [(1038, 1386)]},
        cost=lambda raw: Work(4 * 4 * prod(raw), 6 * prod(raw)),
        draw=uniform,
    ),
    "skinning": Workload(
        skinning,
        lambda points, joints, w, bones: skinning_in(np, points, w, bones.take(joints, 0)),
        shapes={
            "small": [(131, 3), (131, INFLUENCES), (131, INFLUENCES), (7, 3, 4)],
            "cpu": [(300_007, 3), (300_007, INFLUENCES), (300_007, INFLUENCES), (67, 3, 4)],
        },
        cost=lambda p, j, *_: Work(4 * 2 * (prod(p) + prod(j)), 24 * prod(j) + 6 * p[0]),
        draw=_draw_rig,
        batch={0: 0, 1: 0, 2: 0},
    ),
    "selective-scan": Workload(
        selective_scan,
        _selective_scan,
        shapes={
            "small": [(3, 13, 37)] * 2 + [(37, 5)] + [(3, 13, 5)] * 2,
            "cpu": [(6, 197, 168)] * 2 + [(168, 16)] + [(6, 197, 16)] * 2,
        },
        cost=lambda x, _, a, b, c: Work(4 * (3 * prod(x) + 2 * prod(b)), 7 * prod(x) * a[1]),
        draw=_draw_sequences,
        batch={0: 0, 1: 0, 3: 0, 4: 0},
    ),
    "linear-attention": Workload(
        linear_attention,
        partial(linear_attention_in, np, lambda x: np.exp(np.minimum(x, 0)) + np.maximum(x, 0)),
        shapes={"small": [(3, 37, 20)] * 3, "cpu": [(30, 785, 40)] * 3},
        cost=lambda q, *_: Work(4 * 4 * prod(q), (4 * q[2] + 10) * prod(q)),
        batch={0: 0, 1: 0, 2: 0},
    ),
}
