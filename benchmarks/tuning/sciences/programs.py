"""The programs in vecdsl and in NumPy. A function `*_in` serves several libraries."""

from collections.abc import Sequence
from functools import partial, reduce
from math import isqrt, prod
from operator import add
from typing import Any

import numpy as np

import vecdsl as vd
from benchmarks.workload import Array, Function, Shape, Work, Workload, normal, uniform
from vecdsl import Tensor

DOWN, ACROSS = (0, 0, 1, 0, -1, 1, 1, -1, -1), (0, 1, 0, -1, 0, 1, -1, -1, 1)
WEIGHTS, RELAXATION = (4 / 9, *(1 / 9,) * 4, *(1 / 36,) * 4), 1.25
FAR, FLOOR, NODES = 1e30, 1e-6, 7


def colours(y: Any, u: Any, v: Any) -> list[Any]:
    """BT.601's red, green and blue in fixed point, not yet clipped. The values are int32."""
    grey, u, v = 298 * (y - 16) + 128, u - 128, v - 128
    return [each // 256 for each in (grey + 409 * v, grey - 100 * u - 208 * v, grey + 516 * u)]


@vd.kernel
def nv12(luma: Tensor, chroma: Tensor) -> Tensor:
    """A video frame as interleaved RGB. Each 2x2 block shares a pair of chroma samples."""

    @vd.func(luma.shape)
    def channels(i: Tensor, j: Tensor) -> tuple[Tensor, ...]:
        samples = luma[i, j], chroma[i // 2, j // 2, 0], chroma[i // 2, j // 2, 1]
        rgb = colours(*(each.astype(np.int32) for each in samples))
        return tuple(vd.clip(each, 0, 255).astype(np.uint8) for each in rgb)

    return vd.stack(channels, 2)


def nv12_in(library: Any, cast: Function, luma: Any, chroma: Any) -> Any:
    y = library.reshape(cast(luma, library.int32), (-1, 2, luma.shape[1]))
    u, v = (library.repeat(cast(chroma[:, None, :, k], library.int32), 2, 2) for k in range(2))
    rgb = [cast(library.clip(each, 0, 255), library.uint8) for each in colours(y, u, v)]
    return library.reshape(library.stack(rgb, 3), (*luma.shape, 3))


def _draw_bytes(rng: np.random.Generator, *shapes: Shape) -> tuple[Array, ...]:
    return tuple(rng.integers(0, 256, shape, np.uint8) for shape in shapes)


@vd.kernel
def lattice_boltzmann(f: Tensor) -> Tensor:
    """A D2Q9 step on a torus: the populations stream, and then relax towards equilibrium."""
    around = vd.extend(f, "wrap")
    down, across = (vd.asarray(np.array(each, np.int8)) for each in (DOWN, ACROSS))
    weights = vd.asarray(np.array(WEIGHTS, np.float32))
    streamed = vd.func(f.shape, lambda q, i, j: around[q, i - down[q], j - across[q]])
    density = streamed.sum(0)
    u, v = ((each[:, None, None] * streamed).sum(0) / density for each in (across, down))
    along = across[:, None, None] * u + down[:, None, None] * v
    share = 1 - 1.5 * (u * u + v * v) + along * (3 + 4.5 * along)
    return streamed + RELAXATION * (weights[:, None, None] * density * share - streamed)


def collide(f: Sequence[Any], number: Function = float) -> list[Any]:
    """`number` makes a constant."""
    density = reduce(add, f)
    u = (f[1] - f[3] + f[5] - f[6] - f[7] + f[8]) / density
    v = (f[2] - f[4] + f[5] + f[6] - f[7] - f[8]) / density
    rest, alongs = 1 - 1.5 * (u * u + v * v), (u, v, -u, -v, u + v, v - u, -u - v, u - v)
    shares = [rest] + [rest + along * (3 + 4.5 * along) for along in alongs]
    return [
        (1 - RELAXATION) * f[q] + number(RELAXATION * WEIGHTS[q]) * density * shares[q]
        for q in range(9)
    ]


def lattice_boltzmann_in(library: Any, f: Any) -> Any:
    streamed = [library.roll(f[q], (DOWN[q], ACROSS[q]), (0, 1)) for q in range(9)]
    return library.stack(collide(streamed))


def _draw_fluid(rng: np.random.Generator, shape: Shape) -> tuple[Array, ...]:
    return ((rng.uniform(0.8, 1.2, shape) * np.reshape(WEIGHTS, (9, 1, 1))).astype(np.float32),)


@vd.kernel
def time_warping(a: Tensor, b: Tensor) -> Tensor:
    """The cost of the best alignment of each row of `a` with the same row of `b`."""

    @vd.recurrence((*a.shape, b.shape[1]), a.dtype, over=("i", "j"))
    def cost(cost: Tensor, p: Tensor, i: Tensor, j: Tensor) -> Tensor:
        up = vd.where(i > 0, cost[p, i - 1, j], FAR)
        left = vd.where(j > 0, cost[p, i, j - 1], FAR)
        corner = vd.where((i > 0) & (j > 0), cost[p, i - 1, j - 1], vd.where(i + j > 0, FAR, 0.0))
        return vd.abs(a[p, i] - b[p, j]) + vd.minimum(vd.minimum(up, corner), left)

    return cost[:, -1, -1]


def _time_warping(a: Array, b: Array) -> Array:
    """An antidiagonal at a time, with the pairs last."""
    a, b = a.T.copy(), b.T[::-1].copy()
    n, m = len(a), len(b)
    older, last, new = np.full((3, n + 1, a.shape[1]), FAR, a.dtype)
    older[0] = 0
    for d in range(n + m - 1):
        lo, hi = max(0, d - m + 1), min(n, d + 1)
        best = np.minimum(np.minimum(last[lo:hi], last[lo + 1 : hi + 1]), older[lo:hi])
        np.add(best, abs(a[lo:hi] - b[m - 1 - d + lo : m - 1 - d + hi]), out=new[lo + 1 : hi + 1])
        older[0] = FAR
        older, last, new = last, new, older
    return last[n]


def antidiagonal_in(library: Any, a: Any, b: Any, last: Any, corner: Any) -> tuple[Any, Any]:
    """The next `last` and `corner`. The pairs are last, and `b` is reversed to face `a`."""
    up = library.concatenate([library.zeros_like(last[:1]) + FAR, last[:-1]], 0)
    return abs(a - b) + library.minimum(library.minimum(up, corner), last), up


def borders_in(library: Any, a: Any) -> tuple[Any, Any]:
    """The first `last` and `corner`."""
    far = library.zeros_like(a) + FAR
    return far, library.concatenate([library.zeros_like(a[:1]), far[1:]], 0)


def spectral_laplacian(u: Any, metric: Any, d: Any) -> Any:
    """The weak Laplacian in each cubic spectral element. `d` differentiates along one axis."""
    flat = (u.shape[0], NODES, NODES * NODES)
    first = (d.T @ (metric.reshape(flat) * (d @ u.reshape(flat)))).reshape(u.shape)
    return first + d.T @ (metric * (d @ u)) + (metric * (u @ d.T)) @ d


def spectral_laplacian_in(library: Any, u: Any, metric: Any, d: Any) -> Any:
    einsum = library.einsum
    first = einsum("li,eljk->eijk", d, metric * einsum("il,eljk->eijk", d, u))
    second = einsum("lj,eilk->eijk", d, metric * einsum("jl,eilk->eijk", d, u))
    return first + second + einsum("lk,eijl->eijk", d, metric * einsum("kl,eijl->eijk", d, u))


def _draw_doubles(rng: np.random.Generator, *shapes: Shape) -> tuple[Array, ...]:
    return tuple(rng.standard_normal(shape) for shape in shapes)


def peaks_in(library: Any, heights: Any, centres: Any, widths: Any, grid: Any) -> Any:
    """Spectra that are each a sum of a few Lorentzian lines."""
    z = (grid - centres[:, :, None]) / widths[:, :, None]
    return library.sum(heights[:, :, None] / (1 + z * z), 1)


@vd.kernel
def peaks(heights: Tensor, centres: Tensor, widths: Tensor, grid: Tensor) -> Tensor:
    return peaks_in(Tensor, heights, centres, widths, grid)


def peaks_vjp_in(
    library: Any, heights: Any, centres: Any, widths: Any, grid: Any, dy: Any
) -> tuple[Any, Any, Any]:
    z = (grid - centres[:, :, None]) * (1 / widths)[:, :, None]
    line = 1 / (1 + z * z)
    weighted = dy[:, None] * line
    slope, scale = weighted * line * z, 2 * heights / widths
    return (
        library.sum(weighted, 2),
        scale * library.sum(slope, 2),
        scale * library.sum(slope * z, 2),
    )


def _draw_peaks(rng: np.random.Generator, *shapes: Shape) -> tuple[Array, ...]:
    heights, centres, widths = uniform(rng, *shapes[:3])
    grid = np.linspace(0, 1, shapes[3][0], dtype=np.float32)
    return heights, centres, 0.02 + 0.1 * widths, grid, *normal(rng, shapes[4])


def cross(a: Sequence[Any], b: Sequence[Any], c: Sequence[Any]) -> list[Any]:
    """A triangle's normal, as long as twice its area. Each corner is a list of coordinates."""
    p, q = ([each[k] - a[k] for k in range(3)] for each in (b, c))
    return [p[1] * q[2] - p[2] * q[1], p[2] * q[0] - p[0] * q[2], p[0] * q[1] - p[1] * q[0]]


@vd.kernel
def vertex_normals(vertices: Tensor, faces: Tensor) -> Tensor:
    """The direction of the sum of the normals of the triangles around each vertex."""
    normals = vd.stack(cross(*(vertices[faces[:, k]].T for k in range(3))), 1)
    total = vd.scatter(
        vertices.shape, (*faces.shape, 3), lambda f, k, c: ((faces[f, k], c), normals[f, c])
    )
    return total / vd.sqrt((total * total).sum(1, keepdims=True))


def _vertex_normals(vertices: Array, faces: Array) -> Array:
    axes, corners = vertices.T.copy(), faces.T.astype(np.intp, order="C")
    normals = cross(*(axes.take(each, 1) for each in corners))
    sums = [np.bincount(corners.ravel(), np.tile(each, 3), len(vertices)) for each in normals]
    x, y, z = total = np.array(sums, vertices.dtype)
    return (total / np.sqrt(x * x + y * y + z * z)).T.copy()


def _draw_mesh(rng: np.random.Generator, vertices: Shape, faces: Shape) -> tuple[Array, ...]:
    """A rough torus, wound from one strip of triangles."""
    count, ring = vertices[0], isqrt(vertices[0])
    minor, major = (2 * np.pi * np.arange(count) / each for each in (ring, count))
    radius = 2 + np.cos(minor)
    places = np.stack([radius * np.cos(major), radius * np.sin(major), np.sin(minor)], 1)
    f, pair = np.arange(faces[0]), np.array([[0, 1, ring], [1, ring + 1, ring]])
    corners = (f[:, None] // 2 + pair[f % 2]) % count
    return (places + rng.random(vertices) / ring).astype(np.float32), corners.astype(np.int32)


def image_side(detectors: Any) -> Any:
    """The image's diagonal fits on the detector."""
    return detectors * 2 // 3


@vd.kernel
def backprojection(sinogram: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Parallel-beam tomography: each pixel sums its interpolated shadow in every view."""
    views, detectors = sinogram.shape
    side = image_side(detectors)

    @vd.func((side, side))
    def image(i: Tensor, j: Tensor) -> Tensor:
        def shadow(a: Tensor) -> Tensor:
            t = (j - side // 2) * cos[a] + (i - side // 2) * sin[a] + detectors // 2
            cell = vd.floor(t)
            k = cell.astype(np.int32)
            return sinogram[a, k] + (t - cell) * (sinogram[a, k + 1] - sinogram[a, k])

        return vd.sum(views, shadow)

    return image


def shadow_in(library: Any, pick: Function, offsets: Any, view: Any, cos: Any, sin: Any) -> Any:
    """One view's share of the image. `pick` indexes by floats that are whole."""
    t = offsets * cos + (offsets[:, None] * sin + view.shape[0] // 2)
    cell = library.floor(t)
    return pick(view, cell) + (t - cell) * pick(view[1:] - view[:-1], cell)


def _backprojection(sinogram: Array, cos: Array, sin: Array) -> Array:
    side = image_side(sinogram.shape[1])
    offsets = np.arange(side, dtype=cos.dtype) - side // 2
    shadow = partial(shadow_in, np, lambda view, at: view.take(at.astype(np.intp)), offsets)
    return reduce(add, map(shadow, sinogram, cos, sin))


def _draw_views(rng: np.random.Generator, *shapes: Shape) -> tuple[Array, ...]:
    angles = np.linspace(0, np.pi, shapes[1][0], endpoint=False, dtype=np.float32)
    return *uniform(rng, shapes[0]), np.cos(angles), np.sin(angles)


def crps_in(library: Any, members: Any, observed: Any) -> Any:
    """The continuous ranked probability score of each ensemble of forecasts."""
    spread = library.mean(library.abs(members[:, :, None] - members[:, None]), (1, 2))
    return library.mean(library.abs(members - observed[:, None]), 1) - 0.5 * spread


@vd.kernel
def crps(members: Tensor, observed: Tensor) -> Tensor:
    spread = vd.abs(members[:, :, None] - members[:, None]).mean((1, 2))
    return vd.abs(members - observed[:, None]).mean(1) - 0.5 * spread


def crps_by_shifts_in(library: Any, members: Any, observed: Any) -> Any:
    """The members are the first axis, and each pair of them is taken once."""
    n = members.shape[0]
    pairs = [library.sum(abs(members[k:] - members[:-k]), 0) for k in range(1, n)]
    return library.sum(abs(members - observed), 0) / n - reduce(add, pairs) / (n * n)


def log_mel_in(library: Any, real: Any, imaginary: Any, filters: Any) -> Any:
    """The logarithm of each frame's power in each band."""
    return library.log((real * real + imaginary * imaginary) @ filters + FLOOR)


def _draw_spectra(rng: np.random.Generator, *shapes: Shape) -> tuple[Array, ...]:
    """Triangular filters, which widen with frequency."""
    bins, bands = shapes[2]
    edges = np.geomspace(bins / 10, 1.1 * bins, bands + 2) - bins / 10
    filters = [np.interp(np.arange(bins), edges[k : k + 3], [0, 1, 0]) for k in range(bands)]
    return *normal(rng, *shapes[:2]), np.stack(filters, 1).astype(np.float32)


WORKLOADS = {
    "nv12": Workload(
        nv12,
        partial(nv12_in, np, np.astype),
        shapes={"small": [(38, 134), (19, 67, 2)], "cpu": [(1078, 1918), (539, 959, 2)]},
        cost=lambda y, chroma: Work(4 * prod(y) + prod(chroma), 17 * prod(y)),
        draw=_draw_bytes,
        dtype=np.uint8,
        batch={0: 0, 1: 0},
    ),
    "lattice-boltzmann": Workload(
        lattice_boltzmann,
        partial(lattice_boltzmann_in, np),
        shapes={"small": [(9, 19, 37)], "cpu": [(9, 301, 901)]},
        cost=lambda f: Work(4 * 2 * prod(f), 10 * prod(f)),
        draw=_draw_fluid,
        batch={0: 1},
    ),
    "time-warping": Workload(
        time_warping,
        _time_warping,
        shapes={"small": [(37, 11), (37, 9)], "cpu": [(2003, 47), (2003, 39)]},
        cost=lambda a, b: Work(4 * (prod(a) + prod(b) + a[0]), 5 * prod(a) * b[1]),
        batch={0: 0, 1: 0},
    ),
    "spectral-laplacian": Workload(
        vd.kernel(spectral_laplacian),
        spectral_laplacian,
        shapes={
            "small": [(13, NODES, NODES, NODES)] * 2 + [(NODES, NODES)],
            "cpu": [(1501, NODES, NODES, NODES)] * 2 + [(NODES, NODES)],
        },
        cost=lambda u, *_: Work(8 * 3 * prod(u), (12 * NODES + 3) * prod(u)),
        draw=_draw_doubles,
        dtype=np.float64,
        tolerance=1e-12,
        batch={0: 0, 1: 0},
    ),
    "peaks-vjp": Workload(
        vd.vjp(peaks, wrt=(0, 1, 2)),
        partial(peaks_vjp_in, np),
        shapes={
            "small": [(37, 3)] * 3 + [(53,), (37, 53)],
            "cpu": [(3001, 5)] * 3 + [(351,), (3001, 351)],
        },
        cost=lambda h, *rest: Work(4 * (6 * prod(h) + prod(rest[3])), 12 * prod(h) * rest[2][0]),
        draw=_draw_peaks,
        batch={0: 0, 1: 0, 2: 0, 4: 0},
    ),
    "vertex-normals": Workload(
        vertex_normals,
        _vertex_normals,
        shapes={"small": [(361, 3), (722, 3)], "cpu": [(90_601, 3), (181_202, 3)]},
        cost=lambda v, f: Work(4 * (2 * prod(v) + prod(f)), 24 * f[0] + 9 * v[0]),
        draw=_draw_mesh,
        batch={0: 0, 1: 0},
    ),
    "backprojection": Workload(
        backprojection,
        _backprojection,
        shapes={"small": [(11, 80), (11,), (11,)], "cpu": [(91, 365), (91,), (91,)]},
        cost=lambda s, *_: Work(
            4 * (prod(s) + image_side(s[1]) ** 2), 8 * s[0] * image_side(s[1]) ** 2
        ),
        draw=_draw_views,
        batch={0: 0, 1: 0, 2: 0},
    ),
    "crps": Workload(
        crps,
        partial(crps_in, np),
        shapes={"small": [(131, 11), (131,)], "cpu": [(40_009, 21), (40_009,)]},
        cost=lambda x, _: Work(4 * (prod(x) + 2 * x[0]), 3 * prod(x) * (x[1] + 1) // 2),
        batch={0: 0, 1: 0},
    ),
    "log-mel": Workload(
        vd.kernel(lambda real, imaginary, filters: log_mel_in(vd, real, imaginary, filters)),
        partial(log_mel_in, np),
        shapes={"small": [(37, 65), (37, 65), (65, 11)], "cpu": [(6007, 257)] * 2 + [(257, 40)]},
        cost=lambda x, _, w: Work(4 * x[0] * (2 * x[1] + w[1]), prod(x) * (3 + 2 * w[1])),
        draw=_draw_spectra,
        batch={0: 0, 1: 0},
    ),
}
