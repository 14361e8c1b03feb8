import math

import numpy as np
import pytest

from runtime.emulator.launching import fault, ints, run

IN_MATH = "sqrt exp expm1 log log1p log2 erf erfc sin cos tan asin acos atan tanh ceil floor"
FUNCTIONS = {
    **{name: getattr(math, name) for name in IN_MATH.split()},
    "rsqrt": lambda x: x**-0.5,
    "rint": round,
}


@pytest.mark.parametrize("dtype, suffix", [(np.float32, "f"), (np.float64, "")])
def test_math_functions(dtype, suffix):
    body = "".join(f"out[{i}] = {name}{suffix}(out[{i}]);" for i, name in enumerate(FUNCTIONS))
    out = run(body, threads=1, out=np.full(len(FUNCTIONS), 0.625, dtype))
    expected = [function(0.625) for function in FUNCTIONS.values()]
    np.testing.assert_allclose(out, expected, rtol=2 * np.finfo(dtype).eps)


def test_intrinsics():
    expected = {
        "min(-1, 2) + max(-1, 2)": 1,
        "min(~0u, 2u)": 2,
        "max(1ll << 40, 2ll)": 2**40,
        "max(~0ull, 2ull)": -1,
        "abs(n - (1ll << 40)) + abs(int(n - 3)) + llabs(n - 1)": 2**40 + 4,
        "4 * abs(n - 0.25f) + max(nan, 2.0f) + fminf(3.0f, nan)": 6,
        "sizeof exp(1.0f) + sizeof exp(1.0)": 12,
        "isnan(nan) + 2 * isnan(1.0) + 4 * isinf(1.0 / n) + 8 * isfinite(nan)": 5,
        "signbit(-0.0f) + copysignf(3, -0.0f)": -2,
        "__clz(0) + __clz(1)": 63,
        "__clzll(0) + __clzll(1)": 127,
        "__popc(~0u) + __popcll(~0ull)": 96,
        "__umulhi(~0u, ~0u)": 2**32 - 2,
        "__umul64hi(~0ull, 1ull << 62)": 2**62 - 1,
        "__mulhi(-1, 1) + __mul64hi(-1, 1)": -2,
        "__float_as_int(-2.0f)": -(2**30),
        "__float_as_uint(__uint_as_float(0x80000001u))": 0x80000001,
        "__double_as_longlong(2 * __longlong_as_double(1))": 2,
        # Overflow wraps, and only `fma` is fused.
        "int(n + 2147483647) + 1 > int(n + 2147483647)": 0,
        "(near * near - 1 - 0x1p-11f) * 0x1p24f": 0,
        "(fmaf(near, near, -1) - 0x1p-11f) * 0x1p24f": 1,
    }
    body = "float nan = __int_as_float(0x7fffffff), near = 1 + 0x1p-12f + n;\n"
    body += "\n".join(f"out[{i}] = {text};" for i, text in enumerate(expected))
    out = run(body, threads=1, n=0, out=np.zeros(len(expected), np.int64))
    assert dict(zip(expected, out.tolist(), strict=True)) == expected


def converted(function, values, dtype):
    body = f"for (int i = t; i < n; i += 64) out[i] = vd::{function}(given[i]);"
    return run(body, n=len(values), given=values, out=np.zeros(len(values), dtype))


def test_every_float16_is_widened():
    bits = np.arange(2**16, dtype=np.uint16)
    out, expected = converted("from_float16", bits, np.float32), bits.view(np.float16)
    np.testing.assert_array_equal(out, expected)
    np.testing.assert_array_equal(np.signbit(out), np.signbit(expected))


def test_float16_rounds_to_even():
    exact = np.float32([*np.arange(0x7C00, dtype=np.uint16).view(np.float16), 65536])
    ties = (exact[1:] + exact[:-1]) / 2
    near = [np.nextafter(ties, np.float32(side)) for side in (0, np.inf)]
    values = np.concatenate([exact, ties, *near, np.float32([1e30, np.inf])])
    values = np.concatenate([values, -values, np.float32([np.nan])])
    out = converted("to_float16", values, np.uint16)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(out[:-1], values[:-1].astype(np.float16).view(np.uint16))
    assert np.isnan(out.view(np.float16)[-1])


@pytest.mark.parametrize("dtype", ["int32", "uint32", "uint64", "float32", "float64"])
def test_atomic_add_gives_what_was_there(dtype):
    body = "out[1 + int(atomicAdd(out, 1))] = 7;"
    out = run(body, grid=(2, 1, 1), out=np.zeros(129, dtype))
    assert out.tolist() == [128] + [7] * 128


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint64"])
def test_atomic_extremes(dtype):
    values = np.frombuffer(np.random.default_rng(0).bytes(512), dtype)[:64]
    body = "atomicMin(out, given[t]); atomicMax(out + 1, given[t]);"
    assert run(body, given=values, out=values[:2].copy()).tolist() == [values.min(), values.max()]


@pytest.mark.parametrize("dtype", ["int32", "uint32", "uint64"])
def test_one_thread_wins_a_swap(dtype):
    body = "if (atomicCAS(out, 0, 9) == 0) atomicAdd(out + 1, 1);"
    assert run(body, out=np.zeros(2, dtype)).tolist() == [9, 1]


@pytest.mark.parametrize("operator", ["/", "%"])
@pytest.mark.parametrize("divisor, cause", [(0, "by zero"), (-1, "the least integer by -1")])
def test_a_division_does_not_end_the_process(operator, divisor, cause):
    body = f"if (t == 2) *out = n {operator} divisor;"
    text = fault(body, n=-(2**63), divisor=divisor, out=ints())
    assert f"integer division: thread 2 of block (0, 0, 0) divides {cause} on line" in text
