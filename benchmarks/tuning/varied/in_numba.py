"""The programs as loops in numba."""

import math

import numpy as np
from numba import prange

from benchmarks.peers.in_numba import HALF, ONE, ZERO, in_parts, serial, span, threaded
from benchmarks.tuning.varied import programs
from benchmarks.tuning.varied.programs import BINS, DILATION, STEP
from benchmarks.workload import Array, Function

f32 = np.float32
SHARPNESS, STIFFNESS, RATE = f32([1 / programs.TEMPERATURE, programs.CONTRAST**-2, programs.RATE])


@serial
def _some_neurons(v: Array, w: Array, current: Array, new_v: Array, new_w: Array) -> None:
    """The calls have a loop of their own, so that the arithmetic takes vectors."""
    for i in range(len(v)):
        new_v[i] = math.exp((v[i] + f32(1.2)) * f32(-1 / 9))
        new_w[i] = math.exp((v[i] - f32(2)) * f32(-1 / 60))
    for i in range(len(v)):
        volts, gate, e = v[i], w[i], new_w[i]
        calcium = f32(4.4) * (volts - f32(120)) / (ONE + new_v[i])
        others = f32(2) * (volts + f32(60)) + f32(8) * gate * (volts + f32(84))
        new_v[i] = volts + f32(STEP / 20) * (current[i] - calcium - others)
        new_w[i] = gate + f32(STEP * 0.02) * (e + ONE / e) * (ONE / (ONE + e * e * e * e) - gate)


@threaded
def _neurons(v: Array, w: Array, current: Array) -> tuple[Array, Array]:
    new_v, new_w, parts = np.empty_like(v), np.empty_like(w), len(v) // 1024 + 1
    for part in prange(parts):
        own = span(len(v), part, parts)
        _some_neurons(v[own], w[own], current[own], new_v[own], new_w[own])
    return new_v, new_w


@serial
def _one_window(x: Array) -> tuple[float, float, float, float]:
    """Squares are in the order of their bits, and LLVM vectorizes a maximum of integers."""
    total, second, third, fourth, bits = ZERO, ZERO, ZERO, ZERO, np.int32(0)
    for t in range(len(x)):
        total += x[t]
    count = f32(len(x))
    mean = total / count
    for t in range(len(x)):
        centred = x[t] - mean
        square = centred * centred
        second, third, fourth = second + square, third + square * centred, fourth + square * square
        bits = max(bits, f32(square).view(np.int32))
    variance = second / count
    deviation = math.sqrt(variance)
    crest = math.sqrt(np.int32(bits).view(f32)) / deviation
    return deviation, crest, third / (second * deviation), fourth / (second * variance)


@threaded
def _vibration(x: Array) -> tuple[Array, Array, Array, Array]:
    out = np.empty((4, len(x)), f32)
    for i in prange(len(x)):
        out[0, i], out[1, i], out[2, i], out[3, i] = _one_window(x[i])
    return out[0], out[1], out[2], out[3]


@threaded
def _density_vjp(
    logits: Array, means: Array, log_scales: Array, targets: Array, dy: Array
) -> tuple[Array, Array, Array]:
    """The three results first hold the priors, the precisions and the posteriors."""
    priors, slopes, blames = np.empty_like(means), np.empty_like(means), np.empty_like(means)
    count = logits.shape[1]
    for n in prange(len(dy)):
        top = best = np.finfo(f32).min
        for k in range(count):
            slopes[n, k] = math.exp(-log_scales[n, k])
            z = (targets[n] - means[n, k]) * slopes[n, k]
            blames[n, k] = logits[n, k] - log_scales[n, k] - HALF * z * z
            top, best = max(top, logits[n, k]), max(best, blames[n, k])
        total, evidence = ZERO, ZERO
        for k in range(count):
            priors[n, k], blames[n, k] = math.exp(logits[n, k] - top), math.exp(blames[n, k] - best)
            total, evidence = total + priors[n, k], evidence + blames[n, k]
        per_prior, per_blame = dy[n] / total, dy[n] / evidence
        for k in range(count):
            z, blame = (targets[n] - means[n, k]) * slopes[n, k], blames[n, k] * per_blame
            priors[n, k] = priors[n, k] * per_prior - blame
            slopes[n, k], blames[n, k] = -blame * z * slopes[n, k], blame * (ONE - z * z)
    return priors, slopes, blames


@serial
def _dot(a: Array, b: Array) -> float:
    total = ZERO
    for d in range(len(a)):
        total += a[d] * b[d]
    return total


@serial
def _directions(x: Array) -> tuple[Array, Array]:
    """The rows at unit length, and the reciprocals of their lengths."""
    units, over = np.empty_like(x), np.empty(len(x), f32)
    for i in range(len(x)):
        over[i] = scale = ONE / math.sqrt(_dot(x[i], x[i]))
        for d in range(x.shape[1]):
            units[i, d] = x[i, d] * scale
    return units, over


@serial
def _project(gradient: Array, units: Array, over: Array) -> Array:
    for i in range(len(units)):
        along, scale = _dot(gradient[i], units[i]), over[i]
        for d in range(units.shape[1]):
            gradient[i, d] = (gradient[i, d] - along * units[i, d]) * scale
    return gradient


@serial
def _d_cosines(cosines: Array, dy: Array) -> None:
    """In place."""
    for i in range(len(cosines)):
        row, scale, total = cosines[i], dy[i] * SHARPNESS, ZERO
        for j in range(len(row)):
            row[j] = math.exp(row[j] * SHARPNESS)
        for j in range(len(row)):
            total += row[j]
        row *= scale / total
        row[i] -= scale


@serial
def _contrastive_vjp(a: Array, b: Array, dy: Array) -> tuple[Array, Array]:
    """The threads are the BLAS's, which would spin against numba's own."""
    (p, over_a), (q, over_b) = _directions(a), _directions(b)
    cosines = p @ q.T
    _d_cosines(cosines, dy)
    return _project(cosines @ q, p, over_a), _project(cosines.T @ p, q, over_b)


@serial
def _flux(difference: float) -> float:
    return difference / (ONE + difference * difference * STIFFNESS)


@serial
def _diffused(here: float, up: float, down: float, left: float, right: float) -> float:
    flow = _flux(up - here) + _flux(down - here) + _flux(left - here) + _flux(right - here)
    return here + RATE * flow


@serial
def _diffuse_row(up: Array, row: Array, down: Array, out: Array) -> None:
    for j in range(len(row) - 2):
        out[j + 1] = _diffused(row[j + 1], up[j + 1], down[j + 1], row[j], row[j + 2])
    out[0] = _diffused(row[0], up[0], down[0], row[0], row[1])
    out[-1] = _diffused(row[-1], up[-1], down[-1], row[-2], row[-1])


@threaded
def _perona_malik(image: Array) -> Array:
    smooth, last = np.empty_like(image), len(image) - 1
    for row in prange(len(image)):
        i = np.int64(row)
        _diffuse_row(image[max(i - 1, 0)], image[i], image[min(i + 1, last)], smooth[i])
    return smooth


@serial
def _middle(a: int, b: int, c: int) -> int:
    return max(min(a, b), min(max(a, b), c))


@serial
def _median_row(up: Array, row: Array, down: Array, out: Array) -> None:
    for j in range(len(out)):
        a, b, c, d, e, f = up[j], row[j], down[j], up[j + 1], row[j + 1], down[j + 1]
        g, h, i = up[j + 2], row[j + 2], down[j + 2]
        low = max(min(a, b, c), min(d, e, f), min(g, h, i))
        high = min(max(a, b, c), max(d, e, f), max(g, h, i))
        out[j] = _middle(low, _middle(_middle(a, b, c), _middle(d, e, f), _middle(g, h, i)), high)


@threaded
def _median(slices: Array) -> Array:
    count, height, width = slices.shape
    out = np.empty((count, height - 2, width - 2), slices.dtype)
    for task in prange(count * (height - 2)):
        n, i = divmod(np.int64(task), height - 2)
        _median_row(slices[n, i], slices[n, i + 1], slices[n, i + 2], out[n, i])
    return out


@serial
def _add_examples(bins: Array, gradients: Array, hessians: Array, sums: Array) -> None:
    for n in range(len(bins)):
        pair = np.complex64(complex(gradients[n], hessians[n]))
        for f in range(bins.shape[1]):
            sums[f, bins[n, f]] += pair


@threaded
def _split_sums(bins: Array, gradients: Array, hessians: Array, parts: int) -> tuple[Array, Array]:
    """A bin's two sums lie side by side, as a complex number."""
    sums = np.empty((parts, bins.shape[1], BINS), np.complex64)
    for part in prange(parts):
        own = span(len(bins), part, parts)
        sums[part] = 0
        _add_examples(bins[own], gradients[own], hessians[own], sums[part])
    total = sums.sum(0)
    return total.real.copy(), total.imag.copy()


@serial
def _one_sample(taps: tuple, state: tuple, x: float) -> tuple[tuple[float, float], float]:
    b0, b1, b2, a1, a2 = taps
    y = b0 * x + state[0]
    return (b1 * x + state[1] - a1 * y, b2 * x - a2 * y), y


@serial
def _four_rows(x: Array, taps: tuple, y: Array) -> None:
    """Each row's arithmetic hides the latency of the others'."""
    p = q = r = s = ZERO, ZERO
    for t in range(x.shape[1]):
        p, y[0, t] = _one_sample(taps, p, x[0, t])
        q, y[1, t] = _one_sample(taps, q, x[1, t])
        r, y[2, t] = _one_sample(taps, r, x[2, t])
        s, y[3, t] = _one_sample(taps, s, x[3, t])


@threaded
def _biquad(x: Array, b: Array, a: Array) -> Array:
    """The last four rows may overlap those before, and then get the same values twice."""
    y = np.empty_like(x)
    for task in prange((len(x) + 3) // 4):
        c = min(4 * np.int64(task), len(x) - 4)
        _four_rows(x[c : c + 4], (b[0], b[1], b[2], a[1], a[2]), y[c : c + 4])
    return y


@serial
def _four_filters(taps: Array, first: int, w: Array, sums: Array) -> None:
    """Add the terms of four rows of `taps` to four rows of `sums`, with vectors along time."""
    a, b, c, d = taps[0][first:], taps[1][first:], taps[2][first:], taps[3][first:]
    p, q, r, s = sums[0], sums[1], sums[2], sums[3]
    row = lambda f: (w[0, f], w[1, f], w[2, f], w[3, f])
    dot = lambda u, v: u[0] * v[0] + u[1] * v[1] + u[2] * v[2] + u[3] * v[3]
    wp, wq, wr, ws = row(0), row(1), row(2), row(3)
    for t in range(len(p)):
        x = a[t], b[t], c[t], d[t]
        p[t] += dot(x, wp)
        q[t] += dot(x, wq)
        r[t] += dot(x, wr)
        s[t] += dot(x, ws)


@serial
def _one_sequence(x: Array, w: Array, bias: Array, y: Array) -> None:
    """The channels are made first, and padded to a multiple of four."""
    (taps, channels, _), length = w.shape, len(x)
    padded, past = (channels + 3) // 4 * 4, (taps - 1) * DILATION
    weights, sums = np.zeros((taps, padded, padded), f32), np.zeros((padded, length), f32)
    turned = np.zeros((padded, past + length), f32)
    weights[:, :channels, :channels] = w
    for c in range(channels):
        row = turned[c][past:]
        for t in range(length):
            row[t] = x[t, c]
    for f in range(0, padded, 4):
        for c in range(0, padded, 4):
            for k in range(taps):
                _four_filters(turned[c : c + 4], k * DILATION, weights[k, c:, f:], sums[f : f + 4])
    for t in range(length):
        for f in range(channels):
            y[t, f] = x[t, f] + max(sums[f, t] + bias[f], ZERO)


@threaded
def _dilated_convolution(x: Array, w: Array, bias: Array) -> Array:
    y = np.empty_like(x)
    for n in prange(len(x)):
        _one_sequence(x[n], w, bias, y[n])
    return y


FORMULAS: dict[str, Function] = {
    "neurons": _neurons,
    "vibration": _vibration,
    "density-loss-vjp": _density_vjp,
    "contrastive-vjp": _contrastive_vjp,
    "perona-malik": _perona_malik,
    "median": _median,
    "split-sums": in_parts(_split_sums),
    "biquad": _biquad,
    "dilated-convolution": _dilated_convolution,
}
