"""Operations whose results are specified bit for bit: `//` and `%` of floats, `**` of integers."""

import numpy as np
import pytest

import vecdsl as vd

COUNT = 20_000
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

divide = vd.kernel(lambda x, y: (x // y, x % y))
power = vd.kernel(lambda x, y: x**y)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_float_division_and_remainder_are_numpys(dtype):
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    signed = lambda values: (rng.choice([-1, 1], COUNT) * values).astype(dtype)
    anything = lambda: signed(2 ** rng.uniform(info.minexp - info.nmant, info.maxexp, COUNT))
    special = np.array([0, 0.1, 1, 3, info.smallest_subnormal, info.max, np.inf, np.nan], dtype)
    special = np.concatenate([special, -special])
    divisors = anything()
    multiples = divisors * signed(np.rint(2 ** rng.uniform(0, 60, COUNT)))
    pairs = [
        [grid.ravel() for grid in np.meshgrid(special, special)],
        (anything(), anything()),
        (signed(rng.uniform(0, 100, COUNT)), signed(rng.uniform(0, 5, COUNT))),
        (multiples, divisors),
        (np.nextafter(multiples, dtype(0)), divisors),
    ]
    x, y = (np.concatenate(side) for side in zip(*pairs, strict=True))
    for got, expected in zip(divide(x, y), (x // y, x % y), strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)
        numbers = ~np.isnan(expected)
        np.testing.assert_array_equal(np.signbit(got[numbers]), np.signbit(expected[numbers]))


@pytest.mark.parametrize("dtype", [f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64)])
def test_integer_powers_wrap(dtype):
    info, rng = np.iinfo(dtype), np.random.default_rng(0)
    bases = rng.integers(info.min, info.max, COUNT, dtype, endpoint=True)
    exponents = rng.integers(0, info.max, COUNT, dtype, endpoint=True)
    # Sorted, so that there are whole vectors of short exponents as well as of long ones.
    exponents = np.sort(exponents >> rng.integers(0, info.bits, COUNT, dtype))
    np.testing.assert_array_equal(power(bases, exponents), bases**exponents, strict=True)


@pytest.mark.parametrize("dtype", [np.int8, np.int64])
def test_negative_integer_exponents_cut_towards_zero(dtype):
    least = np.iinfo(dtype).min
    bases = np.array([1, -1, -1, -1, 2, -3, 0, least], dtype)
    exponents = np.array([-5, -5, -4, least, -1, -1, -1, -1], dtype)
    assert power(bases, exponents).tolist() == [1, -1, 1, 1, 0, 0, 0, 0]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_wide_integers_round_once_whether_or_not_their_neighbours_are_small(dtype):
    rng = np.random.default_rng(0)
    x = rng.integers(-(2**63), 2**63, COUNT) >> np.sort(rng.integers(0, 64, COUNT))
    x[-100::9] = 2**31
    converted = vd.kernel(lambda x: x.astype(dtype))(x)
    np.testing.assert_array_equal(converted, x.astype(dtype), strict=True)


@pytest.mark.parametrize("dtype", [f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64)])
def test_vectors_of_integers_divide_as_numpy_does(dtype):
    info, rng = np.iinfo(dtype), np.random.default_rng(0)
    ends = [n + step for n in (info.min, -(2**31), 0, 2**31, info.max) for step in range(-2, 3)]
    special = np.array([n for n in ends if info.min <= n <= info.max], dtype)
    # Sorted, so that there are whole vectors of short numbers as well as of long ones.
    shifts = np.sort(rng.integers(0, info.bits, COUNT, dtype))
    a, b = rng.integers(info.min, info.max, (2, COUNT), dtype, endpoint=True) >> shifts
    b >>= rng.integers(0, info.bits // 2, COUNT, dtype)
    with np.errstate(all="ignore"):
        grid = [each.ravel().repeat(32) for each in np.meshgrid(special, special)]
        x, y = map(
            np.concatenate, zip(grid, (a, b), (a // b * b, b), (a // b * b - 1, b), strict=True)
        )
        expected = x // y, x % y, x // 7, x % 100
    kernel = vd.kernel(lambda x, y: (x // y, x % y, x // 7, x % 100))
    for got, wanted in zip(kernel(x, y), expected, strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)
