"""Blocks that are transposed in registers, and vectors whose width is no power of two."""

import re

import numpy as np
import pytest

import vecdsl as vd
from example_kernels import data, same
from law.arrays import guarded
from lower.scheduled import agrees, each_machine, scheduled, use_machine
from lower.subjects import matmul, ramp, ramp_numpy
from vecdsl.lower.llvm import body


@vd.kernel
def flipped(a):
    return vd.func(a.shape[::-1], lambda y, x: a[x, y] + a[x, y], name="g")


def flipped_numpy(a):
    return (a + a).T


@each_machine
@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64"])
@pytest.mark.parametrize(
    "text, shape",
    [
        ("g.tile(y=8, x=16).unroll('yi').vectorize('xi')", (32, 24)),
        ("g.tile(y=16, x=8).reorder('xi', 'yi').unroll('xi').vectorize('yi')", (32, 32)),
        ("g.split('x', 16).reorder('xo', 'y').unroll('y').vectorize('xi')", (32, 3)),
        ("g.split('y', 16).reorder('x', 'yi').unroll('x').vectorize('yi')", (7, 32)),
    ],
    ids=["loads", "stores", "short rows in", "short rows out"],
)
def test_adjacent_columns_need_no_gather_or_scatter(monkeypatch, machine, dtype, text, shape):
    use_machine(monkeypatch, machine)
    cases = [[data(*each, dtype=dtype)] for each in (shape, (1, 1), (37, 19), (5, 40))]
    source = agrees(scheduled(flipped, text), flipped_numpy, *cases).source
    assert "gather" not in source
    assert "masked.scatter" not in source


@each_machine
@pytest.mark.parametrize("reverse", [False, True])
def test_a_scan_along_rows_is_turned_though_it_reads_what_it_stores(monkeypatch, machine, reverse):
    use_machine(monkeypatch, machine)

    @vd.kernel
    def sums(a):
        @vd.recurrence(a.shape, a.dtype, over="t", reverse=reverse)
        def r(r, i, t):
            return a[i, t] + vd.extend(r)[i, t + 1 if reverse else t - 1]

        return r

    order = slice(None, None, -1 if reverse else 1)
    numpy = lambda a: a[:, order].cumsum(1)[:, order]
    text = "r.tile(i=8, t=8).reorder('ti', 'ii').unroll('ti').vectorize('ii')"
    agrees(scheduled(sums, text), numpy, [(24, 40)], [(1, 1)], [(11, 3)], [(9, 8)], [(19, 21)])


@pytest.mark.parametrize("width", [24, 48, 80])
def test_a_wide_vector_is_cut_into_powers_of_two(width):
    kernel = scheduled(ramp, f"g.vectorize('x', {width})")
    compiled = agrees(kernel, ramp_numpy, *[[(2, n)] for n in (101, 1, 16, 17, width, 200)])
    assert f"<{width} x float>" not in compiled.source


def test_a_register_tile_with_a_partial_vector_is_masked_and_not_shuffled(monkeypatch):
    use_machine(monkeypatch, "avx512")
    text = "c.tile(i=6, j=32).reorder('io', 'jo', 'k', 'ii', 'ji').unroll('ii').vectorize('ji')"
    compiled = agrees(scheduled(matmul, text), np.matmul, [(12, 50), (50, 24)])
    assert not re.search("vshuf|vblend|vperm", compiled.assembly)


@pytest.mark.parametrize("channels", [3, 5, 12])
def test_lanes_may_run_on_into_the_next_row(channels):
    text = "g.split('y', 7).fuse('yi', 'x', into='t').vectorize('t', 16)"
    a = data(45, channels)
    compiled = scheduled(ramp, text).compile(a)
    same(compiled(a), ramp_numpy(a))
    assert "gather" not in compiled.source
    assert np.array_equal(compiled(a[::-1]), ramp_numpy(a[::-1]))


def test_a_repeated_lane_is_not_taken_for_its_vector_between_two_turns(monkeypatch):
    use_machine(monkeypatch, "avx2")

    @vd.kernel
    def squared(p):
        q = vd.func((p.shape[0], 3, 3), lambda n, i, j: p[n, i] * p[n, j] + i, name="q")
        return (q @ q).named("r")

    text = (
        "r.split('i0', 8).reorder('i0o', 'i1', 'k0', 'i2', 'i0i').vectorize('i0i')"
        ".unroll('i2').unroll('k0'); "
        "q.split('n', 8).reorder('no', 'i', 'j', 'ni').vectorize('ni').unroll('i').unroll('j')"
    )
    p = data(67, 3)
    np.testing.assert_array_equal(scheduled(squared, text)(p), squared.reference(p))


@pytest.mark.parametrize("text", ["", "y.vectorize('i', 8)"])
@pytest.mark.parametrize("ends", [(0, 100), (10**9, 10**9 + 100), (-(10**9), 3)])
def test_rows_that_data_chooses_are_not_turned_ahead_of_their_check(text, ends):
    @vd.kernel
    def total(x, c):
        term = lambda i: vd.sin(x[i, 0]) * vd.cos(x[i, 1]) + x[i, 2]
        return vd.sum(vd.range(c[0], c[1]), term, name="y")

    with pytest.raises(vd.BoundsError):
        scheduled(total, text)(guarded(data(64, 3), "end"), np.array(ends))


@each_machine
@pytest.mark.parametrize("shape", [(26, 300), (16, 37), (3, 1), (41, 16)])
def test_each_edge_of_a_turned_recurrence_is_right(monkeypatch, machine, shape):
    use_machine(monkeypatch, machine)

    @vd.kernel
    def filtered(x):
        wide = vd.extend(x)

        @vd.recurrence(x.shape, x.dtype, over="t")
        def y(y, n, t):
            return wide[n, t] - wide[n, t - 2] + vd.where(t > 1, y[n, t - 2], 0)

        return y

    text = "y.tile(n=16, t=8).reorder('ti', 'ni').unroll('ti').vectorize('ni')"
    agrees(scheduled(filtered, text), lambda x: x, [shape], [(33, 9)], [(0, 4)])


def test_a_last_strip_with_few_lanes_is_turned_too(monkeypatch):
    rows, turn = set(), body.turn
    monkeypatch.setattr(body, "turn", lambda f, own, e: rows.add(own.rows.attr) or turn(f, own, e))
    text = "g.tile(y=16, x=8).reorder('xi', 'yi').unroll('xi').vectorize('yi')"
    assert scheduled(flipped, text).lower(vd.Spec((803, 26), "float32")).source
    assert {16, 10} <= rows
