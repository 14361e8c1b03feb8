"""Logarithms, by x = 2**e (1 + f) with 1 + f between sqrt(1/2) and sqrt(2)."""

import math
from collections.abc import Callable

import numpy as np

from vecdsl.lang.dtypes import FLOAT64
from vecdsl.lang.formula import Formula, select
from vecdsl.lower.math import coefficients
from vecdsl.lower.math.blocks import horner, muladd, polynomial, rare


def _bits_of(value: float, like: Formula) -> int:
    return int(np.array(value, like.dtype).view(like.bits.dtype))


def _step(x: Formula) -> Formula:
    """What to add to the bits of a float to divide it by 2**e, for a positive normal x."""
    return (_bits_of(math.sqrt(2), x) - x.bits) & -(1 << x.fraction_bits)


def _exponent(step: Formula, like: Formula) -> tuple[Formula, float]:
    """e, as a formula times a constant that the caller folds into its own.

    The constant is negative, so that e = 0 adds -0.0, which keeps the sign of log1p(-0.0).
    """
    if like.dtype != FLOAT64:
        return step.cast(like.dtype), -(2.0**-like.fraction_bits)
    # AVX2 cannot convert 64-bit integers, nor shift them with their sign.
    field = (step.unsigned >> 52) ^ (_bits_of(2.0**52, like) + 2048)
    return field.bitcast(FLOAT64) - (2.0**52 + 2048), -1.0


def split_normal(x: Formula) -> tuple[Formula, Formula, float]:
    """f, and e as a formula times a constant, for a positive normal x."""
    step = _step(x)
    return (x.bits + step).bitcast(x.dtype) - 1, *_exponent(step, x)


def split(x: Formula) -> tuple[Formula, Formula, float]:
    """The same for any positive finite x."""
    denormal = x < 2.0 ** (1 - x.bias)
    f, e, unit = split_normal(select(denormal, x * 2.0**x.fraction_bits, x))
    return f, select(denormal, e - x.fraction_bits / unit, e), unit


def outside(x: Formula, high: float = math.inf) -> Formula:
    """Whether x is anything but a positive normal number below `high`, in one comparison."""
    least = 1 << x.fraction_bits
    return x.unsigned - least >= _bits_of(high, x) - least


def log1p_reduced(f: Formula) -> Formula:
    if f.dtype != FLOAT64:
        terms = coefficients.LOG1P[f.width]
        pairs = [horner(f, terms[k : k + 2]) for k in range(0, len(terms), 2)]
        return muladd(f * f, horner(f * f, pairs), f)
    # A polynomial in f would need 22 terms. log1p(f) = 2 arctanh(s) needs 7, and writing its first
    # term 2 s as f - s f keeps the division's rounding error out of the leading part.
    s = f / (2 + f)
    return muladd(-s, muladd(-(s * s), polynomial(s * s, coefficients.LOG_ODD[f.width]), f), f)


def _natural(f: Formula, e: Formula, unit: float) -> Formula:
    return muladd(e, unit * math.log(2), log1p_reduced(f))


def _binary(f: Formula, e: Formula, unit: float) -> Formula:
    return muladd(log1p_reduced(f), 1 / math.log(2), e * unit)


def _decimal(f: Formula, e: Formula, unit: float) -> Formula:
    # Powers of ten come out exact because the only sizeable rounding is the last.
    high, low = coefficients.LOG10_2_SHORT[f.width]
    return muladd(e, unit * high, muladd(log1p_reduced(f), math.log10(math.e), e * (unit * low)))


def _anywhere(x: Formula, combine: Callable[[Formula, Formula, float], Formula]) -> Formula:
    special = select(x.equals(0), -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), combine(*split(x)), special)


def _logarithm(x: Formula, combine: Callable[[Formula, Formula, float], Formula]) -> Formula:
    return rare(outside(x), _anywhere(x, combine), combine(*split_normal(x)))


def log(x: Formula) -> Formula:
    return _logarithm(x, _natural)


def log2(x: Formula) -> Formula:
    return _logarithm(x, _binary)


def log10(x: Formula) -> Formula:
    return _logarithm(x, _decimal)


def log1p(x: Formula) -> Formula:
    """The rounded 1 + x only chooses e. Then f = x 2**-e + (2**-e - 1) loses none of x's bits."""
    total = 1 + x
    step = _step(total)
    inverse = (step + _bits_of(1, x)).bitcast(x.dtype)
    usual = _natural(muladd(x, inverse, -(1 - inverse)), *_exponent(step, x))
    return rare(outside(total, 2.0 ** (x.bias - 1)), _anywhere(total, _natural), usual)
