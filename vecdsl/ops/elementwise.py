"""Arithmetic, comparisons and the functions of `tf.math`, with broadcasting."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

import vecdsl as vd
from vecdsl import Tensor
from vecdsl.ops.axes import require_shape
from vecdsl.ops.calling import Op, listed, op, op_with, unlisted
from vecdsl.ops.options import element_type, is_float


def _named(function: Callable[..., Tensor], name: str, doc: str | None) -> Op:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return op(function)


def _unary(name: str, formula: Callable[[Tensor], Tensor]) -> Op:
    def function(x: Tensor) -> Tensor:
        return formula(x)

    return _named(function, name, formula.__doc__)


def _binary(name: str, formula: Callable[[Tensor, Tensor], Tensor], doc: str) -> Op:
    def function(x: Tensor, y: Tensor) -> Tensor:
        return formula(x, y)

    return _named(function, name, doc)


abs = _unary("abs", vd.abs)
acos = _unary("acos", vd.arccos)
acosh = _unary("acosh", vd.arccosh)
asin = _unary("asin", vd.arcsin)
asinh = _unary("asinh", vd.arcsinh)
atan = _unary("atan", vd.arctan)
atanh = _unary("atanh", vd.arctanh)
ceil = _unary("ceil", vd.ceil)
cos = _unary("cos", vd.cos)
cosh = _unary("cosh", vd.cosh)
erf = _unary("erf", vd.erf)
exp = _unary("exp", vd.exp)
expm1 = _unary("expm1", vd.expm1)
floor = _unary("floor", vd.floor)
is_finite = _unary("is_finite", vd.isfinite)
is_inf = _unary("is_inf", vd.isinf)
is_nan = _unary("is_nan", vd.isnan)
log = _unary("log", vd.log)
log1p = _unary("log1p", vd.log1p)
logical_not = _unary("logical_not", vd.logical_not)
negative = _unary("negative", vd.negative)
reciprocal = _unary("reciprocal", vd.reciprocal)
rint = _unary("rint", vd.rint)
round = _unary("round", vd.round)
rsqrt = _unary("rsqrt", vd.rsqrt)
sigmoid = _unary("sigmoid", vd.sigmoid)
sign = _unary("sign", vd.sign)
sin = _unary("sin", vd.sin)
sinh = _unary("sinh", vd.sinh)
sqrt = _unary("sqrt", vd.sqrt)
square = _unary("square", vd.square)
tan = _unary("tan", vd.tan)
tanh = _unary("tanh", vd.tanh)

add = _binary("add", operator.add, "`x + y`.")
subtract = _binary("subtract", operator.sub, "`x - y`.")
multiply = _binary("multiply", operator.mul, "`x * y`.")
floordiv = _binary("floordiv", operator.floordiv, "`x // y`.")
floormod = _binary("floormod", operator.mod, "`x % y`, which has the sign of `y`.")
pow = _binary("pow", operator.pow, "`x ** y`.")
equal = _binary("equal", operator.eq, "`x == y`.")
not_equal = _binary("not_equal", operator.ne, "`x != y`.")
less = _binary("less", operator.lt, "`x < y`.")
less_equal = _binary("less_equal", operator.le, "`x <= y`.")
greater = _binary("greater", operator.gt, "`x > y`.")
greater_equal = _binary("greater_equal", operator.ge, "`x >= y`.")
logical_and = _binary("logical_and", vd.logical_and, "Whether both are true.")
logical_or = _binary("logical_or", vd.logical_or, "Whether either is true.")


@op
def divide(x: Tensor, y: Tensor) -> Tensor:
    """`x / y`. Integers of up to 16 bits give float32, and wider ones float64."""
    if not (is_float(x) or is_float(y)) and (x * y).dtype.itemsize <= 2:
        return x.astype(np.float32) / y.astype(np.float32)
    return x / y


@op
def divide_no_nan(x: Tensor, y: Tensor) -> Tensor:
    """`x / y`, or 0 where `y` is 0."""
    return vd.where(y == 0, 0, x / vd.where(y == 0, 1, y))


@op
def squared_difference(x: Tensor, y: Tensor) -> Tensor:
    """`(x - y) ** 2`."""
    return vd.square(x - y)


@op
def atan2(y: Tensor, x: Tensor) -> Tensor:
    """The angle of the point (`x`, `y`)."""
    return vd.arctan2(y, x)


@op
def maximum(x: Tensor, y: Tensor) -> Tensor:
    """The greater, or NaN if either is. At a tie the gradient goes to `x`."""
    return vd.where((x >= y) | vd.isnan(x), x, y)


@op
def minimum(x: Tensor, y: Tensor) -> Tensor:
    """The lesser, or NaN if either is. At a tie the gradient goes to `x`."""
    return vd.where((x <= y) | vd.isnan(x), x, y)


@op
def clip_by_value(t: Tensor, clip_value_min: Tensor, clip_value_max: Tensor) -> Tensor:
    """`t` within two bounds. At a bound the gradient goes to `t`."""
    return maximum(minimum(t, clip_value_max), clip_value_min)


@op
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """`x` where `condition` holds, and `y` elsewhere."""
    return vd.where(condition, x, y)


@op_with(rewrite=listed("inputs"))
def add_n(*inputs: Tensor) -> Tensor:
    """The sum of a list of tensors of one shape."""
    terms = unlisted("inputs", inputs)
    for each in terms[1:]:
        require_shape("inputs", each, terms[0].shape, "one shape")
    return functools.reduce(operator.add, terms)


@op
def cast(x: Tensor, *, dtype: Any) -> Tensor:
    """`x` as `dtype`. A float is cut towards zero, and saturates."""
    return x.astype(element_type("dtype", dtype))
