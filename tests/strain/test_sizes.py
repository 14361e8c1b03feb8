"""More elements than 32 bits can count, and more terms than a float32 can."""

import numpy as np
import pytest

import vecdsl as vd
from example_kernels import same, take

MANY = 2**31 + 37
SIDE = 46_349  # Its square is just past 2**31.


@pytest.fixture(params=["exact", "run-time"])
def call(request):
    """Calls a function as a kernel, through code for these very sizes or for any."""

    def run(function, x, **options):
        shape = x.shape if request.param == "exact" else (None,) * x.ndim
        return vd.kernel(function).compile(vd.Spec(shape, x.dtype))(x, **options)

    return run


def marked(*shape):
    """Zeros, which take no memory until they are written, but for a 3 first and a 5 last."""
    x = np.zeros(shape, np.int8)
    x.flat[0], x.flat[-1] = 3, 5
    return x


def test_a_float32_sum_goes_on_where_adding_one_changes_nothing(call):
    n = 2**25 + 3
    total, mean = call(lambda x: (x.sum(), x.mean()), np.ones(n, np.float32))
    assert abs(float(total) - n) <= 4  # one step between float32s
    assert mean == pytest.approx(1, rel=3e-7)


@pytest.mark.long
@pytest.mark.parametrize("shape", [(2**25 + 3, 2), (2, 2**25 + 3)])
def test_so_does_one_along_either_axis(call, shape):
    axis = int(np.argmax(shape))
    totals = call(lambda x: x.sum(axis), np.ones(shape, np.float32))
    np.testing.assert_allclose(totals, max(shape), rtol=1e-6)


@pytest.mark.long
def test_so_do_a_scatter_and_a_gradient():
    n = 2**25 + 3
    counts = vd.kernel(lambda x, at: vd.scatter(2, x.shape[0], lambda k: (at[k], x[k])))
    x, at = np.ones(n, np.float32), np.ones(n, np.int8)
    np.testing.assert_allclose(counts(x, at), [0, n], rtol=1e-6)
    slope = vd.grad(vd.kernel(lambda w, x: (w * x).sum()))(np.float32(1), x)
    np.testing.assert_allclose(slope, n, rtol=1e-6)


def test_offsets_past_32_bits():
    x = marked(MANY)
    same(take(x, np.int64([MANY - 1, 2**31, 0])), np.int8([5, 0, 3]))
    same(vd.kernel(lambda x: x + 1)(x[:: MANY - 1]), np.int8([4, 6]))


@pytest.mark.long
def test_reductions_of_more_than_2_to_the_31_elements(call):
    found = call(lambda x: (x.sum(), x.argmax(), (x == 0).sum()), marked(MANY))
    assert list(found) == [8, MANY - 1, MANY - 2]


@pytest.mark.long
def test_a_result_of_more_than_2_to_the_31_elements(call):
    y = call(lambda x: x[::-1] + 1, marked(MANY))
    assert (y.shape, y[0], y[-1], y[1:-1].min(), y[1:-1].max()) == ((MANY,), 6, 4, 1, 1)


@pytest.mark.long
def test_two_axes_whose_product_is_past_2_to_the_31(call):
    x, ends = marked(SIDE, SIDE), np.r_[3, np.zeros(SIDE - 2, np.int64), 5]
    for each in call(lambda x: (x.sum(0), x.sum(1)), x):
        same(each, ends)
    assert call(lambda x: x.reshape(-1).argmax(), x) == x.size - 1
    y = call(lambda x: x[1:] + x[:-1] + 1, x).ravel()
    assert (y[0], y[-1], y[1:-1].min(), y[1:-1].max()) == (4, 6, 1, 1)
