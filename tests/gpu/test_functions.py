"""Every float function is within 4 ULP, with denormals, infinities, NaN and signed zeros."""

import ml_dtypes
import numpy as np
import pytest

import vecdsl as vd
from gpu.edges import FLOATS, all_pairs, differing, edges
from gpu.running import ON_CARD, run

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

UNARY = (
    *("sqrt", "rsqrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p"),
    *("sin", "cos", "tan", "arcsin", "arccos", "arctan", "sigmoid", "erf"),
    *("sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh"),
)
BINARY = ("power", "arctan2")
COUNT = 50_000 if ON_CARD else 300


@vd.kernel
def functions(x, y):
    def element(i):
        unary = [getattr(vd, name)(x[i]) for name in UNARY]
        return *unary, *[getattr(vd, name)(x[i], y[i]) for name in BINARY]

    return vd.func(x.shape, element)


def sample(dtype, rng):
    info, signs = ml_dtypes.finfo(dtype), rng.choice([-1, 1], COUNT)
    every_exponent = signs * 2 ** rng.uniform(info.minexp - info.nmant, info.maxexp, COUNT)
    near_one = 1 + signs * 2 ** rng.uniform(-info.nmant, 0, COUNT)
    near_right_angles = np.rint(2 ** rng.uniform(0, 40, COUNT)) * (np.pi / 2)
    near_overflow = rng.uniform(-1.2, 1.2, COUNT) * info.maxexp
    moderate = rng.uniform(-1, 1, COUNT), rng.uniform(-7, 7, COUNT)
    parts = [every_exponent, near_one, near_right_angles, near_overflow, *moderate]
    return np.concatenate(parts).astype(dtype)


def ulps(got, want):
    """How many floats apart they are. A wrong NaN, sign or zero is infinitely far."""
    bits = [each.view(f"i{each.itemsize}").astype(np.int64) for each in (got, want)]
    apart, wrong = np.zeros(got.shape), differing(got, want)
    comparable = ~(np.isnan(got) | np.isnan(want)) & ((bits[0] < 0) == (bits[1] < 0))
    apart[wrong] = np.where(comparable, np.abs(bits[0] - bits[1]), np.inf)[wrong]
    return apart


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_functions_are_within_four_ulp(dtype):
    rng = np.random.default_rng(0)
    first = sample(dtype, rng)
    x, y = np.hstack([all_pairs(edges(dtype)), np.stack([first, rng.permutation(first)])])
    results = run(functions, x, y), functions.reference(x, y)
    faults = []
    for name, got, want in zip(UNARY + BINARY, *results, strict=True):
        apart = ulps(got, want)
        if apart[k := apart.argmax()] > 4:
            faults.append(f"{name} at {x[k]!r}, {y[k]!r}: {got[k]!r}, not {want[k]!r}")
    assert not faults, "\n".join(faults)
