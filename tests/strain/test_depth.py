"""Expressions too deep to recurse over, or too shared to write out as trees, with gradients."""

import numpy as np
import pytest

import vecdsl as vd

X = np.array([0.25, 0.5, 2.0])
SLOPE = 1.0001


def chain(depth):
    def function(x):
        for _ in range(depth // 2):
            x = x * SLOPE + 1
        return x

    return function, np.full(3, SLOPE ** (depth // 2))


def doubling(levels):
    def function(x):
        for _ in range(levels):
            x = x * 0.75 + x * 0.5
        return x

    return function, np.full(3, 1.25**levels)


def selects(levels):
    """Each level reads the one before three times."""

    def function(x):
        where = np.where if isinstance(x, np.ndarray) else vd.where
        for _ in range(levels):
            x = where(x > 1, x * 0.5, x * 1.5)
        return x

    return function, function(X) / X


def long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


CASES = [(chain, 1200), (doubling, 100), long(selects, 100), long(chain, 10_000)]


@pytest.fixture(params=["elements", long("tensors")])
def applied(request):
    """Applies a function to one element at a time, or to a whole tensor."""
    if request.param == "tensors":
        return lambda function, x: function(x)
    return lambda function, x: vd.func(x.shape, lambda i: function(x[i]))


@pytest.mark.parametrize("make, size", CASES)
def test_values(applied, make, size):
    function, _ = make(size)
    np.testing.assert_allclose(vd.kernel(lambda x: applied(function, x))(X), function(X), 1e-10)


@pytest.mark.parametrize("make, size", CASES)
def test_gradients(applied, make, size):
    function, slopes = make(size)
    total = vd.kernel(lambda x: applied(function, x).sum())
    np.testing.assert_allclose(vd.grad(total)(X), slopes, 1e-10)
