"""Each translation gives TensorFlow's values and gradients, at awkward numbers too."""

import math

import numpy as np
import pytest
import tensorflow as tf

import vecdsl as vd
from vecdsl.tf.fusing import arithmetic, arranging
from vecdsl.tf.fusing.erfc import erfc
from vecdsl.tf.fusing.survey import Survey

AWKWARD = np.array([-np.inf, -30, -2.5, -1, -0.3, 0, 0.5, 1, 1.5, 6, 30, np.inf, np.nan])
GRID = np.float32(np.meshgrid(AWKWARD, AWKWARD))
ROWS = np.float32([[1, 3, 3, -2], [0, np.nan, 1, 2], [-np.inf, 2, 0, -np.inf]])
CUBE = np.arange(48, dtype=np.float32).reshape(2, 4, 6)
raw = tf.raw_ops

UNARY = """
    Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Erfc Exp Expm1 Floor IsFinite IsInf IsNan
    Log Log1p Neg Reciprocal Rint Round Rsqrt Sigmoid Sign Sin Sinh Sqrt Square Tan Tanh
"""
BINARY = """
    Add AddV2 Equal Greater GreaterEqual Less LessEqual Maximum Minimum Mul NotEqual RealDiv
    SquaredDifference Sub
"""
ACTIVATIONS = "Elu LeakyRelu Relu Relu6 Selu Softplus Softsign"

CASES = [
    *[(n, lambda x, n=n: getattr(raw, n)(x=x), GRID[0, :1]) for n in UNARY.split()],
    *[(n, lambda x, n=n: getattr(raw, n)(features=x), GRID[0, :1]) for n in ACTIVATIONS.split()],
    *[(n, lambda x, y, n=n: getattr(raw, n)(x=x, y=y), GRID) for n in BINARY.split()],
    *[("Pow", lambda x, p=p: x**p, GRID[0, :1]) for p in (-2, -1, 0, 1.5, 2, 3)],
    ("LogicalAnd", lambda x, y: x & y, GRID > 0),
    ("LogicalOr", lambda x, y: x | y, GRID > 0),
    ("LogicalNot", lambda x: ~x, GRID[:1] > 0),
    ("Select", tf.compat.v1.where, [GRID[0] > 0, *GRID]),
    ("SelectV2", tf.where, [GRID[0, 0] > 0, GRID[0, :, :1], GRID[1]]),
    ("AddN", lambda x, y: tf.add_n([x, y, x]), GRID),
    ("ReluGrad", lambda dy, x: raw.ReluGrad(gradients=dy, features=x), GRID[:, 1:-2, 1:-2]),
    ("SigmoidGrad", lambda y, dy: raw.SigmoidGrad(y=y, dy=dy), GRID[:, 1:-2, 1:-2]),
    ("TanhGrad", lambda y, dy: raw.TanhGrad(y=y, dy=dy), GRID[:, 1:-2, 1:-2]),
    ("Cast", lambda x: tf.cast(x, tf.float64), GRID[:1]),
    ("Cast", lambda x: tf.cast(x, tf.bool), GRID[:1]),
    ("Cast", lambda x: tf.cast(x, tf.float32), [np.uint8([0, 200])]),
    ("BiasAdd", tf.nn.bias_add, [CUBE, CUBE[0, 0]]),
    ("BiasAdd", lambda x, b: tf.nn.bias_add(x, b, "NCW"), [CUBE, CUBE[0, :, 0]]),
    ("AvgPool", lambda x: tf.nn.avg_pool2d(x, [3, 2], 2, "SAME"), [CUBE[..., None]]),
    ("AvgPool", lambda x: tf.nn.avg_pool2d(x, 2, [1, 3], "VALID"), [CUBE[..., None]]),
    ("Max", lambda x: tf.reduce_max(x, -1), [ROWS]),
    ("Min", lambda x: tf.reduce_min(x, 1, keepdims=True), [ROWS]),
    ("Mean", lambda x: tf.reduce_mean(x, [2, 0]), [CUBE]),
    ("Sum", tf.reduce_sum, [CUBE]),
    ("Sum", lambda x: tf.reduce_sum(x, []), [CUBE]),
    # What TensorFlow makes of the rest of a row with a NaN depends on the CPU.
    ("Softmax", tf.nn.softmax, [ROWS[::2]]),
    ("LogSoftmax", tf.nn.log_softmax, [ROWS]),
    ("ConcatV2", lambda x, y: tf.concat([x, y], -2), [CUBE, CUBE[:, :1]]),
    ("ExpandDims", lambda x: tf.expand_dims(x, -2), [CUBE]),
    ("Squeeze", lambda x: tf.squeeze(x, 1), [CUBE[:1, :1]]),
    ("Reshape", lambda x: tf.reshape(x, [1, 2, -1, 1]), [CUBE[:, :1]]),
    ("Identity", tf.identity, [CUBE]),
    ("StopGradient", tf.stop_gradient, [CUBE]),
    ("Split", lambda x: tf.split(x, 3, -1), [CUBE]),
    ("SplitV", lambda x: tf.split(x, [1, -1], 1), [CUBE]),
    ("Unpack", lambda x: tf.unstack(x, axis=-2), [CUBE]),
    ("StridedSlice", lambda x: x[-1, None, ..., 1:-2], [CUBE]),
    ("StridedSlice", lambda x: x[:, -9:3], [CUBE]),
    ("Transpose", lambda x: tf.transpose(x, [1, 0, 2]), [CUBE]),
]


def test_every_rule_has_a_case():
    assert {name for name, *_ in CASES} == {*arithmetic.RULES, *arranging.RULES}


def translated(name, function, arrays):
    """The translation of the one node that `function` makes, and that as a kernel."""
    graph = tf.Graph()
    with graph.as_default():
        inputs = [tf.compat.v1.placeholder(each.dtype, each.shape) for each in arrays]
        results = tf.nest.flatten(function(*inputs))
    node, survey = results[0].op, Survey(graph.get_operations(), results, [])
    assert node.type == name
    step = survey.translations.get(node) or survey._translated(node)

    def kernel(*tensors):
        given = {each.name: tensor for each, tensor in zip(inputs, tensors, strict=True)}
        made = step.compute(*[given.get(each.name) for each in step.operands])
        return tuple(made) if isinstance(made, list) else (made,)

    return step, vd.kernel(kernel)


@pytest.mark.parametrize("name, function, arrays", CASES, ids=[name for name, *_ in CASES])
def test_rule_agrees_with_tensorflow(name, function, arrays):
    step, kernel = translated(name, function, arrays)
    floats = tuple(at for at, each in enumerate(arrays) if each.dtype.kind == "f")
    tensors = [tf.constant(each) for each in arrays]
    with tf.GradientTape(persistent=True) as tape:
        tape.watch([tensors[at] for at in floats])
        results = tf.nest.flatten(function(*tensors))
    for got, want in zip(kernel.reference(*arrays), results, strict=True):
        np.testing.assert_allclose(got, want.numpy(), rtol=1e-5, strict=True)
    if not floats or not results[0].dtype.is_floating:
        return
    # Where a result is NaN, its gradient matters only if it is masked.
    is_number = (
        ~np.isnan(results[0]) if {a.shape for a in arrays} == {tuple(results[0].shape)} else True
    )
    for scale in 1, 0:
        weights = [
            scale * np.arange(1, 1 + np.size(y), dtype=y.numpy().dtype).reshape(y.shape)
            for y in results
        ]
        given = list(map(tf.constant, weights))
        wanted = tape.gradient(results, [tensors[at] for at in floats], given)
        assert step.passes_gradient == any(each is not None for each in wanted)
        found = vd.vjp(kernel, floats).reference(*arrays, *weights)
        for got, want in zip(found, wanted, strict=True):
            want = np.zeros_like(got) if want is None else want.numpy()
            compared = ~np.isnan(want) & (is_number | (not scale))
            np.testing.assert_allclose(got[compared], want[compared], rtol=1e-5, atol=1e-5)


def test_a_nan_fills_its_row_of_a_softmax():
    _, kernel = translated("Softmax", tf.nn.softmax, [ROWS])
    np.testing.assert_array_equal(np.isnan(kernel(ROWS)[0]).sum(axis=1), [0, 4, 0])


@pytest.mark.parametrize("dtype, limit", [(np.float32, 9), (np.float64, 26)])
def test_erfc_keeps_its_tail(dtype, limit):
    x = np.linspace(-6, limit, 2001, dtype=dtype)
    exact = np.array([math.erfc(each) for each in x.tolist()])
    # One rounding of `x` moves the result by about `x * x` roundings.
    allowed = (12 + x * x) * np.finfo(dtype).eps
    assert (np.abs(erfc(x) / exact - 1) < allowed).all()
