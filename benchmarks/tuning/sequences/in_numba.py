"""The programs as loops in numba."""

import numpy as np
from numba import prange

from benchmarks.peers.in_numba import ZERO, in_parts, serial, span, threaded
from benchmarks.workload import Array, Function

# Fast-math assumes that there are no infinities.
HUGE = np.finfo(np.float32).max
BLOCK = 2048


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


@threaded
def _returns(rewards: Array, discounts: Array) -> Array:
    g = np.empty_like(rewards)
    for b in prange(len(g)):
        after = ZERO
        for t in range(g.shape[1] - 1, -1, -1):
            g[b, t] = after = rewards[b, t] + discounts[b, t] * after
    return g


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


FORMULAS: dict[str, Function] = {"fir": _fir, "returns": _returns, "viterbi": in_parts(_viterbi)}
