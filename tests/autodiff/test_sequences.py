"""Gradients of folds and recurrences."""

import numpy as np
import pytest

import vecdsl as vd
from autodiff.oracles import cases, close, gives, grad, matches_slopes, noise, vjp


def _each_row(fold):
    return lambda x: vd.func(x.shape[0], lambda i: fold(x[i], i))


@pytest.mark.parametrize(
    "fold",
    **cases(
        horner=lambda x, i: vd.fold(x.size, 0.0, lambda s, k: s * x[0] + x[k]),
        pair=lambda x, i: vd.fold(4, (x[0], x[1]), lambda s, k: (s[1], vd.sin(s[0] * x[k]))),
        counter=lambda x, i: vd.fold(4, (x[0], 0), lambda s, k: (s[0] * x[s[1]], s[1] + k % 2))[0],
        ragged=lambda x, i: vd.fold(vd.range(1, 2 * i), x[0], lambda s, k: vd.sin(s) * x[k]),
        two_axes=lambda x, i: vd.fold((2, 3), x[3], lambda s, a, b: vd.sin(s + x[a]) * x[b]),
        until=lambda x, i: vd.fold(4, x[0], lambda s, k: s + x[k] ** 2, until=lambda s: s > 0.9),
        nested=lambda x, i: vd.fold(
            3, x[3], lambda s, k: vd.fold(k, s, lambda t, l: vd.sin(t * x[l] + s))
        ),
        sum_inside=lambda x, i: vd.fold(
            3, x[0], lambda s, k: vd.sum(4, lambda l: vd.sin(s * x[l]))
        ),
        max_inside=lambda x, i: vd.fold(
            3, x[0], lambda s, k: vd.max(4, lambda l: vd.sin(s + x[l]))
        ),
        inside_a_sum=lambda x, i: vd.sum(3, lambda l: vd.fold(2, x[l], lambda s, k: s * x[k + l])),
    ),
)
def test_folds(fold):
    matches_slopes(_each_row(fold), noise(3, 4))


def test_a_fold_that_ends_early_costs_only_the_steps_that_it_takes():
    def root(x):
        step = lambda s, k: (s + x / s) / 2
        return vd.fold(1 << 40, x, step, until=lambda s: abs(s * s - x) < 1e-14 * x)

    x = np.float64([0.3, 2, 1e6])
    gives(grad(lambda x: vd.sum(x.size, lambda i: root(x[i]))), x, want=0.5 / np.sqrt(x))


def test_steps_after_the_end_of_a_fold_do_not_count():
    def function(x):
        return vd.fold(99, 0.0, lambda s, k: s + vd.sqrt(x[k]), until=lambda s: s > 2.5)

    gives(grad(function), np.float64([4, 1, -1, np.nan]), want=[0.25, 0.5, 0, 0])


def _running(x):
    @vd.recurrence(x.shape, x.dtype, over="i")
    def h(h, i, j):
        return vd.tanh(vd.where(i > 0, h[i - 1, j], 0.3) * x[i, j] + x[i, j])

    return h


def _backwards_along_rows(x):
    @vd.recurrence(x.shape, x.dtype, over="j", reverse=True)
    def h(h, i, j):
        return vd.where(j + 2 < x.shape[1], h[i, j + 1] * h[i, j + 2], 1) + x[i, j]

    return h


def _wavefront(x):
    @vd.recurrence(x.shape, x.dtype, over=("i", "j"))
    def cost(cost, i, j):
        above, left = vd.where(i > 0, cost[i - 1, j], 0.1), vd.where(j > 0, cost[i, j - 1], 0.2)
        return vd.minimum(above, left) + x[i, j] ** 2

    return cost[-1, -1]


def _diffusion(x):
    n = x.shape[1]

    @vd.recurrence(x.shape, x.dtype, over="t")
    def u(u, t, j):
        around = u[t - 1, (j + 1) % n] * u[t - 1, vd.maximum(j - 1, 0)]
        return vd.where(t > 0, vd.sin(around), 0) + x[t, j]

    return u


def _two_states(x):
    @vd.recurrence(x.shape, (x.dtype, x.dtype, np.int64), over="t")
    def s(s, t, j):
        c, h, n = (vd.where(t > 0, each[t - 1, j], 0) for each in s)
        cell = vd.sigmoid(h) * c + x[t, j]
        return cell, vd.tanh(cell) * n, n + (cell > 0)

    return s[1]


def _normalised(x):
    n = x.shape[1]

    @vd.recurrence(x.shape, x.dtype, over="t")
    def p(p, t, j):
        raw = vd.func(n, lambda k: vd.exp(vd.where(t > 0, p[t - 1, k], 0) * x[t, k]))
        return raw[j] / raw.sum()

    return p


def _viterbi(x):
    @vd.recurrence(x.shape, x.dtype, over="t")
    def best(best, t, j):
        paths = lambda k: best[t - 1, k] + vd.sin(x[0, k] * (j + 1))
        return vd.where(t > 0, vd.max(x.shape[1], paths), 0) + x[t, j]

    return best


def _halving(x):
    @vd.recurrence(x.shape, x.dtype, over="i")
    def tree(tree, i, j):
        return vd.where(i > 0, tree[(i - 1) // 2, j], 1) * x[i, j]

    return tree


def _fold_in_a_step(x):
    @vd.recurrence(x.shape, x.dtype, over="t")
    def h(h, t, j):
        return vd.fold(t, x[t, j], lambda s, k: vd.sin(s + h[k, j]), until=lambda s: s > 0.9)

    return h


def _recurrence_in_a_step(x):
    @vd.recurrence(x.shape, x.dtype, over="t")
    def h(h, t, j):
        @vd.recurrence(x.shape[1], x.dtype, over="k")
        def prefix(prefix, k):
            return vd.where(k > 0, prefix[k - 1], 0) + vd.where(t > 0, h[t - 1, k], 1) * x[t, k]

        return vd.sin(prefix[j])

    return h


def _scatter_in_a_step(x):
    n = x.shape[1]

    @vd.recurrence(x.shape, x.dtype, over="t")
    def h(h, t, j):
        write = lambda k: (k * k % n, vd.where(t > 0, h[t - 1, k], 1) * x[t, k])
        return vd.sin(vd.scatter(n, n, write)[j])

    return h


@pytest.mark.parametrize(
    "function",
    [
        *(_running, _backwards_along_rows, _wavefront, _diffusion, _two_states, _normalised),
        *(_viterbi, _halving, _fold_in_a_step, _recurrence_in_a_step, _scatter_in_a_step),
    ],
)
def test_recurrences(function):
    matches_slopes(function, noise(4, 3))


def test_a_recurrent_layer():
    def layer(x, w, start):
        @vd.recurrence(x.shape, x.dtype, over="t")
        def h(h, t, j):
            before = lambda k: vd.where(t > 0, h[t - 1, k], start[k]) * w[k, j]
            return vd.tanh(vd.sum(x.shape[1], before) + x[t, j])

        return h

    matches_slopes(layer, noise(5, 3), noise(3, 3), noise(3))


def test_parents_from_data():
    def down(x, parent):
        @vd.recurrence(x.shape, x.dtype, over="i")
        def path(path, i):
            return vd.where(parent[i] >= 0, path[parent[i]], 1) * x[i]

        return path

    matches_slopes(down, noise(6), np.int32([-1, 0, 0, -1, 2, 2]))


def test_a_triangular_solve():
    def solve(a, b):
        @vd.recurrence(b.shape, b.dtype, over="i")
        def x(x, i, j):
            return (b[i, j] - vd.sum(i, lambda k: a[i, k] * x[k, j])) / a[i, i]

        return x

    a, b, dx = np.tril(noise(5, 5)) + 3 * np.eye(5), noise(5, 2), noise(5, 2, seed=1)
    db = np.linalg.solve(a.T, dx)
    want = -np.tril(db @ np.linalg.solve(a, b).T), db
    gives(vjp(solve, None), a + np.triu(np.full((5, 5), np.nan), 1), b, dx, want=want)


def test_a_cholesky_factor():
    def cholesky(a):
        @vd.recurrence(a.shape, a.dtype, over=("i", "j"))
        def factor(l, i, j):
            rest = a[i, j] - vd.sum(j, lambda k: l[i, k] * l[j, k])
            return vd.where(j > i, 0, vd.where(i == j, vd.sqrt(rest), rest / l[j, j]))

        return factor

    matches_slopes(cholesky, noise(4, 4) @ noise(4, 4).T + np.eye(4))


def test_no_steps_and_one():
    gradient = vjp(_running)
    gives(gradient, np.zeros((0, 2)), np.zeros((0, 2)), want=np.zeros((0, 2)))
    close(gradient(np.zeros((1, 2)), np.ones((1, 2))), [[1.3, 1.3]])


def test_nested_folds_over_nothing():
    def function(a, scale):
        wide, m = vd.extend(a), a.shape[1]

        def element(i, j):
            inner = lambda s, k: 0.7 * s + vd.sin(wide[k % 4, j])
            outer = lambda s, k: 0.7 * s + vd.sin(vd.fold(j, s, inner))
            return vd.fold(m, wide[i + 1, j - 1] * scale, outer, until=lambda s: s > 0.7)

        return vd.func((a.shape[0] + 1, m), element)

    a, second = np.zeros((3, 0)), vd.vjp(vjp(function, (0, 1)), (0, 1))
    gives(second, a, 0.5, np.zeros((4, 0)), a, 1.0, want=(a, 0))


def test_a_scalar_fold_that_nothing_reads_raises_nothing_in_the_gradient():
    @vd.kernel
    def program(a):
        (n,) = a.shape
        folded = vd.fold(n, a[n // 2 - 1], lambda s, k: 0.7 * s + vd.sin(a[k]))
        return vd.func(n // 2, lambda i: vd.sin(folded * a[i]))

    for n in (0, 1):
        gradient = vd.vjp(program)(np.ones(n), np.ones(0))
        np.testing.assert_array_equal(np.ravel(gradient), np.zeros(n))
