"""A reduction of very few terms is part of the expression that reads it."""

from functools import reduce

import numpy as np
import pytest

import vecdsl as vd
from example_kernels import data, same
from lower.scheduled import agrees, buffers, each_machine, scheduled, spec, use_machine


@vd.kernel
def nearest(a, b):
    distance = vd.square(a[:, None] - b[None]).sum(2).named("distance")
    return distance.min(1).named("least")


def nearest_numpy(a, b):
    return np.square(a[:, None] - b[None]).sum(2).min(1)


@each_machine
@pytest.mark.parametrize("width", [0, 1, 3, 4, 5])
def test_points_of_any_width(monkeypatch, machine, width):
    use_machine(monkeypatch, machine)
    agrees(nearest, nearest_numpy, [(301, width), (203, width)], [(5, 2), (7, 2)])


def test_it_has_no_loops_and_the_schedule_says_so():
    lowered = nearest.lower(spec(3001, 3), spec(2003, 3))
    assert "distance" not in lowered.loops
    assert nearest.with_schedule(lowered.schedule).lower(spec(3001, 3), spec(2003, 3)).loops == (
        lowered.loops
    )
    assert "distance" in nearest.lower(spec(3001, 5), spec(2003, 5)).loops


@pytest.mark.parametrize(
    ("text", "has_loops"),
    [("distance.inline()", False), ("distance.inline().unroll('k0')", True), ("distance", True)],
)
def test_a_directive_on_its_loops_keeps_them(text, has_loops):
    compiled = agrees(scheduled(nearest, text), nearest_numpy, [(31, 3), (23, 3)])
    assert ("distance.k0" in compiled.loops) == has_loops


@pytest.mark.parametrize("how", ["sum", "prod", "max", "min", "mean", "argmax"])
def test_each_way_to_reduce_keeps_nan_and_the_sign_of_zero(how):
    x = data(40, 2, 2).reshape(40, 4)
    x[3], x[5, 2] = -0.0, np.nan
    kernel = vd.kernel(lambda a: getattr(a, how)(1) * 2)
    got, want = kernel(x), kernel.reference(x)
    np.testing.assert_allclose(got, want, rtol=1e-6, atol=1e-6)
    assert np.signbit(got[3]) == np.signbit(want[3])


def test_a_term_out_of_range_is_still_an_error():
    kernel = vd.kernel(lambda a, ids: a[ids].sum(1) * 2)
    ids = np.zeros((50, 3), np.int32)
    same(kernel(np.ones(4, np.float32), ids), np.full(50, 6, np.float32))
    ids[17, 2] = 4
    with pytest.raises(vd.BoundsError):
        kernel(np.ones(4, np.float32), ids)


def test_a_small_argument_that_every_row_reads_across_is_turned_once(monkeypatch):
    use_machine(monkeypatch, "avx2")
    table = vd.kernel(lambda a, b: vd.sqrt(vd.square(a[:, None] - b[None]).sum(2)))
    a, b = data(501, 3), data(1003, 3)
    compiled = table.compile(a, b)
    assert [extents[0] for extents in buffers(compiled).values()] == [3]
    np.testing.assert_allclose(compiled(a, b), np.linalg.norm(a[:, None] - b, axis=2), rtol=1e-6)


@pytest.mark.parametrize("is_replayed", [False, True])
def test_the_code_of_a_chain_of_them_grows_with_its_length(is_replayed):
    @vd.kernel
    def hops(x, neighbours, *, count):
        def hop(t):
            return vd.func(lambda i: vd.sum(4, lambda k: t[neighbours[i, k]]))

        last = reduce(lambda t, _: hop(t), range(count), x)
        return vd.func(x.size, lambda i: last[i])

    def lines(count):
        args = spec(1000), vd.Spec((1000, 4), "int32")
        lowered = hops.lower(*args, count=count)
        if is_replayed:
            lowered = hops.with_schedule(lowered.schedule).lower(*args, count=count)
        return lowered.source.count("\n")

    assert lines(12) < 3 * lines(6)


@pytest.mark.parametrize("inner", [0, 1, 2])
def test_a_small_fold_keeps_its_order_around_a_loop_of_hardly_any_steps(inner):
    @vd.kernel
    def folded(a):
        step = lambda i: lambda s, p, q: 2 * s + a[i] * p - q
        return vd.func(a.size, lambda i: vd.fold((3, inner), a[i], step(i)))

    same(folded(data(100)), folded.reference(data(100)))


def test_the_last_writer_wins_among_the_corners_of_a_scatter():
    @vd.kernel
    def stamped(a, at):
        write = lambda n, k: (at[n] + k, vd.sqrt(a[n]) + vd.exp(a[n]) * 0 + k)
        return vd.scatter(64, (a.size, 3), write, combine="set", dtype="float32")

    a = np.arange(4000, dtype=np.float32) % 9
    at, wanted = np.random.default_rng(0).integers(0, 62, a.size), np.zeros(64, np.float32)
    for place, value in zip(at, np.sqrt(a), strict=True):
        wanted[place : place + 3] = value + np.arange(3)
    np.testing.assert_allclose(stamped(a, at), wanted, rtol=1e-6)
