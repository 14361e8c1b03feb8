"""Recurrences and folds whose steps wait for each other."""

import numpy as np
import pytest

import vecdsl as vd
from example_kernels import data, same
from lower.fenced import fenced
from lower.scheduled import each_machine, largest_buffer, nests, open_sizes, spec, use_machine


@vd.kernel
def running(x):
    scan = vd.recurrence(x.shape, x.dtype, over="t", name="h")
    return scan(lambda h, n, t, c: x[n, t, c] + vd.where(t > 0, h[n, t - 1, c], 0))


@each_machine
@pytest.mark.parametrize("shape", [(37, 301, 8), (18, 301, 6)])
def test_short_rows_of_a_batch_take_their_steps_by_turns(monkeypatch, machine, shape):
    use_machine(monkeypatch, machine, cores=2)
    compiled = running.compile(x := data(*shape))
    same(compiled(x), x.cumsum(1))
    assert "unrolled h.n" in nests(compiled, "h")[0]


def test_long_rows_need_no_turns(monkeypatch):
    use_machine(monkeypatch, "avx512", cores=2)
    assert "unrolled" not in running.lower(spec(37, 301, 400)).loops


def test_a_function_ahead_of_a_single_scan_keeps_its_lanes(monkeypatch):
    use_machine(monkeypatch, "avx2")

    @vd.kernel
    def kernel(x):
        terms = vd.exp(x).named("terms")
        scan = vd.recurrence(x.shape, x.dtype, over="i")
        return scan(lambda s, i: terms[i] + vd.where(i > 0, s[i - 1], 0))

    compiled = kernel.compile(x := data(1001).astype(np.float64) / 4)
    np.testing.assert_allclose(compiled(x), np.exp(x).cumsum(), rtol=1e-12)
    assert "vectorized" in nests(compiled, "terms")[0]


@vd.kernel
def climbs(steps, most):
    """How many steps take each point past 20. With no step to take, it reads nothing."""

    def one(i):
        step = lambda s, k: (s[0] + steps[i, 0] * steps[i, 1], s[1] + 1)
        return vd.fold(most, (np.float32(0), 0), step, until=lambda s: s[0] > 20)[1]

    return vd.func(steps.shape[0], one)


@each_machine
def test_a_loop_that_lanes_leave_early_loads_what_it_needs_beforehand(monkeypatch, machine):
    use_machine(monkeypatch, machine)
    steps = fenced(np.abs(data(203, 2)) + 1, "end")
    for compiled in (climbs.compile(steps, 9), climbs.compile(*open_sizes(steps), 9)):
        same(compiled(steps, 9), np.minimum(20 // steps.prod(1) + 1, 9).astype(np.int64))
    same(compiled(fenced(steps[:, :0].copy(), "end"), 0), np.zeros(203, np.int64))


def test_such_a_loop_has_no_masked_load(monkeypatch):
    use_machine(monkeypatch, "avx512")
    assembly = vd.kernel(lambda steps: climbs(steps, 9)).lower(spec(2048, 2)).assembly
    assert "vcmp" in assembly
    assert "{z}" not in "".join(line for line in assembly.splitlines() if "vmovups" in line)


@each_machine
def test_a_state_that_is_summed_at_each_step_is_not_kept_for_all_steps(monkeypatch, machine):
    use_machine(monkeypatch, machine, cores=2)

    @vd.kernel
    def kernel(q, k, v):
        @vd.recurrence((*k.shape, v.shape[2]), k.dtype, over="t")
        def state(s, b, t, d, e):
            return vd.where(t > 0, s[b, t - 1, d, e], 0) + k[b, t, d] * v[b, t, e]

        return (q[..., None] * state).sum(2)

    q, k, v = data(6, 301, 24), data(6, 301, 24)[::-1].copy(), data(6, 301, 32)
    compiled = kernel.compile(q, k, v)
    same(compiled(q, k, v), (q[..., None] * (k[..., None] * v[:, :, None]).cumsum(1)).sum(2))
    assert largest_buffer(compiled) <= 4 * 24 * 32


@pytest.mark.parametrize("rows", [1, 6, 26])
def test_a_filter_that_sums_its_own_last_results_is_right(rows):
    @vd.kernel
    def filtered(x):
        @vd.recurrence(x.shape, x.dtype, over="t")
        def y(y, n, t):
            return x[n, t] - vd.sum(3, lambda k: vd.where(t > k, y[n, t - 1 - k], 0))

        return y

    x = data(rows, 301)
    same(filtered.compile(x)(x), filtered.reference(x))


def test_a_sum_that_all_of_a_step_needs_has_lanes_across_the_batch(monkeypatch):
    use_machine(monkeypatch, "avx2")

    @vd.kernel
    def adapted(x):
        @vd.recurrence((x.shape[0], x.shape[1] - 5, 5), x.dtype, over="t")
        def w(w, c, t, k):
            error = vd.sum(5, lambda m: w[c, t - 1, m] * x[c, t + m])
            return vd.where(t > 0, (w[c, t - 1, k] + error * x[c, t + k]) % 7, 1)

        return w.sum(2)

    x = data(61, 405)
    compiled = adapted.compile(x)
    same(compiled(x), adapted.reference(x))
    assert "vectorized for w.c" in compiled.loops


@pytest.mark.parametrize("states, lanes", [(5, "n"), (100, "j")])
def test_a_steps_own_sums_have_lanes_that_one_pass_fills(monkeypatch, states, lanes):
    use_machine(monkeypatch, "avx2")

    @vd.kernel
    def spread(x):
        @vd.recurrence(x.shape, x.dtype, over="t")
        def p(p, n, t, i):
            total = vd.sum(states, lambda j: p[n, t - 1, j])
            most = vd.max(states, lambda j: p[n, t - 1, j])
            return vd.where(t > 0, (x[n, t, i] + total) % (most + 7), 1)

        return p

    x = data(67, 40, states)
    compiled = spread.compile(x)
    same(compiled(x), spread.reference(x))
    assert f"vectorized for p.j.{lanes}" in compiled.loops


@each_machine
def test_small_triangular_systems_take_their_steps_by_turns(monkeypatch, machine):
    use_machine(monkeypatch, machine, cores=2)

    @vd.kernel
    def solve(a, b):
        rows = vd.recurrence(b.shape, b.dtype, over="i", name="x")
        known = lambda x, n, i, j: vd.sum(i, lambda k: a[n, i, k] * x[n, k, j])
        return rows(lambda x, n, i, j: b[n, i, j] - known(x, n, i, j))

    a, b = (data(1001, 19, n).astype(np.float64) / 64 for n in (19, 8))
    compiled = solve.compile(a, b)
    assert "unrolled x.nio" in nests(compiled, "x")[0]
    want = np.linalg.solve(np.tril(a, -1) + np.eye(19), b)
    np.testing.assert_allclose(compiled(a, b), want, atol=1e-12)
