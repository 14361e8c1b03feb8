"""The programs as loops in numba."""

import math

import numpy as np
from numba import prange

from benchmarks.peers.in_numba import ONE, STRIP, ZERO, in_parts, serial, span, threaded
from benchmarks.tuning_more import programs
from benchmarks.tuning_more.programs import BINS, CENTRE, GROUPS, SIDE, SIDES
from benchmarks.workload import Array, Function

EPSILON, ROWS, COLUMNS = np.float32([programs.EPSILON, *BINS])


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


def _square_filter(pick: Function) -> Function:
    @serial
    def apply(image: Array, out: Array) -> None:
        columns = np.empty(image.shape[1], np.uint8)
        for y in range(len(out)):
            near, row = image[y : y + SIDE], out[y]
            for x in range(len(columns)):
                best = near[0, x]
                for k in range(1, SIDE):
                    best = pick(best, near[k, x])
                columns[x] = best
            for x in range(len(row)):
                best = columns[x]
                for k in range(1, SIDE):
                    best = pick(best, columns[x + k])
                row[x] = best

    return apply


_erode, _dilate = _square_filter(min), _square_filter(max)


@threaded
def _opening(image: Array) -> Array:
    lost = SIDE - 1
    out = np.empty((image.shape[0] - 2 * lost, image.shape[1] - 2 * lost), np.uint8)
    for strip in prange((len(out) + STRIP - 1) // STRIP):
        own = out[strip * STRIP : (strip + 1) * STRIP]
        eroded = np.empty((len(own) + lost, own.shape[1] + lost), np.uint8)
        _erode(image[strip * STRIP :], eroded)
        _dilate(eroded, own)
    return out


@serial
def _sweep(a: Array, b: Array, c: Array, out: Array) -> None:
    for y in range(out.shape[0]):
        for x in range(out.shape[1]):
            around = a[y + 1, x + 1] + c[y + 1, x + 1] + b[y, x + 1] + b[y + 2, x + 1]
            out[y, x] = CENTRE * b[y + 1, x + 1] + SIDES * (around + b[y + 1, x] + b[y + 1, x + 2])


@threaded
def _jacobi(u: Array, parts: int) -> Array:
    depth, height, width = u.shape
    out = np.empty((depth - 4, height - 4, width - 4))
    for part in prange(parts):
        own, planes = span(len(out), part, parts), np.empty((3, height - 2, width - 2))
        for z in range(own.start, own.stop + 2):
            _sweep(u[z], u[z + 1], u[z + 2], planes[z % 3])
            if z >= own.start + 2:
                _sweep(planes[(z - 2) % 3], planes[(z - 1) % 3], planes[z % 3], out[z - 2])
    return out


@threaded
def _log_sum_exp(x: Array) -> Array:
    out = np.empty((len(x), x.shape[2]), np.float32)
    for b in prange(len(x)):
        most, total = x[b, 0].copy(), np.zeros(x.shape[2], np.float32)
        for k in range(x.shape[1]):
            for j in range(len(most)):
                most[j] = max(most[j], x[b, k, j])
        for k in range(x.shape[1]):
            for j in range(len(most)):
                total[j] += math.exp(x[b, k, j] - most[j])
        for j in range(len(most)):
            out[b, j] = math.log(total[j]) + most[j]
    return out


@serial
def _deposit_in(grid: Array, points: Array, weights: Array) -> None:
    grid[:] = ZERO
    for k in range(len(weights)):
        grid[np.uint32(points[k, 0] * ROWS), np.uint32(points[k, 1] * COLUMNS)] += weights[k]


@threaded
def _deposit(points: Array, weights: Array, parts: int) -> Array:
    grids = np.empty((parts, BINS[0], BINS[1]), np.float32)
    for part in prange(parts):
        own = span(len(weights), part, parts)
        _deposit_in(grids[part], points[own], weights[own])
    return grids.sum(0)


@threaded
def _tridiagonal(lower: Array, diagonal: Array, upper: Array, right: Array, parts: int) -> Array:
    x = np.empty_like(right)
    for part in prange(parts):
        own = span(x.shape[1], part, parts)
        c, d = np.empty((len(x) + 1, own.stop - own.start)), np.zeros(own.stop - own.start)
        c[0] = 0
        for i in range(len(x)):
            low, middle, up, side = lower[i, own], diagonal[i, own], upper[i, own], right[i, own]
            old, new, row = c[i], c[i + 1], x[i, own]
            for j in range(len(row)):
                inverse = 1 / (middle[j] - low[j] * old[j])
                new[j], row[j] = up[j] * inverse, (side[j] - low[j] * d[j]) * inverse
            d = row
        for i in range(len(x) - 2, -1, -1):
            row, after, factors = x[i, own], x[i + 1, own], c[i + 1]
            for j in range(len(row)):
                row[j] -= factors[j] * after[j]
    return x


FORMULAS: dict[str, Function] = {
    "group-norm": _group_norm,
    "rms-norm-vjp": in_parts(_rms_norm_vjp),
    "opening": _opening,
    "jacobi": in_parts(_jacobi),
    "log-sum-exp": _log_sum_exp,
    "deposit": in_parts(_deposit),
    "tridiagonal": in_parts(_tridiagonal),
}
