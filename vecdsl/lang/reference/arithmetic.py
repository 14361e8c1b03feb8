"""The meaning of each operation and cast, on arrays. Callers silence NumPy's warnings."""

import math
from collections.abc import Callable

import numpy as np

from vecdsl.lang.dtypes import FLOAT32, FLOAT64, DType, is_bfloat16, is_float, is_integer, limits
from vecdsl.lang.expr import FLOAT_FUNCTIONS
from vecdsl.lang.reference.lanes import Array

_EXACT: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.true_divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "neg": np.negative,
    "abs": np.absolute,
    "copysign": np.copysign,
    "min": np.minimum,
    "max": np.maximum,
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "shl": np.left_shift,
    "shr": np.right_shift,
    "sqrt": np.sqrt,
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "rint": np.rint,
}


def _sigmoid(x: Array) -> Array:
    small = np.exp(-np.abs(x))
    return np.asarray(np.where(x >= 0, 1, small) / (1 + small))


# These are computed in a wider type, and rounded.
_ROUNDED: dict[str, Callable[..., Array]] = {
    **{op: getattr(np, op) for op in FLOAT_FUNCTIONS if op not in _EXACT and hasattr(np, op)},
    "pow": np.power,
    "arctan2": np.arctan2,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": _sigmoid,
    "erf": lambda x: np.array([math.erf(each) for each in x.astype(FLOAT64).tolist()]),
}


def wider(dtype: DType) -> DType:
    """A type in which rounding errors are negligible beside those of `dtype`."""
    if not is_float(dtype):
        return dtype
    return np.dtype(np.longdouble) if dtype == FLOAT64 else FLOAT64


def operate(op: str, *operands: Array) -> Array:
    if op in _EXACT:
        return _EXACT[op](*operands)
    dtype = operands[0].dtype
    if is_integer(dtype):
        return _integer_power(*operands)
    return _ROUNDED[op](*[each.astype(wider(dtype)) for each in operands]).astype(dtype)


def _integer_power(base: Array, exponent: Array) -> Array:
    # Cut towards zero, only 1 and -1 survive a negative exponent, and only its parity matters.
    negative = exponent < 0
    power = np.power(base, np.where(negative, exponent & 1, exponent))
    return np.where(negative & (np.abs(base) != 1), 0, power)


def cast(values: Array, dtype: DType) -> Array:
    """Integers wrap; a float becoming an integer saturates, and NaN gives 0."""
    if is_bfloat16(values.dtype):
        values = values.astype(FLOAT32)
    if not (is_float(values.dtype) and is_integer(dtype)):
        return values.astype(dtype)
    low, high = limits(dtype)
    whole = np.trunc(values.astype(FLOAT64))
    # `low` and `high + 1` are exact as floats, which `high` may not be.
    below, above = whole < float(low), whole >= float(high + 1)
    result = np.where(below | above | np.isnan(whole), 0, whole).astype(dtype)
    result[below], result[above] = low, high
    return result
