"""Recurrences: steps that share their terms, steps that are forgotten, and results in a buffer."""

import numpy as np
import pytest

import vecdsl as vd
from example_kernels import data, same
from lower.scheduled import agrees, buffers, nests, scheduled


def substitution(reverse):
    @vd.kernel
    def solve(a, b):
        @vd.recurrence(b.shape, b.dtype, over="i", reverse=reverse)
        def x(x, i, j):
            earlier = vd.range(i + 1, b.shape[0]) if reverse else i
            return b[i, j] - vd.sum(earlier, lambda k: a[i, k] * x[k, j])

        return x

    def numpy(a, b):
        x = np.zeros_like(b)
        for i in range(len(b))[:: -1 if reverse else 1]:
            x[i] = b[i] - a[i] @ x
        return x

    return solve, numpy


def systems(*shapes):
    return [(data(n, n, dtype=np.int32), data(n, m, dtype=np.int32)) for n, m in shapes]


TILE = "x.tile(i=4, j=8).reorder('k', 'ii', 'ji')"


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    "text",
    [
        "",
        f"{TILE}.defer()",
        f"{TILE}.unroll('ii').vectorize('ji').defer()",
        "x.reorder('k', 'i', 'j').defer()",
        "x.cache_write()",
        f"x_out.split('j', 16).reorder('jo', 'i'); {TILE}.defer().cache_write()"
        ".compute_at('x_out', 'jo')",
    ],
)
def test_a_triangular_solve_is_right(reverse, text):
    kernel, numpy = substitution(reverse)
    agrees(scheduled(kernel, text), numpy, *systems((37, 150), (1, 1), (4, 8), (5, 3), (0, 2)))


def test_steps_inside_a_reduction_are_refused_unless_terms_may_wait():
    kernel, _ = substitution(False)
    with pytest.raises(vd.ScheduleError, match=r"x\[i, j\] reads x\[k, j\]"):
        scheduled(kernel, TILE).lower(*systems((8, 8))[0])


def test_a_large_solve_shares_terms_among_steps_and_works_on_strips():
    lowered = substitution(False)[0].lower(vd.Spec((512, 512), "f8"), vd.Spec((512, 512), "f8"))
    assert any("unrolled x.ii" in each and "x.k" in each for each in nests(lowered, "x.state"))
    assert buffers(lowered)["x"][1] < 512


def stepping(reach, last):
    @vd.kernel
    def march(a, forcing):
        steps, n = forcing.shape[0], a.shape[0]

        @vd.recurrence((steps, n), a.dtype, over="t")
        def u(u, t, x):
            near = u[t - 1, vd.maximum(x - 1, 0)] - u[t - reach, vd.minimum(x + 1, n - 1)]
            return vd.where(t < reach, a[x], near + forcing[t])

        return vd.func((last, n), lambda t, x: u[steps - last + t, x], name="out")

    def numpy(a, forcing):
        u = [a] * min(reach, len(forcing))
        for each in forcing[reach:]:
            u.append(np.r_[u[-1][0], u[-1][:-1]] - np.r_[u[-reach][1:], u[-reach][-1]] + each)
        return np.stack(u[-last:])

    return march, numpy


def marches(*shapes):
    return [(data(n, dtype=np.int32), data(steps, dtype=np.int32)) for steps, n in shapes]


@pytest.mark.parametrize("reach, last, kept", [(1, 1, 2), (3, 1, 4), (1, 4, 4), (2, 3, 4)])
@pytest.mark.parametrize(
    "text", ["", "u.vectorize('x', 8)", "u.split('t', 3).unroll('ti').split('x', 9).parallel('xo')"]
)
def test_only_the_steps_that_are_still_needed_are_kept(reach, last, kept, text):
    kernel, numpy = stepping(reach, last)
    lowered = agrees(scheduled(kernel, text), numpy, *marches((41, 70), (4, 1), (5, 17)))
    assert buffers(lowered)["u"][0] <= kept


def test_an_output_with_a_buffer_is_placed_like_any_other_stage():
    @vd.kernel
    def both(a):
        f = (a * 3).named("f")
        return f, (f[:, ::-1] + 1).named("g")

    text = "f.cache_write().compute_at('g', 'i0'); g.compute_root(); f_out.compute_with('g', 'i0')"
    a = data(9, 20)
    compiled = scheduled(both, text).compile(a)
    for got, want in zip(compiled(a), (a * 3, a[:, ::-1] * 3 + 1), strict=True):
        same(got, want)
    assert buffers(compiled)["f"] == (20,)


@pytest.mark.parametrize("depth", range(9, 15))
def test_a_read_too_tangled_to_bound_gets_no_ring_as_long_as_its_type(depth):
    def place(n):
        at = n
        for k in range(depth):
            at = (at * 2 + n + k) // 5
        return at % n

    @vd.kernel
    def late(a):
        total = vd.recurrence(a.shape, a.dtype, over="t")(
            lambda total, t: a[t] + vd.where(t > 0, total[t - 1], 0)
        )
        return vd.func(1, lambda i: total[place(a.size)])

    a = np.arange(99)
    same(late.compile(vd.Spec((None,), a.dtype))(a), np.cumsum(a)[[place(99)]])
