"""`join`: stages with the same loops become one."""

import numpy as np
import pytest

import vecdsl as vd
from example_kernels import data, same
from law.arrays import guarded
from lower.scheduled import agrees, each_machine, nests, open_sizes, scheduled, use_machine

SHAPES = [[(5, 300)], [(1, 1)], [(0, 7)], [(19, 67)]]


@vd.kernel
def summary(x):
    w = (x * x - x).named("w")
    total, least = w.sum(1).named("total"), w.min(1, keepdims=True).named("least")
    return (total - least[:, 0]).named("gap"), w.argmax(1).named("where")


def numpy_summary(x):
    w = x * x - x
    return w.sum(1) - w.min(1), w.argmax(1)


@each_machine
@pytest.mark.parametrize(
    "loops",
    [
        "compute_root()",
        "vectorize('k0', 16).parallel('i0')",
        "split('k0', 64).split('i0', 8).reorder('i0o', 'k0o', 'k0i', 'i0i').vectorize('i0i')",
        "split('k0', 16).parallel('k0o').vectorize('k0i')",
    ],
)
def test_reductions_of_any_kind_share_one_loop(monkeypatch, machine, loops):
    use_machine(monkeypatch, machine)
    kernel = scheduled(summary, f"least.join('total'); where.join('total'); total.{loops}")
    exact = agrees(kernel, numpy_summary, *SHAPES)
    assert not nests(exact, "least")
    assert not nests(exact, "where")


def test_a_host_that_is_not_mentioned_is_scheduled_automatically():
    exact = agrees(scheduled(summary, "total.join('least')"), numpy_summary, *SHAPES)
    assert "vectorized for least." in exact.loops


def test_joined_stages_can_be_inlined_or_placed_in_their_reader():
    for place in ("inline()", "compute_at('gap', 'i0')"):
        kernel = scheduled(summary, f"least.join('total'); total.{place}; gap.parallel('i0')")
        agrees(kernel, numpy_summary, *SHAPES)


def test_a_reader_that_was_defined_between_the_two_comes_after_both():
    @vd.kernel
    def kernel(x):
        first = (x + 1).named("first")
        between = first[::-1].named("between")
        return between, (x * 2).named("second"), first

    wanted = lambda x: ((x + 1)[::-1], x * 2, x + 1)
    agrees(scheduled(kernel, "first.join('second'); between.compute_root()"), wanted, [(9,)])


def test_a_read_out_of_range_names_the_stage_that_makes_it():
    @vd.kernel
    def kernel(x, ids):
        plain = vd.func(1, lambda i: vd.sum(4, lambda k: x[k]), name="plain")
        return plain, vd.func(1, lambda i: vd.sum(4, lambda k: x[ids[k]]), name="picked")

    joined, x = scheduled(kernel, "picked.join('plain')"), data(6)
    same(joined(x, np.int32([5, 4, 3, 2]))[1], x[2:].sum(keepdims=True))
    with pytest.raises(vd.BoundsError, match="'picked'"):
        joined(x, np.int32([0, 1, 6, 2]))


@vd.kernel
def assorted(x):
    rows, columns = x.sum(1).named("rows"), x.sum(0).named("columns")
    spread = (x - rows[:, None]).max(1).named("spread")
    scan = vd.recurrence(5, x.dtype, over="i", name="scan")
    scan = scan(lambda s, i: rows[i] + vd.where(i > 0, s[i - 1], 0))
    return spread, columns, scan, x.min(1, keepdims=True).named("least"), x.prod(1).named("product")


@pytest.mark.parametrize(
    "text, message",
    [
        ("columns.join('rows')", "their axes and ranges must be the same"),
        ("spread.join('rows')", "must not need each other's results"),
        ("scan.join('rows')", "'scan' is not a map, a plain reduction or a scatter"),
        ("least.join('rows')", "'least' is an output, so their shapes must be the same"),
        ("rows.join('rows')", "name another stage"),
        ("rows.join('nothing')", "there is no stage 'nothing'"),
        ("rows.join('product').parallel('i0')", "parallel cannot name 'rows'.*\n.*'product'"),
        ("rows.join('product'); spread.cache_read('rows', at='i0')", "cannot name 'rows'"),
        ("rows.join('product'); product.join('least')", "join cannot name 'product'"),
    ],
)
def test_a_join_that_cannot_be_followed_is_refused_with_its_cause(text, message):
    with pytest.raises(vd.ScheduleError, match=f"(?s)plan.py.*{message}"):
        scheduled(assorted, text)(data(5, 7))


@pytest.mark.parametrize("text", ["", "f.join('g')", "g.join('f')"])
def test_a_stage_that_sizes_rule_out_reads_and_checks_nothing(text):
    @vd.kernel
    def sums(x, w, ids):
        n, m = x.shape
        f = vd.func(lambda i: vd.sum(m, lambda k: x[i, k] * w[k] * w[ids[k]]), name="f")
        g = vd.func(lambda i: vd.sum(m, lambda k: x[i, k]), name="g")
        return vd.func((n, w.size), lambda i, _: f[i]), vd.func(n, lambda i: g[i])

    cases = [(data(5, 70), data(70), np.arange(70)), (data(5, 70), data(0), np.full(70, 99))]
    compiled = scheduled(sums, text).compile(*open_sizes(*cases[0]))
    for x, w, ids in cases:
        got = compiled(x, guarded(w, "end"), ids)
        for each, wanted in zip(got, sums.reference(x, w, ids), strict=True):
            same(each, wanted)
