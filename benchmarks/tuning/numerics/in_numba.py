"""The programs as loops in numba."""

import math

import numpy as np
from numba import prange

from benchmarks.peers.in_numba import ONE, ZERO, in_parts, serial, span, threaded
from benchmarks.tuning.numerics import programs
from benchmarks.tuning.numerics.programs import CENTRE, SIDES, STEPS
from benchmarks.workload import Array, Function

RATE, KEPT, SOFTENING = np.float32([programs.RATE, 1 - 4 * programs.RATE, programs.SOFTENING])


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
    "heat": _heat,
    "jacobi": in_parts(_jacobi),
    "n-body": _n_body,
    "tridiagonal": in_parts(_tridiagonal),
}
