"""Check the gradient of a kernel in a narrower float type against that of its float64 twin.

Finite differences say little of such a kernel, and its code may round less often than the
interpreter does. So the room allowed follows what rounding does to this very gradient.
"""

import ml_dtypes
import numpy as np

import vecdsl as vd
from law import slopes

# The arguments are shaken by this many roundings, and the code may be off by so many shakes.
_SHAKE, _ROOM = 2, 8
_FEW_SHAKES, _MANY_SHAKES = 4, 60


def narrowed(values, dtype):
    """It keeps the strides' order, and so some of the arguments' layouts."""
    return [x.astype(dtype) if _is_real(x) else x for x in values]


def _is_real(value):
    return isinstance(value, np.ndarray) and value.dtype == np.float64


def _is_float(value):
    return isinstance(value, np.ndarray) and value.dtype.kind in "fV"


def arguments(kernel, args, dtype):
    """Those of the vjp of the narrow `kernel`."""
    args = narrowed(args, dtype)
    results = kernel.reference(*args)
    floats = filter(_is_float, map(np.asarray, results if type(results) is tuple else [results]))
    return [*args, *[slopes.reals((1, at), y.shape).astype(y.dtype) for at, y in enumerate(floats)]]


def check(kernel, twin, args, wrt, dtype, compiled):
    """`compiled(gradient, args)` gives the callable to compare with the gradient of `twin`."""
    given, exact, gradient = arguments(kernel, args, dtype), vd.vjp(twin, wrt), vd.vjp(kernel, wrt)
    wide = [x.astype(np.float64) if _is_float(x) else x for x in given]
    want, rounded = exact.reference(*wide), gradient.reference(*given)
    step = float(ml_dtypes.finfo(dtype).eps)
    least = step * (1 + max(np.abs(each).max(initial=0) for each in want))

    def spread(shakes, size):
        found = [exact.reference(*_shaken(wide, size * step, seed)) for seed in range(shakes)]
        return max(least, *[_distance(each, want) for each in found])

    usual = spread(_FEW_SHAKES, _SHAKE)

    def compare(found, _):
        assert [(x.dtype, x.shape) for x in found] == [(x.dtype, x.shape) for x in rounded]
        error = _distance(found, want)
        if error <= _ROOM * usual:
            return
        # A rounding may have crossed a threshold or made a tie, which few shakes would miss.
        if error <= spread(_MANY_SHAKES, _ROOM * _SHAKE):
            raise slopes.RoughError(f"shaking the arguments moves the gradient by {error}")
        if _distance(found, rounded) <= _ROOM * usual:
            raise slopes.RoughError(f"rounding moves the interpreter's gradient by {error} too")
        raise AssertionError(f"the gradient is off by {error}, and rounding explains {usual}")

    slopes.check_code(compiled(gradient, given), given, rounded, compare)


def _shaken(values, size, seed):
    rng = np.random.default_rng(seed)
    return [
        np.asarray(x + size * rng.uniform(-1, 1, x.shape)) if _is_real(x) else x for x in values
    ]


def _distance(left, right):
    """Infinite if either has a NaN."""
    errors = [np.abs(np.float64(a) - np.float64(b)) for a, b in zip(left, right, strict=True)]
    return max(np.nan_to_num(each, nan=np.inf, posinf=np.inf).max(initial=0) for each in errors)
