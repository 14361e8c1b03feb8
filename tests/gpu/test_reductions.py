"""Reductions and folds, at shapes that give a result to a thread, a warp, a block or the grid."""

import numpy as np
import pytest

import vecdsl as vd
from gpu.edges import DTYPES, HALVES
from gpu.running import ON_CARD, check, integers, noise, run

LAYOUTS = {
    "short rows": ((67, 3), 1),
    "rows": ((7, 100), 1),
    "long rows": ((5, 4099), 1),
    "columns": ((1031, 37), 0),
    "one": ((70_001,), 0),
}


@vd.kernel
def every_kind(x, *, axis):
    signs = vd.where(x < 0, -1, 1).astype(np.int32)
    arithmetic = x.sum(axis), x.mean(axis), signs.prod(axis)
    extremes = x.max(axis), x.min(axis), x.argmax(axis), x.argmin(axis)
    return *arithmetic, *extremes, (x > 3).any(axis), (x > -4).all(axis)


@pytest.mark.parametrize("shape, axis", LAYOUTS.values(), ids=LAYOUTS)
def test_every_kind_with_ties_and_nan(shape, axis):
    x = integers(*shape)
    check(every_kind, x, axis=axis)
    x.flat[[x.size // 3, x.size // 3 + 2, x.size - 1]] = np.nan
    check(every_kind, x, axis=axis)
    check(every_kind, np.full_like(x, -np.inf), axis=axis)


def test_an_empty_reduction_gives_its_identity():
    check(every_kind, np.zeros((3, 0), np.float32), axis=1)


def test_every_dtype_is_combined_across_threads():
    @vd.kernel
    def narrow(*arrays):
        def row(x, i):
            total = vd.sum(x.shape[1], lambda k: x[i, k], dtype=x.dtype)
            return total, vd.argmin(x.shape[1], lambda k: x[i, k])

        return tuple(y for x in arrays for y in vd.func(x.shape[0], lambda i, x=x: row(x, i)))

    check(narrow, *[integers(3, 257, low=-99, high=99, dtype=int).astype(t) for t in DTYPES])


def test_long_sums_stay_accurate():
    """Added one by one in their own types, the first is 1% out, and the halves stop growing."""
    x = np.full(2**26 if ON_CARD else 2**20, 0.1, np.float32)
    halves = [np.ones(4096, half) for half in HALVES]
    sums = vd.kernel(lambda x, a, b: (x.sum(), x.reshape(-1, 4).sum(0), a.sum(), b.sum()))
    whole, columns, *counts = run(sums, x, *halves)
    exact = x.size * float(x[0])
    np.testing.assert_allclose([whole, *(4 * columns)], exact, rtol=1e-5)
    assert list(map(float, counts)) == [4096, 4096]


def test_ranges_from_data_and_from_outer_indices():
    @vd.kernel
    def segments(values, starts):
        def segment(i):
            span, value = vd.range(starts[i], starts[i + 1]), lambda k: values[k]
            return vd.sum(span, value), vd.argmax(span, value)

        before = vd.func(70, lambda i: vd.sum((i, vd.range(i, 2 * i)), lambda a, b: values[a + b]))
        return *vd.func(starts.size - 1, segment), before

    check(segments, integers(700), np.int32([0, 0, 1, 34, 34, 20, 600, 700]))


def test_contractions_with_partial_tiles():
    @vd.kernel
    def products(a, b, c, v):
        shortest = vd.func((67, 70), lambda i, j: vd.min(45, lambda k: a[i, k] + b[k, j]))
        return b.T @ a.T, a @ v, c @ c.transpose(0, 2, 1), shortest

    check(
        products, integers(67, 45), integers(45, 70), integers(3, 33, 17, dtype=int), integers(45)
    )


def test_folds_run_in_order_and_leave_early():
    @vd.kernel
    def folds(a, b, x):
        def euclid(i):
            step = lambda s, k: (s[1], s[0] % s[1])
            return vd.fold(1 << 40, (a[i], b[i]), step, until=lambda s: s[1] == 0)[0]

        def digest(i):
            return vd.fold((3, vd.range(1, i)), a[i], lambda s, u, v: s * 31 + b[v] + u)

        def nested(i):
            step = lambda s, k: vd.sum(x.shape[1], lambda l: vd.tanh(s + x[i, l])) / 64
            return vd.fold(4, x[i, 0], step)

        return vd.func(a.shape, euclid), vd.func(a.shape, digest), vd.func(x.shape[0], nested)

    a, b = integers(2, 77, low=0, high=10_000, dtype=np.int32)
    check(folds, a, b, noise(5, 70))


def test_threads_that_gather_states_in_another_order_work_out_their_places_afresh():
    least = lambda a: vd.func(8, lambda j: vd.argmin(512, lambda k: a[j, k]), name="g")
    s = vd.Schedule("cuda")
    s["g"].tile(j=4, k=64).gpu_threads("ki").gpu_threads("ji").split("ko", 4).gpu_threads("koi")
    check(vd.kernel(least).with_schedule(s), noise(8, 512))
