"""The math library: operations that no machine has, written in those that every machine has.

The expansions have no loops and no tables, so they inline and vectorize at any width. Float
functions are within 4 ULP over their whole domain, whether or not `muladd` fuses.

The primitives are `const`, `select`, `bitcast`, `fma`, `muladd`, `rare`, `libm`, the operations
that `expansion` leaves alone, and casts without a half-precision type. A `rare` may lie in the
`yes` of another, and its `yes` may use its `no`.
"""

from collections.abc import Callable

from vecdsl.lang.dtypes import FLOAT16, FLOAT32, is_float, is_half
from vecdsl.lang.expr import Expr
from vecdsl.lang.formula import Formula, sqrt
from vecdsl.lower.math import (
    error_function,
    exponential,
    halves,
    hyperbolic,
    logarithm,
    power,
    remainder,
    shortcuts,
    trigonometric,
)

_FLOAT_FUNCTIONS: dict[str, Callable[..., Formula]] = {
    "rsqrt": lambda x: 1 / sqrt(x),
    "exp": exponential.exp,
    "exp2": exponential.exp2,
    "expm1": exponential.expm1,
    "sigmoid": exponential.sigmoid,
    "log": logarithm.log,
    "log2": logarithm.log2,
    "log10": logarithm.log10,
    "log1p": logarithm.log1p,
    "pow": power.float_power,
    "sin": trigonometric.sin,
    "cos": trigonometric.cos,
    "tan": trigonometric.tan,
    "arcsin": trigonometric.arcsin,
    "arccos": trigonometric.arccos,
    "arctan": trigonometric.arctan,
    "arctan2": trigonometric.arctan2,
    "sinh": hyperbolic.sinh,
    "cosh": hyperbolic.cosh,
    "tanh": hyperbolic.tanh,
    "arcsinh": hyperbolic.arcsinh,
    "arccosh": hyperbolic.arccosh,
    "arctanh": hyperbolic.arctanh,
    "erf": error_function.erf,
    "floordiv": remainder.floordiv,
    "mod": remainder.mod,
}


_SHORTCUTS = {"exp": shortcuts.exp, "rsqrt": shortcuts.rsqrt}


def expansion(
    operation: Expr, args: tuple[Expr, ...], native_half: bool, avx512: bool = False
) -> Expr | None:
    """The value of `operation` on `args` in primitives, or None if it is one itself.

    `native_half` says that casts between float16 and float32 are primitive too, and `avx512` that
    those of `shortcuts` are.
    """
    operands = [Formula(arg) for arg in args]
    if operation.op == "cast":
        types = {args[0].dtype, operation.dtype}
        if not any(map(is_half, types)) or (native_half and types == {FLOAT16, FLOAT32}):
            return None
        return halves.convert(operands[0], operation.dtype, native_half).expr
    if avx512 and operation.op in _SHORTCUTS:
        return _SHORTCUTS[operation.op](*operands).expr
    if is_float(operation.dtype) and operation.op in _FLOAT_FUNCTIONS:
        return _FLOAT_FUNCTIONS[operation.op](*operands).expr
    if operation.op == "pow":
        return power.integer_power(*operands).expr
    return None
