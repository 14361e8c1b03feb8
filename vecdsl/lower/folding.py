"""A recurrence of which only the last steps are read keeps them, and those it needs, in a ring."""

import math

from vecdsl.analysis.bounds import SafeAlgorithm
from vecdsl.analysis.dependences import dependences, free_axes
from vecdsl.analysis.scope import Scope
from vecdsl.lang.build import sub
from vecdsl.lang.expr import ZERO
from vecdsl.lang.stages import Func
from vecdsl.lower.regions import Region
from vecdsl.schedule.directives import CONCURRENT
from vecdsl.schedule.nests import Nest

# A larger bound most likely comes from the range of a type, and the whole buffer is smaller.
LONGEST_RING = 1 << 24


def steps_to_keep(
    nest: Nest, region: Region, read: Region | None, scope: Scope, safe: SafeAlgorithm
) -> tuple[int, int] | None:
    """The axis and the length of the ring, if `region` is computed and then `read` of it is."""
    stage = nest.stage
    if not isinstance(stage, Func) or stage.order is None:
        return None
    axis, found = stage.order.over[0], dependences(stage, safe)
    whole, wanted = region[axis], scope.most(ZERO)
    if read is not None:
        last, is_reversed = read[axis], stage.order.reverse
        wanted = scope.most(
            sub(last.stop, whole.start) if is_reversed else sub(whole.stop, last.start)
        )
    kept = max([math.inf if wanted is None else wanted, 1, *[each.reach + 1 for each in found]])
    steps = scope.most(whole.extent)
    if kept > LONGEST_RING or (steps is not None and kept >= steps):
        return None
    return (axis, int(kept)) if _goes_step_by_step(nest, axis, free_axes(stage, found)) else None


def _goes_step_by_step(nest: Nest, axis: int, free: list[int]) -> bool:
    """Whether, at each point of the `free` axes, one step ends before the next starts."""
    axes = nest.stage.axes
    apart = {axes[at].var for at in free}
    loops = [loop for loop in nest.loops if loop.ranges or not loop.indices <= apart]
    steps = [loop for loop in loops if axes[axis].var in loop.indices]
    is_serial = not any(loop.kind in CONCURRENT for loop in steps)
    return is_serial and steps == loops[: len(steps)] and nest.runs_in_order(nest.origins[axis])
