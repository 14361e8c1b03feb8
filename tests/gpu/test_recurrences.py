"""Recurrences, whether or not a step reads what other threads wrote in the one before."""

import numpy as np

import vecdsl as vd
from gpu.running import check, integers, noise


def test_independent_lanes_forwards_backwards_and_in_tuples():
    @vd.kernel
    def scans(x):
        @vd.recurrence(x.shape, x.dtype, over="j", reverse=True)
        def suffix(suffix, i, j):
            return vd.where(j + 2 < x.shape[1], suffix[i, j + 1] - suffix[i, j + 2], 0) + x[i, j]

        @vd.recurrence(x.shape, (x.dtype, np.int16), over="t")
        def record(record, t, j):
            best, when = record
            stands = vd.where(t > 0, best[t - 1, j] >= x[t, j], False)
            return vd.where(stands, (best[t - 1, j], when[t - 1, j]), (x[t, j], t))

        @vd.recurrence(x.shape[1], x.dtype, over="i")
        def total(total, i):
            return vd.where(i > 0, total[i - 1], 0) + x[0, i]

        return suffix, *record, total

    check(scans, integers(37, 301))


def test_steps_that_read_other_lanes():
    @vd.kernel
    def mixing(x):
        n = x.shape[1]

        @vd.recurrence(x.shape, x.dtype, over="t")
        def ring(ring, t, j):
            return vd.where(t > 0, ring[t - 1, (j + 1) % n] + ring[t - 1, n - 1 - j], 0) + x[t, j]

        return ring

    check(mixing, integers(6, 1300))


def test_lexicographic_order():
    @vd.kernel
    def edit_distances(a, b):
        @vd.recurrence((a.shape[0], a.shape[1] + 1, b.size + 1), np.int32, over=("i", "j"))
        def cost(cost, n, i, j):
            replaced = cost[n, i - 1, j - 1] + (a[n, i - 1] != b[j - 1])
            skipped = vd.minimum(cost[n, i - 1, j], cost[n, i, j - 1]) + 1
            return vd.where((i > 0) & (j > 0), vd.minimum(replaced, skipped), i + j)

        return cost[:, -1, -1]

    check(edit_distances, integers(35, 9, dtype=np.int8), integers(11, dtype=np.int8))


def test_funcs_and_reductions_in_the_body():
    @vd.kernel
    def filtered(x, moves):
        n = x.shape[1]

        @vd.recurrence(x.shape, x.dtype, over="t")
        def belief(belief, t, j):
            prior = lambda s: vd.sum(n, lambda k: belief[t - 1, k] * moves[k, s])
            raw = vd.func(n, lambda s: vd.where(t > 0, prior(s), 1) * vd.exp(x[t, s]))
            return raw[j] / raw.sum()

        return belief

    check(filtered, noise(5, 70), np.abs(noise(70, 70)))


def test_all_shortest_paths():
    @vd.kernel
    def shortest(lengths):
        n = lengths.shape[0]

        @vd.recurrence((n + 1, n, n), lengths.dtype, over="k")
        def d(d, k, i, j):
            through = d[k - 1, i, k - 1] + d[k - 1, k - 1, j]
            return vd.where(k > 0, vd.minimum(d[k - 1, i, j], through), lengths[i, j])

        return d[-1]

    check(shortest, integers(19, 19, low=1, high=99))
