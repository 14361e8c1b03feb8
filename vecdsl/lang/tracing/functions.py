"""The elementwise functions, on scalars and on whole tensors."""

from collections.abc import Callable

from vecdsl.errors import concise
from vecdsl.lang.dtypes import is_integer, limits
from vecdsl.lang.tracing.tensor import Tensor, ufunc
from vecdsl.lang.tracing.value import as_value


def _unary(name: str, doc: str, as_ufunc: str | None = None) -> Callable[[object], Tensor]:
    @concise
    def function(x: object, /) -> Tensor:
        return ufunc(as_ufunc or name, x)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


def _binary(name: str, doc: str) -> Callable[[object, object], Tensor]:
    @concise
    def function(a: object, b: object, /) -> Tensor:
        return ufunc(name, a, b)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


@concise
def clip(x: object, min: object = None, max: object = None) -> Tensor:
    """`x` raised to `min`, then lowered to `max`. Either may be None."""
    value = as_value(x)
    if value.strength == "strong" and is_integer(value.dtype):
        # As in NumPy, a bound that the type cannot reach is no bound, rather than an overflow.
        low, high = limits(value.dtype)
        min = None if type(min) is int and min <= low else min
        max = None if type(max) is int and max >= high else max
    raised = Tensor(value) if min is None else maximum(value, min)
    return raised if max is None else minimum(raised, max)


abs = _unary("abs", "The absolute value.", "absolute")
sign = _unary("sign", "-1, 0 or 1 as `x` is negative, zero or positive.")
negative = _unary("negative", "`-x`.")
reciprocal = _unary("reciprocal", "`1 / x`, in the type of `x`.")
square = _unary("square", "`x * x`.")
sqrt = _unary("sqrt", "The square root.")
rsqrt = _unary("rsqrt", "`1 / sqrt(x)`.")
exp = _unary("exp", "e to the power `x`.")
exp2 = _unary("exp2", "2 to the power `x`.")
expm1 = _unary("expm1", "`exp(x) - 1`, accurate near 0.")
log = _unary("log", "The natural logarithm.")
log2 = _unary("log2", "The logarithm to base 2.")
log10 = _unary("log10", "The logarithm to base 10.")
log1p = _unary("log1p", "`log(1 + x)`, accurate near 0.")
sin = _unary("sin", "The sine, of radians.")
cos = _unary("cos", "The cosine, of radians.")
tan = _unary("tan", "The tangent, of radians.")
arcsin = _unary("arcsin", "The inverse sine.")
arccos = _unary("arccos", "The inverse cosine.")
arctan = _unary("arctan", "The inverse tangent.")
sinh = _unary("sinh", "The hyperbolic sine.")
cosh = _unary("cosh", "The hyperbolic cosine.")
tanh = _unary("tanh", "The hyperbolic tangent.")
arcsinh = _unary("arcsinh", "The inverse hyperbolic sine.")
arccosh = _unary("arccosh", "The inverse hyperbolic cosine.")
arctanh = _unary("arctanh", "The inverse hyperbolic tangent.")
sigmoid = _unary("sigmoid", "`1 / (1 + exp(-x))`.")
erf = _unary("erf", "The error function.")
floor = _unary("floor", "The greatest whole number not above `x`.")
ceil = _unary("ceil", "The least whole number not below `x`.")
trunc = _unary("trunc", "`x` without its fraction.")
rint = _unary("rint", "The nearest whole number, ties to even, as a float.")
round = _unary("round", "The nearest whole number, ties to even, in the type of `x`.")
isnan = _unary("isnan", "Whether `x` is NaN.")
isinf = _unary("isinf", "Whether `x` is infinite.")
isfinite = _unary("isfinite", "Whether `x` is neither infinite nor NaN.")
logical_not = _unary("logical_not", "Whether `x` is zero.")

power = _binary("power", "`a ** b`.")
arctan2 = _binary("arctan2", "The angle of the point with y = `a` and x = `b`.")
minimum = _binary("minimum", "The lesser, or NaN if either is.")
maximum = _binary("maximum", "The greater, or NaN if either is.")
logical_and = _binary("logical_and", "Whether both are nonzero. It does not guard a read.")
logical_or = _binary("logical_or", "Whether either is nonzero. It does not guard a read.")
