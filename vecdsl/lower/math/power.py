"""x ** y: as 2**(y log2(x)) for floats, and by repeated squaring for integers.

The exponential magnifies the logarithm's error up to a thousandfold, so float32 works in float64
and float64 in double words. Both err by less than half a unit before their last rounding when
the result is representable, so such results are exact. A constant exponent that is a multiple of
one quarter takes only roots and a few products, in the same wider types. Any other small constant
magnifies the error so little that float32 is enough.
"""

import math
from functools import reduce
from operator import mul
from typing import TypeVar

from vecdsl.analysis.costs import is_easy_exponent, is_mild_exponent
from vecdsl.lang.dtypes import FLOAT64
from vecdsl.lang.formula import Formula, copysign, select, sqrt, trunc
from vecdsl.lower.math import coefficients
from vecdsl.lower.math.blocks import (
    clamp,
    fma,
    muladd,
    nearest_integer,
    polynomial,
    power_of_two,
    rare,
)
from vecdsl.lower.math.double_word import DoubleWord, exact_sum
from vecdsl.lower.math.exponential import LN2, scale
from vecdsl.lower.math.logarithm import log1p_reduced, outside, split, split_normal

_Wide = TypeVar("_Wide", Formula, DoubleWord)
# Between 2 to the minus this and 2 to this, both words of a product are normal numbers.
_SAFE_EXPONENT = 900


def _constant(parts: tuple[float, ...], like: Formula) -> DoubleWord:
    return DoubleWord(like.like(parts[0]), like.like(parts[1]))


def _single_power(a: Formula, y: Formula) -> Formula:
    f, e, unit = split(a)
    f = f.cast(FLOAT64)
    s = f / (2 + f)
    logarithm = muladd(s, polynomial(s * s, coefficients.POW_LOG2[32]), (e * unit).cast(FLOAT64))
    t = clamp(logarithm * y.cast(FLOAT64), -256, 256)
    n, biased = nearest_integer(t, offset=t.bias)
    reduced = polynomial(t - n, (1, *coefficients.POW_EXP2[32]))
    return (reduced * power_of_two(biased, t)).cast(a.dtype)


def _mild_power(a: Formula, y: float) -> Formula:
    """For an `a` that is normal, and whose power is too. Products of short numbers are exact."""
    f, e, unit = split_normal(a)
    high, low = coefficients.LN2_SHORT[32]
    short, logarithm = round(y * 256) / 256, log1p_reduced(f)
    n, biased = nearest_integer(muladd(e, y * unit, logarithm * (y / LN2)), offset=a.bias)
    left = muladd(e, short * unit, -n)
    r = muladd(logarithm, y, left * high) + muladd(e, (y - short) * unit * LN2, left * low)
    return polynomial(r, (1, *coefficients.EXP[32])) * power_of_two(biased, a)


def _double_word_log2(a: Formula) -> DoubleWord:
    """e + 2 arctanh(s) / log(2), with s = f / (2 + f)."""
    f, e, unit = split(a)
    quotient = f / (2 + f)
    remainder = fma(-quotient, f, muladd(quotient, -2, f))
    s = DoubleWord(quotient, remainder * muladd(quotient, -0.5, 0.5))
    z = s * s
    tail = z.high * polynomial(z.high, coefficients.POW_TAIL[64])
    series = _constant(coefficients.POW_CUBIC[64], a) + tail
    series = _constant(coefficients.POW_LINEAR[64], a) + z * series
    fraction = s * series
    total = exact_sum(e * unit, fraction.high)
    return DoubleWord(total.high, total.low + fraction.low)


def _double_word_exp2(t: DoubleWord) -> Formula:
    high = clamp(t.high, -2 * t.high.bias, 2 * t.high.bias)
    n, twice_biased = nearest_integer(high, offset=2 * high.bias)
    r = DoubleWord(high - n, select(high.equals(t.high), t.low, 0))
    w = r * _constant(coefficients.LN2[64], high)
    linear = exact_sum(high.like(1), w.high)
    curved = w.high * w.high * polynomial(w.high, coefficients.EXPM1[64])
    rest = curved + muladd(w.low, linear.high + curved, linear.low)
    return scale(linear.high + rest, twice_biased)


def _special_cases(x: Formula, y: Formula, magnitude: Formula) -> Formula:
    """C's rules, given |x| ** y for a finite x other than zero."""
    a = abs(x)
    finite = (a > 0) & (a < math.inf)
    extreme = select(y < 0, 1 / a, select(y > 0, a, y))
    result = select(finite, magnitude, extreme)
    whole = trunc(y).equals(y)
    odd = whole & trunc(y * 0.5).differs(y * 0.5)
    result = select(odd, copysign(result, x), result)
    result = select(finite & (x < 0) & ~whole, math.nan, result)
    return select(y.equals(0) | x.equals(1), 1, result)


def float_power(x: Formula, y: Formula) -> Formula:
    exponent = y.expr.attr
    if is_mild_exponent(y.expr):
        most = 2.0 ** min((x.bias - 3) / abs(exponent), x.bias - 1)
        # Zeros are common, as black is in an image, and so are negatives that a `where` drops.
        is_usual = ((x > 1 / most) | (x <= 0)) & (abs(x) < most)
        special = select(x < 0, math.nan, x.like(0 if exponent > 0 else math.inf))
        return rare(~is_usual, _any_power(x, y), select(x > 0, _mild_power(x, exponent), special))
    if not is_easy_exponent(y.expr):
        return _any_power(x, y)
    if x.dtype != FLOAT64 or abs(exponent) < 1:
        # Under a root, -0 and -inf count as positive.
        base = select(x.equals(-math.inf), math.inf, x + 0.0) if exponent % 1 else x
        whole = _repeated(base.cast(FLOAT64), int(abs(exponent)))
        return _finished(whole, base, exponent).cast(x.dtype)
    words = _repeated(DoubleWord(x, x.like(0)), int(abs(exponent)))
    usual = _finished(None if words is None else words.high + words.low, x, exponent)
    size, most = x if exponent % 1 else abs(x), 2.0 ** (_SAFE_EXPONENT / max(abs(exponent), 1))
    return rare(~((size > 1 / most) & (size < most)), _any_power(x, y), usual)


def _repeated(factor: _Wide, count: int) -> _Wide | None:
    """The product of `count` factors, if there are any."""
    product = None
    for bit in f"{count:b}".lstrip("0"):
        if product is None:
            product = factor
        else:
            product = product * product * factor if bit == "1" else product * product
    return product


def _finished(whole: Formula | None, base: Formula, exponent: float) -> Formula:
    """The power, given that in float64 for the whole part of the exponent's magnitude."""
    half, quarters = sqrt(base), int(abs(exponent) % 1 * 4)
    roots = [half] * (quarters >= 2) + [sqrt(half)] * (quarters % 2)
    factors = roots if whole is None else [whole, *[each.cast(FLOAT64) for each in roots]]
    power = reduce(mul, factors)
    return 1 / power if exponent < 0 else power


def _any_power(x: Formula, y: Formula) -> Formula:
    # Any greater exponent gives the same result, and a finite one keeps 1 ** y from being NaN.
    finite_y = clamp(y, -(2.0**64), 2.0**64)
    if x.dtype == FLOAT64:
        magnitude = _double_word_exp2(_double_word_log2(abs(x)) * finite_y)
    else:
        magnitude = _single_power(abs(x), finite_y)
    return rare(outside(x) | y.differs(y), _special_cases(x, y, magnitude), magnitude)


def _by_squaring(square: Formula, exponent: Formula, product: Formula, start: int) -> Formula:
    """product * square ** (exponent >> start), in growing runs of bits that are ever rarer."""
    stop = min(max(4, 2 * start), exponent.width)
    for bit in range(start, stop):
        product = select((exponent & (1 << bit)).differs(0), product * square, product)
        square = square * square
    if stop == exponent.width:
        return product
    return rare(exponent >= 1 << stop, _by_squaring(square, exponent, product, stop), product)


def integer_power(base: Formula, exponent: Formula) -> Formula:
    power = _by_squaring(base, exponent, base.like(1), 0)
    if base.dtype.kind == "u":
        return power
    # For 1 and -1 only the exponent's last bit counts, so `power` is right whatever its sign.
    return select((exponent < 0) & abs(base).differs(1), 0, power)
