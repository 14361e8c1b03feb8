"""The programs as loops in numba."""

import math

import numpy as np
from numba import prange

from benchmarks.peers.in_numba import ONE, ZERO, in_parts, serial, span, threaded
from benchmarks.tuning import programs
from benchmarks.tuning.programs import SEGMENTS, STEPS
from benchmarks.workload import Array, Function

EPSILON, SOFTENING = np.float32([programs.EPSILON, programs.SOFTENING])
AMOUNT, RATE, KEPT = np.float32([programs.AMOUNT, programs.RATE, 1 - 4 * programs.RATE])
TAPS = tuple(np.float32(programs.TAPS))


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
def _unsharp(image: Array) -> Array:
    height, width = image.shape[0] - 4, image.shape[1] - 4
    rows, out = image.reshape(len(image), -1), np.empty((height, 3 * width), np.float32)
    for y in prange(height):
        columns, near = np.empty(rows.shape[1], np.float32), rows[y : y + 5]
        for x in range(len(columns)):
            total = ZERO
            for k in range(5):
                total += TAPS[k] * near[k, x]
            columns[x] = total
        for x in range(3 * width):
            total = ZERO
            for k in range(5):
                total += TAPS[k] * columns[x + 3 * k]
            out[y, x] = (ONE + AMOUNT) * near[2, x + 6] - AMOUNT * total
    return out.reshape(height, width, 3)


@threaded
def _heat_step(old: Array, new: Array) -> None:
    for i in prange(len(old) - 2):
        a, b, c, out = old[i], old[i + 1], old[i + 2], new[i + 1]
        for j in range(len(out) - 2):
            out[j + 1] = KEPT * b[j + 1] + RATE * (a[j + 1] + c[j + 1] + b[j] + b[j + 2])


def _heat(first: Array) -> Array:
    old, new = first.copy(), first.copy()
    for _ in range(STEPS):
        _heat_step(old, new)
        old, new = new, old
    return old


@serial
def _add_rows(rows: Array, ids: Array, sums: Array) -> None:
    sums[:] = ZERO
    for k in range(len(rows)):
        segment = ids[k]
        for j in range(rows.shape[1]):
            sums[segment, j] += rows[k, j]


@threaded
def _segment_sums(rows: Array, ids: Array, parts: int) -> Array:
    sums = np.empty((parts, SEGMENTS, rows.shape[1]), np.float32)
    for part in prange(parts):
        own = span(len(rows), part, parts)
        _add_rows(rows[own], ids[own], sums[part])
    return sums


@threaded
def _returns(rewards: Array, discounts: Array) -> Array:
    g = np.empty_like(rewards)
    for b in prange(len(g)):
        after = ZERO
        for t in range(g.shape[1] - 1, -1, -1):
            g[b, t] = after = rewards[b, t] + discounts[b, t] * after
    return g


@threaded
def _n_body(places: Array, masses: Array) -> Array:
    out, axes = np.empty_like(places), places.T.copy()
    for i in prange(len(places)):
        ax, ay, az = ZERO, ZERO, ZERO
        for j in range(len(masses)):
            x, y, z = axes[0, j] - axes[0, i], axes[1, j] - axes[1, i], axes[2, j] - axes[2, i]
            nearness = ONE / math.sqrt(x * x + y * y + z * z + SOFTENING)
            pull = masses[j] * nearness * nearness * nearness
            ax, ay, az = ax + x * pull, ay + y * pull, az + z * pull
        out[i, 0], out[i, 1], out[i, 2] = ax, ay, az
    return out


FORMULAS: dict[str, Function] = {
    "cross-entropy-vjp": _cross_entropy_vjp,
    "batch-norm": in_parts(_batch_norm),
    "depthwise": lambda x, w: _depthwise(x, np.tile(w, x.shape[2])),
    "unsharp": _unsharp,
    "heat": _heat,
    "segment-sum": lambda rows, ids: in_parts(_segment_sums)(rows, ids).sum(0),
    "returns": _returns,
    "n-body": _n_body,
}
