"""Derived gradients, which bring their own scatters, reversed recurrences and measured lengths."""

import numpy as np

import vecdsl as vd
from gpu.running import check, integers, noise


def doubles(*shape):
    return noise(*shape, dtype=np.float64)


def test_padded_strided_windows_lookups_and_tied_maxima():
    @vd.kernel
    def loss(table, w, ids):
        x = vd.extend(table[ids], "edge")
        window = lambda i, f: vd.sum(w.shape[:2], lambda u, c: x[2 * i + u - 1, c] * w[u, c, f])
        y = vd.func((ids.size // 2, w.shape[2]), window)
        return (y.max(axis=0) ** 2).sum()

    ids = integers(38, low=0, high=3, dtype=np.int32)
    check(vd.grad(loss, wrt=(0, 1)), integers(4, 5), integers(3, 5, 33), ids)


def test_a_recurrence():
    @vd.kernel
    def states(x, w):
        @vd.recurrence(x.shape, x.dtype, over="t")
        def h(h, t, j):
            mixed = vd.sum(x.shape[1], lambda k: h[t - 1, k] * w[k, j])
            return vd.tanh(vd.where(t > 0, mixed, 0) + x[t, j])

        return h

    check(vd.vjp(states), doubles(4, 35), doubles(35, 35) / 6, doubles(5, 35)[1:])


def test_ragged_sums_and_folds_that_leave_early():
    @vd.kernel
    def loss(x, starts):
        def segment(i):
            energy = vd.sum(vd.range(starts[i], starts[i + 1]), lambda k: x[k] * x[k]) + 1
            step = lambda s, k: (s + energy / s) / 2
            return vd.fold(50, energy, step, until=lambda s: abs(s * s - energy) < 1e-3)

        return vd.func(starts.size - 1, segment).sum()

    check(vd.grad(loss), doubles(90), np.int64([0, 0, 1, 40, 43, 88]))


def test_second_order():
    @vd.kernel
    def energy(x, w):
        return vd.log(vd.exp(x @ w).sum(1)).sum()

    slope = vd.grad(energy, wrt=1)
    check(vd.vjp(slope, wrt=1), doubles(37, 5), doubles(5, 9), doubles(6, 9)[1:])


def test_the_branch_not_taken_adds_no_nan():
    root = vd.kernel(lambda x: vd.where(x > 0, vd.sqrt(x), 0).sum())
    check(
        vd.grad(root),
        np.float32([4, 0, -1, np.nan]),
        against=lambda _: np.float32([1, 0, 0, 0]) / 4,
    )
