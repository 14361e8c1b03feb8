"""The programs in vecdsl and in NumPy. A function `*_in` serves several libraries."""

from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import vecdsl as vd
from benchmarks.workload import Array, Function, Shape, Work, Workload, uniform
from vecdsl import Tensor

EPSILON = 1e-6
# The square of the weight of smoothness in a flow.
SMOOTHNESS = 0.25
# A grey level is a run of `SHADES` values of a byte.
LEVELS, SHADES = 16, 16
# Millimetres of snow that melt in a day, for each degree above freezing.
THAW = 3.0


def _bolton_in(library: Any, kelvin: Any, vapour: Any, pressure: Any) -> tuple[Any, Any]:
    """The power of the ratio of pressures, and the exponent of the latent heat's factor."""
    partial_pressure = pressure[:, None, None] * vapour / (0.622 + vapour)
    condensing = 2840 / (3.5 * library.log(kelvin) - library.log(partial_pressure) - 4.805) + 55
    return 0.2854 * (1 - 0.28 * vapour), (3376 / condensing - 2.54) * vapour * (1 + 0.81 * vapour)


def theta_e_in(library: Any, kelvin: Any, vapour: Any, pressure: Any) -> Any:
    power, latent = _bolton_in(library, kelvin, vapour, pressure)
    return kelvin * (1000 / pressure[:, None, None]) ** power * library.exp(latent)


def theta_e_by_logarithms_in(library: Any, kelvin: Any, vapour: Any, pressure: Any) -> Any:
    power, latent = _bolton_in(library, kelvin, vapour, pressure)
    return kelvin * library.exp(library.log(1000 / pressure)[:, None, None] * power + latent)


@vd.kernel
def theta_e(kelvin: Tensor, vapour: Tensor, pressure: Tensor) -> Tensor:
    """Bolton's equivalent potential temperature, on levels of constant pressure."""
    return theta_e_in(vd, kelvin, vapour, pressure)


def _draw_air(rng: np.random.Generator, *shapes: Shape) -> tuple[Array, ...]:
    kelvin, vapour = uniform(rng, *shapes[:2])
    pressure = np.linspace(1000, 200, *shapes[2], dtype=np.float32)
    return 250 + 50 * kelvin, 1e-4 + 0.015 * vapour, pressure


@vd.kernel
def router(logits: Tensor) -> tuple[Tensor, Tensor]:
    """The two likeliest experts for each token, and their probabilities."""
    tokens, count = logits.shape
    first = logits.argmax(1)

    @vd.func(tokens)
    def second(t: Tensor) -> Tensor:
        return vd.argmax(count, lambda e: vd.where(e == first[t], -np.inf, logits[t, e]))

    experts = vd.stack([first, second], 1)
    weights = vd.exp(logits - logits.max(1, keepdims=True))
    p = weights / weights.sum(1, keepdims=True)

    @vd.func((tokens, 2))
    def gates(t: Tensor, k: Tensor) -> Tensor:
        return p[t, experts[t, k]]

    return experts, gates


def _router(logits: Array) -> tuple[Array, Array]:
    tokens, first = np.arange(len(logits)), logits.argmax(1)
    rest, most = logits.copy(), logits[tokens, first, None]
    rest[tokens, first] = -np.inf
    experts = np.stack([first, rest.argmax(1)], 1)
    weights = np.exp(logits - most)
    return experts, np.take_along_axis(weights, experts, 1) / np.einsum("te->t", weights)[:, None]


def router_in(library: Any, most: Function, logits: Any) -> tuple[Any, Any]:
    """`most` gives the largest values along an axis."""
    first, top = library.argmax(logits, 1), most(logits, 1)
    rest = library.where(library.arange(logits.shape[1]) == first[:, None], -np.inf, logits)
    share = 1 / library.sum(library.exp(logits - top[:, None]), 1)
    gates = library.stack([share, share * library.exp(most(rest, 1) - top)], 1)
    return library.stack([first, library.argmax(rest, 1)], 1), gates


@vd.kernel
def interactions(factors: Tensor, values: Tensor) -> Tensor:
    """A factorization machine's sum over the pairs of each example's fields."""
    terms = factors * values[:, :, None]
    return 0.5 * (terms.sum(1) ** 2 - (terms**2).sum(1)).sum(1)


def interactions_in(library: Any, factors: Any, values: Any) -> Any:
    terms = factors * values[:, :, None]
    return 0.5 * library.sum(library.sum(terms, 1) ** 2 - library.sum(terms**2, 1), 1)


def interactions_vjp_in(library: Any, factors: Any, values: Any, dy: Any) -> tuple[Any, Any]:
    terms = factors * values[:, :, None]
    d_terms = dy[:, None, None] * (library.sum(terms, 1)[:, None] - terms)
    return d_terms * values[:, :, None], library.sum(d_terms * factors, 2)


def interactions_vjp_by_products_in(
    library: Any, factors: Any, values: Any, dy: Any
) -> tuple[Any, Any]:
    d_terms = dy[:, None, None] * (values[:, None] @ factors - factors * values[:, :, None])
    return d_terms * values[:, :, None], library.einsum("nfk,nfk->nf", d_terms, factors)


@vd.kernel
def response_norm(x: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
    """ConvNeXt V2's global response normalization. Channels are last."""
    norms = vd.sqrt((x * x).sum((1, 2), keepdims=True))
    return gain * (x * (norms / (norms.mean(3, keepdims=True) + EPSILON))) + bias + x


def response_norm_in(library: Any, x: Any, gain: Any, bias: Any) -> Any:
    norms = library.sqrt(library.sum(x * x, (1, 2)))
    shares = norms / (library.mean(norms, 1)[:, None] + EPSILON)
    return x * (gain * shares + 1)[:, None, None] + bias


def response_norm_vjp_in(
    library: Any, x: Any, gain: Any, bias: Any, dy: Any, dot: Function | None = None
) -> tuple[Any, Any, Any]:
    """`dot` sums a product over the pixels."""
    dot = dot or (lambda a, b: library.sum(a * b, (1, 2)))
    norms, along = library.sqrt(dot(x, x)), dot(x, dy)
    mean = library.mean(norms, 1)[:, None] + EPSILON
    shares, d_shares = norms / mean, along * gain
    d_norms = (d_shares - library.mean(d_shares * shares, 1)[:, None]) / mean
    dx = dy * (gain * shares + 1)[:, None, None] + x * (d_norms / norms)[:, None, None]
    return dx, library.sum(along * shares, 0), library.sum(library.sum(dy, (1, 2)), 0)


def neighbours_mean(at: Function) -> Any:
    """`at(a, b)` gives the neighbour at those offsets."""
    sides = at(-1, 0) + at(1, 0) + at(0, -1) + at(0, 1)
    return sides / 6 + (at(-1, -1) + at(-1, 1) + at(1, -1) + at(1, 1)) / 12


def corrected(u: Any, v: Any, ix: Any, iy: Any, it: Any) -> tuple[Any, Any]:
    """A flow, moved towards one that keeps each point's brightness."""
    error = (ix * u + iy * v + it) / (SMOOTHNESS + ix * ix + iy * iy)
    return u - ix * error, v - iy * error


@vd.kernel
def optical_flow(u: Tensor, v: Tensor, ix: Tensor, iy: Tensor, it: Tensor) -> tuple[Tensor, ...]:
    """A Horn-Schunck iteration, given the image's derivatives in space and time."""
    wide_u, wide_v = vd.extend(u, "edge"), vd.extend(v, "edge")

    @vd.func(u.shape)
    def flow(i: Tensor, j: Tensor) -> tuple[Tensor, Tensor]:
        mean_u = neighbours_mean(lambda a, b: wide_u[i + a, j + b])
        mean_v = neighbours_mean(lambda a, b: wide_v[i + a, j + b])
        return corrected(mean_u, mean_v, ix[i, j], iy[i, j], it[i, j])

    return flow


def optical_flow_by(pad: Function, u: Any, v: Any, *derivatives: Any) -> tuple[Any, Any]:
    """`pad` adds a border of one pixel."""
    height, width = derivatives[0].shape
    shifts = lambda wide: lambda a, b: wide[1 + a : 1 + a + height, 1 + b : 1 + b + width]
    return corrected(*(neighbours_mean(shifts(pad(each))) for each in (u, v)), *derivatives)


@vd.kernel
def cooccurrence(patches: Tensor) -> Tensor:
    """How often each two grey levels lie side by side in each patch, in either order."""
    count, height, width = patches.shape
    levels = patches // SHADES

    def pair(n: Tensor, i: Tensor, j: Tensor) -> tuple[tuple[Tensor, ...], np.float32]:
        return (n, levels[n, i, j], levels[n, i, j + 1]), np.float32(1)

    counts = vd.scatter((count, LEVELS, LEVELS), (count, height, width - 1), pair)
    return (counts + counts.transpose(0, 2, 1)) / (2 * height * (width - 1))


def pair_codes(patches: Any) -> Any:
    """The place of each pair in its patch's matrix, which fits in a byte."""
    levels = patches // SHADES
    return levels[:, :, :-1] * LEVELS + levels[:, :, 1:]


def frequencies_in(library: Any, counts: Any, patches: Any) -> Any:
    square, (_, height, width) = library.reshape(counts, (-1, LEVELS, LEVELS)), patches.shape
    return (square + library.swapaxes(square, 1, 2)) / (2 * height * (width - 1))


def _cooccurrence(patches: Array) -> Array:
    size = len(patches) * LEVELS**2
    places = pair_codes(patches) + np.arange(0, size, LEVELS**2)[:, None, None]
    return frequencies_in(np, np.bincount(places.ravel(), None, size).astype(np.float32), patches)


def one_day_in(library: Any, snow: Any, soil: Any, capacity: Any, *weather: Any) -> tuple[Any, ...]:
    """The snow and the water in the soil after a day, and what has run off."""
    fallen, celsius, demand = weather
    snowfall = library.where(celsius < 0, fallen, 0)
    melt = library.minimum(snow, THAW * library.where(celsius < 0, 0, celsius))
    water, wetness = fallen - snowfall + melt, soil / capacity
    quick = water * wetness * wetness
    filled = soil + water - quick - demand * wetness
    kept = library.minimum(filled, capacity)
    return snow + snowfall - melt, kept, quick + (filled - kept)


@vd.kernel
def runoff(fallen: Tensor, celsius: Tensor, demand: Tensor, capacity: Tensor) -> Tensor:
    """The daily runoff of each catchment, whose snow and soil hold water. Time is first."""

    @vd.recurrence(fallen.shape, (fallen.dtype,) * 3, over="t")
    def state(state: tuple[Tensor, ...], t: Tensor, c: Tensor) -> tuple[Tensor, ...]:
        snow = vd.where(t > 0, state[0][t - 1, c], 0)
        soil = vd.where(t > 0, state[1][t - 1, c], capacity[c] / 2)
        return one_day_in(vd, snow, soil, capacity[c], fallen[t, c], celsius[t, c], demand[t, c])

    return state[2]


def runoff_in(library: Any, one_day: Function, *arrays: Any) -> Any:
    *weather, capacity = arrays
    snow, soil, days = library.zeros_like(capacity), capacity / 2, []
    for today in zip(*weather, strict=True):
        snow, soil, lost = one_day(snow, soil, capacity, *today)
        days.append(lost)
    return library.stack(days)


def _draw_weather(rng: np.random.Generator, *shapes: Shape) -> tuple[Array, ...]:
    fallen, celsius, demand, capacity = uniform(rng, *shapes)
    return 20 * fallen**3, 30 * celsius - 12, 4 * demand, 50 + 200 * capacity


@vd.kernel
def late_interaction(query: Tensor, passages: Tensor) -> Tensor:
    """The score of each passage: every token of the query adds its best match there."""
    return (passages @ query.T).max(1).sum(1)


def late_interaction_in(library: Any, most: Function, query: Any, passages: Any) -> Any:
    """One product for the tokens of all passages. `most` gives the largest values along an axis."""
    matches = library.reshape(passages, (-1, query.shape[1])) @ library.swapaxes(query, 0, 1)
    return library.sum(most(library.reshape(matches, (*passages.shape[:2], -1)), 1), 1)


@vd.kernel
def grouped_convolution(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
    """A RegNet's 3x3 convolution within groups of channels, with bias and ReLU. They are last."""
    wide, group = vd.extend(x), w.shape[2]

    @vd.func(x.shape)
    def y(n: Tensor, i: Tensor, j: Tensor, f: Tensor) -> Tensor:
        first = f // group * group
        term = lambda a, b, c: wide[n, i + a - 1, j + b - 1, first + c] * w[a, b, c, f]
        return vd.maximum(vd.sum((3, 3, group), term) + bias[f], 0)

    return y


def _grouped_convolution(x: Array, w: Array, bias: Array) -> Array:
    """A product for each group, whose rows are the windows."""
    group = w.shape[2]
    wide = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
    windows = sliding_window_view(wide.reshape(*wide.shape[:3], -1, group), (3, 3), (1, 2))
    rows = windows.transpose(3, 0, 1, 2, 5, 6, 4).reshape(len(bias) // group, -1, 9 * group)
    y = rows @ w.reshape(9 * group, -1, group).swapaxes(0, 1)
    return np.maximum(y.swapaxes(0, 1).reshape(x.shape) + bias, 0)


WORKLOADS = {
    "theta-e": Workload(
        theta_e,
        partial(theta_e_in, np),
        shapes={
            "small": [(5, 13, 37), (5, 13, 37), (5,)],
            "cpu": [(27, 181, 359), (27, 181, 359), (27,)],
        },
        cost=lambda x, *_: Work(4 * 3 * prod(x), 23 * prod(x)),
        draw=_draw_air,
        batch={0: 0, 1: 0, 2: 0},
    ),
    "router": Workload(
        router,
        _router,
        shapes={"small": [(53, 21)], "cpu": [(50021, 60)]},
        cost=lambda x: Work(4 * prod(x) + 24 * x[0], 5 * prod(x)),
    ),
    "interactions-vjp": Workload(
        vd.vjp(interactions),
        partial(interactions_vjp_in, np),
        shapes={
            "small": [(37, 19, 5), (37, 19), (37,)],
            "cpu": [(8191, 39, 10), (8191, 39), (8191,)],
        },
        cost=lambda v, x, _: Work(4 * 2 * (prod(v) + prod(x)), 7 * prod(v)),
        batch={0: 0, 1: 0, 2: 0},
    ),
    "response-norm-vjp": Workload(
        vd.vjp(response_norm),
        partial(response_norm_vjp_in, np),
        shapes={
            "small": [(3, 7, 11, 37), (37,), (37,), (3, 7, 11, 37)],
            "cpu": [(21, 27, 29, 160), (160,), (160,), (21, 27, 29, 160)],
        },
        cost=lambda x, *_: Work(4 * 3 * prod(x), 8 * prod(x)),
        batch={0: 0, 3: 0},
    ),
    "optical-flow": Workload(
        optical_flow,
        partial(optical_flow_by, partial(np.pad, pad_width=1, mode="edge")),
        shapes={"small": [(37, 53)] * 5, "cpu": [(771, 1283)] * 5},
        cost=lambda u, *_: Work(4 * 7 * prod(u), 31 * prod(u)),
        batch=dict.fromkeys(range(5), 0),
    ),
    "cooccurrence": Workload(
        cooccurrence,
        _cooccurrence,
        shapes={"small": [(11, 13, 37)], "cpu": [(2003, 47, 47)]},
        cost=lambda x: Work(prod(x) + 4 * x[0] * LEVELS**2, 2 * prod(x)),
        draw=lambda rng, shape: (rng.integers(0, 256, shape, np.uint8),),
        dtype=np.uint8,
    ),
    "runoff": Workload(
        runoff,
        partial(runoff_in, np, partial(one_day_in, np)),
        shapes={"small": [(37, 53)] * 3 + [(53,)], "cpu": [(365, 6007)] * 3 + [(6007,)]},
        cost=lambda x, *_: Work(4 * 4 * prod(x), 18 * prod(x)),
        draw=_draw_weather,
        batch={0: 1, 1: 1, 2: 1, 3: 0},
    ),
    "late-interaction": Workload(
        late_interaction,
        partial(late_interaction_in, np, np.max),
        shapes={"small": [(7, 19), (13, 21, 19)], "cpu": [(27, 96), (1009, 75, 96)]},
        cost=lambda q, p: Work(4 * (prod(q) + prod(p) + p[0]), 2 * q[0] * prod(p)),
        batch={1: 0},
    ),
    "grouped-convolution": Workload(
        grouped_convolution,
        _grouped_convolution,
        shapes={
            "small": [(2, 7, 13, 24), (3, 3, 8, 24), (24,)],
            "cpu": [(11, 37, 37, 152), (3, 3, 8, 152), (152,)],
        },
        cost=lambda x, w, _: Work(4 * (2 * prod(x) + prod(w)), 2 * prod(x[:3]) * prod(w)),
    ),
}
