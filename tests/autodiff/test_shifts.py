"""A maximum that only keeps `exp` in range has no gradient. Any other keeps its own."""

import numpy as np
import pytest

import vecdsl as vd
from autodiff.oracles import cases, matches_slopes, noise, vjp


def top(x, axis=1):
    return x.max(axis, keepdims=True)


def normalized(e, axis=1):
    return e / e.sum(axis, keepdims=True)


def log_total(x):
    return vd.log(vd.exp(x).sum(1, keepdims=True))


def by_indices(x):
    @vd.func(x.shape[0])
    def total(i):
        most = vd.max(x.shape[1], lambda k: x[i, k])
        return most + vd.log(vd.sum(x.shape[1], lambda k: vd.exp(x[i, k] - most)))

    return total


def masked(x):
    e = vd.exp(x - top(x))
    return normalized(vd.func(x.shape, lambda i, j: vd.where(j <= i, e[i, j], 0)))


def weighted(x):
    e = vd.exp(x - top(x))
    return (e @ vd.sin(x)) * (1 / e.sum(1, keepdims=True))


def picked(x):
    most = x.max(1)
    first = vd.func(4, lambda i: most[vd.argmax(4, lambda k: x[i, k])])
    return first - vd.func(4, lambda i: most[vd.argmin(4, lambda k: x[i, k])])


def counts_ties(function, x):
    cotangent = np.ones_like(vd.kernel(function).reference(x))
    return any(name.endswith("ties") for name in vjp(function).stages(x, cotangent))


@pytest.mark.parametrize(
    "function",
    **cases(
        softmax=lambda x: normalized(vd.exp(x - top(x))),
        of_all=lambda x: vd.exp(x - x.max()) / vd.exp(x - x.max()).sum(),
        soft_min=lambda x: normalized(vd.exp(x.min(1, keepdims=True) - x)),
        log_softmax=lambda x: x - top(x) - log_total(x - top(x)),
        log_sum_exp=lambda x: top(x) + log_total(x - top(x)),
        tempered=lambda x: top(x) + 3 * log_total((x - top(x)) / 3),
        learned=lambda x: top(x) + log_total((x - top(x)) * x[0, 0]) / x[0, 0],
        by_indices=by_indices,
        masked=masked,
        weighted=weighted,
    ),
)
def test_a_maximum_that_cancels_costs_nothing(function):
    x = noise(4, 4)
    assert not counts_ties(function, x)
    matches_slopes(function, x)


@pytest.mark.parametrize(
    "function",
    **cases(
        shifted=lambda x: x - top(x),
        not_normalized=lambda x: vd.exp(x - top(x)),
        other_axis=lambda x: normalized(vd.exp(x - top(x)), 0),
        turned=lambda x: (m := top(x)).T + log_total(x - m),
        twice=lambda x: 2 * (m := top(x)) + log_total(x - m),
        other_factor=lambda x: (m := top(x)) * x[0, 0] + log_total((x - m) * x[0, 1]),
        factor_by_term=lambda x: normalized(vd.exp((x - top(x)) * x)),
        with_epsilon=lambda x: (e := vd.exp(x - top(x))) / (e.sum(1, keepdims=True) + 1),
        squared=lambda x: (e := vd.exp(x - top(x))) * e / e.sum(1, keepdims=True),
        clipped=lambda x: normalized(vd.exp(vd.maximum(x - top(x), -0.3))),
        filled=lambda x: normalized(vd.where(x > 0, vd.exp(x - top(x)), 0.5)),
        summed=lambda x: (x - (m := top(x))).sum(1, keepdims=True) + m,
        reciprocal=lambda x: 1 / (m := top(x)) + m,
        picked=picked,
        scanned=lambda x: vd.ops.cumsum(vd.exp(x - top(x)), 1),
    ),
)
def test_any_other_keeps_its_gradient(function):
    x = noise(4, 4)
    assert counts_ties(function, x)
    matches_slopes(function, x)


def test_a_path_that_is_stopped_does_not_cancel_another():
    def half_stopped(x):
        m = top(x)
        return (x - m) + vd.stop_gradient(m)

    x = np.float64([[1, 5, 2]])
    np.testing.assert_array_equal(vjp(half_stopped)(x, np.ones((1, 3))), [[1, -2, 1]])
