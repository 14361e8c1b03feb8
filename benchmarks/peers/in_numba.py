"""The workloads as loops in numba, with threads and fast-math.

Without Intel's SVML, numba calls `exp` and `tanh` an element at a time. Its `@` is SciPy's BLAS, so
the large products are left to SciPy.
"""

import math

import numba
import numpy as np
from numba import prange

from benchmarks.workload import Array, Function
from benchmarks.workloads import blur, harris, layer_norm, maps, moving_average
from benchmarks.workloads.histogram import BINS
from benchmarks.workloads.pooling import STRIDE, WINDOW

threaded = numba.njit(parallel=True, fastmath=True, error_model="numpy", cache=True)
serial = numba.njit(fastmath=True, error_model="numpy", cache=True)

# A Python float would widen the arithmetic to float64.
ZERO, HALF, ONE, TWO = np.float32([0, 0.5, 1, 2])
SLOPE, CUBIC, EPSILON, THIRD = np.float32([maps.SLOPE, maps.CUBIC, layer_norm.EPSILON, blur.THIRD])
SCALE, SENSITIVITY = np.float32([harris.SCALE, harris.SENSITIVITY])
KEPT, TAKEN = np.float32([moving_average.DECAY, 1 - moving_average.DECAY])
STRIP = 32


def in_parts(loops: Function) -> Function:
    """Pass the number of threads last: a function that asks for it cannot be cached."""
    return lambda *arguments: loops(*arguments, numba.get_num_threads())


@serial
def span(size: int, part: int, parts: int) -> slice:
    return slice(size * part // parts, size * (part + 1) // parts)


@serial
def _sigmoid(x: float) -> float:
    return ONE / (ONE + math.exp(-x))


@serial
def _tanh(x: float) -> float:
    """The C library's `exp` is several times faster than its `tanh`."""
    return TWO * _sigmoid(TWO * x) - ONE


@threaded
def _chain(x: Array) -> Array:
    y = np.empty_like(x)
    for i in prange(len(x)):
        y[i] = math.exp(-_tanh(math.log(ONE + math.sqrt(abs(x[i])))))
    return y


@threaded
def _gelu(x: Array, bias: Array, residual: Array) -> Array:
    y = np.empty_like(x)
    for i in prange(len(x)):
        for j in range(len(bias)):
            z = x[i, j] + bias[j]
            y[i, j] = HALF * z * (ONE + _tanh(SLOPE * (z + CUBIC * z * z * z))) + residual[i, j]
    return y


@threaded
def _softmax(x: Array) -> Array:
    y = np.empty_like(x)
    for i in prange(len(x)):
        most, total = x[i, 0], ZERO
        for j in range(x.shape[1]):
            most = max(most, x[i, j])
        for j in range(x.shape[1]):
            y[i, j] = math.exp(x[i, j] - most)
            total += y[i, j]
        for j in range(x.shape[1]):
            y[i, j] /= total
    return y


@serial
def _mean_and_scale(row: Array) -> tuple[float, float]:
    n, total, squares = np.float32(len(row)), ZERO, ZERO
    for j in range(len(row)):
        total += row[j]
    mean = total / n
    for j in range(len(row)):
        squares += (row[j] - mean) * (row[j] - mean)
    return mean, ONE / math.sqrt(squares / n + EPSILON)


@threaded
def _layer_norm(x: Array, gain: Array, bias: Array) -> Array:
    y = np.empty_like(x)
    for i in prange(len(x)):
        mean, scale = _mean_and_scale(x[i])
        for j in range(len(gain)):
            y[i, j] = (x[i, j] - mean) * scale * gain[j] + bias[j]
    return y


@serial
def _layer_norm_row_vjp(x: Array, gain: Array, dy: Array, dx: Array, sums: Array) -> None:
    (mean, scale), along, across = _mean_and_scale(x), ZERO, ZERO
    for j in range(len(x)):
        along += dy[j] * gain[j]
        across += dy[j] * gain[j] * (x[j] - mean) * scale
    n = np.float32(len(x))
    for j in range(len(x)):
        dx[j] = scale * (dy[j] * gain[j] - along / n - (x[j] - mean) * scale * (across / n))
    for j in range(len(x)):
        sums[0, j] += dy[j] * (x[j] - mean) * scale
        sums[1, j] += dy[j]


@threaded
def _layer_norm_vjp(x: Array, gain: Array, _: Array, dy: Array, parts: int) -> tuple[Array, ...]:
    dx, sums = np.empty_like(x), np.zeros((parts, 2, len(gain)), np.float32)
    for part in prange(parts):
        rows = span(len(x), part, parts)
        for i in range(rows.start, rows.stop):
            _layer_norm_row_vjp(x[i], gain, dy[i], dx[i], sums[part])
    total = sums.sum(0)
    return dx, total[0], total[1]


@serial
def _gates(row: Array, j: int) -> tuple[float, float, float, float]:
    n = len(row) // 4
    return _sigmoid(row[j]), _sigmoid(row[n + j]), _tanh(row[2 * n + j]), _sigmoid(row[3 * n + j])


@threaded
def _lstm(gates: Array, c: Array) -> tuple[Array, Array]:
    new_c, new_h = np.empty_like(c), np.empty_like(c)
    for b in prange(len(c)):
        for j in range(c.shape[1]):
            i, f, g, o = _gates(gates[b], j)
            new_c[b, j] = f * c[b, j] + i * g
            new_h[b, j] = o * _tanh(new_c[b, j])
    return new_c, new_h


@threaded
def _lstm_vjp(gates: Array, c: Array, d_c: Array, d_h: Array) -> tuple[Array, Array]:
    d_gates, d_old, n = np.empty_like(gates), np.empty_like(c), c.shape[1]
    for b in prange(len(c)):
        for j in range(n):
            i, f, g, o = _gates(gates[b], j)
            t = _tanh(f * c[b, j] + i * g)
            d = d_c[b, j] + d_h[b, j] * o * (ONE - t * t)
            d_gates[b, j] = d * g * i * (ONE - i)
            d_gates[b, n + j] = d * c[b, j] * f * (ONE - f)
            d_gates[b, 2 * n + j] = d * i * (ONE - g * g)
            d_gates[b, 3 * n + j] = d_h[b, j] * t * o * (ONE - o)
            d_old[b, j] = d * f
    return d_gates, d_old


@threaded
def _blur(image: Array) -> Array:
    out = np.empty((image.shape[0] - 2, image.shape[1] - 2), np.float32)
    for y in prange(len(out)):
        a, b, c = image[y], image[y + 1], image[y + 2]
        for x in range(out.shape[1]):
            total = a[x] + a[x + 1] + a[x + 2] + b[x] + b[x + 1] + b[x + 2]
            out[y, x] = (total + c[x] + c[x + 1] + c[x + 2]) * THIRD * THIRD
    return out


@serial
def _sobel(a: Array, b: Array, c: Array, gx: Array, gy: Array) -> None:
    for x in range(len(gx)):
        gx[x] = (a[x + 2] - a[x] + TWO * (b[x + 2] - b[x]) + c[x + 2] - c[x]) * SCALE
    for x in range(len(gy)):
        gy[x] = (c[x] - a[x] + TWO * (c[x + 1] - a[x + 1]) + c[x + 2] - a[x + 2]) * SCALE


@serial
def _response(gx: Array, gy: Array, out: Array) -> None:
    """The order of the three rows does not matter."""
    for x in range(len(out)):
        xx, yy, xy = ZERO, ZERO, ZERO
        for u in range(3):
            for v in range(3):
                xx += gx[u, x + v] * gx[u, x + v]
                yy += gy[u, x + v] * gy[u, x + v]
                xy += gx[u, x + v] * gy[u, x + v]
        out[x] = xx * yy - xy * xy - SENSITIVITY * (xx + yy) * (xx + yy)


@threaded
def _harris(image: Array) -> Array:
    height, width = image.shape[0] - 4, image.shape[1] - 4
    out = np.empty((height, width), np.float32)
    for strip in prange((height + STRIP - 1) // STRIP):
        gx, gy = np.empty((3, width + 2), np.float32), np.empty((3, width + 2), np.float32)
        first = strip * STRIP
        for y in range(first, min(first + STRIP, height) + 2):
            _sobel(image[y], image[y + 1], image[y + 2], gx[y % 3], gy[y % 3])
            if y >= first + 2:
                _response(gx, gy, out[y - 2])
    return out


@threaded
def _histogram(x: Array, parts: int) -> Array:
    counts = np.zeros((parts, BINS), np.int64)
    for part in prange(parts):
        own, values = np.zeros(BINS, np.int32), x[span(len(x), part, parts)]
        for k in range(len(values)):
            own[values[k]] += 1
        counts[part] = own
    return counts.sum(0)


@threaded
def _moving_average(x: Array, parts: int) -> Array:
    y = np.empty_like(x)
    for part in prange(parts):
        columns = span(x.shape[1], part, parts)
        y[0, columns] = x[0, columns]
        for t in range(1, len(x)):
            new, old, each = y[t, columns], y[t - 1, columns], x[t, columns]
            for j in range(len(new)):
                new[j] = KEPT * old[j] + TAKEN * each[j]
    return y


@threaded
def _nearest(points: Array, centres: Array) -> Array:
    """Vectors run across a block of points."""
    labels, size = np.empty(len(points), np.int64), 256
    for number in prange((len(points) + size - 1) // size):
        block = points[number * size : (number + 1) * size].T.copy()
        n = block.shape[1]
        least, place = np.full(n, np.float32(3e38)), np.zeros(n, np.int32)
        distance = np.empty(n, np.float32)
        for c in range(len(centres)):
            for i in range(n):
                distance[i] = ZERO
            for k in range(len(block)):
                centre = centres[c, k]
                for i in range(n):
                    distance[i] += (block[k, i] - centre) * (block[k, i] - centre)
            for i in range(n):
                place[i] = c if distance[i] < least[i] else place[i]
                least[i] = min(least[i], distance[i])
        labels[number * size : (number + 1) * size] = place
    return labels


@threaded
def _max_pool(x: Array) -> Array:
    n, height, width, channels = x.shape
    rows, columns = (height - WINDOW) // STRIDE + 1, (width - WINDOW) // STRIDE + 1
    y = np.empty((n, rows, columns, channels), np.float32)
    for b in prange(n):
        for i in range(rows):
            for j in range(columns):
                for c in range(channels):
                    most = x[b, STRIDE * i, STRIDE * j, c]
                    for u in range(WINDOW):
                        for v in range(WINDOW):
                            most = max(most, x[b, STRIDE * i + u, STRIDE * j + v, c])
                    y[b, i, j, c] = most
    return y


@threaded
def _batched_solve(a: Array, b: Array) -> Array:
    x = np.empty_like(b)
    for n in prange(len(b)):
        row = np.empty(b.shape[2])
        for i in range(b.shape[1]):
            for j in range(len(row)):
                row[j] = b[n, i, j]
            for k in range(i):
                factor = a[n, i, k]
                for j in range(len(row)):
                    row[j] -= factor * x[n, k, j]
            inverse = 1 / a[n, i, i]
            for j in range(len(row)):
                x[n, i, j] = row[j] * inverse
    return x


FORMULAS: dict[str, Function] = {
    "chain": _chain,
    "gelu": _gelu,
    "softmax": _softmax,
    "layer-norm": _layer_norm,
    "layer-norm-vjp": in_parts(_layer_norm_vjp),
    "lstm": _lstm,
    "lstm-vjp": _lstm_vjp,
    "blur": _blur,
    "harris": _harris,
    "histogram": in_parts(_histogram),
    "moving-average": in_parts(_moving_average),
    "nearest": _nearest,
    "max-pool": _max_pool,
    "batched-solve": _batched_solve,
}
