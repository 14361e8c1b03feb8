"""`erfc`, in which TensorFlow writes GELU. `1 - erf(x)` would lose all of the small tail.

For `a >= 0` and `t = 2 / (2 + a)`, `erfc(a)` is `exp(-a * a) * t` times a smooth function of `t`
that is near 1, for which a polynomial stands.
"""

import functools
import math
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev

import vecdsl as vd

# By the size of an element: where the result underflows, and the degree that reaches its precision.
_FITS = {4: (10.0, 9), 8: (26.5, 22)}


@functools.cache
def _coefficients(itemsize: int) -> list[float]:
    """Highest first, in the variable `2 * t - 1`."""
    limit, degree = _FITS[itemsize]
    least = 2 / (2 + limit)
    points = least + (1 - least) * (chebyshev.chebpts1(8 * degree) + 1) / 2
    # These have short mantissas, so their squares are exact.
    a = (2 / points - 2).astype(np.float32).astype(np.float64)
    t = 2 / (2 + a)
    smooth = np.array([math.erfc(each) * math.exp(each * each) for each in a]) / t
    return [float(c) for c in chebyshev.cheb2poly(chebyshev.chebfit(2 * t - 1, smooth, degree))][
        ::-1
    ]


@vd.kernel
def erfc(x: vd.Tensor) -> Any:
    def element(*at: vd.Tensor) -> Any:
        t = 2 / (2 + vd.abs(x[at]))
        u = 2 * t - 1
        first, second, *rest = _coefficients(x.dtype.itemsize)
        smooth = first * u + second
        for coefficient in rest:
            smooth = smooth * u + coefficient
        tail = vd.exp(-x[at] * x[at]) * (t * smooth)
        return vd.where(x[at] < 0, 2 - tail, tail)

    return vd.func(x.shape, element)


@erfc.gradient
def _(x: vd.Tensor, dy: vd.Tensor) -> Any:
    return dy * (vd.exp(-x * x) * (-2 / math.sqrt(math.pi)))
