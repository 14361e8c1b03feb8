"""Reductions whose terms have work in common become one."""

import numpy as np
import pytest

import vecdsl as vd
from example_kernels import data
from lower.scheduled import agrees, each_machine, largest_buffer, spec, use_machine


def joins(lowered):
    return [each for each in lowered.schedule.directives if each.method == "join"]


@vd.kernel
def smoothed(q, x, y):
    w = vd.exp(-((q[:, None] - x) ** 2))
    return (w * y).sum(1) / w.sum(1)


@each_machine
def test_weights_that_two_sums_need_are_computed_once_and_never_stored(monkeypatch, machine):
    use_machine(monkeypatch, machine)
    args = [np.random.default_rng(n).random(n, np.float32) for n in (301, 5003, 5003)]
    compiled = smoothed.compile(*args)
    vd.check(compiled, *args, against=smoothed.reference)
    assert len(joins(compiled)) == 1
    assert largest_buffer(compiled) < 5003
    assert "is a part of" in smoothed.lower(*args).explanation


def test_the_schedule_gives_the_same_code_again_and_serves_other_sizes():
    lowered = smoothed.lower(spec(301), spec(5003), spec(5003))
    again = smoothed.with_schedule(vd.Schedule.from_json(lowered.schedule.to_json()))
    assert again.lower(spec(301), spec(5003), spec(5003)).source == lowered.source
    for n, m in (1, 9), (40, 1), (0, 3):
        vd.check(again, data(n) / 9, data(m) / 9, data(m), against=smoothed.reference)


def test_a_sum_that_shares_with_each_of_two_others_brings_them_together():
    moments = lambda x, y: (x.sum(0), y.sum(0), (x * y).sum(0))
    exact = agrees(vd.kernel(moments), moments, [(300, 37)] * 2, [(1, 1)] * 2, [(0, 5)] * 2)
    assert len(joins(exact)) == 2


def test_the_gradients_of_several_parameters_take_one_loop():
    kernel = vd.vjp(vd.kernel(lambda x, a, b: a * x * vd.sigmoid(b * x)), wrt=(1, 2))
    args = [data(*shape) / 9 for shape in ((700, 33), (33,), (33,), (700, 33))]
    compiled = kernel.compile(*args)
    vd.check(compiled, *args, against=kernel.reference)
    assert len(joins(compiled)) == 1


def masked(x):
    halves = [lambda i, k: vd.where(k < i, x[i, k], 0), lambda i, k: vd.where(k > i, x[i, k], 0)]
    return tuple(vd.func(x.shape, each).sum(1) for each in halves)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x.sum(0), x.sum(1)),
        lambda x: (x @ x, x @ (x + 1)),
        lambda x: (x - x.mean(1, keepdims=True)).max(1),
        masked,
    ],
    ids=["other axes", "products", "one needs the other", "masks"],
)
def test_reductions_that_would_gain_nothing_stay_apart(function):
    assert not joins(vd.kernel(function).lower(spec(200, 200)))


def test_the_gradients_of_a_tables_columns_take_one_loop():
    @vd.kernel
    def lines(p, t):
        line = lambda i, k: p[k, 0] * vd.exp(-((t[i] - p[k, 1]) ** 2) * p[k, 3])
        return vd.func(t.shape, lambda i: vd.sum(p.shape[0], lambda k: line(i, k)))

    kernel, rng = vd.vjp(lines, wrt=(0,)), np.random.default_rng(0)
    args = [rng.random(shape, np.float32) for shape in ((7, 5), 2001, 2001)]
    for compiled in (kernel.compile(*args), kernel.compile(spec(None, None), *args[1:])):
        vd.check(compiled, *args, against=kernel.reference)
        assert len(joins(compiled)) == 2


def complex_product(a, b, c, d):
    return (a[:, None] * c - b[:, None] * d).sum(2), (a[:, None] * d + b[:, None] * c).sum(2)


def test_the_two_parts_of_a_complex_product_take_one_loop():
    cases = [[(n, k)] * 2 + [(m, k)] * 2 for n, m, k in ((37, 70, 7), (1, 1, 1), (5, 3, 0))]
    assert len(joins(agrees(vd.kernel(complex_product), complex_product, *cases))) == 1


@each_machine
def test_reductions_inside_one_func_take_one_loop(monkeypatch, machine):
    use_machine(monkeypatch, machine)

    @vd.kernel
    def moments(x):
        spread = lambda t, a: (
            vd.sum(21, lambda k: x[t + k, a] ** 2) - vd.sum(21, lambda k: x[t + k, a])
        )
        return vd.func((x.shape[0] - 20, x.shape[1]), spread)

    numpy = lambda x: sum((x * x - x)[k : len(x) - 20 + k] for k in range(21))
    assert len(joins(agrees(moments, numpy, [(301, 29)], [(21, 1)], [(20, 3)], [(24, 70)]))) == 1


def test_results_whose_sizes_are_only_required_to_be_equal_can_be_joined():
    both = lambda a, b: ((a * b).sum(1), (b - a).sum(1))
    kernel = vd.kernel(both)
    agrees(kernel, both, [(37, 70)] * 2, [(1, 1)] * 2, [(0, 3)] * 2)
    assert len(joins(kernel.lower(spec(None, 70), spec(None, 70)))) == 1


OUTPUTS = {
    "gradients": (vd.vjp(vd.kernel(lambda a, b: a * vd.sigmoid(a) * b)), 3),
    "types": (vd.kernel(lambda a: (vd.exp(a) > 2, vd.exp(a).astype(np.float16), a + 1)), 1),
    "optimizer": (vd.kernel(lambda w, m, g: (w - vd.tanh(new := 0.9 * m + g), new)), 3),
}


@pytest.mark.parametrize("kernel, count", OUTPUTS.values(), ids=OUTPUTS)
def test_outputs_of_one_shape_are_written_by_one_loop(monkeypatch, kernel, count):
    use_machine(monkeypatch, "avx2")
    rng = np.random.default_rng(0)
    arguments = rng.standard_normal((count, 601, 1003), np.float32)
    compiled = kernel.compile(*arguments)
    vd.check(compiled, *arguments, against=kernel.reference)
    assert compiled.loops.count("vectorized for") == 1
    smaller = np.ascontiguousarray(arguments[:, :5, :7])
    vd.check(kernel.with_schedule(compiled.schedule), *smaller, against=kernel.reference)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: (a + 1, b + 1),
        lambda a, b: (a + b, vd.concatenate([a[:, :500] * b[:, :500], (a - b)[:, 500:]], 1)),
        lambda a, b: (new := vd.tanh(a) * vd.sigmoid(b), vd.tanh(new) * a),
    ],
    ids=["nothing shared", "a concatenation", "a chain of functions"],
)
def test_other_outputs_stay_apart(monkeypatch, function):
    use_machine(monkeypatch, "avx2")
    assert "join" not in str(vd.kernel(function).lower(spec(601, 1003), spec(601, 1003)).schedule)


def test_sums_join_in_the_phase_that_measures_a_gradients_steps():
    @vd.kernel
    def iterated(x):
        steps = (x.sum() + (x * x).sum()).astype(np.int64) % 3 + 1
        twice = lambda i: vd.fold(steps, x[i], lambda s, _: vd.sin(s) * x[i])
        return vd.func(x.shape, twice), x * x

    gradient, x = vd.vjp(iterated), data(2, 301, dtype=np.float64)
    vd.check(gradient, x[0], x[1], x[1], against=gradient.reference)
    pair = vd.vjp(vd.kernel(lambda a, b: iterated(a * b)[0]))
    vd.check(pair, x[0], x[1], x[1], against=pair.reference)
