"""The programs as loops in numba."""

import math

import numpy as np
from numba import prange

from benchmarks.peers.in_numba import ZERO, in_parts, serial, span, threaded
from benchmarks.tuning.statistics import programs
from benchmarks.tuning.statistics.programs import BINS, SEGMENTS
from benchmarks.workload import Array, Function

# Fast-math assumes that there are no infinities.
HUGE = np.finfo(np.float32).max
ROWS, COLUMNS = np.float32(programs.BINS)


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


FORMULAS: dict[str, Function] = {
    "correlation": _correlation,
    "summary": in_parts(_summary),
    "log-sum-exp": _log_sum_exp,
    "segment-sum": lambda rows, ids: in_parts(_segment_sums)(rows, ids).sum(0),
    "deposit": in_parts(_deposit),
}
