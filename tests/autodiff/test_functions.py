"""The derivative of each math function, in its domain and at its awkward points."""

import ml_dtypes
import mpmath
import numpy as np
import pytest

import vecdsl as vd
from autodiff.oracles import cases, close, gives, grad, matches_slopes, noise, vjp

ANY, POSITIVE, UNIT = [-2.3, -0.4, 0.3, 1.7], [0.01, 0.3, 1.7, 40], [-0.9, -0.2, 0, 0.6]

UNARY = cases(
    abs=(vd.abs, abs, ANY),
    negative=(vd.negative, lambda x: -x, ANY),
    reciprocal=(vd.reciprocal, lambda x: 1 / x, ANY),
    square=(vd.square, lambda x: x * x, ANY),
    sqrt=(vd.sqrt, mpmath.sqrt, POSITIVE),
    rsqrt=(vd.rsqrt, lambda x: 1 / mpmath.sqrt(x), POSITIVE),
    exp=(vd.exp, mpmath.exp, ANY),
    exp2=(vd.exp2, lambda x: 2**x, ANY),
    expm1=(vd.expm1, mpmath.expm1, ANY),
    log=(vd.log, mpmath.log, POSITIVE),
    log2=(vd.log2, lambda x: mpmath.log(x, 2), POSITIVE),
    log10=(vd.log10, mpmath.log10, POSITIVE),
    log1p=(vd.log1p, mpmath.log1p, UNIT),
    sin=(vd.sin, mpmath.sin, ANY),
    cos=(vd.cos, mpmath.cos, ANY),
    tan=(vd.tan, mpmath.tan, ANY),
    arcsin=(vd.arcsin, mpmath.asin, UNIT),
    arccos=(vd.arccos, mpmath.acos, UNIT),
    arctan=(vd.arctan, mpmath.atan, ANY),
    sinh=(vd.sinh, mpmath.sinh, ANY),
    cosh=(vd.cosh, mpmath.cosh, ANY),
    tanh=(vd.tanh, mpmath.tanh, ANY),
    arcsinh=(vd.arcsinh, mpmath.asinh, ANY),
    arccosh=(vd.arccosh, mpmath.acosh, [1.01, 1.5, 3, 40]),
    arctanh=(vd.arctanh, mpmath.atanh, UNIT),
    sigmoid=(vd.sigmoid, lambda x: 1 / (1 + mpmath.exp(-x)), ANY),
    erf=(vd.erf, mpmath.erf, ANY),
    cube=(lambda x: x**3, lambda x: x**3, ANY),
    inverse_square=(lambda x: x**-2, lambda x: x**-2, ANY),
    fractional_power=(lambda x: x**1.5, lambda x: x**1.5, POSITIVE),
    power_of_three=(lambda x: 3**x, lambda x: 3**x, ANY),
)


@pytest.mark.parametrize("function, exact, points", **UNARY)
def test_three_derivatives(function, exact, points):
    first = grad(lambda x: function(x).sum())
    second = grad(lambda x: first(x).sum())
    third = grad(lambda x: second(x).sum())
    with mpmath.workdps(40):
        want = [[float(mpmath.diff(exact, x, order)) for x in points] for order in (1, 2, 3)]
    x = np.float64(points)
    close(first(x), want[0])
    found = [second.reference(x), third.reference(x)]
    np.testing.assert_allclose(found, want[1:], rtol=1e-11, atol=1e-14)


@pytest.mark.parametrize("name", ["sign", "floor", "ceil", "trunc", "rint", "round"])
def test_steps_are_flat(name):
    gradient = grad(lambda x: (getattr(vd, name)(x) + 2 * x).sum())
    gives(gradient, np.float64([-1.5, 0, 0.3, 2]), want=[2, 2, 2, 2])


@pytest.mark.parametrize(
    "function",
    **cases(
        divide=lambda a, b: a / b,
        power=lambda a, b: vd.power(a + 2, b),
        arctan2=lambda a, b: vd.arctan2(a, b),
        remainder=lambda a, b: (5 * a) % b,
        floor_divide=lambda a, b: (5 * a) // b * a,
        minimum=lambda a, b: vd.minimum(a, b) * a,
        maximum=lambda a, b: vd.maximum(a, b) * b,
        clip=lambda a, b: vd.clip(a, b - 0.5, b * b) * a,
        ufuncs=lambda a, b: np.multiply(np.tanh(a), np.exp(b)),
        tests=lambda a, b: vd.isfinite(a) * b + vd.logical_or(a > b, vd.isnan(b)) * a * a,
        through_an_integer=lambda a, b: (3 * a).astype(np.int32) * b,
    ),
)
def test_two_operands(function):
    matches_slopes(function, noise(2, 7), noise(7))


def test_abs_is_flat_at_zero():
    gives(grad(lambda x: abs(x).sum()), np.float64([-2, 0, -0.0, 3]), want=[-1, 0, 0, 1])


@pytest.mark.parametrize("exponent, want", [(0, 0), (1, 1), (2, 0), (3, 0), (0.5, np.inf)])
def test_constant_power_at_zero(exponent, want):
    gives(grad(lambda x: (x**exponent).sum()), np.zeros(1), want=[want])


def test_power_at_a_base_of_zero():
    a, b = np.zeros(4), np.float64([0, 1, 2, 2.5])
    gives(grad(lambda a, b: (a**b).sum(), (0, 1)), a, b, want=([0, 1, 0, 0], [0, 0, 0, 0]))


def test_whole_power_of_a_negative_base():
    a, b = np.float64([-2, -2, -2, 0]), np.int32([3, 0, -1, 0])
    gives(grad(lambda a, b: (a**b).sum()), a, b, want=[12, 0, -0.25, 0])


def test_polynomial_at_zero():
    first = grad(lambda x: vd.sum(4, lambda k: (k + 1) * x**k))
    gives(first, np.float64(0), want=2)
    gives(vd.grad(first), np.float64(0), want=6)


@pytest.mark.parametrize("function", [vd.tanh, vd.sigmoid, vd.erf, vd.arctan])
def test_saturated_functions_are_flat_and_not_nan(function):
    x = np.float64([-np.inf, -1e200, 1e200, np.inf])
    gives(grad(lambda x: function(x).sum()), x, want=np.zeros(4))


def test_arctan2_of_huge_and_tiny_operands():
    x = np.float32([1e20, 1e-25])
    close(grad(lambda a, b: vd.arctan2(a, b).sum())(x, x) * x, [0.5, 0.5], rtol=1e-6)


def test_a_nan_that_counts_shows_in_the_gradient():
    gives(grad(lambda x: vd.sqrt(x).sum()), np.float64([-1, 0, 4]), want=[np.nan, np.inf, 0.25])


@pytest.mark.parametrize(
    "dtype, rtol", [(np.float32, 1e-6), (np.float16, 2e-3), (ml_dtypes.bfloat16, 2e-2)]
)
def test_a_gradient_has_the_type_of_its_input(dtype, rtol):
    x, w, dy = (noise(*shape).astype(dtype) for shape in [(3, 4), (4, 5), (3, 5)])
    gradient = vjp(lambda x, w: vd.tanh(x @ w), None)
    want = gradient.reference(*(each.astype(np.float64) for each in (x, w, dy)))
    for found in (gradient(x, w, dy), gradient.reference(x, w, dy)):
        assert [each.dtype for each in found] == [dtype, dtype]
        close(found, want, rtol)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_gradients_of_halves_are_summed_in_float32(dtype):
    # Adding 1 to 2048 changes neither type.
    x, ones = np.ones(1, dtype), np.ones(4096, dtype)
    gives(vjp(lambda x, y: x[0] * y), x, ones, ones, want=[4096])
    gives(vjp(lambda x, at: x[at]), x, np.zeros(4096, np.int32), ones, want=[4096])


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_square_takes_the_greatest_cotangent(dtype):
    x, most = np.array([0.25, 0], dtype), np.finfo(dtype).max
    gives(vjp(lambda x: x * x), x, np.full(2, most), want=[most / 2, 0])


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32])
def test_a_maximum_is_found_again_whatever_the_rounding(dtype):
    x, w = noise(40, 9).astype(dtype), noise(9).astype(dtype)
    gradient = grad(lambda x, w: (x + vd.exp(w) * w).max(axis=1).sum())
    for found in (gradient(x, w), gradient.reference(x, w)):
        close(found.astype(np.float64).sum(axis=1), np.ones(40), rtol=1e-2)


def test_mixed_types():
    a, b = np.float16([1, 2]), np.float64([3, 0.5])
    gradient = grad(lambda a, b: (a * b + b.astype(np.float32) ** 2).sum(), None)
    gives(gradient, a, b, want=([3, 0.5], [7, 3]))
    assert [each.dtype for each in gradient(a, b)] == [np.float16, np.float64]
