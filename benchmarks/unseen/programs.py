"""The programs in vecdsl and in NumPy. A function `*_in` serves several libraries."""

from functools import partial
from math import pi, prod
from typing import Any

import numpy as np

import vecdsl as vd
from benchmarks.workload import Array, Function, Shape, Work, Workload, normal, uniform
from vecdsl import Tensor

# The share of light that a dielectric reflects head on.
REFLECTANCE = 0.04
# How many cells the flow crosses in a step, and the least roughness that a stencil has.
COURANT, EPSILON = 0.4, 1e-6
# A frame's diagonal is `REACH` pixels long. Cosines and sines have `BITS` bits of fraction.
FRAME, REACH, BITS = (640, 480), 800, 14
DISTANCES, CENTRE = 2 * REACH + 1, (2 * REACH + 1) << (BITS - 1)
PERIOD = 7


def lit(
    sqrt: Function, relu: Function, n: Any, roughness: Any, light: Any, number: Function = float
) -> tuple[Any, Any]:
    """The albedo's factor, and the highlight. The eye is far up the third axis."""
    over = number(1) / sqrt(n[0] * n[0] + n[1] * n[1] + n[2] * n[2])
    to_light, to_eye = (n[0] * light[0] + n[1] * light[1] + n[2] * light[2]) * over, n[2] * over
    between = sqrt(number(0.5) * (number(1) + light[2]))
    halfway, facing = (to_light + to_eye) * (number(0.5) / between), relu(to_light)
    fresnel = number(REFLECTANCE) + number(1 - REFLECTANCE) * (number(1) - between) ** 5
    width = (roughness * roughness) * (roughness * roughness)
    spread = halfway * halfway * (width - number(1)) + number(1)
    k = (roughness + number(1)) * (roughness + number(1)) * number(1 / 8)
    hidden = (facing * (number(1) - k) + k) * (to_eye * (number(1) - k) + k)
    highlight = fresnel * number(0.25 / pi) * width * facing / (spread * spread * hidden)
    return (number(1) - fresnel) * number(1 / pi) * facing, highlight


def shading_by(sqrt: Function, relu: Function, albedo: Any, *arrays: Any) -> Any:
    diffuse, highlight = lit(sqrt, relu, *arrays)
    return albedo * diffuse + highlight


@vd.kernel
def shading(albedo: Tensor, normals: Tensor, roughness: Tensor, light: Tensor) -> Tensor:
    """Each pixel's colour under one distant light, by Cook and Torrance. Channels are first."""
    return shading_by(vd.sqrt, lambda x: vd.maximum(x, 0), albedo, normals, roughness, light)


def _draw_surfaces(rng: np.random.Generator, *shapes: Shape) -> tuple[Array, ...]:
    albedo, normals, roughness = uniform(rng, *shapes[:3])
    normals[:2] -= 0.5
    normals[2] += 0.1
    return albedo, normals, 0.3 + 0.7 * roughness, np.float32([0.48, 0.36, 0.8])


def compared(sqrt: Function, a: tuple, b: tuple) -> tuple[Any, Any]:
    """A group is its count, its mean and its sum of squared deviations."""
    p, q = (squares / (count * (count - 1)) for count, _, squares in (a, b))
    freedom = (p + q) * (p + q) / (p * p / (a[0] - 1) + q * q / (b[0] - 1))
    return (a[1] - b[1]) / sqrt(p + q), freedom


@vd.kernel
def welch(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Welch's t and its degrees of freedom, for each row of two groups. A NaN is a gap."""

    def group(x: Tensor) -> tuple[Tensor, ...]:
        is_known = ~vd.isnan(x)
        count = is_known.astype(x.dtype).sum(1)
        mean = vd.where(is_known, x, 0).sum(1) / count
        return count, mean, vd.where(is_known, (x - mean[:, None]) ** 2, 0).sum(1)

    return compared(vd.sqrt, group(a), group(b))


def welch_in(library: Any, a: Any, b: Any, total: Function | None = None) -> tuple[Any, Any]:
    """`total` sums along the rows."""
    total = total or (lambda x: library.sum(x, 1))

    def group(x: Any) -> tuple[Any, ...]:
        is_gap = library.isnan(x)
        count = x.shape[1] - total(library.asarray(is_gap, dtype=x.dtype))
        mean = total(library.where(is_gap, 0.0, x)) / count
        centred = library.where(is_gap, 0.0, x - mean[:, None])
        return count, mean, total(centred * centred)

    return compared(library.sqrt, group(a), group(b))


def _draw_groups(rng: np.random.Generator, *shapes: Shape) -> tuple[Array, ...]:
    return tuple(np.where(rng.random(x.shape) < 0.05, np.nan, 3 + x) for x in normal(rng, *shapes))


def modulation_by(silu: Function, x: Any, scale: Any, shift: Any) -> Any:
    return silu(x * (1 + scale[:, :, None, None]) + shift[:, :, None, None])


@vd.kernel
def modulation(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    """A diffusion model's scale and shift of each example's channels, and then SiLU."""
    return modulation_by(lambda z: z * vd.sigmoid(z), x, scale, shift)


def modulation_vjp_by(sigmoid: Function, total: Function, *arrays: Any) -> tuple[Any, Any, Any]:
    """`total` takes an array and axes."""
    x, scale, shift, dy = arrays
    gain = 1 + scale[:, :, None, None]
    z = x * gain + shift[:, :, None, None]
    gate = sigmoid(z)
    dz = dy * gate * (1 + z * (1 - gate))
    return dz * gain, total(dz * x, (2, 3)), total(dz, (2, 3))


def _draw_features(rng: np.random.Generator, *shapes: Shape) -> tuple[Array, ...]:
    x, scale, shift, dy = normal(rng, *shapes)
    return x, 0.3 * scale, 0.3 * shift, dy


@vd.kernel
def adapter(x: Tensor, down: Tensor, up: Tensor) -> Tensor:
    """What a low-rank adapter adds to a frozen layer's result."""
    return x @ down @ up


def adapter_vjp_by(turned: Function, x: Any, down: Any, up: Any, dy: Any) -> tuple[Any, Any, Any]:
    """`turned` transposes."""
    d_hidden = dy @ turned(up)
    return d_hidden @ turned(down), turned(x) @ d_hidden, turned(x @ down) @ dy


def sobel(at: Function) -> tuple[Any, Any]:
    """The slopes across and down. `at(a, b)` gives the neighbour at those offsets."""
    falling, rising = at(1, 1) - at(-1, -1), at(-1, 1) - at(1, -1)
    across, down = at(0, 1) - at(0, -1), at(1, 0) - at(-1, 0)
    return falling + rising + 2 * across, falling - rising + 2 * down


def thinned(where: Function, size: Function, across: Any, down: Any, strength: Function) -> Any:
    """`size` is the absolute value, and 5/12 stands for the tangent of 22.5 degrees."""
    is_level, is_upright = 12 * size(down) < 5 * size(across), 12 * size(across) < 5 * size(down)
    is_rising, here = (across < 0) ^ (down < 0), strength(0, 0)

    def neighbour(side: int) -> Any:
        slanted = where(is_rising, strength(side, -side), strength(side, side))
        return where(is_level, strength(0, side), where(is_upright, strength(side, 0), slanted))

    return where((here > neighbour(-1)) & (here >= neighbour(1)), here, 0 * here)


def thin_edges_in(library: Any, widened: Function, image: Any) -> Any:
    """`widened` casts to int16."""
    shifted = lambda x, a, b: x[1 + a : x.shape[0] - 1 + a, 1 + b : x.shape[1] - 1 + b]
    across, down = sobel(partial(shifted, widened(image)))
    strength = partial(shifted, library.abs(across) + library.abs(down))
    return thinned(library.where, library.abs, shifted(across, 0, 0), shifted(down, 0, 0), strength)


@vd.kernel
def thin_edges(image: Tensor) -> Tensor:
    """Canny's first steps: the slope's strength where it peaks along its direction, or else 0."""
    return thin_edges_in(vd, lambda x: x.astype(np.int16), image)


def face(cells: Any, number: Function = float, divides_once: bool = False) -> Any:
    """The value at the right face of the middle one of five cells, by Jiang and Shu's weights."""
    a, b, c, d, e = cells
    bends = a - 2 * b + c, b - 2 * c + d, c - 2 * d + e
    slopes = a - 4 * b + 3 * c, b - d, 3 * c - 4 * d + e
    rough = [
        number(EPSILON) + number(13 / 12) * bend * bend + number(0.25) * slope * slope
        for bend, slope in zip(bends, slopes, strict=True)
    ]
    p, q, r = (each * each for each in rough)
    u, v, w = (q * r, 6 * p * r, 3 * p * q) if divides_once else (1 / p, 6 / q, 3 / r)
    total = u * (2 * a - 7 * b + 11 * c) + v * (5 * c - b + 2 * d) + w * (2 * c + 5 * d - e)
    return total / (6 * (u + v + w))


@vd.kernel
def weno(u: Tensor) -> Tensor:
    """A step of fifth-order WENO advection along each row, which is periodic."""
    wide = vd.extend(u, "wrap")

    @vd.func
    def faces(i: Tensor, j: Tensor) -> Tensor:
        return face([wide[i, j + b] for b in range(-2, 3)])

    @vd.func(u.shape)
    def moved(i: Tensor, j: Tensor) -> Tensor:
        return u[i, j] - COURANT * (faces[i, j] - faces[i, j - 1])

    return moved


def weno_by(concatenate: Function, u: Any, divides_once: bool = False) -> Any:
    wide, width = concatenate([u[:, -3:], u, u[:, :2]], 1), u.shape[1]
    faces = face([wide[:, b : b + width + 1] for b in range(5)], float, divides_once)
    return u - COURANT * (faces[:, 1:] - faces[:, :-1])


def distance(x: Any, y: Any, cosine: Any, sine: Any) -> Any:
    """The bin of the line through a point, by its distance from the frame's corner."""
    return (x * cosine + y * sine + CENTRE) >> BITS


@vd.kernel
def hough(points: Tensor, normals: Tensor) -> Tensor:
    """How many points lie on the line at each angle and distance."""

    def vote(n: Tensor, a: Tensor) -> tuple:
        return (a, distance(points[n, 0], points[n, 1], normals[a, 0], normals[a, 1])), 1

    angles = normals.shape[0]
    return vd.scatter((angles, DISTANCES), (points.shape[0], angles), vote, dtype=np.int32)


def _hough(points: Array, normals: Array) -> Array:
    x, y = points.T.copy()
    rows = [np.bincount(distance(x, y, *each), minlength=DISTANCES) for each in normals]
    return np.array(rows, np.int32)


def _draw_points(rng: np.random.Generator, points: Shape, normals: Shape) -> tuple[Array, ...]:
    angles = np.linspace(0, pi, normals[0], endpoint=False)
    table = np.rint(2**BITS * np.stack([np.cos(angles), np.sin(angles)], 1))
    return rng.integers(0, FRAME, points, np.int32), table.astype(np.int32)


def corrected(rates: Any, level: Any, trend: Any, season: Any, seen: Any) -> tuple[Any, ...]:
    """The new level, trend and season, and the forecast that the old ones gave."""
    forecast = level + trend + season
    error = seen - forecast
    level = level + trend + rates[0] * error
    return level, trend + rates[1] * error, season + rates[2] * error, forecast


@vd.kernel
def holt_winters(sales: Tensor, rates: Tensor) -> Tensor:
    """Each day's forecast of each series, from its level, trend and weekday. Time is first."""

    @vd.recurrence(sales.shape, (sales.dtype,) * 4, over="t")
    def state(state: tuple[Tensor, ...], t: Tensor, s: Tensor) -> tuple[Tensor, ...]:
        level = vd.where(t > 0, state[0][t - 1, s], sales[0, s])
        trend = vd.where(t > 0, state[1][t - 1, s], 0)
        season = vd.where(t >= PERIOD, state[2][t - PERIOD, s], 0)
        return corrected([rates[k, s] for k in range(3)], level, trend, season, sales[t, s])

    return state[3]


def one_day(rates: Any, state: tuple, seen: Any) -> tuple[tuple, Any]:
    """The next state and the forecast. A state is the level, the trend and a queue of seasons."""
    level, trend, season, forecast = corrected(rates, *state[:3], seen)
    return (level, trend, *state[3:], season), forecast


def first_state(zeros_like: Function, sales: Any) -> tuple:
    return sales[0], *(zeros_like(sales[0]) for _ in range(1 + PERIOD))


def _holt_winters(sales: Array, rates: Array) -> Array:
    forecasts, state, rows = np.empty_like(sales), first_state(np.zeros_like, sales), tuple(rates)
    for t, seen in enumerate(sales):
        state, forecasts[t] = one_day(rows, state, seen)
    return forecasts


def _draw_sales(rng: np.random.Generator, *shapes: Shape) -> tuple[Array, ...]:
    sales, rates = uniform(rng, *shapes)
    return 1 + sales, (0.2 + rates) * np.float32([[0.4], [0.02], [0.2]])


@vd.kernel
def steered_power(w_re: Tensor, w_im: Tensor, x_re: Tensor, x_im: Tensor) -> Tensor:
    """The power that a microphone array hears from each direction in each frame.

    The weights are frequency by direction by microphone, and the spectra microphone by frequency
    by frame.
    """
    (bins, directions, microphones), frames = w_re.shape, x_re.shape[2]

    @vd.func((bins, directions, frames))
    def beam(f: Tensor, d: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
        real = lambda m: w_re[f, d, m] * x_re[m, f, t] - w_im[f, d, m] * x_im[m, f, t]
        imaginary = lambda m: w_re[f, d, m] * x_im[m, f, t] + w_im[f, d, m] * x_re[m, f, t]
        return vd.sum(microphones, real), vd.sum(microphones, imaginary)

    return (beam[0] ** 2 + beam[1] ** 2).sum(0)


def real_factors_in(library: Any, w_re: Any, w_im: Any, x_re: Any, x_im: Any) -> tuple[Any, Any]:
    """Two batches of matrices, whose products hold the real parts above the imaginary ones."""
    w = library.concatenate([library.concatenate(x, 2) for x in ([w_re, -w_im], [w_im, w_re])], 1)
    return w, library.swapaxes(library.concatenate([x_re, x_im], 0), 0, 1)


def steered_power_in(library: Any, *arrays: Any) -> Any:
    w, x = real_factors_in(library, *arrays)
    beams = w @ x
    power = library.sum(beams * beams, 0)
    return power[: w.shape[1] // 2] + power[w.shape[1] // 2 :]


def steered_power_by_terms_in(library: Any, w_re: Any, w_im: Any, x_re: Any, x_im: Any) -> Any:
    """With the microphones written out, a compiler need not store the beams."""
    real = imaginary = 0
    for m in range(x_re.shape[0]):
        a, b, c, d = w_re[:, :, m, None], w_im[:, :, m, None], x_re[m, :, None], x_im[m, :, None]
        real, imaginary = real + a * c - b * d, imaginary + a * d + b * c
    return library.sum(real * real + imaginary * imaginary, 0)


WORKLOADS = {
    "shading": Workload(
        shading,
        partial(shading_by, np.sqrt, partial(np.maximum, 0)),
        shapes={
            "small": [(3, 37, 53), (3, 37, 53), (37, 53), (3,)],
            "cpu": [(3, 767, 1365), (3, 767, 1365), (767, 1365), (3,)],
        },
        cost=lambda _, __, x, ___: Work(4 * 10 * prod(x), 45 * prod(x)),
        draw=_draw_surfaces,
        tolerance=1e-4,
        batch={0: 1, 1: 1, 2: 0},
    ),
    "welch": Workload(
        welch,
        partial(welch_in, np),
        shapes={"small": [(53, 17), (53, 21)], "cpu": [(45007, 37), (45007, 58)]},
        cost=lambda a, b: Work(4 * (prod(a) + prod(b) + 2 * a[0]), 6 * (prod(a) + prod(b))),
        draw=_draw_groups,
        batch={0: 0, 1: 0},
    ),
    "modulation-vjp": Workload(
        vd.vjp(modulation),
        partial(modulation_vjp_by, lambda z: 1 / (1 + np.exp(-z)), np.sum),
        shapes={
            "small": [(3, 5, 7, 11), (3, 5), (3, 5), (3, 5, 7, 11)],
            "cpu": [(13, 96, 45, 37), (13, 96), (13, 96), (13, 96, 45, 37)],
        },
        cost=lambda x, s, *_: Work(4 * (3 * prod(x) + 4 * prod(s)), 14 * prod(x)),
        draw=_draw_features,
        batch=dict.fromkeys(range(4), 0),
    ),
    "adapter-vjp": Workload(
        vd.vjp(adapter),
        partial(adapter_vjp_by, np.transpose),
        shapes={
            "small": [(37, 48), (48, 3), (3, 48), (37, 48)],
            "cpu": [(3001, 640), (640, 8), (8, 640), (3001, 640)],
        },
        cost=lambda x, w, *_: Work(4 * (3 * prod(x) + 4 * prod(w)), 10 * x[0] * prod(w)),
        batch={0: 0, 3: 0},
    ),
    "thin-edges": Workload(
        thin_edges,
        partial(thin_edges_in, np, lambda x: x.astype(np.int16)),
        shapes={"small": [(37, 75)], "cpu": [(2001, 3003)]},
        cost=lambda x: Work(3 * prod(x), 35 * prod(x)),
        draw=lambda rng, shape: (rng.integers(0, 256, shape, np.uint8),),
        dtype=np.uint8,
    ),
    "weno": Workload(
        weno,
        partial(weno_by, np.concatenate),
        shapes={"small": [(37, 53)], "cpu": [(4099, 401)]},
        cost=lambda u: Work(4 * 2 * prod(u), 70 * prod(u)),
        draw=uniform,
    ),
    "hough": Workload(
        hough,
        _hough,
        shapes={"small": [(211, 2), (13, 2)], "cpu": [(17011, 2), (180, 2)]},
        cost=lambda p, n: Work(4 * (prod(p) + n[0] * DISTANCES), 6 * p[0] * n[0]),
        draw=_draw_points,
        dtype=np.int32,
    ),
    "holt-winters": Workload(
        holt_winters,
        _holt_winters,
        shapes={"small": [(37, 53), (3, 53)], "cpu": [(731, 3049), (3, 3049)]},
        cost=lambda x, rates: Work(4 * (2 * prod(x) + prod(rates)), 9 * prod(x)),
        draw=_draw_sales,
        batch={0: 1, 1: 1},
    ),
    "steered-power": Workload(
        steered_power,
        partial(steered_power_in, np),
        shapes={
            "small": [(5, 7, 3)] * 2 + [(3, 5, 53)] * 2,
            "cpu": [(257, 73, 6)] * 2 + [(6, 257, 311)] * 2,
        },
        cost=lambda w, _, x, __: Work(
            4 * (2 * prod(w) + 2 * prod(x) + w[1] * x[2]), (8 * w[2] + 4) * prod(w[:2]) * x[2]
        ),
        batch={2: 2, 3: 2},
    ),
}
