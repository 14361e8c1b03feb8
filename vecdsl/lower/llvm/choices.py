"""Load from one of a few places that a condition chooses, as an upwind difference does.

Each place is a run of lanes, so a masked load for each takes less time than one gather:

    x[i - 1 if v[i] > 0 else i]        x[i - 1] if v[i] > 0 else x[i]
"""

from vecdsl.lang.build import all_of, negation, rebuild, replaced, select
from vecdsl.lang.dtypes import BOOL
from vecdsl.lang.expr import Expr, accesses, const, walk
from vecdsl.lower.llvm.frame import Frame
from vecdsl.lower.llvm.offsets import lane_pattern

_LEAST_LANES, _MOST_PLACES = 8, 9


def as_a_choice(load: Expr, frame: Frame) -> Expr | None:
    """The same value, from loads of runs, if data chooses among a few of those."""
    wanted, offset = load.args
    is_quick = frame.lanes >= _LEAST_LANES and frame.machine.masks_loads(load.dtype.itemsize)
    if not (is_quick and offset.reads and frame.varies(offset)) or lane_pattern(offset, frame):
        return None
    pending, places = [(list[Expr](), offset)], list[tuple[Expr, Expr]]()
    while pending:
        tests, place = pending.pop()
        if lane_pattern(place, frame) == list(range(frame.lanes)):
            places.append((all_of(tests), place))
            continue
        test = _first_test(place)
        if test is None or len(pending) + len(places) + 2 > _MOST_PLACES:
            return None
        for answer, holds in ((True, test), (False, negation(test))):
            pending.append(([*tests, holds], replaced(place, {test: const(answer, BOOL)})))
    *others, (_, found) = [(t, rebuild(load, (all_of([wanted, t]), at))) for t, at in places]
    for test, value in others:
        found = select(test, value, found)
    return found


def _first_test(place: Expr) -> Expr | None:
    """The outermost condition on data that chooses a part of `place`, or is a number in it.

    A load within `place` may be safe only where the condition leads it, so it must not have that.
    """
    nodes = walk([place], lambda each: each.op != "load" and each.dtype != BOOL)
    test = next((each for each in reversed(nodes) if each.dtype == BOOL and each.reads), None)
    others = [
        each for each in nodes if each is not test and (each.op == "load" or each.dtype == BOOL)
    ]
    return None if test in walk(arg for each in accesses(others) for arg in each.args) else test
