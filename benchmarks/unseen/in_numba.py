"""The programs as loops in numba."""

import math

import numpy as np
from numba import prange

from benchmarks.peers.in_numba import ZERO, in_parts, serial, span, threaded
from benchmarks.unseen import programs
from benchmarks.workload import Array, Function

RATE, EPSILON = np.float32([programs.RATE, programs.EPSILON])
OLD_MEAN, NEW_MEAN = np.float32([programs.MOMENTUM, 1 - programs.MOMENTUM])
OLD_SQUARE, NEW_SQUARE = np.float32([programs.MEMORY, 1 - programs.MEMORY])
# Fast-math assumes that there are no infinities.
HUGE = np.finfo(np.float32).max
BLOCK = 2048


@threaded
def _adam(weights: Array, gradient: Array, mean: Array, square: Array) -> tuple[Array, ...]:
    new, means, squares = np.empty_like(weights), np.empty_like(mean), np.empty_like(square)
    for i in prange(len(new)):
        m = OLD_MEAN * mean[i] + NEW_MEAN * gradient[i]
        v = OLD_SQUARE * square[i] + NEW_SQUARE * gradient[i] * gradient[i]
        new[i], means[i], squares[i] = weights[i] - RATE * m / (math.sqrt(v) + EPSILON), m, v
    return new, means, squares


@threaded
def _correlation(a: Array, b: Array) -> Array:
    r, n = np.empty(len(a), np.float32), np.float32(a.shape[1])
    for i in prange(len(a)):
        sum_a, sum_b, ab, aa, bb = ZERO, ZERO, ZERO, ZERO, ZERO
        for j in range(a.shape[1]):
            sum_a += a[i, j]
            sum_b += b[i, j]
        for j in range(a.shape[1]):
            u, v = a[i, j] - sum_a / n, b[i, j] - sum_b / n
            ab += u * v
            aa += u * u
            bb += v * v
        r[i] = ab / math.sqrt(aa * bb)
    return r


@serial
def _summary_of_rows(table: Array, is_known: Array) -> tuple[Array, ...]:
    total, count = np.zeros_like(table[0]), np.zeros_like(table[0])
    least, most = np.full_like(total, HUGE), np.full_like(total, -HUGE)
    for i in range(len(table)):
        for j in range(len(total)):
            value, counts = table[i, j], is_known[i, j]
            total[j] += value if counts else ZERO
            count[j] += np.float32(counts)
            least[j] = min(least[j], value if counts else HUGE)
            most[j] = max(most[j], value if counts else -HUGE)
    return total, count, least, most


@threaded
def _summary(table: Array, is_known: Array, parts: int) -> tuple[Array, ...]:
    total, count, least, most = np.empty((4, parts, table.shape[1]), np.float32)
    for part in prange(parts):
        own = span(len(table), part, parts)
        found = _summary_of_rows(table[own], is_known[own])
        total[part], count[part], least[part], most[part] = found
    for part in range(1, parts):
        for j in range(table.shape[1]):
            least[0, j], most[0, j] = (
                min(least[0, j], least[part, j]),
                max(most[0, j], most[part, j]),
            )
    return total.sum(0) / count.sum(0), least[0], most[0]


@serial
def _image_variation_vjp(image: Array, d_loss: float, d_image: Array) -> None:
    height, width = image.shape
    above, below = np.zeros(width, np.float32), np.zeros(width, np.float32)
    sideways = np.zeros(width + 1, np.float32)
    for i in range(height - 1):
        for j in range(width - 1):
            down, across = image[i + 1, j] - image[i, j], image[i, j + 1] - image[i, j]
            scale = d_loss / math.sqrt(down * down + across * across + EPSILON)
            below[j], sideways[j + 1] = down * scale, across * scale
        for j in range(width):
            d_image[i, j] = above[j] - below[j] + sideways[j] - sideways[j + 1]
        above, below = below, above
    d_image[-1] = above


@threaded
def _variation_vjp(images: Array, d_loss: Array) -> Array:
    d_images = np.empty_like(images)
    for b in prange(len(images)):
        _image_variation_vjp(images[b], d_loss[b], d_images[b])
    return d_images


@serial
def _fir_block(signal: Array, taps: Array, out: Array) -> None:
    out[:] = ZERO
    for k in range(len(taps)):
        shifted, tap = signal[k:], taps[k]
        for t in range(len(out)):
            out[t] += shifted[t] * tap


@threaded
def _fir(signals: Array, taps: Array) -> Array:
    y = np.empty((len(signals), signals.shape[1] - len(taps) + 1), np.float32)
    for c in prange(len(y)):
        for first in range(0, y.shape[1], BLOCK):
            _fir_block(signals[c, first:], taps, y[c, first : first + BLOCK])
    return y


@serial
def _lives(a: Array, b: Array, c: Array, left: int, j: int, right: int) -> bool:
    count = np.uint8(a[left] + a[j] + a[right] + b[left] + b[right] + c[left] + c[j] + c[right])
    return (count == 3) | ((count == 2) & (b[j] == 1))


@serial
def _life_row(a: Array, b: Array, c: Array, out: Array) -> None:
    out[0], out[-1] = _lives(a, b, c, -1, 0, 1), _lives(a, b, c, -2, -1, 0)
    for j in range(len(out) - 2):
        out[j + 1] = _lives(a, b, c, j, j + 1, j + 2)


@threaded
def _life(cells: Array) -> Array:
    new = np.empty_like(cells)
    for row in prange(len(new)):
        i = np.int64(row)
        _life_row(cells[i - 1], cells[i], cells[(i + 1) % len(new)], new[i])
    return new


@serial
def _best_paths(emitted: Array, moves: Array) -> Array:
    """The sequences are last in the scores, so that the inner loop is long."""
    best = emitted[0].T.copy()
    new = np.empty_like(best)
    for t in range(1, len(emitted)):
        for j in range(len(moves)):
            row = new[j]
            row[:] = -HUGE
            for i in range(len(moves)):
                old, move = best[i], moves[i, j]
                for b in range(len(row)):
                    row[b] = max(row[b], old[b] + move)
            for b in range(len(row)):
                row[b] += emitted[t, b, j]
        best, new = new, best
    return best.T


@threaded
def _viterbi(emitted: Array, moves: Array, parts: int) -> Array:
    last = np.empty_like(emitted[0])
    for part in prange(parts):
        own = span(len(last), part, parts)
        last[own] = _best_paths(emitted[:, own], moves)
    return last


@threaded
def _warp(image: Array, ys: Array, xs: Array) -> Array:
    sampled, one = np.empty_like(ys), np.uint32(1)
    for i in prange(len(ys)):
        for j in range(ys.shape[1]):
            top, left = np.floor(ys[i, j]), np.floor(xs[i, j])
            y, x, across = np.uint32(top), np.uint32(left), xs[i, j] - left
            upper = image[y, x] + (image[y, x + one] - image[y, x]) * across
            lower = image[y + one, x] + (image[y + one, x + one] - image[y + one, x]) * across
            sampled[i, j] = upper + (lower - upper) * (ys[i, j] - top)
    return sampled


FORMULAS: dict[str, Function] = {
    "adam": _adam,
    "correlation": _correlation,
    "summary": in_parts(_summary),
    "variation-vjp": _variation_vjp,
    "fir": _fir,
    "life": _life,
    "viterbi": in_parts(_viterbi),
    "warp": _warp,
}
