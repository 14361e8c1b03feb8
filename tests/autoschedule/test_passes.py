"""Large arrays are read in few passes, along their rows, and each part is turned once."""

import numpy as np
import pytest

import vecdsl as vd
from lower.scheduled import largest_buffer, nests, spec, use_machine


@pytest.fixture(autouse=True)
def machine(monkeypatch):
    use_machine(monkeypatch, "avx2")


def checked(body, numpy, *shapes):
    args = [np.random.default_rng(n).random(s, np.float32) for n, s in enumerate(shapes)]
    compiled = vd.kernel(body).compile(*args)
    wanted = numpy(*[each.astype(np.float64) for each in args])
    np.testing.assert_allclose(compiled(*args), wanted, rtol=2e-5, atol=1e-5)
    return compiled


@pytest.mark.parametrize("columns", [3, 5, 9])
def test_a_sum_of_short_rows_has_its_lanes_along_the_terms(columns):
    compiled = checked(lambda x: x.sum(0), lambda x: x.sum(0), (100_003, columns))
    assert '.unroll("i0")' in str(compiled.schedule)
    assert '.vectorize("k0' in str(compiled.schedule)


def test_a_weighted_sum_of_rows_takes_one_pass_with_its_weights():
    def body(x, w):
        return ((x @ w)[:, None] ** 2 * x).sum(0)

    assert checked(body, body, (50_021, 21), (21,)).loops.count("parallel for") == 1


def test_a_few_sums_for_each_column_sweep_the_rows():
    def lagged(x):
        terms = x.shape[0] - 3
        lag = lambda k, c: vd.sum(terms, lambda t: x[t, c] * x[t + k, c])
        return vd.func((4, x.shape[1]), lag, name="f")

    def numpy(x):
        return np.stack([(x[:-3] * x[k : len(x) - 3 + k]).sum(0) for k in range(4)])

    loops = max(nests(checked(lagged, numpy, (5001, 200)), "f.state#2"), key=len)
    assert loops.index("f.t") < loops.index("f.c", loops.index("f.t")) < loops.index("unrolled")


def test_a_mean_for_each_image_has_its_stencils_in_its_tiles():
    def box(x):
        rows = x[:, 2:] + x[:, 1:-1] + x[:, :-2]
        return rows[:, :, 2:] + rows[:, :, 1:-1] + rows[:, :, :-2]

    def likeness(x, y):
        a, b = box(x) / 9, box(y) / 9
        spread = box(x * x) / 9 - a * a + box(y * y) / 9 - b * b + 1
        return ((box(x * y) / 9 - a * b + 1) * (a * b + 1) / spread).mean((1, 2, 3))

    compiled = checked(likeness, likeness, *[(33, 201, 203, 3)] * 2)
    assert largest_buffer(compiled) < 201 * 203


def test_short_rows_are_normalized_a_tile_at_a_time_and_long_ones_a_row_at_a_time():
    @vd.kernel
    def softmax(x):
        e = vd.exp(x - x.max(1, keepdims=True))
        return e / e.sum(1, keepdims=True)

    assert largest_buffer(softmax.lower(spec(20_000, 64))) > 64
    assert largest_buffer(softmax.lower(spec(2000, 640))) == 640


def powers(a, v):
    for _ in range(4):
        v = (a * v[:, None]).sum(2)
        v = v / v.sum(1)[:, None]
    return v


def test_matrices_that_many_stages_read_are_turned_once():
    compiled = checked(powers, powers, (5003, 10, 10), (5003, 10))
    assert str(compiled.schedule).count('cache_read("a"') == 1
    assert compiled.loops.count("= a[") == 1


def test_a_long_chain_of_stages_does_not_round_its_ends_up_again_and_again():
    loops = vd.kernel(powers).lower(spec(5003, 10, 10), spec(5003, 10)).loops
    assert "min(min(min(" not in loops
