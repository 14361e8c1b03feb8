"""Shorter forms for a machine that can `scale` by a power of two and has a `rough_rsqrt`.

Either gives 0 unless its last operand holds.
"""

from vecdsl.lang.dtypes import FLOAT32
from vecdsl.lang.expr import TRUE, node
from vecdsl.lang.formula import Formula, minimum, select, sqrt
from vecdsl.lower.math import coefficients
from vecdsl.lower.math.blocks import fma, muladd, nearest_integer, polynomial
from vecdsl.lower.math.exponential import LN2


def exp(x: Formula) -> Formula:
    """Lanes that would underflow to 0 are left out of the scaling, which would be slow for them."""
    is_zero = x < -(x.bias + x.fraction_bits + 1) * LN2
    x = minimum(x, x.bias)
    (n, _), (high, low) = nearest_integer(x, 1 / LN2), coefficients.LN2_SHORT[x.width]
    value = polynomial(muladd(n, -low, muladd(n, -high, x)), (1, *coefficients.EXP[x.width]))
    return Formula(node("scale", (value.expr, n.expr, (~is_zero).expr), x.dtype))


def rsqrt(x: Formula) -> Formula:
    """One step of Newton's doubles the guess's 14 bits. At 0 and infinity it is already right."""
    if x.dtype != FLOAT32:
        return 1 / sqrt(x)
    guess = Formula(node("rough_rsqrt", (x.expr, TRUE), x.dtype))
    error = fma(-(x * guess), guess, 1)
    return select(error.equals(error), fma(guess * 0.5, error, guess), guess)
