"""The programs in vecdsl and in NumPy. A function `*_in` serves several libraries."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

import vecdsl as vd
from benchmarks.workload import Array, Work, Workload, uniform
from vecdsl import Tensor


@vd.kernel
def fir(signals: Tensor, taps: Tensor) -> Tensor:
    """One filter along each row, wherever it fits."""

    @vd.func((signals.shape[0], signals.shape[1] - taps.size + 1))
    def y(c: Tensor, t: Tensor) -> Tensor:
        return vd.sum(taps.size, lambda k: signals[c, t + k] * taps[k])

    return y


def fir_by_slices(signals: Any, taps: Any) -> Any:
    length = signals.shape[1] - taps.shape[0] + 1
    return sum(signals[:, k : k + length] * taps[k] for k in range(taps.shape[0]))


@vd.kernel
def returns(rewards: Tensor, discounts: Tensor) -> Tensor:
    """Discounted returns, backwards along each row."""
    last = rewards.shape[1] - 1

    @vd.recurrence(rewards.shape, rewards.dtype, over="t", reverse=True)
    def g(g: Tensor, b: Tensor, t: Tensor) -> Tensor:
        return rewards[b, t] + vd.where(t == last, 0, discounts[b, t] * g[b, t + 1])

    return g


def _returns(rewards: Array, discounts: Array) -> Array:
    g = rewards.copy()
    for t in reversed(range(g.shape[1] - 1)):
        g[:, t] += discounts[:, t] * g[:, t + 1]
    return g


@vd.kernel
def viterbi(emitted: Tensor, moves: Tensor) -> Tensor:
    """The score of each sequence's best path to each last state. Time is the first axis."""

    @vd.recurrence(emitted.shape, emitted.dtype, over="t")
    def best(best: Tensor, t: Tensor, b: Tensor, j: Tensor) -> Tensor:
        reached = vd.max(moves.shape[0], lambda i: best[t - 1, b, i] + moves[i, j])
        return emitted[t, b, j] + vd.where(t == 0, 0, reached)

    return best[-1]


def advanced(most: Callable[..., Any], best: Any, emitted: Any, moves: Any) -> Any:
    return emitted + most(best[:, :, None] + moves, 1)


def viterbi_in(step: Callable[..., Any], emitted: Any, moves: Any) -> Any:
    best = emitted[0]
    for each in emitted[1:]:
        best = step(best, each, moves)
    return best


def _viterbi(emitted: Array, moves: Array) -> Array:
    """With the sequences last, NumPy's inner loops are long."""
    step = lambda best, each, moves: each + (best[:, None] + moves[:, :, None]).max(0)
    return viterbi_in(step, np.ascontiguousarray(emitted.transpose(0, 2, 1)), moves).T


WORKLOADS = {
    "fir": Workload(
        fir,
        lambda signals, taps: np.stack([np.correlate(each, taps) for each in signals]),
        shapes={"small": [(3, 331), (13,)], "cpu": [(6, 441_001), (45,)]},
        cost=lambda x, taps: Work(4 * 2 * prod(x), 2 * prod(x) * taps[0]),
    ),
    "returns": Workload(
        returns,
        _returns,
        shapes={"small": [(37, 19)] * 2, "cpu": [(10_007, 301)] * 2},
        cost=lambda x, _: Work(4 * 3 * prod(x), 2 * prod(x)),
        draw=uniform,
        batch={0: 0, 1: 0},
    ),
    "viterbi": Workload(
        viterbi,
        _viterbi,
        shapes={"small": [(7, 37, 11), (11, 11)], "cpu": [(151, 509, 27), (27, 27)]},
        cost=lambda x, _: Work(4 * prod(x), 2 * prod(x) * x[2]),
        batch={0: 1},
    ),
}
