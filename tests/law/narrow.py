"""Check the gradient of a kernel in a narrower float type against that of its float64 twin.

Finite differences say little of such a kernel, and its code may round less often than the
interpreter does. So each element has the room by which a few roundings of the arguments move it.
"""

import ml_dtypes
import numpy as np

import vecdsl as vd
from law import slopes
from law.arrays import restrided

# The arguments are shaken by this many roundings, and an element may be off by so many shakes.
_SHAKE, _ROOM = 2, 4
_FEW_SHAKES, _MANY_SHAKES = 4, 60


def _is_float(value):
    return isinstance(value, np.ndarray) and value.dtype.kind in "fV"


def arguments(kernel, args, dtype):
    """Those of the vjp of the narrow `kernel`."""
    args = [restrided(x, dtype) if _is_float(x) else x for x in args]
    results = kernel.reference(*args)
    floats = filter(_is_float, map(np.asarray, results if type(results) is tuple else [results]))
    return [*args, *[slopes.reals((1, at), y.shape).astype(y.dtype) for at, y in enumerate(floats)]]


def check(kernel, twin, args, wrt, dtype, compiled):
    """`compiled(gradient, args)` gives the callable to compare with the gradient of `twin`."""
    given, exact, gradient = arguments(kernel, args, dtype), vd.vjp(twin, wrt), vd.vjp(kernel, wrt)
    wide = [x.astype(np.float64) if _is_float(x) else x for x in given]
    want, rounded = _flat(exact.reference(*wide)), gradient.reference(*given)
    step, largest = float(ml_dtypes.finfo(dtype).eps), np.abs(want).max(initial=0)

    def moves(shakes, size):
        found = [_flat(exact.reference(*_shaken(wide, size * step, n))) for n in range(shakes)]
        return np.maximum(np.abs(found - want).max(0), step * (1 + largest))

    room = _ROOM * moves(_FEW_SHAKES, _SHAKE)

    def compare(found, _):
        assert [(x.dtype, x.shape) for x in found] == [(x.dtype, x.shape) for x in rounded]
        got = _flat(found)
        if not (is_off := ~(np.abs(got - want) <= room)).any():
            return
        # A rounding may have crossed a threshold or made a tie, which few shakes would miss.
        is_off &= ~(np.abs(got - want) <= 2 * moves(_MANY_SHAKES, _ROOM * _SHAKE))
        if dtype != np.float32:
            # Half precision also loses much to constants and large values, which are not shaken.
            is_off &= ~np.isclose(got, _flat(rounded), 0, room, equal_nan=True)
        assert not is_off.any(), f"{got[is_off]} for {want[is_off]}, with room for {room[is_off]}"
        raise slopes.RoughError("rounding explains why the gradient is off")

    slopes.check_code(compiled(gradient, given), given, rounded, compare)
    if largest and not (np.abs(want) > 2 * room).any():
        raise slopes.RoughError("there is so much room that half the gradient would pass")


def _shaken(values, size, seed):
    rng = np.random.default_rng(seed)

    def shaken(x):
        moved = x + size * rng.uniform(-1, 1, np.shape(x))
        return np.asarray(moved) if _is_float(x) else float(moved)

    return [shaken(x) if _is_float(x) or type(x) is float else x for x in values]


def _flat(gradients):
    return np.concatenate([np.ravel(each).astype(np.float64) for each in gradients])
