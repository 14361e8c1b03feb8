"""The programs as loops in numba."""

import math

import numpy as np
from numba import prange

from benchmarks.peers.in_numba import HALF, ONE, STRIP, ZERO, in_parts, serial, span, threaded
from benchmarks.tuning.applications import programs
from benchmarks.tuning.applications.programs import POOL, SIDE
from benchmarks.workload import Array, Function

INTEREST, VOLATILITY = np.float32([programs.INTEREST, programs.VOLATILITY])
DRIFT, SPREAD = np.float32([programs.DRIFT, programs.SPREAD])
TERMS = tuple(np.float32(programs.TERMS))
FLATNESS, SHARE = np.float32([programs.FLATNESS, 1 / SIDE**2])


@serial
def _below(d: float) -> float:
    k, fit = ONE / (ONE + SPREAD * abs(d)), ZERO
    for term in TERMS:
        fit = fit * k + term
    tail = math.exp(-HALF * d * d) * k * fit
    return ONE - tail if d > 0 else tail


@threaded
def _black_scholes(price: Array, strike: Array, years: Array) -> tuple[Array, Array]:
    call, put = np.empty_like(price), np.empty_like(price)
    for i in prange(len(price)):
        deviation = VOLATILITY * math.sqrt(years[i])
        owed = strike[i] * math.exp(-INTEREST * years[i])
        d = (math.log(price[i] / strike[i]) + DRIFT * years[i]) / deviation
        call[i] = price[i] * _below(d) - owed * _below(d - deviation)
        put[i] = call[i] - price[i] + owed
    return call, put


@serial
def _scaled_column_sums(x: Array, scales: Array) -> Array:
    """Each row's scale is kept in `scales`."""
    sums = np.zeros_like(x[0])
    for i in range(len(x)):
        total = ZERO
        for j in range(len(sums)):
            total += x[i, j]
        scales[i] = scale = ONE / total
        for j in range(len(sums)):
            sums[j] += x[i, j] * scale
    return sums


@threaded
def _sinkhorn(x: Array, parts: int) -> Array:
    out, scales = np.empty_like(x), np.empty(len(x), np.float32)
    sums = np.empty((parts, x.shape[1]), np.float32)
    for part in prange(parts):
        own = span(len(x), part, parts)
        sums[part] = _scaled_column_sums(x[own], scales[own])
    inverses = ONE / sums.sum(0)
    for i in prange(len(x)):
        scale = scales[i]
        for j in range(len(inverses)):
            out[i, j] = x[i, j] * scale * inverses[j]
    return out


@serial
def _sequence_vjp(scores: Array, values: Array, d: Array, d_scores: Array, d_values: Array) -> None:
    shares, mean = np.exp(scores - scores.max()), ZERO
    shares /= shares.sum()
    for t in range(len(shares)):
        share, total = shares[t], ZERO
        for c in range(len(d)):
            total += values[t, c] * d[c]
        for c in range(len(d)):
            d_values[t, c] = share * d[c]
        d_scores[t] = total
        mean += share * total
    for t in range(len(shares)):
        d_scores[t] = shares[t] * (d_scores[t] - mean)


@threaded
def _weighted_pool_vjp(scores: Array, values: Array, d_mean: Array) -> tuple[Array, Array]:
    d_scores, d_values = np.empty_like(scores), np.empty_like(values)
    for b in prange(len(scores)):
        _sequence_vjp(scores[b], values[b], d_mean[b], d_scores[b], d_values[b])
    return d_scores, d_values


@serial
def _mean_from(columns: Array, x: int) -> float:
    total = ZERO
    for k in range(SIDE):
        total += columns[x + k]
    return total * SHARE


@serial
def _add_down(rows: Array, sums: Array) -> None:
    for x in range(rows.shape[1]):
        total = ZERO
        for k in range(SIDE):
            total += rows[k, x]
        sums[x] = total


@serial
def _guided_strip(image: Array, out: Array) -> None:
    """The last few rows of slopes and offsets are kept, in no order, as only their sums count."""
    lost, width = SIDE - 1, image.shape[1]
    first, second = np.empty(width, np.float32), np.empty(width, np.float32)
    slopes = np.empty((SIDE, width - lost), np.float32)
    offsets = np.empty_like(slopes)
    for y in range(len(out) + lost):
        near, slope, offset = image[y : y + SIDE], slopes[y % SIDE], offsets[y % SIDE]
        for x in range(width):
            total, squares = ZERO, ZERO
            for k in range(SIDE):
                total += near[k, x]
                squares += near[k, x] * near[k, x]
            first[x], second[x] = total, squares
        for x in range(len(slope)):
            mean = _mean_from(first, x)
            variance = _mean_from(second, x) - mean * mean
            slope[x] = steepness = variance / (variance + FLATNESS)
            offset[x] = mean - steepness * mean
        if y >= lost:
            _add_down(slopes, first)
            _add_down(offsets, second)
            row, middle = out[y - lost], image[y, lost:]
            for x in range(len(row)):
                row[x] = _mean_from(first, x) * middle[x] + _mean_from(second, x)


@threaded
def _guided(image: Array) -> Array:
    lost, rows = 2 * (SIDE - 1), 2 * STRIP
    out = np.empty((image.shape[0] - lost, image.shape[1] - lost), np.float32)
    for strip in prange((len(out) + rows - 1) // rows):
        _guided_strip(image[strip * rows :], out[strip * rows : (strip + 1) * rows])
    return out


@serial
def _product_in(y: Array, rows: Array, columns: Array, entries: Array, x: Array) -> None:
    y[:] = ZERO
    for k in range(len(entries)):
        y[np.uint32(rows[k])] += entries[k] * x[np.uint32(columns[k])]


@threaded
def _sparse_product(rows: Array, columns: Array, entries: Array, x: Array, parts: int) -> Array:
    sums = np.empty((parts, len(x)), np.float32)
    for part in prange(parts):
        own = span(len(entries), part, parts)
        _product_in(sums[part], rows[own], columns[own], entries[own], x)
    return sums.sum(0)


@threaded
def _summed_area(images: Array) -> Array:
    table = np.empty_like(images)
    for b in prange(len(images)):
        above = np.zeros(images.shape[2], np.float32)
        for i in range(images.shape[1]):
            pixels, row, across = images[b, i], table[b, i], ZERO
            for j in range(len(row)):
                across += pixels[j]
                row[j] = above[j] + across
            above = row
    return table


@serial
def _lenet_plane(image: Array, w: Array, bias: float, y: Array) -> None:
    """Loops run over the flat image, so they are long, and what wraps round is never read."""
    width, flat = image.shape[2], image.reshape(len(image), -1)
    totals = np.full((POOL * len(y) - 1) * width + POOL * y.shape[1], bias, np.float32)
    for c in range(w.shape[0]):
        for u in range(w.shape[1]):
            for v in range(w.shape[2]):
                shifted, weight = flat[c, u * width + v :], w[c, u, v]
                for k in range(len(totals)):
                    totals[k] += shifted[k] * weight
    for i in range(y.shape[0]):
        for j in range(y.shape[1]):
            most = ZERO
            for u in range(POOL):
                for v in range(POOL):
                    most = max(most, totals[(POOL * i + u) * width + POOL * j + v])
            y[i, j] = most


@threaded
def _lenet(x: Array, w: Array, bias: Array, y: Array) -> Array:
    for b in prange(len(y)):
        for f in range(len(w)):
            _lenet_plane(x[b], w[f], bias[f], y[b, f])
    return y


@threaded
def _cholesky(a: Array) -> Array:
    """Column by column, so that a column's sums do not wait for one another."""
    factors, n = np.empty_like(a), a.shape[1]
    for b in prange(len(a)):
        low, inverse = factors[b], 0.0
        for j in range(n):
            for i in range(j, n):
                rest = a[b, i, j]
                for k in range(j):
                    rest -= low[i, k] * low[j, k]
                if i == j:
                    inverse = 1 / math.sqrt(rest)
                low[j, i] = 0
                low[i, j] = rest * inverse
    return factors


FORMULAS: dict[str, Function] = {
    "black-scholes": _black_scholes,
    "sinkhorn": in_parts(_sinkhorn),
    "weighted-pool-vjp": _weighted_pool_vjp,
    "guided": _guided,
    "sparse-product": in_parts(_sparse_product),
    "summed-area": _summed_area,
    "lenet": lambda x, w, b: _lenet(x, w, b, np.empty(programs.pooled(x.shape, w.shape), x.dtype)),
    "cholesky": _cholesky,
}
