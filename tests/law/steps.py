"""Tell from its loops, before any code is made, that a schedule asks for too many steps to try.

A stored stage that an int16 indexes is computed at 65,536 places, and a schedule may put whole
launches inside that loop. Such a case would look like a hang. The count errs low, so that an
endless loop is still run, and found.
"""

from contextlib import contextmanager
from unittest import mock

import numpy as np

from vecdsl.analysis.estimates import ANYTHING, spread
from vecdsl.jit import compiler
from vecdsl.lang.stages import ArrayParameter, ScalarParameter
from vecdsl.lower.statements import Break, For, If, statements
from vecdsl.target import Gpu

# A call of so many steps takes up to half a second, and a trial makes up to 70 calls.
MOST_STEPS, MOST_EMULATED_STEPS = 10**8, 3 * 10**6


class ExcessiveError(Exception):
    """The schedule is legal, and would take too long to run."""


@contextmanager
def limited(args):
    """What is compiled inside raises `ExcessiveError` if it would take too long for `args`."""

    def translate(variant, schedule, target, unlimited=compiler.translate):
        translation = unlimited(variant, schedule, target)
        most = MOST_EMULATED_STEPS if isinstance(target, Gpu) else MOST_STEPS
        if (count := steps(translation, args)) > most:
            raise ExcessiveError(f"a call takes about {count:.1e} steps, of {most:.0e} allowed")
        return translation

    with mock.patch.object(compiler, "translate", translate):
        yield


def steps(translation, args):
    """About how many statements a call runs, with one for each lane or thread."""
    # What the scheduler has only guessed is not known.
    values = dict.fromkeys(translation.variant.estimates, ANYTHING)
    for parameter, value in zip(translation.variant.algorithm.parameters, args, strict=True):
        if isinstance(parameter, ArrayParameter):
            sizes = zip(parameter.shape, np.shape(value), strict=True)
            values |= {size: (extent, extent) for size, extent in sizes}
        elif isinstance(parameter, ScalarParameter) and isinstance(value, int):
            values[parameter.value] = value, value
    return _count(translation.nest, values)


def _count(block, values):
    return sum(_count_one(statement, values) for statement in block)


def _count_one(statement, values):
    """A loop's middle iteration stands for all. If data decides its length, it counts once."""
    match statement:
        case For(var, start, stop, body):
            first, end = spread(start, {}, values)[1], spread(stop, {}, values)[0]
            if end - first == -np.inf or _may_end_early(statement):
                return _count(body, values)
            middle = (first + end - 1) // 2
            return end > first and (end - first) * _count(body, values | {var: (middle, middle)})
        case If(condition, then, otherwise):
            always, ever = spread(condition, {}, values)
            return max(ever and _count(then, values), not always and _count(otherwise, values))
    return 1


def _may_end_early(loop):
    return any(isinstance(each, Break) and each.loop is loop.var for each in statements(loop.body))
