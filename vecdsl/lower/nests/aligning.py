"""`stream`: shift each row's vectors back to where a cache line starts in a dense output.

for xo, xi:                         for xo, xi:
    x = 16 * xo + xi                    x = 16 * xo + xi - 1001 * y % 16
"""

from collections.abc import Sequence

from vecdsl.analysis.scope import Scope
from vecdsl.lang.build import add, at_most, less, mod, select, sub, substitute
from vecdsl.lang.expr import ZERO, const
from vecdsl.lower.flatten import CACHE_LINE, dense_strides, offset_of
from vecdsl.lower.nests.counting import Counting, Point, Stretch, quotient_up
from vecdsl.schedule.nests import Halved, Nest

# A row of run-time length stays put, unless it is fused with others or can afford partial vectors.
_LEAST_LINES = 12


def aligned(counting: Counting, point: Point, region: Sequence[Stretch]) -> Point:
    """`point` with its lanes shifted, if they can be. `counting` then gets one vector more."""
    stage, split = counting.nest.stage, _split_into_lanes(counting.nest)
    lanes = CACHE_LINE // stage.dtypes[0].itemsize
    if split is None or split.factor % lanes:
        return point
    if counting.extents[split.inner.key] is not const(split.factor):
        # The loop over lanes has been cut to a short row, and would miss the shifted ones.
        return point
    outer, inner = split.outer.counter, split.inner.counter
    first = substitute([point.variables[a.var] for a in stage.axes], {outer: ZERO, inner: ZERO})
    *rows, row = [each.extent for each in region]
    if row.op != "const" and len(counting.nest.loops[-1].indices) == 1:
        row = select(less(row, const(_LEAST_LINES * lanes)), ZERO, row)
    offset = offset_of(first, dense_strides([*rows, row]))
    shift = Scope().simplify(mod(offset, const(lanes)))
    if shift is ZERO:
        return point
    longest = add(counting.extents[split.whole.key], const(lanes - 1))
    counting.extents[split.outer.key] = quotient_up(longest, const(split.factor))
    moved = {inner: sub(inner, shift)}
    variables = dict(
        zip(point.variables, substitute([*point.variables.values()], moved), strict=True)
    )
    guards = substitute([*point.guards, at_most(ZERO, point.counts[split.whole.key])], moved)
    return Point(point.counts, variables, guards)


def _split_into_lanes(nest: Nest) -> Halved | None:
    """The split whose halves are a map's two innermost loops, and run along its last axis.

    An outer half with a width has no room for one vector more.
    """
    if len(nest.loops) < 3 or nest.loops[-2].width:
        return None
    *_, outer, inner = nest.loops
    is_last = inner.kind == "vectorized" and nest.stage.axes[-1].var in inner.indices
    halved = [each for each in nest.relations if isinstance(each, Halved)]
    found = [e for e in halved if (e.outer.key, e.inner.key) == (outer.key, inner.key)]
    is_own = all(loop.counter is loop.key for loop in (outer, inner))
    return found[0] if found and is_last and is_own else None
