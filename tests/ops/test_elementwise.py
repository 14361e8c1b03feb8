import numpy as np
import pytest
import tensorflow as tf

import vecdsl as vd
from ops.beside_tensorflow import Call, agree, assert_same, noise
from vecdsl import ops
from vecdsl.ops.activations import UNARY

KINKS = np.float32([-7, -1, -0.0, 0, 0.5, 1, 6, 7])
THEIRS = {"relu1": lambda x: tf.nn.relu6(6 * x) / 6}


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_unary(dtype):
    """TensorFlow computes in float64, as it lacks some of these in half precision."""
    inside = np.linspace(-0.9, 0.9, 8)
    domains = dict.fromkeys(["acos", "asin", "atanh", "log1p", "tan"], inside)
    domains |= dict.fromkeys(["acosh", "log", "rsqrt", "sqrt"], inside + 2)
    x = np.array([domains.get(name, np.linspace(-3.5, 3.5, 8)) for name in UNARY], dtype)
    kernel = vd.kernel(lambda x: vd.stack([getattr(ops, n)(x[k]) for k, n in enumerate(UNARY)]))
    calls = [Call(name, theirs=THEIRS.get(name)) for name in UNARY]
    wide = tf.constant(x, tf.float64)
    with tf.GradientTape() as tape:
        tape.watch(wide)
        y = tf.stack([call.theirs(wide[k]) for k, call in enumerate(calls)])
    # TensorFlow holds leaky_relu's slope, and some of gelu's constants, in float32.
    tolerance = {np.float16: 2e-3, np.float32: 2e-6, np.float64: 1e-7}[dtype]
    found = kernel(x), vd.vjp(kernel, 0)(x, np.ones_like(x))
    for ours, theirs in zip(found, (y, tape.gradient(y, wide)), strict=True):
        assert ours.dtype == dtype
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance)


def test_kinks_ties_and_options():
    agree(
        *[Call(name, KINKS) for name in ("relu", "relu6", "elu", "selu", "softplus")],
        Call("relu1", KINKS, theirs=THEIRS["relu1"]),
        Call("leaky_relu", KINKS, 0.25),
        Call("gelu", KINKS, True),
        Call("silu", KINKS, beta=1.5),
        Call("maximum", KINKS, np.abs(KINKS)),
        Call("minimum", KINKS, np.abs(KINKS)),
        Call("clip_by_value", KINKS, -1.0, 6.0),
        Call("divide_no_nan", KINKS[::-1], KINKS),
    )


def test_nan_passes_and_large_arguments_do_not_overflow():
    x = np.float32([np.nan, -1e4, 1e4])
    names = "relu", "relu6", "elu", "softplus", "silu", "is_nan", "is_inf", "is_finite"
    pairs = [Call(name, *xs) for name in ("maximum", "minimum") for xs in [(x, 1.0), (1.0, x)]]
    agree(*[Call(name, x) for name in names], *pairs, gradients=False)


def test_arithmetic_broadcasts():
    x, y = np.abs(noise(2, 1, 3)) + 0.5, noise(4, 1)
    names = "add", "subtract", "multiply", "divide", "pow", "squared_difference", "atan2"
    agree(
        *[Call(name, x, y) for name in names],
        Call("where", x > 1, x, y),
        Call("add_n", [y, 2 * y, y * y]),
        Call("cast", x, np.float64),
    )


def test_comparisons_and_integers():
    x, y = np.int32([[-7], [2], [5]]), np.int32([2, -3])
    names = "equal", "not_equal", "less", "less_equal", "greater", "greater_equal"
    agree(
        *[Call(name, x, y) for name in (*names, "floordiv", "floormod", "divide", "maximum")],
        *[Call(name, x > 0, y > 0) for name in ("logical_and", "logical_or")],
        Call("logical_not", x > 0),
        Call("divide", x.astype(np.int8), y.astype(np.int8)),
        Call("cast", np.float32([-1.7, 2.9]), "int32"),
        gradients=False,
    )


def test_a_chain_is_one_pass():
    x, names = noise(37), ["Abs", "sqrt", "negative", "selu"]
    assert_same(ops.chain(x, names), tf.nn.selu(-tf.sqrt(tf.abs(x))))
    assert "allocate" not in ops.chain.lower(x, names).loops
