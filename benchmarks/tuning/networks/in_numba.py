"""The programs as loops in numba."""

import math

import numpy as np
from numba import prange

from benchmarks.peers.in_numba import ONE, ZERO, in_parts, serial, span, threaded
from benchmarks.tuning.networks import programs
from benchmarks.tuning.networks.programs import GROUPS
from benchmarks.workload import Array, Function

EPSILON, RATE, DAMPING = np.float32([programs.EPSILON, programs.RATE, programs.DAMPING])
OLD_MEAN, NEW_MEAN = np.float32([programs.MOMENTUM, 1 - programs.MOMENTUM])
OLD_SQUARE, NEW_SQUARE = np.float32([programs.MEMORY, 1 - programs.MEMORY])


@serial
def _add_moments(rows: Array, sums: Array) -> None:
    for i in range(len(rows)):
        for k in range(rows.shape[1]):
            sums[0, k] += rows[i, k]
            sums[1, k] += rows[i, k] * rows[i, k]


@serial
def _scale_and_shift(sums: Array, count: int, gain: Array, bias: Array) -> tuple[Array, Array]:
    """Both repeat along a row of pixels, as the sums do."""
    means = sums.sum(0).reshape(2, -1, len(gain)).sum(1) / np.float32(count)
    scale = gain / np.sqrt(means[1] - means[0] * means[0] + EPSILON)
    channel = np.arange(sums.shape[2]) % len(gain)
    return scale[channel], (bias - means[0] * scale)[channel]


@threaded
def _batch_norm(x: Array, gain: Array, bias: Array, parts: int) -> Array:
    rows = x.reshape(x.shape[0] * x.shape[1], -1)
    y, sums = np.empty_like(rows), np.zeros((parts, 2, rows.shape[1]), np.float32)
    for part in prange(parts):
        _add_moments(rows[span(len(rows), part, parts)], sums[part])
    scale, shift = _scale_and_shift(sums, x.size // len(gain), gain, bias)
    for i in prange(len(rows)):
        for k in range(len(scale)):
            y[i, k] = max(rows[i, k] * scale[k] + shift[k], ZERO)
    return y.reshape(x.shape)


@threaded
def _group_norm(x: Array, gain: Array, bias: Array) -> Array:
    size = len(gain) // GROUPS
    groups = x.reshape(len(x) * GROUPS, size, -1)
    y = np.empty_like(groups)
    for g in prange(len(groups)):
        values, total, squares = groups[g].ravel(), ZERO, ZERO
        for k in range(len(values)):
            total += values[k]
        mean = total / np.float32(len(values))
        for k in range(len(values)):
            squares += (values[k] - mean) * (values[k] - mean)
        scale = ONE / math.sqrt(squares / np.float32(len(values)) + EPSILON)
        for c in range(size):
            channel = np.int64(g) % GROUPS * size + c
            for k in range(y.shape[2]):
                z = (groups[g, c, k] - mean) * scale * gain[channel] + bias[channel]
                y[g, c, k] = z / (ONE + math.exp(-z))
    return y.reshape(x.shape)


@serial
def _rms_norm_rows_vjp(x: Array, gain: Array, dy: Array, dx: Array, d_gain: Array) -> None:
    n = np.float32(len(gain))
    for i in range(len(x)):
        squares, across = ZERO, ZERO
        for j in range(len(gain)):
            squares += x[i, j] * x[i, j]
            across += dy[i, j] * gain[j] * x[i, j]
        scale = ONE / math.sqrt(squares / n + EPSILON)
        for j in range(len(gain)):
            dx[i, j] = scale * (dy[i, j] * gain[j] - x[i, j] * (scale * scale * across / n))
            d_gain[j] += dy[i, j] * x[i, j] * scale


@threaded
def _rms_norm_vjp(x: Array, gain: Array, dy: Array, parts: int) -> tuple[Array, Array]:
    dx, sums = np.empty_like(x), np.empty((parts, len(gain)), np.float32)
    for part in prange(parts):
        rows, own = span(len(x), part, parts), np.zeros_like(gain)
        _rms_norm_rows_vjp(x[rows], gain, dy[rows], dx[rows], own)
        sums[part] = own
    return dx, sums.sum(0)


@threaded
def _cross_entropy_vjp(logits: Array, labels: Array, d_loss: Array) -> Array:
    d = np.empty_like(logits)
    for i in prange(len(d)):
        most, total = logits[i, 0], ZERO
        for j in range(d.shape[1]):
            most = max(most, logits[i, j])
        for j in range(d.shape[1]):
            d[i, j] = math.exp(logits[i, j] - most)
            total += d[i, j]
        scale = d_loss[i] / total
        for j in range(d.shape[1]):
            d[i, j] *= scale
        d[i, labels[i]] -= d_loss[i]
    return d


@serial
def _add_products(total: Array, a: Array, b: Array) -> None:
    for k in range(len(total)):
        total[k] += a[k] * b[k]


@threaded
def _depthwise(x: Array, repeated: Array) -> Array:
    """Loops run along whole rows of pixels, along which the weights repeat."""
    n, height, _, channels = x.shape
    rows = x.reshape(n * height, -1)
    y = np.empty_like(rows)
    for row in prange(len(rows)):
        y[row] = ZERO
        for u in range(3):
            if 0 <= np.int64(row) % height + u - 1 < height:
                source = rows[np.int64(row) + u - 1]
                _add_products(y[row, channels:], source, repeated[u, 0])
                _add_products(y[row], source, repeated[u, 1])
                _add_products(y[row, :-channels], source[channels:], repeated[u, 2])
    return y.reshape(x.shape)


@threaded
def _adam(weights: Array, gradient: Array, mean: Array, square: Array) -> tuple[Array, ...]:
    new, means, squares = np.empty_like(weights), np.empty_like(mean), np.empty_like(square)
    for i in prange(len(new)):
        m = OLD_MEAN * mean[i] + NEW_MEAN * gradient[i]
        v = OLD_SQUARE * square[i] + NEW_SQUARE * gradient[i] * gradient[i]
        new[i], means[i], squares[i] = weights[i] - RATE * m / (math.sqrt(v) + DAMPING), m, v
    return new, means, squares


FORMULAS: dict[str, Function] = {
    "batch-norm": in_parts(_batch_norm),
    "group-norm": _group_norm,
    "rms-norm-vjp": in_parts(_rms_norm_vjp),
    "cross-entropy-vjp": _cross_entropy_vjp,
    "depthwise": lambda x, w: _depthwise(x, np.tile(w, x.shape[2])),
    "adam": _adam,
}
