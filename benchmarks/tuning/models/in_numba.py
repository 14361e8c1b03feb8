"""The programs as loops in numba."""

import math

import numpy as np
from numba import prange

from benchmarks.peers.in_numba import HALF, ONE, TWO, ZERO, in_parts, serial, span, threaded
from benchmarks.tuning.models import programs
from benchmarks.tuning.models.programs import INFLUENCES, REACH
from benchmarks.workload import Array, Function

CENTRE, NEAR, FAR, QUARTER = np.float32([programs.CENTRE, programs.NEAR, programs.FAR, 0.25])


@threaded
def _box_overlaps(a: Array, b: Array) -> Array:
    out, sides = np.empty((len(a), len(b)), np.float32), b.T.copy()
    areas = np.empty(len(b), np.float32)
    for j in range(len(b)):
        areas[j] = (b[j, 2] - b[j, 0]) * (b[j, 3] - b[j, 1])
    for i in prange(len(a)):
        top, left, bottom, right = a[i, 0], a[i, 1], a[i, 2], a[i, 3]
        area = (bottom - top) * (right - left)
        for j in range(len(b)):
            height = min(bottom, sides[2, j]) - max(top, sides[0, j])
            width = min(right, sides[3, j]) - max(left, sides[1, j])
            shared = max(height, ZERO) * max(width, ZERO)
            out[i, j] = shared / (area + areas[j] - shared)
    return out


@serial
def _detrend_rows(x: Array, out: Array) -> None:
    n = np.float32(x.shape[1])
    t = np.arange(x.shape[1]).astype(np.float32) - HALF * (n - ONE)
    squares = (t * t).sum()
    for i in range(len(x)):
        total, moment = ZERO, ZERO
        for j in range(len(t)):
            total += x[i, j]
            moment += x[i, j] * t[j]
        mean, slope = total / n, moment / squares
        for j in range(len(t)):
            out[i, j] = x[i, j] - mean - slope * t[j]


@threaded
def _detrend(x: Array, parts: int) -> Array:
    out = np.empty_like(x)
    for part in prange(parts):
        own = span(len(x), part, parts)
        _detrend_rows(x[own], out[own])
    return out


@serial
def _snake_rows(x: Array, alpha: Array, dy: Array, dx: Array) -> Array:
    """These rows' share of the gradient of `alpha`."""
    total = np.zeros_like(alpha)
    for i in range(len(x)):
        for c in range(len(alpha)):
            angle = TWO * alpha[c] * x[i, c]
            sin, cos = math.sin(angle), math.cos(angle)
            dx[i, c] = dy[i, c] * (ONE + sin)
            total[c] += dy[i, c] * (angle * sin + cos - ONE)
    return total / (TWO * alpha * alpha)


@threaded
def _snake_vjp(x: Array, alpha: Array, dy: Array, parts: int) -> tuple[Array, Array]:
    dx, shares, n = np.empty_like(x), np.empty((parts, len(alpha)), np.float32), len(alpha)
    rows, d_out, d_in = x.reshape(-1, n), dy.reshape(-1, n), dx.reshape(-1, n)
    for part in prange(parts):
        own = span(len(rows), part, parts)
        shares[part] = _snake_rows(rows[own], alpha, d_out[own], d_in[own])
    return dx, shares.sum(0)


@serial
def _one_image(maps: Array, d_row: Array, d_column: Array, out: Array) -> None:
    height, width, channels = maps.shape
    most, total, mean = maps[0, 0].copy(), np.zeros_like(d_row), np.zeros_like(d_row)
    for i in range(height):
        for j in range(width):
            for c in range(channels):
                most[c] = max(most[c], maps[i, j, c])
    for i in range(height):
        for j in range(width):
            for c in range(channels):
                out[i, j, c] = e = math.exp(maps[i, j, c] - most[c])
                total[c] += e
                mean[c] += e * (np.float32(i) * d_row[c] + np.float32(j) * d_column[c])
    down, across, level = d_row / total, d_column / total, mean / (total * total)
    for i in range(height):
        for j in range(width):
            for c in range(channels):
                out[i, j, c] *= np.float32(i) * down[c] + np.float32(j) * across[c] - level[c]


@threaded
def _keypoints_vjp(maps: Array, d_row: Array, d_column: Array) -> Array:
    out = np.empty_like(maps)
    for n in prange(len(maps)):
        _one_image(maps[n], d_row[n], d_column[n], out[n])
    return out


@serial
def _row_or(zeros: Array, now: Array, i: int, j: int) -> Array:
    return now[i, j] if 0 <= i < now.shape[0] and 0 <= j < now.shape[1] else zeros


@serial
def _wave_plane(now: Array, i: int, before: Array, courant: Array, after: Array) -> None:
    _, height, width = now.shape
    zeros, row = np.zeros(width, np.float32), np.zeros(width + 2 * REACH, np.float32)
    for j in range(height):
        a, b = _row_or(zeros, now, i - 1, j), _row_or(zeros, now, i + 1, j)
        c, d = _row_or(zeros, now, i, j - 1), _row_or(zeros, now, i, j + 1)
        e, f = _row_or(zeros, now, i - 2, j), _row_or(zeros, now, i + 2, j)
        g, h = _row_or(zeros, now, i, j - 2), _row_or(zeros, now, i, j + 2)
        for k in range(width):
            row[k + REACH] = now[i, j, k]
        for k in range(width):
            near = a[k] + b[k] + c[k] + d[k] + row[k + 1] + row[k + 3]
            far = e[k] + f[k] + g[k] + h[k] + row[k] + row[k + 4]
            curvature = CENTRE * row[k + 2] + NEAR * near + FAR * far
            speed = courant[j, k]
            after[j, k] = TWO * row[k + 2] - before[j, k] + speed * speed * curvature


@threaded
def _acoustic_wave(now: Array, before: Array, courant: Array) -> Array:
    after = np.empty_like(now)
    for i in prange(len(now)):
        _wave_plane(now, np.int64(i), before[i], courant[i], after[i])
    return after


@serial
def _mosaic_rows(raw: Array, first: int, rgb: Array) -> None:
    """`rgb` is the rows from `first` on, each flat. A step of the inner loop takes two pixels."""
    height, width = raw.shape
    own, down = np.empty(width + 2, np.float32), np.empty(width + 2, np.float32)
    for i in range(first, first + len(rgb)):
        above, below = raw[abs(i - 1)], raw[i + 1 if i + 1 < height else i - 1]
        out = rgb[i - first]
        for j in range(width):
            own[j + 1], down[j + 1] = raw[i, j], HALF * (above[j] + below[j])
        own[0], own[-1], down[0], down[-1] = own[2], own[-3], down[2], down[-3]
        if i % 2 == 0:
            for p in range(width // 2):
                j, o = 2 * p, 6 * p
                out[o], out[o + 1] = own[j + 1], _sides(own, down, j)
                out[o + 2], out[o + 3] = _across(down, j), _across(own, j + 1)
                out[o + 4], out[o + 5] = own[j + 2], down[j + 2]
        else:
            for p in range(width // 2):
                j, o = 2 * p, 6 * p
                out[o], out[o + 1] = down[j + 1], own[j + 1]
                out[o + 2], out[o + 3] = _across(own, j), _across(down, j + 1)
                out[o + 4], out[o + 5] = _sides(own, down, j + 1), own[j + 2]


@serial
def _across(row: Array, j: int) -> float:
    return HALF * (row[j] + row[j + 2])


@serial
def _sides(own: Array, down: Array, j: int) -> float:
    return QUARTER * (own[j] + own[j + 2]) + HALF * down[j + 1]


@threaded
def _demosaic(raw: Array, parts: int) -> Array:
    rgb = np.empty((len(raw), 3 * raw.shape[1]), np.float32)
    for part in prange(parts):
        own = span(len(raw), part, parts)
        _mosaic_rows(raw, own.start, rgb[own])
    return rgb.reshape(len(raw), -1, 3)


@threaded
def _skinning(points: Array, joints: Array, weights: Array, bones: Array) -> Array:
    out, flat = np.empty_like(points), bones.reshape(-1)
    for n in prange(len(points)):
        x, y, z = points[n, 0], points[n, 1], points[n, 2]
        u, v, w = ZERO, ZERO, ZERO
        for k in range(INFLUENCES):
            m, share = 12 * np.int64(np.uint32(joints[n, k])), weights[n, k]
            u += share * (flat[m] * x + flat[m + 1] * y + flat[m + 2] * z + flat[m + 3])
            v += share * (flat[m + 4] * x + flat[m + 5] * y + flat[m + 6] * z + flat[m + 7])
            w += share * (flat[m + 8] * x + flat[m + 9] * y + flat[m + 10] * z + flat[m + 11])
        out[n, 0], out[n, 1], out[n, 2] = u, v, w
    return out


@threaded
def _selective_scan(x: Array, dt: Array, a: Array, b: Array, c: Array) -> Array:
    y = np.empty_like(x)
    for n in prange(len(x)):
        h = np.zeros_like(a)
        for t in range(x.shape[1]):
            for d in range(len(a)):
                step, push, total = dt[n, t, d], dt[n, t, d] * x[n, t, d], ZERO
                for s in range(a.shape[1]):
                    h[d, s] = math.exp(step * a[d, s]) * h[d, s] + push * b[n, t, s]
                    total += h[d, s] * c[n, t, s]
                y[n, t, d] = total
    return y


@serial
def _features(x: Array) -> Array:
    """With no branch to mispredict."""
    out = np.empty_like(x)
    for i in range(len(x)):
        for d in range(x.shape[1]):
            out[i, d] = math.exp(min(x[i, d], ZERO)) + max(x[i, d], ZERO)
    return out


@serial
def _one_head(q: Array, k: Array, v: Array, out: Array) -> None:
    q, k = _features(q), _features(k)
    memory, keys = np.zeros((k.shape[1], v.shape[1]), np.float32), np.zeros_like(k[0])
    for i in range(len(k)):
        for d in range(len(keys)):
            key = k[i, d]
            keys[d] += key
            for e in range(v.shape[1]):
                memory[d, e] += key * v[i, e]
    turned = memory.T.copy()
    for i in range(len(q)):
        total = ZERO
        for d in range(len(keys)):
            total += q[i, d] * keys[d]
        for e in range(len(turned)):
            mixed = ZERO
            for d in range(len(keys)):
                mixed += q[i, d] * turned[e, d]
            out[i, e] = mixed / total


@threaded
def _linear_attention(q: Array, k: Array, v: Array) -> Array:
    out = np.empty_like(v)
    for head in prange(len(q)):
        _one_head(q[head], k[head], v[head], out[head])
    return out


FORMULAS: dict[str, Function] = {
    "box-overlaps": _box_overlaps,
    "detrend": in_parts(_detrend),
    "snake-vjp": in_parts(_snake_vjp),
    "keypoints-vjp": _keypoints_vjp,
    "acoustic-wave": _acoustic_wave,
    "demosaic": in_parts(_demosaic),
    "skinning": _skinning,
    "selective-scan": _selective_scan,
    "linear-attention": _linear_attention,
}
