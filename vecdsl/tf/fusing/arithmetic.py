"""Translations of the nodes that compute: elementwise functions and reductions.

Each has TensorFlow's values at NaN and infinity, and its gradient at ties and kinks.
"""

import functools
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

import vecdsl as vd
from vecdsl import ops
from vecdsl.tf.fusing import poles
from vecdsl.tf.fusing.dependences import Node
from vecdsl.tf.fusing.erfc import erfc
from vecdsl.tf.fusing.facts import Facts
from vecdsl.tf.fusing.sizes import aligned, joined, static
from vecdsl.tf.fusing.translation import Refusal, Translation

Rule: TypeAlias = Callable[[Node, Facts], Translation]
Function: TypeAlias = Callable[..., Any]

_FLOATS = (tf.float32, tf.float64)


def _product(a: Any, b: Any) -> Any:
    """`a * b`, which the signs keep from contracting with a sum. They cancel in LLVM.

    TensorFlow rounds it, so `x * x - y * y` is 0 where the two are equal, and has a square root.
    """
    return -(-a * b)


def _softsign(x: Any) -> Any:
    """At infinity it is NaN, and its slope is 0."""
    return vd.where(vd.isinf(x), np.nan, ops.softsign(x))


_FUNCTIONS: dict[str, Function] = {
    "Abs": vd.abs,
    "Acos": vd.arccos,
    "Acosh": vd.arccosh,
    "Add": operator.add,
    "AddV2": operator.add,
    "Asin": vd.arcsin,
    "Asinh": vd.arcsinh,
    "Atan": vd.arctan,
    "Atanh": vd.arctanh,
    "Cos": vd.cos,
    "Cosh": vd.cosh,
    "Elu": ops.elu,
    "Erf": vd.erf,
    "Erfc": erfc,
    "Exp": vd.exp,
    "Expm1": vd.expm1,
    "Log": vd.log,
    "Log1p": vd.log1p,
    "Maximum": ops.maximum,
    "Minimum": ops.minimum,
    "Mul": _product,
    "Neg": vd.negative,
    "RealDiv": operator.truediv,
    "Reciprocal": poles.reciprocal,
    "Relu": ops.relu,
    "Relu6": ops.relu6,
    "Rsqrt": poles.rsqrt,
    "SelectV2": vd.where,
    "Selu": ops.selu,
    "Sigmoid": vd.sigmoid,
    "Sign": vd.sign,
    "Sin": vd.sin,
    "Sinh": vd.sinh,
    "Softplus": ops.softplus,
    "Softsign": _softsign,
    "Sqrt": poles.sqrt,
    "Square": lambda x: _product(x, x),
    "SquaredDifference": lambda a, b: _product(a - b, a - b),
    "Sub": operator.sub,
    "Tan": vd.tan,
    "Tanh": vd.tanh,
}
_STEPS: dict[str, Function] = {
    "Ceil": vd.ceil,
    "Floor": vd.floor,
    "Rint": vd.rint,
    "Round": vd.rint,
}
_TESTS: dict[str, Function] = {
    "Equal": operator.eq,
    "Greater": operator.gt,
    "GreaterEqual": operator.ge,
    "IsFinite": vd.isfinite,
    "IsInf": vd.isinf,
    "IsNan": vd.isnan,
    "Less": operator.lt,
    "LessEqual": operator.le,
    "LogicalAnd": vd.logical_and,
    "LogicalNot": vd.logical_not,
    "LogicalOr": vd.logical_or,
    "NotEqual": operator.ne,
}
# These do not broadcast. Most come from a tape inside the function.
_ON_EQUAL_SHAPES: dict[str, Function] = {
    "AddN": lambda *terms: functools.reduce(operator.add, terms),
    "ReluGrad": lambda dy, x: vd.where(vd.stop_gradient(x) > 0, dy, 0),
    "Select": vd.where,
    "SigmoidGrad": lambda y, dy: dy * y * (1 - y),
    "TanhGrad": lambda y, dy: dy * (1 - y * y),
}
_REDUCTIONS = {"Max": "max", "Mean": "mean", "Min": "min", "Sum": "sum"}


def _require_float(tensor: tf.Tensor) -> None:
    """Halves would not be rounded after each op, and integers are mostly shapes and indices."""
    if tensor.dtype not in _FLOATS:
        raise Refusal(f"it computes in {tensor.dtype.name}, not in float32 or float64")


def _broadcasting(function: Function, node: Node, facts: Facts) -> Translation:
    axes = aligned([facts.shape(each) for each in node.inputs])
    sizes = [tuple(dict.fromkeys(size for size in axis if size != 1)) for axis in axes]
    meetings = tuple((*each, joined(each)) for each in sizes if len(each) > 1)
    operands = tuple(node.inputs)
    return Translation(operands, function, (tuple(map(joined, axes)),), meetings=meetings)


def _function(function: Function, node: Node, facts: Facts) -> Translation:
    _require_float(node.outputs[0])
    return _broadcasting(function, node, facts)


def _step(function: Function, node: Node, facts: Facts) -> Translation:
    return replace(_function(function, node, facts), passes_gradient=False)


def _test(function: Function, node: Node, facts: Facts) -> Translation:
    if node.type in ("Equal", "NotEqual") and not node.get_attr("incompatible_shape_error"):
        raise Refusal("it accepts shapes that do not broadcast")
    return _broadcasting(function, node, facts)


def _on_equal_shapes(function: Function, node: Node, facts: Facts) -> Translation:
    if len({facts.shape(each) for each in node.inputs}) > 1:
        raise Refusal("its inputs are not known to have one shape")
    return _function(function, node, facts)


def _leaky_relu(node: Node, facts: Facts) -> Translation:
    slope = node.get_attr("alpha")
    return _function(partial(ops.leaky_relu, alpha=slope), node, facts)


def _power(node: Node, facts: Facts) -> Translation:
    exponent = facts.scalar(node.inputs[1])
    if exponent is None:
        raise Refusal("its exponent is not one constant, and its gradient there would differ")
    return _function(lambda x, _: vd.power(x, exponent), node, facts)


def _cast(node: Node, facts: Facts) -> Translation:
    (result,) = node.outputs
    if result.dtype != tf.bool:
        _require_float(result)
    if node.get_attr("Truncate"):
        raise Refusal("it truncates instead of rounding")
    dtype = np.dtype(result.dtype.as_numpy_dtype)
    return _broadcasting(lambda x: x.astype(dtype), node, facts)


def _bias_add(node: Node, facts: Facts) -> Translation:
    _require_float(node.outputs[0])
    shape, bias = map(facts.shape, node.inputs)
    axis = 1 if node.get_attr("data_format") == b"NCHW" else len(shape) - 1
    if bias != (shape[axis],) or not isinstance(shape[axis], int):
        raise Refusal("its number of channels is unknown")
    spread = (slice(None), *[None] * (len(shape) - 1 - axis))
    return Translation(tuple(node.inputs), lambda x, b: x + b[spread], (shape,))


def _reduction(method: str, node: Node, facts: Facts) -> Translation:
    _require_float(node.outputs[0])
    shape, keeps = facts.shape(node.inputs[0]), node.get_attr("keep_dims")
    given = np.ravel(facts.setting(node.inputs[1], "axis")).tolist()
    if not given:
        return Translation((node.inputs[0],), lambda x: x, (shape,), "none")
    if not shape or len(axes := tuple(sorted({n % len(shape) for n in given}))) < len(given):
        raise Refusal("its axes are not distinct axes of its input")
    result = tuple(
        1 if n in axes else size for n, size in enumerate(shape) if keeps or n not in axes
    )
    reduce = operator.methodcaller(method, axes, keeps)
    return Translation((node.inputs[0],), reduce, (result,), reduced=tuple(shape[n] for n in axes))


def _along_rows(function: Function, node: Node, facts: Facts) -> Translation:
    return replace(_function(function, node, facts), reduced=facts.shape(node.inputs[0])[-1:])


def _average_pool(node: Node, facts: Facts) -> Translation:
    _require_float(node.outputs[0])
    batch, *image = facts.shape(node.inputs[0])
    if node.get_attr("data_format") != b"NHWC" or None in static(tuple(image)):
        raise Refusal("its images are not of a known size, with their channels last")
    ksize, strides = node.get_attr("ksize"), node.get_attr("strides")
    if ksize[::3] != [1, 1] or strides[::3] != [1, 1]:
        raise Refusal("it pools across images or channels")
    padding = node.get_attr("padding").decode()
    pool = partial(ops.avg_pool2d, ksize=ksize, strides=strides, padding=padding)
    return Translation((node.inputs[0],), pool, ((batch, *facts.shape(node.outputs[0])[1:]),))


RULES: dict[str, Rule] = {
    **{name: partial(_function, each) for name, each in _FUNCTIONS.items()},
    **{name: partial(_step, each) for name, each in _STEPS.items()},
    **{name: partial(_test, each) for name, each in _TESTS.items()},
    **{name: partial(_on_equal_shapes, each) for name, each in _ON_EQUAL_SHAPES.items()},
    **{name: partial(_reduction, each) for name, each in _REDUCTIONS.items()},
    "AvgPool": _average_pool,
    "BiasAdd": _bias_add,
    "Cast": _cast,
    "LeakyRelu": _leaky_relu,
    "LogSoftmax": partial(_along_rows, ops.log_softmax),
    "Pow": _power,
    "Softmax": partial(_along_rows, ops.softmax),
}
