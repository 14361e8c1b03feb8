"""A costly function of only some of a stage's variables is worked out once."""

import numpy as np
import pytest

import vecdsl as vd
from example_kernels import data
from lower.scheduled import buffers, open_sizes, scheduled, spec


def close(got, want):
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4)


@vd.kernel
def smoothed(x, spread):
    def value(i):
        return vd.sum(spread.shape[0], lambda k: x[i + k] * vd.exp(-spread[k] * spread[k]))

    return vd.func(x.shape[0] - spread.shape[0] + 1, value, name="y")


def smoothed_numpy(x, spread):
    weights = np.exp(-spread * spread)
    return [x[i : i + len(spread)] @ weights for i in range(len(x) - len(spread) + 1)]


@vd.kernel
def divergences(p, q):
    def value(i, j):
        return vd.sum(p.shape[1], lambda k: p[i, k] * (vd.log(p[i, k]) - vd.log(q[j, k])))

    return vd.func((p.shape[0], q.shape[0]), value, name="y")


def test_weights_written_into_a_filter_get_a_table_that_holds_at_any_size():
    x, spread = data(900), data(21) / 4
    lowered = smoothed.lower(x, spread)
    assert buffers(lowered)["y.of_k"] == (21,)
    again = smoothed.with_schedule(vd.Schedule.from_json(lowered.schedule.to_json()))
    general = again.compile(*open_sizes(x, spread))
    for n, taps in [(900, 21), (40, 37), (5, 0), (4, 5)]:
        x, spread = data(n), data(taps) / 4
        close(general(x, spread), smoothed_numpy(x, spread))
    close(again(x[:3], spread[:0]), np.zeros(4))


def test_each_side_of_a_pair_has_its_own_table():
    p, q = data(70, 24) + 5, data(90, 24) + 5
    compiled = divergences.compile(p, q)
    assert "y.of_j_k" in compiled.schedule
    close(compiled(p, q), (p[:, None] * (np.log(p[:, None]) - np.log(q[None]))).sum(-1))


def test_what_is_used_once_or_twice_gets_none():
    assert "y.of_j_k" not in divergences.lower(spec(2, 24), spec(9000, 24)).schedule


def test_a_table_exists_only_in_a_schedule_that_mentions_it():
    x, spread = data(90), data(21) / 4
    assert "y.of_k" not in buffers(scheduled(smoothed, "y.vectorize('i', 8)").lower(x, spread))
    kernel = scheduled(smoothed, "y.vectorize('i', 8); s['y.of_k'].compute_at('y', 'io')")
    assert "y.of_k" in buffers(kernel.lower(x, spread))
    close(kernel(x, spread), smoothed_numpy(x, spread))


def test_a_read_out_of_range_in_a_table_is_still_refused():
    @vd.kernel
    def picked(x, table, at):
        def value(i):
            return vd.sum(at.shape[0], lambda k: x[i + k] * vd.exp(table[at[k]]))

        return vd.func(x.shape[0] - at.shape[0] + 1, value, name="y")

    x, table, at = data(900), data(30) / 4, np.arange(21)
    close(picked(x, table, at), np.correlate(x, np.exp(table[at])))
    with pytest.raises(vd.BoundsError, match="table"):
        picked(x, table, at + 10)


def test_a_gradient_works_the_weights_out_once_too():
    x, spread, seed = data(900), data(21) / 4, data(880)
    gradient = vd.vjp(smoothed, 0).compile(x, spread, seed)
    assert buffers(gradient)["y.operand"] == (21,)
    close(gradient(x, spread, seed), np.convolve(seed, np.exp(-spread * spread)))


def test_an_operand_in_a_recurrence_is_worked_out_once_in_each_step():
    @vd.kernel
    def network(x, w):
        @vd.recurrence(x.shape, x.dtype, over="t")
        def h(h, b, t, j):
            mixed = vd.sum(w.shape[0], lambda k: vd.tanh(h[b, t - 1, k]) * w[k, j])
            return x[b, t, j] + vd.where(t > 0, mixed, 0)

        return h

    x, w = data(3, 5, 40), data(40, 40) / 32
    assert "h.of_b_t_k" in network.lower(x, w).schedule
    close(network(x, w), network.reference(x, w))


def test_a_triangle_has_tables_too():
    @vd.kernel
    def decayed(x):
        return vd.func(x.shape, lambda i: vd.sum(i + 1, lambda j: x[j] * 0.9 ** (i - j)), name="y")

    x = data(150)
    assert "y.of_ij" in decayed.lower(x).schedule
    close(decayed(x), np.convolve(x, 0.9 ** np.arange(150))[:150])


def test_a_table_lies_as_its_source_does():
    q = np.arange(64 * 48).reshape(64, 48).astype("int8")

    @vd.kernel
    def product(x, q, s):
        value = lambda i, j: vd.sum(x.shape[1], lambda k: x[i, k] * (q[k, j] * s[j]))
        return vd.func((x.shape[0], q.shape[1]), value, name="y")

    kernel, x, s = scheduled(product, "s['y.of_j_k'].compute_root()"), data(5, 64), data(48)
    assert buffers(kernel.lower(x, q, s))["y.of_j_k"] == (64, 48)
    close(kernel(x, q, s), x @ (q * s))
