"""Every float function against a wider type, over its whole domain."""

import math

import mpmath
import numpy as np
import pytest

import vecdsl as vd

COUNT = 20_000
WIDER = {np.float32: np.float64, np.float64: np.longdouble}
NO_WIDER = np.finfo(np.longdouble).nmant <= 52
FLOATS = [
    np.float32,
    pytest.param(np.float64, marks=pytest.mark.skipif(NO_WIDER, reason="long double is double")),
]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def wide_erf(x):
    if x.dtype == np.float64:
        return np.array([math.erf(v) for v in x])
    with mpmath.workdps(25):
        values = [mpmath.erf(v) for v in np.clip(x, -10, 10).astype(float).tolist()]
        return np.copysign(np.array([str(v) for v in values], np.longdouble), x)


REFERENCES = {
    **{
        name: getattr(np, name)
        for name in (
            *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p"),
            *("sin", "cos", "tan", "arcsin", "arccos", "arctan"),
            *("sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh"),
        )
    },
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": wide_erf,
}


def unary(name):
    return vd.kernel(lambda x: getattr(vd, name)(x))


KERNELS = {name: unary(name) for name in REFERENCES}
power = vd.kernel(lambda x, y: x**y)
arctan2 = vd.kernel(lambda y, x: vd.arctan2(y, x))


def specials(dtype):
    info = np.finfo(dtype)
    extremes = [info.smallest_subnormal, info.tiny, info.max / 2, info.max, np.inf, np.nan]
    positive = np.array([0, 0.5, 1, 2, 2.5, 3, 2**info.nmant + 1, *extremes], dtype)
    return np.concatenate([positive, -positive])


def arguments(dtype, count=COUNT):
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    signs = lambda: rng.choice([-1, 1], count)
    every_exponent = 2 ** rng.uniform(info.minexp - info.nmant, info.maxexp, count)
    near_one = 1 + signs() * 2 ** rng.uniform(-info.nmant, 0, count)
    near_right_angles = np.rint(2 ** rng.uniform(0, 50, count)) * (np.pi / 2)
    past_overflow_and_underflow = rng.uniform(-1.2, 1.2, count) * info.maxexp
    moderate = 2 ** rng.uniform(-12, 12, count)
    parts = [
        specials(dtype),
        rng.uniform(-1, 1, count),
        rng.uniform(-7, 7, count),
        past_overflow_and_underflow,
        *[signs() * part for part in (every_exponent, near_one, near_right_angles, moderate)],
    ]
    return np.concatenate(parts, dtype=dtype)


def special_pairs(dtype):
    return [grid.ravel() for grid in np.meshgrid(specials(dtype), specials(dtype))]


def assert_accurate(kernel, reference, *args, ulps=4):
    dtype = args[0].dtype.type
    info = np.finfo(dtype)
    got, exact = kernel(*args), reference(*[arg.astype(WIDER[dtype]) for arg in args])
    assert got.dtype == dtype
    exponent = np.maximum(np.frexp(exact)[1] - 1, info.minexp)
    error = abs(got - exact) / np.ldexp(np.ones_like(exact), exponent - info.nmant)
    error[np.isnan(error) | (np.signbit(got) != np.signbit(exact)) | (exact == 0)] = np.inf
    rounded = exact.astype(dtype)
    identical = (got == rounded) & (np.signbit(got) == np.signbit(rounded))
    error[identical | (np.isnan(got) & np.isnan(exact))] = 0
    k = error.argmax()
    assert error[k] <= ulps, f"at {[arg[k] for arg in args]}: {got[k]!r}, not {exact[k]!r}"


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", REFERENCES)
def test_functions_are_within_four_ulp(name, dtype):
    count = COUNT // 10 if name == "erf" else COUNT
    assert_accurate(KERNELS[name], REFERENCES[name], arguments(dtype, count))


@pytest.mark.parametrize("dtype", FLOATS)
def test_power_is_within_one_ulp(dtype):
    x, rng = arguments(dtype), np.random.default_rng(1)
    spanning_the_range = rng.uniform(-1.2, 1.1, x.size) * np.finfo(dtype).maxexp / np.log2(abs(x))
    pairs = [
        special_pairs(dtype),
        (x, rng.permutation(x)),
        (x, rng.integers(-9, 10, x.size)),
        (abs(x), spanning_the_range),
    ]
    bases, exponents = (np.concatenate(side, dtype=dtype) for side in zip(*pairs, strict=True))
    assert_accurate(power, np.power, bases, exponents, ulps=1)


BY_PRODUCTS = [5, 6, 13, 255, -2, -3, -12]
BY_ROOTS = [1.5, -0.5, -1.5, 100.5, -7.5, 0.25, 0.75, -0.25, -0.75, 1.25, -2.75]
MILD = [2.4, 1 / 2.2, 1 / 3, -2.49, 1e-3, -0.1]


@pytest.mark.parametrize("exponent", [0.75, -0.75])
def test_powers_by_two_roots_are_within_four_ulp_at_every_float32(exponent):
    """Their roundings could add up to more, and repeat after four doublings."""
    kernel = vd.kernel(lambda x: x**exponent)
    for first in 2 ** np.arange(4, dtype=np.float32):
        x = (first.view(np.int32) + np.arange(1 << 23, dtype=np.int32)).view(np.float32)
        exact = x.astype(np.float64) ** exponent
        assert (abs(kernel(x) - exact) <= 4 * np.spacing(exact.astype(np.float32))).all()


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("exponent", [*BY_PRODUCTS, *BY_ROOTS, *MILD])
def test_power_with_a_constant_exponent_is_within_four_ulp(exponent, dtype):
    expected = lambda x: np.power(x, np.full_like(x, np.array(exponent, dtype)))
    assert_accurate(vd.kernel(lambda x: x**exponent), expected, arguments(dtype))


@pytest.mark.parametrize("dtype", WIDER)
def test_representable_powers_with_constant_exponents_are_exact(dtype):
    kernel, x = vd.kernel(lambda x: (x**5, (x * x) ** 2.5, x**-3)), np.arange(1, 28, dtype=dtype)
    fifths, halves, inverses = kernel(x)
    assert fifths.tolist() == halves.tolist() == [n**5 for n in range(1, 28)]
    assert inverses[[0, 1, 3, 7]].tolist() == [1, 2**-3, 2**-6, 2**-9]


@pytest.mark.parametrize("dtype", FLOATS)
def test_arctan2_is_within_four_ulp(dtype):
    x, rng = arguments(dtype), np.random.default_rng(1)
    pairs = [special_pairs(dtype), (x, rng.permutation(x)), (x, x * rng.uniform(-3, 3, x.size))]
    ys, xs = (np.concatenate(side, dtype=dtype) for side in zip(*pairs, strict=True))
    assert_accurate(arctan2, np.arctan2, ys, xs)


@pytest.mark.parametrize("dtype", WIDER)
def test_powers_of_two_and_ten_are_exact(dtype):
    info = np.finfo(dtype)
    n = np.arange(info.minexp - info.nmant, info.maxexp)
    twos, n = np.ldexp(dtype(1), n), n.astype(dtype)
    np.testing.assert_array_equal(KERNELS["exp2"](n), twos)
    np.testing.assert_array_equal(KERNELS["log2"](twos), n)
    np.testing.assert_array_equal(power(np.full_like(n, 2), n), twos)
    digits = range(math.ceil(math.log10(info.tiny)), math.floor(math.log10(info.max)) + 1)
    tens = np.array([float(f"1e{k}") for k in digits], dtype)
    np.testing.assert_array_equal(KERNELS["log10"](tens), digits)


@pytest.mark.parametrize("dtype", WIDER)
def test_representable_powers_are_exact(dtype):
    limit = 2 ** (np.finfo(dtype).nmant + 1)
    triples = [(b, e, b**e) for b in range(-999, 1000) for e in range(54) if abs(b**e) < limit]
    bases, exponents, powers = np.array(triples, dtype).T.copy()
    np.testing.assert_array_equal(power(bases, exponents), powers)
    np.testing.assert_array_equal(power(bases * bases, np.full_like(bases, 0.5)), abs(bases))
    x = arguments(dtype)
    np.testing.assert_array_equal(power(x, np.ones_like(x)), x)


@pytest.mark.parametrize("dtype", WIDER)
@pytest.mark.parametrize(
    "name, x, expected",
    [
        ("exp", [0, -np.inf, -1e9], [1, 0, 0]),
        ("expm1", [-np.inf, -50], [-1, -1]),
        ("cos", [0, np.pi], [1, -1]),
        ("sin", [np.pi / 2], [1]),
        ("cosh", [0], [1]),
        ("arctan", [1, np.inf], [np.pi / 4, np.pi / 2]),
        ("arccos", [-1, 0], [np.pi, np.pi / 2]),
        ("tanh", [-np.inf, -20, 20, np.inf], [-1, -1, 1, 1]),
        ("erf", [-np.inf, -7, 7, np.inf], [-1, -1, 1, 1]),
        ("sigmoid", [-np.inf, 0, 50, np.inf], [0, 0.5, 1, 1]),
    ],
)
def test_landmarks_are_exact(name, x, expected, dtype):
    np.testing.assert_array_equal(KERNELS[name](np.array(x, dtype)), np.array(expected, dtype))


@pytest.mark.parametrize("dtype", WIDER)
@pytest.mark.parametrize("name", ["sin", "cos", "tanh", "sigmoid", "erf"])
def test_bounded_functions_never_pass_one(name, dtype):
    assert abs(KERNELS[name](np.linspace(-40, 40, 1_000_000, dtype=dtype))).max() <= 1
