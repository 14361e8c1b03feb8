"""Whether overlapping windows have so much in common that it is worth a stage."""

import math
from collections.abc import Mapping

from vecdsl.analysis import sites
from vecdsl.analysis.estimates import guess
from vecdsl.lang.expr import Expr
from vecdsl.schedule.overlaps import RUN, Overlap, cost_in

# To store a value and to wait for it, in simple instructions, and how much must be gained.
_STORING, _LEAST_GAIN = 4, 1.3
# How much is taken to be read of an axis without an end.
_OPEN_AXIS = 256


def is_worth_sharing(overlap: Overlap, sizes: Mapping[Expr, int]) -> bool:
    """The work is counted for one element of the stage."""
    stage, shared = overlap.stage, overlap.shared
    lengths = {each.var: guess(each.stop, sizes) for each in stage.ranges}
    for axis in stage.axes:
        is_known = axis.extent and not axis.extent.variables
        lengths[axis.var] = guess(axis.extent, sizes) if axis.extent and is_known else _OPEN_AXIS
    if min(lengths.values()) <= 0:
        return False
    terms = math.prod(lengths[each.var] for each in stage.ranges)
    uses = 1.0
    for first, second, step, spacing in overlap.shifts:
        n, m = lengths[first], lengths[second]
        uses *= n * m / (step * (n - 1) + abs(spacing) * (m - 1) + 1)
    cost, count = max(cost_in(sites.innermost(shared)), 1), len(shared.values)
    if overlap.kind == "run":
        inner, places, reads = RUN, terms / uses, terms // RUN * count + terms % RUN * cost
    else:
        inner = math.prod(lengths[each.var] for each in shared.ranges)
        places, reads = terms / inner / uses, terms / inner * count
    return _LEAST_GAIN * (reads + places * (inner * cost + count * _STORING)) < terms * cost
