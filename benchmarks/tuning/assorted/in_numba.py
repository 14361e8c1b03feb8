"""The programs as loops in numba."""

import math

import numpy as np
from numba import prange

from benchmarks.peers.in_numba import HALF, ONE, ZERO, in_parts, serial, span, threaded
from benchmarks.tuning.assorted import programs
from benchmarks.tuning.assorted.programs import HEIGHT, ITERATIONS, TAPS, WIDTH
from benchmarks.workload import Array, Function

RADIAN, DIAMETER, FAR, FOUR = np.float32([programs.RADIAN, programs.DIAMETER, programs.FAR, 4])
SPREAD_U, SPREAD_V = np.float32([programs.SPREAD_U, programs.SPREAD_V])
FEED, DECAY = np.float32([programs.FEED, programs.DECAY])
OUTER, INNER, MIDDLE = np.float32(programs.BINOMIAL[:3])
BLOCK = 128


@threaded
def _haversine(north: Array, east: Array, to_north: Array, to_east: Array) -> Array:
    out = np.empty_like(north)
    for i in prange(len(out)):
        up = math.sin((to_north[i] - north[i]) * RADIAN * HALF)
        across = math.sin((to_east[i] - east[i]) * RADIAN * HALF)
        shrink = math.cos(north[i] * RADIAN) * math.cos(to_north[i] * RADIAN)
        out[i] = DIAMETER * math.asin(math.sqrt(up * up + shrink * across * across))
    return out


@serial
def _row_divergence(p: Array, q: Array) -> float:
    most_p, most_q, total_p, total_q, gap = p.max(), q.max(), ZERO, ZERO, ZERO
    for j in range(len(p)):
        e = math.exp(p[j] - most_p)
        total_p += e
        total_q += math.exp(q[j] - most_q)
        gap += e * (p[j] - q[j])
    return gap / total_p + most_q - most_p + math.log(total_q / total_p)


@threaded
def _divergence(teacher: Array, student: Array) -> Array:
    out = np.empty(len(teacher), np.float32)
    for i in prange(len(out)):
        out[i] = _row_divergence(teacher[i], student[i])
    return out


@serial
def _sequence_vjp(x: Array, w: Array, dy: Array, dx: Array, dw: Array) -> None:
    dw[:] = 0
    for t in range(len(x)):
        for c in range(x.shape[1]):
            dx[t, c] = ZERO
        for k in range(max(0, t - len(dy) + 1), min(TAPS, t + 1)):
            d = dy[t - k]
            for c in range(len(d)):
                dx[t, c] += d[c] * w[k, c]
            for c in range(len(d)):
                dw[k, c] += d[c] * x[t, c]


@threaded
def _short_convolution_vjp(x: Array, w: Array, dy: Array) -> tuple[Array, Array]:
    dx, dw = np.empty_like(x), np.empty((len(x), TAPS, w.shape[1]), np.float32)
    for b in prange(len(x)):
        _sequence_vjp(x[b], w, dy[b], dx[b], dw[b])
    return dx, dw.sum(0)


@serial
def _around(grid: Array, i: int, sums: Array) -> None:
    above, row, below = grid[i - 1], grid[i], grid[(i + 1) % len(grid)]
    for j in range(len(row) - 2):
        sums[j + 1] = above[j + 1] + below[j + 1] + row[j] + row[j + 2]
    sums[0] = above[0] + below[0] + row[-1] + row[1]
    sums[-1] = above[-1] + below[-1] + row[-2] + row[0]


@serial
def _react(u: Array, v: Array, new_u: Array, new_v: Array) -> None:
    """The new rows start as the sums of each cell's neighbours."""
    for j in range(len(u)):
        a, b = u[j], v[j]
        new_u[j] = a + SPREAD_U * (new_u[j] - FOUR * a) - a * b * b + FEED * (ONE - a)
        new_v[j] = b + SPREAD_V * (new_v[j] - FOUR * b) + a * b * b - DECAY * b


@threaded
def _gray_scott(u: Array, v: Array) -> tuple[Array, Array]:
    new_u, new_v = np.empty_like(u), np.empty_like(v)
    for i in prange(len(u)):
        _around(u, np.int64(i), new_u[i])
        _around(v, np.int64(i), new_v[i])
        _react(u[i], v[i], new_u[i], new_v[i])
    return new_u, new_v


@serial
def _binomial(a: float, b: float, c: float, d: float, e: float) -> float:
    return OUTER * (a + e) + INNER * (b + d) + MIDDLE * c


@serial
def _halve(x: Array, row: Array, out: Array) -> None:
    for j in range(len(row)):
        row[j] = _binomial(x[0, j], x[1, j], x[2, j], x[3, j], x[4, j])
    for j in range(len(out)):
        k = 2 * j
        out[j] = _binomial(row[k], row[k + 1], row[k + 2], row[k + 3], row[k + 4])


@threaded
def _pyramid(planes: Array, level: Array, parts: int) -> Array:
    for part in prange(parts):
        row, own = np.empty(planes.shape[2], np.float32), span(level.shape[1], part, parts)
        for c in range(len(planes)):
            for i in range(own.start, own.stop):
                _halve(planes[c, 2 * i : 2 * i + 5], row, level[c, i])
    return level


@serial
def _dense(x: Array, w: Array, bias: Array) -> Array:
    """Each column is a sample, so that vectors run across samples."""
    y = np.empty((len(bias), x.shape[1]), np.float32)
    for j in range(len(y)):
        y[j] = bias[j]
        for k in range(len(x)):
            weight = w[k, j]
            for i in range(x.shape[1]):
                y[j, i] += weight * x[k, i]
    return y


@serial
def _layers(x: Array, w: Array, b: Array, v: Array, c: Array, y: Array) -> None:
    y[:] = _dense(np.maximum(_dense(x.T.copy(), w, b), ZERO), v, c).T


@threaded
def _perceptron(x: Array, w: Array, b: Array, v: Array, c: Array) -> Array:
    y = np.empty((len(x), len(c)), np.float32)
    for number in prange((len(x) + BLOCK - 1) // BLOCK):
        own = slice(number * BLOCK, (number + 1) * BLOCK)
        _layers(x[own], w, b, v, c, y[own])
    return y


@serial
def _tracks_last(matrices: Array) -> Array:
    count, n, _ = matrices.shape
    return matrices.reshape(count, n * n).T.copy().reshape(n, n, count)


@serial
def _predict(motion: Array, covariance: Array, noise: Array, out: Array) -> None:
    """Vectors run across tracks."""
    f, p, (count, n, _) = _tracks_last(motion), _tracks_last(covariance), out.shape
    row, total = np.empty((n, count), np.float32), np.empty(count, np.float32)
    for i in range(n):
        row[:] = 0
        for j in range(n):
            for k in range(n):
                for b in range(count):
                    row[j, b] += f[i, k, b] * p[k, j, b]
        for j in range(n):
            total[:] = noise[i, j]
            for k in range(n):
                for b in range(count):
                    total[b] += row[k, b] * f[j, k, b]
            for b in range(count):
                out[b, i, j] = total[b]


@threaded
def _kalman(motion: Array, covariance: Array, noise: Array) -> Array:
    out = np.empty_like(motion)
    for number in prange((len(out) + BLOCK - 1) // BLOCK):
        own = slice(number * BLOCK, (number + 1) * BLOCK)
        _predict(motion[own], covariance[own], noise, out[own])
    return out


@serial
def _seam_row(above: Array, energy: Array, row: Array) -> None:
    for j in range(len(row) - 2):
        row[j + 1] = energy[j + 1] + min(above[j], above[j + 1], above[j + 2])
    row[0] = energy[0] + min(above[0], above[1])
    row[-1] = energy[-1] + min(above[-2], above[-1])


@threaded
def _seams(energy: Array) -> Array:
    cost = np.empty_like(energy)
    for b in prange(len(cost)):
        cost[b, 0] = energy[b, 0]
        for i in range(1, cost.shape[1]):
            _seam_row(cost[b, i - 1], energy[b, i], cost[b, i])
    return cost


@serial
def _draw(rows: Array, columns: Array, depths: Array, nearest: Array) -> None:
    nearest[:] = FAR
    for k in range(len(depths)):
        i, j = rows[k], columns[k]
        if 0 <= i < HEIGHT and 0 <= j < WIDTH:
            nearest[i, j] = min(nearest[i, j], depths[k])


@threaded
def _depth_map(rows: Array, columns: Array, depths: Array, parts: int) -> Array:
    maps = np.empty((parts, HEIGHT, WIDTH), np.float32)
    for part in prange(parts):
        own = span(len(depths), part, parts)
        _draw(rows[own], columns[own], depths[own], maps[part])
    for i in prange(HEIGHT):
        for other in range(1, parts):
            for j in range(WIDTH):
                maps[0, i, j] = min(maps[0, i, j], maps[other, i, j])
    return maps[0]


@serial
def _iterate(matrices: Array, starts: Array, out: Array) -> None:
    """Vectors run across matrices."""
    count, n = starts.shape
    a, v = matrices.reshape(count, n * n).T.copy().reshape(n, n, count), starts.T.copy()
    u, squares = np.empty_like(v), np.empty(count, np.float32)
    for _ in range(ITERATIONS):
        u[:], squares[:] = 0, 0
        for i in range(n):
            for j in range(n):
                for b in range(count):
                    u[i, b] += a[i, j, b] * v[j, b]
            for b in range(count):
                squares[b] += u[i, b] * u[i, b]
        for i in range(n):
            for b in range(count):
                v[i, b] = u[i, b] / math.sqrt(squares[b])
    out[:] = v.T


@threaded
def _power_iteration(matrices: Array, starts: Array) -> Array:
    out = np.empty_like(starts)
    for number in prange((len(out) + BLOCK - 1) // BLOCK):
        own = slice(number * BLOCK, (number + 1) * BLOCK)
        _iterate(matrices[own], starts[own], out[own])
    return out


FORMULAS: dict[str, Function] = {
    "haversine": _haversine,
    "divergence": _divergence,
    "short-convolution-vjp": _short_convolution_vjp,
    "gray-scott": _gray_scott,
    "pyramid": lambda x: in_parts(_pyramid)(x, np.empty(programs.halved(x.shape), x.dtype)),
    "perceptron": _perceptron,
    "kalman": _kalman,
    "seams": _seams,
    "depth-map": in_parts(_depth_map),
    "power-iteration": _power_iteration,
}
