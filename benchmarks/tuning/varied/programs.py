"""The programs in vecdsl and in NumPy. A function `*_in` serves several libraries."""

from functools import partial
from math import prod
from typing import Any

import numpy as np

import vecdsl as vd
from benchmarks.workload import Array, Function, Shape, Work, Workload, normal, uniform
from vecdsl import Tensor

# A neuron's step, in milliseconds.
STEP = 0.5
TEMPERATURE = 0.1
# Differences well above `CONTRAST` are edges, and hardly diffuse.
CONTRAST, RATE = 0.1, 0.2
BINS = 63
DILATION = 4


def stepped(v: Any, w: Any, current: Any, gates: tuple, number: Function = float) -> tuple:
    """`gates` are calcium's, the one that potassium's tends to, and its pace."""
    calcium, settled, pace = gates
    flow = current - 2 * (v + 60) - number(4.4) * calcium * (v - 120) - 8 * w * (v + 84)
    return v + number(STEP / 20) * flow, w + number(STEP * 0.04) * pace * (settled - w)


def neurons_in(library: Any, v: Any, w: Any, current: Any) -> tuple[Any, Any]:
    calcium, settled = (0.5 * (1 + library.tanh(z)) for z in ((v + 1.2) / 18, (v - 2) / 30))
    return stepped(v, w, current, (calcium, settled, library.cosh((v - 2) / 60)))


def neurons_by_exponentials_in(
    library: Any, v: Any, w: Any, current: Any, number: Function = float
) -> tuple[Any, Any]:
    """`number` makes a constant."""
    calcium = 1 / (1 + library.exp((v + number(1.2)) * number(-1 / 9)))
    e = library.exp((v - 2) * number(-1 / 60))
    gates = calcium, 1 / (1 + (e * e) * (e * e)), number(0.5) * (e + 1 / e)
    return stepped(v, w, current, gates, number)


@vd.kernel
def neurons(v: Tensor, w: Tensor, current: Tensor) -> tuple[Tensor, Tensor]:
    """An Euler step of each Morris-Lecar neuron's voltage and potassium gate."""
    return neurons_in(vd, v, w, current)


def _draw_neurons(rng: np.random.Generator, *shapes: Shape) -> tuple[Array, ...]:
    v, w, current = uniform(rng, *shapes)
    return 110 * v - 70, 0.5 * w, 120 * current


@vd.kernel
def vibration(x: Tensor) -> tuple[Tensor, ...]:
    """The deviation, crest factor, skewness and kurtosis of each window of a sensor's signal."""
    centred = x - x.mean(1, keepdims=True)
    deviation = vd.sqrt((centred**2).mean(1))
    skewness, kurtosis = ((centred**n).mean(1) / deviation**n for n in (3, 4))
    return deviation, vd.abs(centred).max(1) / deviation, skewness, kurtosis


def vibration_in(library: Any, x: Any, mean_product: Function | None = None) -> tuple[Any, ...]:
    """`mean_product` averages a product along the rows."""
    mean_product = mean_product or (lambda a, b: library.mean(a * b, 1))
    centred = x - library.mean(x, 1)[:, None]
    squares = centred * centred
    variance = library.mean(squares, 1)
    deviation = library.sqrt(variance)
    crest = library.sqrt(library.amax(squares, 1)) / deviation
    skewness = mean_product(squares, centred) / (variance * deviation)
    return deviation, crest, skewness, mean_product(squares, squares) / (variance * variance)


def _log_sum_exp(x: Tensor) -> Tensor:
    most = x.max(1)
    return most + vd.log(vd.exp(x - most[:, None]).sum(1))


def density_loss_by(exp: Function, log_sum_exp: Function, *arrays: Any) -> Any:
    """`log_sum_exp` works along the rows."""
    logits, means, log_scales, targets = arrays
    z = (targets[:, None] - means) * exp(-log_scales)
    return log_sum_exp(logits) - log_sum_exp(logits - log_scales - 0.5 * z * z)


@vd.kernel
def density_loss(logits: Tensor, means: Tensor, log_scales: Tensor, targets: Tensor) -> Tensor:
    """A mixture density network's negative log-likelihood of each target, less a constant."""
    return density_loss_by(vd.exp, _log_sum_exp, logits, means, log_scales, targets)


def softmax_in(library: Any, x: Any, axis: int) -> Any:
    e = library.exp(x - library.amax(x, axis, keepdims=True))
    return e / library.sum(e, axis, keepdims=True)


def density_vjp_by(exp: Function, softmax: Function, *arrays: Any) -> tuple[Any, Any, Any]:
    """`softmax` works along the rows."""
    logits, means, log_scales, targets, dy = arrays
    precision = exp(-log_scales)
    z = (targets[:, None] - means) * precision
    blame = dy[:, None] * softmax(logits - log_scales - 0.5 * z * z)
    return dy[:, None] * softmax(logits) - blame, -blame * z * precision, blame * (1 - z * z)


def _draw_mixtures(rng: np.random.Generator, *shapes: Shape) -> tuple[Array, ...]:
    logits, means, log_scales, targets, dy = normal(rng, *shapes)
    return logits, means, 0.3 * log_scales, targets, dy


@vd.kernel
def contrastive(a: Tensor, b: Tensor) -> Tensor:
    """The InfoNCE loss of each row of `a`, whose match is the same row of `b`."""
    p, q = (x / vd.sqrt((x * x).sum(1, keepdims=True)) for x in (a, b))
    return _log_sum_exp(p @ q.T / TEMPERATURE) - (p * q).sum(1) / TEMPERATURE


def contrastive_in(library: Any, log_sum_exp: Function, a: Any, b: Any) -> Any:
    p, q = (x / library.sqrt(library.sum(x * x, 1))[:, None] for x in (a, b))
    p = p / TEMPERATURE
    return log_sum_exp(library.einsum("id,jd->ij", p, q)) - library.sum(p * q, 1)


def contrastive_vjp_in(library: Any, a: Any, b: Any, dy: Any) -> tuple[Any, Any]:
    """Cosines are bounded, so the softmax needs no maximum. Its division follows the products."""
    dot = lambda x, y: library.sum(x * y, 1)[:, None]
    over_a, over_b = 1 / library.sqrt(dot(a, a)), 1 / library.sqrt(dot(b, b))
    p, q, scale = a * over_a, b * over_b, dy[:, None] / TEMPERATURE
    e = library.exp((p / TEMPERATURE) @ library.swapaxes(q, 0, 1))
    share = scale / library.sum(e, 1)[:, None]
    dp, dq = share * (e @ q) - scale * q, library.swapaxes(e, 0, 1) @ (share * p) - scale * p
    return (dp - p * dot(dp, p)) * over_a, (dq - q * dot(dq, q)) * over_b


def flux(difference: Any, number: Function = float) -> Any:
    """`number` makes a constant."""
    return difference / (1 + difference * difference * number(CONTRAST**-2))


def diffused(at: Function, number: Function = float) -> Any:
    """`at(a, b)` gives the neighbour at those offsets."""
    here = at(0, 0)
    flow = lambda a, b: flux(at(a, b) - here, number)
    return here + number(RATE) * (flow(-1, 0) + flow(1, 0) + flow(0, -1) + flow(0, 1))


@vd.kernel
def perona_malik(image: Tensor) -> Tensor:
    """A step of diffusion that smooths an image, but not across its edges."""
    wide = vd.extend(image, "edge")

    @vd.func(image.shape)
    def smooth(i: Tensor, j: Tensor) -> Tensor:
        return diffused(lambda a, b: wide[i + a, j + b])

    return smooth


def perona_malik_by_masks_in(library: Any, pad: Function, image: Any) -> Any:
    """`pad` adds a border of zeros, which a compiler fuses more readily than a copied one."""
    wide, (height, width) = pad(image), image.shape
    i, j = library.arange(height)[:, None], library.arange(width)

    def at(a: int, b: int) -> Any:
        is_inside = (i + a >= 0) & (i + a < height) & (j + b >= 0) & (j + b < width)
        return library.where(is_inside, wide[1 + a : 1 + a + height, 1 + b : 1 + b + width], image)

    return diffused(at)


def perona_malik_by_fluxes(pad: Function, image: Any) -> Any:
    """`pad` repeats the edge. The flux between two pixels is computed once."""
    wide = pad(image)
    down, across = flux(wide[1:, 1:-1] - wide[:-1, 1:-1]), flux(wide[1:-1, 1:] - wide[1:-1, :-1])
    return wide[1:-1, 1:-1] + RATE * (down[1:] - down[:-1] + across[:, 1:] - across[:, :-1])


def ordered(least: Function, most: Function, a: Any, b: Any, c: Any) -> tuple[Any, Any, Any]:
    low, high = least(a, b), most(a, b)
    return least(low, c), most(low, least(high, c)), most(high, c)


def median_of_columns(least: Function, most: Function, *columns: Any) -> Any:
    """The median of nine values, given as three columns that are each in order."""
    middle = lambda a, b, c: most(least(a, b), least(most(a, b), c))
    lows, middles, highs = zip(*columns, strict=True)
    low, high = most(most(*lows[:2]), lows[2]), least(least(*highs[:2]), highs[2])
    return middle(low, middle(*middles), high)


def median_in(library: Any, slices: Any) -> Any:
    pair, width = (library.minimum, library.maximum), slices.shape[2] - 2
    ranks = ordered(*pair, slices[:, :-2], slices[:, 1:-1], slices[:, 2:])
    return median_of_columns(*pair, *([x[:, :, b : b + width] for x in ranks] for b in range(3)))


@vd.kernel
def median(slices: Tensor) -> Tensor:
    """The median of each 3x3 window, in each slice of a scan."""
    return median_in(vd, slices)


@vd.kernel
def split_sums(bins: Tensor, gradients: Tensor, hessians: Tensor) -> tuple[Tensor, Tensor]:
    """The sums in each bin of each feature, from which a boosted tree chooses its split."""

    def sums(values: Tensor) -> Tensor:
        entry = lambda n, f: ((f, bins[n, f]), values[n])
        return vd.scatter((bins.shape[1], BINS), bins.shape, entry)

    return sums(gradients), sums(hessians)


def _split_sums(bins: Array, *values: Array) -> tuple[Array, ...]:
    columns, wide = bins.T.astype(np.intp, order="C"), [x.astype(np.float64) for x in values]
    return tuple(np.stack([np.bincount(each, x, BINS) for each in columns]) for x in wide)


def _draw_examples(rng: np.random.Generator, bins: Shape, *shapes: Shape) -> tuple[Array, ...]:
    p, chance = uniform(rng, *shapes)
    return rng.integers(0, BINS, bins, np.uint8), p - (chance < p), p * (1 - p)


@vd.kernel
def biquad(x: Tensor, b: Tensor, a: Tensor) -> Tensor:
    """A second-order recursive filter along each row, which starts at rest. `a[0]` is 1."""
    wide = vd.extend(x)

    @vd.recurrence(x.shape, x.dtype, over="t")
    def y(y: Tensor, c: Tensor, t: Tensor) -> Tensor:
        past = lambda lag: vd.where(t >= lag, y[c, t - lag], 0)
        fed = b[0] * x[c, t] + b[1] * wide[c, t - 1] + b[2] * wide[c, t - 2]
        return fed - a[1] * past(1) - a[2] * past(2)

    return y


def one_sample(b: Any, a: Any, state: tuple[Any, Any], x: Any) -> tuple[tuple[Any, Any], Any]:
    """The next state and the output, in the transposed direct form."""
    y = b[0] * x + state[0]
    return (b[1] * x + state[1] - a[1] * y, b[2] * x - a[2] * y), y


def _biquad(x: Array, b: Array, a: Array) -> Array:
    samples, state = x.T.copy(), (0, 0)
    for t, sample in enumerate(samples):
        state, samples[t] = one_sample(b, a, state, sample)
    return samples.T.copy()


def _draw_filter(rng: np.random.Generator, x: Shape, *_: Shape) -> tuple[Array, ...]:
    """Butterworth's low-pass, at a tenth of the sampling rate."""
    k = np.tan(np.pi / 10)
    a = np.array([1 + 2**0.5 * k + k * k, 2 * (k * k - 1), 1 - 2**0.5 * k + k * k])
    b = k * k * np.array([1, 2, 1])
    return *normal(rng, x), (b / a[0]).astype(np.float32), (a / a[0]).astype(np.float32)


@vd.kernel
def dilated_convolution(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
    """A temporal network's residual block: a causal convolution and ReLU. Channels are last."""
    wide, (taps, channels, _) = vd.extend(x), w.shape

    @vd.func(x.shape)
    def y(n: Tensor, t: Tensor, f: Tensor) -> Tensor:
        term = lambda k, c: wide[n, t - (taps - 1 - k) * DILATION, c] * w[k, c, f]
        return x[n, t, f] + vd.maximum(vd.sum((taps, channels), term) + bias[f], 0)

    return y


def dilated_by_product_in(library: Any, relu: Function, x: Any, w: Any, bias: Any) -> Any:
    """One product, whose rows hold each step's taps side by side."""
    (taps, channels, _), length = w.shape, x.shape[1]
    wide = library.concatenate([library.zeros_like(x[:, : (taps - 1) * DILATION]), x], 1)
    rows = library.concatenate([wide[:, k * DILATION :][:, :length] for k in range(taps)], 2)
    y = library.reshape(rows, (-1, taps * channels)) @ library.reshape(w, (-1, channels))
    return x + relu(library.reshape(y, x.shape) + bias)


def _draw_block(rng: np.random.Generator, *shapes: Shape) -> tuple[Array, ...]:
    x, w, bias = normal(rng, *shapes)
    return x, w / prod(w.shape[:2]) ** 0.5, bias


WORKLOADS = {
    "neurons": Workload(
        neurons,
        partial(neurons_in, np),
        shapes={"small": [(1013,)] * 3, "cpu": [(1200007,)] * 3},
        cost=lambda v, *_: Work(4 * 5 * prod(v), 30 * prod(v)),
        draw=_draw_neurons,
        batch=dict.fromkeys(range(3), 0),
    ),
    "vibration": Workload(
        vibration,
        partial(vibration_in, np),
        shapes={"small": [(37, 53)], "cpu": [(9001, 501)]},
        cost=lambda x: Work(4 * (prod(x) + 4 * x[0]), 9 * prod(x)),
    ),
    "density-loss-vjp": Workload(
        vd.vjp(density_loss, wrt=(0, 1, 2)),
        partial(density_vjp_by, np.exp, partial(softmax_in, np, axis=1)),
        shapes={"small": [(53, 3)] * 3 + [(53,)] * 2, "cpu": [(60013, 10)] * 3 + [(60013,)] * 2},
        cost=lambda x, *_: Work(4 * (6 * prod(x) + 2 * x[0]), 24 * prod(x)),
        draw=_draw_mixtures,
        batch=dict.fromkeys(range(5), 0),
    ),
    "contrastive-vjp": Workload(
        vd.vjp(contrastive),
        partial(contrastive_vjp_in, np),
        shapes={"small": [(37, 19), (37, 19), (37,)], "cpu": [(751, 96), (751, 96), (751,)]},
        cost=lambda a, *_: Work(4 * 4 * prod(a), 6 * a[0] * prod(a)),
        batch=dict.fromkeys(range(3), 0),
    ),
    "perona-malik": Workload(
        perona_malik,
        partial(perona_malik_by_fluxes, partial(np.pad, pad_width=1, mode="edge")),
        shapes={"small": [(37, 53)], "cpu": [(1501, 2003)]},
        cost=lambda x: Work(4 * 2 * prod(x), 15 * prod(x)),
        draw=uniform,
    ),
    "median": Workload(
        median,
        partial(median_in, np),
        shapes={"small": [(3, 21, 53)], "cpu": [(23, 509, 515)]},
        cost=lambda x: Work(2 * 2 * prod(x), 18 * prod(x)),
        draw=lambda rng, shape: (rng.integers(-1024, 3072, shape, np.int16),),
        dtype=np.int16,
    ),
    "split-sums": Workload(
        split_sums,
        _split_sums,
        shapes={
            "small": [(211, 5), (211,), (211,)],
            "cpu": [(150001, 23), (150001,), (150001,)],
        },
        cost=lambda x, *_: Work(prod(x) + 4 * 2 * (x[0] + x[1] * BINS), 2 * prod(x)),
        draw=_draw_examples,
        batch=dict.fromkeys(range(3), 0),
    ),
    "biquad": Workload(
        biquad,
        _biquad,
        shapes={"small": [(37, 53), (3,), (3,)], "cpu": [(613, 2501), (3,), (3,)]},
        cost=lambda x, *_: Work(4 * 2 * prod(x), 9 * prod(x)),
        draw=_draw_filter,
    ),
    "dilated-convolution": Workload(
        dilated_convolution,
        partial(dilated_by_product_in, np, partial(np.maximum, 0)),
        shapes={
            "small": [(3, 37, 11), (3, 11, 11), (11,)],
            "cpu": [(29, 1201, 40), (3, 40, 40), (40,)],
        },
        cost=lambda x, w, _: Work(4 * (2 * prod(x) + prod(w)), 2 * prod(x[:2]) * prod(w)),
        draw=_draw_block,
    ),
}
