"""Scatters that `join`, updates of adjacent elements, and lanes that come in runs."""

import re

import numpy as np
import pytest

import vecdsl as vd
from example_kernels import data, same
from law.arrays import guarded
from lower.scheduled import agrees, buffers, each_machine, open_sizes, scheduled, use_machine

BINS = 11
LOOPS = [
    "compute_root()",
    "vectorize('k', 16)",
    "split('k', 100).parallel('ko').unroll('ki', 4)",
    "split('k', 256).parallel('ko').vectorize('ki', 32)",
]


def keys(count, run=1):
    """The last bin stays empty."""
    return np.random.default_rng(count).integers(0, BINS - 1, count, np.int32).repeat(run)[:count]


def cases(run=1):
    return [(keys(n, run), data(n)) for n in (701, 1, 0, 64)]


def at_keys(ufunc, ids, terms, fill):
    found = np.full((BINS, *terms.shape[1:]), fill, terms.dtype)
    ufunc.at(found, ids, terms)
    return found


@vd.kernel
def groups(ids, x):
    def of(name, term, *rest):
        return vd.scatter(BINS, ids.size, lambda k: (ids[k], term(k)), *rest, name=name)

    sums = of("total", lambda k: x[k]), of("squares", lambda k: x[k] * x[k], "add", 3)
    return *sums, of("count", lambda _: 1), of("most", lambda k: x[k], "max", -99)


def numpy_groups(ids, x):
    sums = at_keys(np.add, ids, x, 0), at_keys(np.add, ids, x * x, 3)
    return *sums, np.bincount(ids, minlength=BINS), at_keys(np.maximum, ids, x, -99)


JOINED = "squares.join('total'); count.join('total'); most.join('total'); total."


@each_machine
@pytest.mark.parametrize("loops", LOOPS)
def test_scatters_of_any_kind_share_their_loops_and_their_check(monkeypatch, machine, loops):
    use_machine(monkeypatch, machine)
    exact = agrees(scheduled(groups, JOINED + loops), numpy_groups, *cases(), *cases(run=40))
    assert exact.loops.count("raise") == 1


def test_sums_and_counts_at_the_same_places_take_one_vector():
    lowered = scheduled(groups, JOINED + LOOPS[-1]).lower(*cases()[0])
    assert buffers(lowered)["total.copy"][1:] == (BINS, 4)
    assert "fadd <4 x double>" in re.sub(r" +", " ", lowered.source)


def test_the_automatic_schedule_joins_those_that_go_to_the_same_places():
    exact = agrees(groups, numpy_groups, (keys(90_001), data(90_001)), *cases())
    assert sum(each.method == "join" for each in exact.schedule.directives) == 3


def test_it_leaves_apart_those_that_go_elsewhere_or_need_each_other():
    @vd.kernel
    def spread(ids, x):
        mean = vd.scatter(BINS, ids.size, lambda k: (ids[k], x[k]))
        squares = vd.scatter(BINS, ids.size, lambda k: (ids[k], x[k] - mean[ids[k]]))
        return squares, vd.scatter(BINS, ids.size, lambda k: (ids[k] // 2, x[k]))

    vd.check(spread, *cases()[0], against=spread.reference)
    assert "join" not in str(spread.lower(*cases()[0]).schedule)


@pytest.mark.parametrize("bins, row", [(500, (64, 1)), (500, (32, 2)), (1 << 20, ())], ids=str)
def test_it_leaves_apart_long_rows_and_large_results(bins, row):
    @vd.kernel
    def moments(ids, x):
        def of(terms):
            return vd.scatter((bins, *row), x.shape, lambda k, *at: ((ids[k], *at), terms[k, *at]))

        return of(x), of(x * x)

    assert "join" not in str(moments.lower(keys(20_000), data(20_000, *row)).schedule)


def test_a_scatter_for_each_row_cannot_join_a_single_one():
    @vd.kernel
    def kernel(ids):
        def of(name, row):
            return vd.scatter((4, BINS), (4, 9), lambda b, k: ((row(b), ids[k]), 1), name=name)

        return of("f", lambda b: b), of("g", lambda b: 3 - b)

    with pytest.raises(vd.ScheduleError, match="rows of both, or of neither"):
        scheduled(kernel, "g.join('f')")(keys(9))


@pytest.mark.parametrize("loops", LOOPS)
def test_a_read_out_of_range_names_the_scatter_that_makes_it(loops):
    @vd.kernel
    def kernel(ids, x):
        count = vd.scatter(BINS, ids.size, lambda k: (ids[k], x[0]), name="count")
        return count, vd.scatter(BINS, ids.size, lambda k: (ids[k], x[ids[k]]), name="picked")

    joined = scheduled(kernel, f"picked.join('count'); count.{loops}")
    vd.check(joined, keys(300), data(BINS), against=kernel.reference)
    with pytest.raises(vd.BoundsError, match="'picked'"):
        joined(keys(300), guarded(data(4), "end"))


@pytest.mark.parametrize("text", ["", "f.join('g')", "g.join('f')"])
def test_a_scatter_that_sizes_rule_out_reads_and_checks_nothing(text):
    @vd.kernel
    def kernel(ids, w):
        def both(i):
            f = vd.scatter(BINS, ids.size, lambda k: (ids[k], w[ids[k]] * w[0] + i), name="f")
            g = vd.scatter(BINS, ids.size, lambda k: (ids[k], w.dtype.type(2) * i), name="g")
            return vd.where(w.size > 0, f[i], 0) + g[i]

        return vd.func(BINS, both)

    compiled = scheduled(kernel, text).compile(*open_sizes(keys(9), data(1)))
    for w in data(BINS), data(0):
        same(compiled(keys(70), guarded(w, "end")), kernel.reference(keys(70), w))


@pytest.mark.parametrize(
    "text, message",
    [
        ("wide.join('total')", "their axes and ranges must be the same"),
        ("short.join('total')", "their axes and ranges must be the same"),
        ("plain.join('total')", "only one of them is a scatter"),
    ],
)
def test_scatters_with_other_loops_cannot_join(text, message):
    @vd.kernel
    def kernel(ids, x):
        def of(name, bins, count):
            return vd.scatter(bins, count, lambda k: (ids[k], x[k]), name=name)

        plain = vd.func(BINS, lambda _: vd.sum(ids.size, lambda k: x[k]), name="plain")
        return of("total", BINS, ids.size), of("wide", 99, ids.size), of("short", BINS, 5), plain

    with pytest.raises(vd.ScheduleError, match=message):
        scheduled(kernel, text)(*cases()[0])


@each_machine
@pytest.mark.parametrize("width", [2, 3, 7])
@pytest.mark.parametrize("dtype", ["float32", "int16"])
@pytest.mark.parametrize("lanes", ["", ".split('k', 16).reorder('ko', 'd', 'ki').vectorize('ki')"])
def test_the_unrolled_columns_of_a_picked_row_go_together(
    monkeypatch, machine, width, dtype, lanes
):
    use_machine(monkeypatch, machine)

    @vd.kernel
    def rows(ids, x):
        point = lambda k, d: ((ids[k], d), x[k, d], x[k, 0] > -5)
        return vd.scatter((BINS, width), (ids.size, width), point, name="y")

    def numpy(ids, x):
        return at_keys(np.add, ids, x * (x[:, :1] > -5), 0)

    given = [(keys(n, run), data(n, width).astype(dtype)) for n, run in [(83, 1), (99, 30)]]
    agrees(scheduled(rows, f"y.unroll('d'){lanes}"), numpy, *given)


def test_rows_that_may_overlap_stay_apart():
    def sums(step):
        point = lambda ids, x: lambda k, d: (step * ids[k] + d, x[k])
        kernel = vd.kernel(lambda i, x: vd.scatter(30, (i.size, 2), point(i, x), name="y"))
        kernel = scheduled(kernel, "y.unroll('d')")
        vd.check(kernel, *cases()[0], against=kernel.reference)
        return kernel.lower(*cases()[0]).source

    assert "<2 x float>" not in sums(1)
    assert "<2 x float>" in sums(2)


@each_machine
@pytest.mark.parametrize("lanes", [16, 128])
@pytest.mark.parametrize(
    "combine, ufunc, dtype",
    [("add", np.add, "float32"), ("min", np.minimum, "float64"), ("add", np.add, "int64")],
)
def test_every_lane_of_a_run_counts_once(monkeypatch, machine, lanes, combine, ufunc, dtype):
    use_machine(monkeypatch, machine)

    @vd.kernel
    def segments(ids, x):
        point = lambda k: (ids[k], x[k], x[k] != 3)
        return vd.scatter(BINS, ids.size, point, combine, fill=2, name="y")

    def numpy(ids, x):
        return at_keys(ufunc, ids[x != 3], x[x != 3], 2)

    mixed = np.concatenate([keys(128, 16), keys(300, 19), keys(77), np.tile(keys(18, 17), 9)])
    given = [(ids, data(ids.size).astype(dtype)) for ids in (mixed, keys(500, 500), keys(15, 15))]
    exact = agrees(scheduled(segments, f"y.vectorize('k', {lanes})"), numpy, *given)
    assert "ctpop" in exact.source


def test_a_run_hands_on_a_nan():
    x = data(256)
    x[37] = np.nan
    got = scheduled(groups, JOINED + LOOPS[1])(np.arange(256, dtype=np.int32) // 64, x)
    assert [np.flatnonzero(np.isnan(got[n])).tolist() for n in (0, 3)] == [[0], [0]]


def test_a_load_that_leaves_a_checking_loop_stays_in_bounds():
    @vd.kernel
    def features(ids, x):
        point = lambda n, f: ((f, ids[n, f]), x[n])
        return vd.scatter((ids.shape[1], BINS), ids.shape, point, name="y")

    kernel = scheduled(features, "y.compute_root()")
    compiled = kernel.compile(*open_sizes(keys(6).reshape(2, 3), data(2)))
    for n, f in (9, 5), (4, 0), (0, 3):
        args = keys(n * f).reshape(n, f), guarded(data(n), "end")
        same(compiled(*args), features.reference(*args))
