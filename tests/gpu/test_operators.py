"""Every operator and cast, in every dtype, is exact at the edges."""

import operator

import ml_dtypes
import numpy as np
import pytest

import vecdsl as vd
from gpu.edges import BOOL, DTYPES, FLOATS, HALVES, SIGNED, UNSIGNED, all_pairs, differing, edges
from gpu.running import run

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def binary(module, names):
    return {name: getattr(module, name) for name in names.split()}


def unary(module, names):
    return {name: lambda a, _, f=f: f(a) for name, f in binary(module, names).items()}


COMMON = {
    **binary(operator, "add mul lt le gt ge eq ne"),
    **binary(vd, "minimum maximum logical_and logical_or"),
    **unary(vd, "abs logical_not"),
    "where": lambda a, b: vd.where(a < b, b, a),
}
BITWISE = binary(operator, "and_ or_ xor") | unary(operator, "invert")
NUMERIC = binary(operator, "sub truediv floordiv mod") | unary(vd, "negative sign square")
OF_INTEGERS = {
    **binary(operator, "lshift rshift pow"),
    "// 7": lambda a, _: a // 7,
    "% 8": lambda a, _: a % 8,
    # C widens narrow operands, and lets a compiler assume that signed ones do not overflow.
    "wrapped product >> 1": lambda a, b: (a * b) >> 1,
    "a + 1 > a": lambda a, _: a + 1 > a,
    "-a < 0": lambda a, _: -a < 0,
}
OF_FLOATS = {
    **unary(vd, "sqrt reciprocal floor ceil trunc rint round isnan isinf isfinite"),
    "clip": lambda a, _: vd.clip(a, -1, 2),
    "+ inf": lambda a, _: a + np.inf,
    "or NaN": lambda a, b: vd.where(a < b, a, np.nan),
    "or -0.0": lambda a, b: vd.where(a < b, a, -0.0),
}
EITHER_ZERO = {"minimum", "maximum"}


def operations(dtype):
    if dtype == BOOL:
        return COMMON | BITWISE
    return COMMON | NUMERIC | (OF_FLOATS if dtype in FLOATS else BITWISE | OF_INTEGERS)


def casts(dtype):
    return {f"to {to}": lambda a, _, to=to: a.astype(to) for to in DTYPES if to != dtype}


def assert_exact(table, pairs):
    """`table(dtype)` names functions of two scalars. One kernel applies them all to `pairs`."""

    def results(x):
        functions = table(x.dtype).values()
        return vd.func(x.shape[1], lambda i: tuple(f(x[0, i], x[1, i]) for f in functions))

    kernel = vd.kernel(lambda *arrays: tuple(each for x in arrays for each in results(x)))
    cases = [(name, x) for x in pairs for name in table(x.dtype)]
    outcomes = zip(cases, run(kernel, *pairs), kernel.reference(*pairs), strict=True)
    faults = [
        f"{x.dtype} {name} of {x[:, k]}: {got[k]}, not {want[k]}"
        for (name, x), got, want in outcomes
        for k in differing(got, want, signed_zeros=name not in EITHER_ZERO)[:1]
    ]
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize(
    "dtypes", [SIGNED, (BOOL, *UNSIGNED), FLOATS], ids=["signed", "unsigned", "floats"]
)
def test_operators(dtypes):
    assert_exact(operations, [all_pairs(edges(dtype)) for dtype in dtypes])


def near_the_limits_of_integers(dtype):
    powers = 2.0 ** np.array([7, 8, 15, 16, 31, 32, 63, 64])
    eps = float(ml_dtypes.finfo(dtype).eps)
    near = np.concatenate([powers - 1, powers - 0.5, powers * (1 - eps / 2), powers, powers + 1])
    return np.concatenate([near, -near]).astype(dtype)


def test_casts_wrap_or_saturate():
    values = [
        np.concatenate([edges(dtype), near_the_limits_of_integers(dtype)])
        if dtype in FLOATS
        else edges(dtype)
        for dtype in DTYPES
    ]
    assert_exact(casts, [np.stack([each, each]) for each in values])


@pytest.mark.parametrize("half", HALVES, ids=str)
def test_halves_round_once_to_the_nearest_even(half):
    """A float64 or an integer beside a tie would land on it, if it went through float32."""
    infinity = np.array(np.inf, half).view(np.uint16)
    bits = np.r_[0 : infinity - 1 : 61, infinity - 2].astype(np.uint16)
    below, above = ((bits + step).view(half).astype(np.float64) for step in (0, 1))
    ties, even = (below + above) / 2, np.where(bits % 2, above, below)
    whole = (above - below >= 4) & (above < 2**63)
    floats = [ties.astype(dtype) for dtype in (np.float32, np.float64)]
    arrays = [np.stack([np.nextafter(t, 0), t, np.nextafter(t, np.inf)]) for t in floats]
    arrays.append(ties[whole].astype(np.int64) + np.array([[-1], [0], [1]]))

    results = run(vd.kernel(lambda *arrays: tuple(x.astype(half) for x in arrays)), *arrays)
    want = np.stack([below, even, above])
    for got, expected in zip(results, [want, want, want[:, whole]], strict=True):
        np.testing.assert_array_equal(got.astype(np.float64), expected)


def test_scalars_and_constants_of_every_kind_reach_the_device():
    table = np.int16([3, -1, 4])

    @vd.kernel
    def mixed(x, flag, count, scale, byte):
        element = lambda i: (
            vd.where(flag, x[i] + count, np.iinfo(np.int64).min),
            x[i] * scale,
            vd.asarray(table)[i] * byte,
            x[i].astype(np.uint64) ^ np.uint64(2**64 - 1),
        )
        return vd.func(x.shape, element)

    x = np.int64([1, -2, 2**40])
    for flag in True, False:
        args = x, flag, 2**35 + 1, 0.1, np.uint8(200)
        for got, want in zip(run(mixed, *args), mixed.reference(*args), strict=True):
            np.testing.assert_array_equal(got, want, strict=True)
