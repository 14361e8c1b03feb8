"""Only the chosen branch counts: another may be NaN, infinite or out of range."""

import numpy as np
import pytest

import vecdsl as vd
from autodiff.oracles import cases, gives, grad, vjp


def _positive(x, value):
    return vd.sum(x.size, lambda i: vd.where(x[i] > 0, value(i), 0))


def _in_a_stage(x):
    roots = vd.func(x.shape, lambda i: vd.sqrt(x[i]))
    return _positive(x, lambda i: roots[i])


def _in_two_stages(x):
    logs = vd.log(x).named("logs")
    roots = vd.exp(logs / 2).named("roots")
    return _positive(x, lambda i: roots[i])


def _in_a_tuple(x):
    roots, _ = vd.func(x.shape, lambda i: (vd.sqrt(x[i]), vd.log(x[i] - 9)))
    return _positive(x, lambda i: roots[i])


def _in_a_recurrence(x):
    @vd.recurrence((3, x.size), x.dtype, over="t")
    def r(r, t, i):
        return vd.where(t > 0, r[t - 1, i] * x[i] ** 0.25, 1)

    return _positive(x, lambda i: r[2, i])


def _in_a_scatter(x):
    roots = vd.scatter(x.shape, x.size, lambda k: (k, vd.sqrt(x[k])))
    return _positive(x, lambda i: roots[i])


def _in_a_reducing_stage(kind, term):
    def function(x):
        roots = vd.func(x.shape, lambda i: kind(2, lambda k: term(x[i])))
        return _positive(x, lambda i: roots[i])

    return function


def _own_root():
    root = vd.kernel(lambda x: vd.sqrt(x))
    root.gradient(lambda x, dy: dy / (2 * root(x)))
    return root


@pytest.mark.parametrize(
    "function",
    **cases(
        whole=lambda x: vd.where(x > 0, vd.sqrt(x), 0).sum(),
        else_branch=lambda x: vd.where(~(x > 0), 0, vd.sqrt(x)).sum(),
        nested=lambda x: vd.where(x >= 0, vd.where(x != 0, vd.sqrt(x), 0), 0).sum(),
        shared=lambda x: (vd.where(x > 2, vd.sqrt(x), 0) + vd.where(x == 1, vd.sqrt(x), 0)).sum(),
        stage=_in_a_stage,
        two_stages=_in_two_stages,
        unused_component=_in_a_tuple,
        sum=lambda x: _positive(x, lambda i: vd.sum(2, lambda k: vd.sqrt(x[i]) / 2)),
        fold=lambda x: _positive(x, lambda i: vd.fold(2, x[i] ** 2, lambda s, k: vd.sqrt(s))),
        mean_stage=_in_a_reducing_stage(vd.mean, vd.sqrt),
        max_stage=_in_a_reducing_stage(vd.max, vd.sqrt),
        prod_stage=_in_a_reducing_stage(vd.prod, lambda x: x**0.25),
        recurrence=_in_a_recurrence,
        scatter=_in_a_scatter,
        condition=lambda x: vd.scatter(1, x.size, lambda k: (0, vd.sqrt(x[k]), x[k] > 0))[0],
        own_gradient=lambda x: vd.where(x > 0, _own_root()(x), 0).sum(),
        own_gradient_of_a_scalar=lambda x: _positive(x, lambda i: _own_root()(x[i])),
    ),
)
def test_square_roots_that_are_not_chosen(function):
    x, first = np.float64([4, 0, -1, np.nan, -np.inf, 1]), grad(function)
    gives(first, x, want=[0.25, 0, 0, 0, 0, 0.5])
    gives(vd.vjp(first, 0), x, np.ones(6), want=[-1 / 32, 0, 0, 0, 0, -0.25])


@pytest.mark.parametrize(
    "function, want",
    **cases(
        slice=(lambda x: vd.sqrt(x).named("r")[::2].sum(), [0.25, 0, 0.5]),
        element=(lambda x: vd.sqrt(x).named("r")[0], [0.25, 0, 0]),
        gather=(lambda x: vd.sqrt(x).named("r")[np.int32([2, 0, 2])].sum(), [0.25, 0, 1]),
    ),
)
def test_elements_that_are_not_read(function, want):
    gives(grad(function), np.float64([4, -1, 1]), want=want)


def test_a_loser_of_a_maximum_may_be_infinite():
    x = np.float64([0, 2])
    gives(grad(lambda x: vd.log(x).max()), x, want=[0, 0.5])


def test_a_nan_cotangent_goes_only_to_the_chosen_branch():
    gradient = vjp(lambda a, b: vd.where(a > 0, a, b), None)
    a, dy = np.float64([1, -1]), np.float64([np.nan, np.inf])
    gives(gradient, a, a, dy, want=([np.nan, 0], [0, np.inf]))


def test_a_shifted_read_out_of_range():
    def function(x):
        return vd.sum(x.size, lambda i: vd.where(i > 0, x[i - 1] * x[i], 0))

    gives(grad(function), np.float64([1, 2, 4]), want=[2, 5, 2])


def _guarded(x, at, value):
    return vd.sum(at.size, lambda i: vd.where((at[i] >= 0) & (at[i] < x.size), value(i), 0))


def _through_a_shapeless_func(x, at):
    squares = vd.func(lambda i: x[at[i]] ** 2)
    return _guarded(x, at, lambda i: squares[i])


def _of_a_shapeless_func(x, at):
    squares = vd.func(lambda j: x[j] ** 2)
    return _guarded(x, at, lambda i: squares[at[i]])


@pytest.mark.parametrize(
    "function",
    **cases(
        direct=lambda x, at: _guarded(x, at, lambda i: x[at[i]] ** 2),
        prod=lambda x, at: _guarded(x, at, lambda i: vd.prod(2, lambda k: x[at[i]])),
        max=lambda x, at: _guarded(x, at, lambda i: vd.max(2, lambda k: x[at[i]] ** 2 - k)),
        through=_through_a_shapeless_func,
        of=_of_a_shapeless_func,
        extended=lambda x, at: vd.sum(at.size, lambda i: vd.extend(x)[at[i]] ** 2),
    ),
)
def test_a_gather_out_of_range(function):
    x, at, first = np.float64([1, 2, 4]), np.int64([2, -1, 3, 0, 1 << 40, 2]), grad(function)
    gives(first, x, at, want=[2, 0, 16])
    gives(vd.vjp(first, 0), x, at, np.ones(3), want=[2, 0, 4])


def test_a_gather_out_of_range_that_counts_raises():
    gradient = vjp(lambda x, at: x[at])
    for run in (gradient, gradient.reference):
        with pytest.raises(vd.BoundsError, match="test_branches.py"):
            run(np.ones(3), np.int32([0, 3]), np.ones(2))


def test_a_cotangent_of_zero_still_has_a_derivative():
    # The gate that keeps a NaN out must not make the gradient look flat in its cotangent.
    def function(x):
        roots = vd.sqrt(x).named("roots")
        return vd.where(x > 0, roots, 0)

    x = np.float64([4, -1, 1])
    gives(vd.vjp(vjp(function), 1), x, np.zeros(3), np.ones(3), want=[0.25, 0, 0.5])


def test_second_derivative_where_the_first_is_zero():
    def function(x):
        e = vd.exp(x).named("e")
        return vd.where(x < 5, (e - 1) ** 2, 0).sum()

    gives(vd.vjp(grad(function), 0), np.float64([0, 9]), np.ones(2), want=[2, 0])


@pytest.mark.parametrize("size", [1, 2, 5])
def test_an_element_counts_only_if_its_guard_holds_somewhere(size):
    @vd.kernel
    def shifted(a, ids):
        wide = vd.extend(a, "edge")
        picked = vd.func(lambda i: vd.where(ids[i] > 0, 2 * wide[i % 3], 0))
        return vd.func(a.shape, lambda i: vd.where(i >= 2, picked[a.size - 3], a[i]))

    ones, ids = np.ones(size), np.ones(size, int)
    want = [1, 1, 2 * (size - 2), 0, 0][:size]
    for gradient in (vd.vjp(shifted), vd.vjp(shifted).reference):
        np.testing.assert_array_equal(gradient(ones, ids, ones)[0], want)
