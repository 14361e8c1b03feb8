"""The programs as loops in numba."""

import math

import numpy as np
from numba import prange

from benchmarks.peers.in_numba import HALF, ONE, TWO, ZERO, in_parts, serial, span, threaded
from benchmarks.tuning.signals import programs
from benchmarks.tuning.signals.programs import DISPARITIES, LAGS, RADIUS, WINDOW
from benchmarks.workload import Array, Function

NEARNESS, LIKENESS, DEPTH = np.float32([programs.NEARNESS, programs.LIKENESS, 24])
BLOCK = 128


@serial
def _rotate(x: Array, cos: Array, sin: Array, y: Array) -> None:
    for head in range(len(x)):
        a, b = x[head, : len(cos)], x[head, len(cos) :]
        first, second = y[head, : len(cos)], y[head, len(cos) :]
        for j in range(len(cos)):
            first[j] = a[j] * cos[j] - b[j] * sin[j]
        for j in range(len(cos)):
            second[j] = a[j] * sin[j] + b[j] * cos[j]


@threaded
def _rotary(x: Array, cos: Array, sin: Array) -> Array:
    y = np.empty_like(x)
    for t in prange(x.shape[1]):
        for b in range(len(x)):
            _rotate(x[b, t], cos[t], sin[t], y[b, t])
    return y


@serial
def _tanh(x: float) -> float:
    """The C library's `exp` is several times faster than its `tanh`."""
    return TWO / (ONE + math.exp(-TWO * x)) - ONE


@serial
def _add_product(a: Array, b: Array, out: Array) -> None:
    for i in range(len(a)):
        for k in range(len(b)):
            factor = a[i, k]
            for j in range(b.shape[1]):
                out[i, j] += factor * b[k, j]


@serial
def _block_vjp(x: Array, w: Array, b: Array, dy: Array, dx: Array, dw: Array, db: Array) -> None:
    """Vectors run across samples."""
    turned, dz = x.T.copy(), np.zeros((len(b), len(x)), np.float32)
    _add_product(w.T, turned, dz)
    for j in range(len(b)):
        for i in range(len(x)):
            y = _tanh(dz[j, i] + b[j])
            dz[j, i] = dy[i, j] * (ONE - y * y)
        db[j] = dz[j].sum()
        for k in range(len(w)):
            total = ZERO
            for i in range(len(x)):
                total += turned[k, i] * dz[j, i]
            dw[k, j] = total
    turned[:] = 0
    _add_product(w, dz, turned)
    dx[:] = turned.T


@threaded
def _dense_vjp(x: Array, w: Array, b: Array, dy: Array) -> tuple[Array, Array, Array]:
    blocks = (len(x) + BLOCK - 1) // BLOCK
    dx, db = np.empty_like(x), np.empty((blocks, len(b)), np.float32)
    dw = np.empty((blocks, len(w), len(b)), np.float32)
    for number in prange(blocks):
        own = slice(number * BLOCK, (number + 1) * BLOCK)
        _block_vjp(x[own], w, b, dy[own], dx[own], dw[number], db[number])
    return dx, dw.sum(0), db.sum(0)


@serial
def _sequences(inputs: Array, w: Array, own: slice, states: Array) -> None:
    for t in range(len(inputs)):
        h = states[t][own]
        h[:] = inputs[t][own]
        if t:
            _add_product(states[t - 1][own], w, h)
        for b in range(len(h)):
            for j in range(len(w)):
                h[b, j] = _tanh(h[b, j])


@threaded
def _elman(inputs: Array, w: Array, parts: int) -> Array:
    states = np.empty_like(inputs)
    for part in prange(parts):
        _sequences(inputs, w, span(inputs.shape[1], part, parts), states)
    return states


@threaded
def _bilateral(padded: Array) -> Array:
    out = np.empty((len(padded) - 2 * RADIUS, padded.shape[1] - 2 * RADIUS), np.float32)
    for i in prange(len(out)):
        for j in range(out.shape[1]):
            middle, total, weights = padded[i + RADIUS, j + RADIUS], ZERO, ZERO
            for a in range(2 * RADIUS + 1):
                for b in range(2 * RADIUS + 1):
                    other = padded[i + a, j + b]
                    step, far = other - middle, np.float32((a - RADIUS) ** 2 + (b - RADIUS) ** 2)
                    weight = math.exp(LIKENESS * step * step + NEARNESS * far)
                    total += weight * other
                    weights += weight
            out[i, j] = total / weights
    return out


@serial
def _match_row(left: Array, right: Array, best: Array) -> None:
    """The shift rides in the low digits of the least cost."""
    columns = np.empty(len(best) + WINDOW - 1, np.int16)
    keys = np.full(len(best), 2**30, np.int32)
    for d in range(DISPARITIES):
        columns[:] = 0
        for k in range(WINDOW):
            a, b = left[k, d:], right[k]
            for j in range(len(columns)):
                columns[j] += max(a[j], b[j]) - min(a[j], b[j])
        for j in range(len(best)):
            cost = 0
            for k in range(WINDOW):
                cost += columns[j + k]
            keys[j] = min(keys[j], np.int32(cost * 32 + d))
    for j in range(len(best)):
        best[j] = keys[j] & 31


@threaded
def _stereo(left: Array, right: Array, best: Array) -> Array:
    for i in prange(len(best)):
        _match_row(left[i : i + WINDOW], right[i : i + WINDOW], best[i])
    return best


@threaded
def _forces(places: Array, neighbours: Array) -> Array:
    out = np.empty_like(places)
    for i in prange(len(out)):
        fx, fy, fz = ZERO, ZERO, ZERO
        for k in range(neighbours.shape[1]):
            j = np.uint32(neighbours[i, k])
            x, y = places[i, 0] - places[j, 0], places[i, 1] - places[j, 1]
            z = places[i, 2] - places[j, 2]
            inverse = ONE / (x * x + y * y + z * z)
            sixth = inverse * inverse * inverse
            strength = DEPTH * inverse * sixth * (TWO * sixth - ONE)
            fx, fy, fz = fx + strength * x, fy + strength * y, fz + strength * z
        out[i, 0], out[i, 1], out[i, 2] = fx, fy, fz
    return out


@serial
def _shares(x: Array, means: Array, precisions: Array, priors: Array, out: Array) -> None:
    """Vectors run across points."""
    turned, scores = x.T.copy(), np.empty((len(means), len(x)), np.float32)
    for c in range(len(means)):
        scores[c] = priors[c] + HALF * np.log(precisions[c]).sum()
        for k in range(len(turned)):
            mean, factor = means[c, k], HALF * precisions[c, k]
            for i in range(len(x)):
                scores[c, i] -= factor * (turned[k, i] - mean) ** 2
    for i in range(len(x)):
        most, total = scores[0, i], ZERO
        for c in range(len(means)):
            most = max(most, scores[c, i])
        for c in range(len(means)):
            out[i, c] = math.exp(scores[c, i] - most)
            total += out[i, c]
        for c in range(len(means)):
            out[i, c] /= total


@threaded
def _mixture(x: Array, means: Array, precisions: Array, priors: Array) -> Array:
    out, rows = np.empty((len(x), len(means)), np.float32), 4 * BLOCK
    for number in prange((len(x) + rows - 1) // rows):
        own = slice(number * rows, (number + 1) * rows)
        _shares(x[own], means, precisions, priors, out[own])
    return out


@serial
def _lags(frames: Array, window: Array, out: Array) -> None:
    """Zeros after the frame make each sum a whole number of vectors."""
    length = (len(window) + 63) // 64 * 64
    x = np.zeros(length + LAGS, np.float32)
    for f in range(len(frames)):
        for t in range(len(window)):
            x[t] = frames[f, t] * window[t]
        for lag in range(LAGS):
            total, later = ZERO, x[lag:]
            for t in range(length):
                total += x[t] * later[t]
            out[f, lag] = total


@threaded
def _autocorrelation(frames: Array, window: Array, parts: int) -> Array:
    out = np.empty((len(frames), LAGS), np.float32)
    for part in prange(parts):
        own = span(len(frames), part, parts)
        _lags(frames[own], window, out[own])
    return out


@serial
def _to_polygon(x: Array, y: Array, outline: Array, out: Array) -> None:
    """Vectors run across points."""
    least, crossings = np.full(len(x), 1e30, np.float32), np.zeros(len(x), np.int32)
    for k in range(len(outline) - 1):
        ax, ay, by = outline[k, 0], outline[k, 1], outline[k + 1, 1]
        ex, ey = outline[k + 1, 0] - ax, by - ay
        scale = ONE / (ex * ex + ey * ey)
        for i in range(len(x)):
            px, py = x[i] - ax, y[i] - ay
            along = min(max((px * ex + py * ey) * scale, ZERO), ONE)
            dx, dy = px - along * ex, py - along * ey
            least[i] = min(least[i], dx * dx + dy * dy)
            above, below, left = py >= ZERO, y[i] < by, ex * py > ey * px
            crossings[i] += np.int32((above == below) & (below == left))
    for i in range(len(x)):
        distance = math.sqrt(least[i])
        out[i] = -distance if crossings[i] & 1 else distance


@threaded
def _signed_distance(x: Array, y: Array, outline: Array) -> Array:
    out, rows = np.empty_like(x), 8 * BLOCK
    for number in prange((len(x) + rows - 1) // rows):
        own = slice(number * rows, (number + 1) * rows)
        _to_polygon(x[own], y[own], outline, out[own])
    return out


FORMULAS: dict[str, Function] = {
    "rotary": _rotary,
    "dense-vjp": _dense_vjp,
    "elman": in_parts(_elman),
    "bilateral": lambda image: _bilateral(np.pad(image, RADIUS, "edge")),
    "stereo": lambda a, b: _stereo(a, b, np.empty(programs.matched(a.shape), np.int64)),
    "lennard-jones": _forces,
    "mixture": _mixture,
    "autocorrelation": in_parts(_autocorrelation),
    "signed-distance": _signed_distance,
}
