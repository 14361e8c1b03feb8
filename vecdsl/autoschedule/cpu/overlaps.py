"""Whether a stage's elements have so much work in common that it is worth a stage."""

import math
from collections.abc import Mapping

from vecdsl.analysis import sites
from vecdsl.analysis.costs import is_slow
from vecdsl.analysis.estimates import guess
from vecdsl.analysis.lifting import unspanned
from vecdsl.autoschedule.sizes import assumed
from vecdsl.forking import cached_property
from vecdsl.lang.build import sub
from vecdsl.lang.expr import Expr, walk
from vecdsl.lang.stages import Func, Stage
from vecdsl.lower.variant import Variant
from vecdsl.schedule.overlaps import RUN, Overlap
from vecdsl.schedule.tables import cost_in
from vecdsl.target import Machine

# To store a value and to wait for it, in simple instructions, and how much must be gained.
_STORING, _LEAST_GAIN = 4, 1.3
# Neighbouring results of a window along one axis already share their loads.
_LEAST_GAIN_OF_RUNS = 2
# How much is taken to be read of an axis without an end.
_OPEN_AXIS = 256
# How often a table's elements must be read: if they are slow and stay in the cache, and if not.
_LEAST_USES, _LEAST_FAR_USES = 8, 32
# Beside inner loops of so many iterations, what is worked out before them does not show.
_HIDING = 2048
# A large table may have so many elements for each of an array that it reads.
_SHORT = 32


class Judge:
    def __init__(self, variant: Variant, machine: Machine) -> None:
        self._variant, self._machine = variant, machine

    @cached_property
    def _sizes(self) -> dict[Expr, int]:
        return {**assumed(self._variant.specialized(), self._variant), **self._variant.sizes}

    def is_worth_a_stage(self, overlap: Overlap) -> bool:
        extents = _extents(overlap.stage)
        is_ragged = any(each and each.reads for each in extents.values())
        if is_ragged or not (overlap.stage.ranges or _is_costly(overlap.shared)):
            return False
        lengths = dict[Expr, int]()
        for var, extent in extents.items():
            known = {**self._sizes, **{outer: n // 2 for outer, n in lengths.items()}}
            lengths[var] = guess(extent, known) if extent else _OPEN_AXIS
        if min(lengths.values()) <= 0:
            return False
        if overlap.shifts and _windows_gain(overlap, lengths):
            return True
        return overlap.kind == "table" and self._is_reused(overlap, lengths)

    def _is_reused(self, table: Overlap, lengths: Mapping[Expr, int]) -> bool:
        """What only the inner loops leave alone is moved out of those anyway."""
        loops, values = [*lengths], table.shared.values
        own = {var for e in table.shifts for var in e[:2]} | {e.var for e in table.shared.axes}
        last = max(map(loops.index, own))
        uses = math.prod(lengths[var] for var in loops[:last] if var not in own)
        if math.prod(lengths[var] for var in loops[last + 1 :]) >= _HIDING:
            return False
        size = math.prod(lengths[var] for var in own) * sum(each.dtype.itemsize for each in values)
        fixed = {var for var in own if self._is_fixed(_extents(table.stage)[var])}
        is_costly = _is_costly(table.shared)
        if not is_costly and size > self._machine.last_cache_bytes / 4:
            return False
        if is_costly and size <= self._machine.l2_bytes and len(own - fixed) <= 1:
            return uses >= _LEAST_USES
        extra = unspanned(table.shared)
        is_bounded = extra <= fixed and math.prod(lengths[var] for var in extra) <= _SHORT
        return is_bounded and uses >= _LEAST_FAR_USES

    def _is_fixed(self, extent: Expr | None) -> bool:
        leaves = [e for e in walk([extent]) if not e.args and e.op != "const"] if extent else None
        return leaves is not None and all(each in self._variant.sizes for each in leaves)


def _is_costly(table: Func) -> bool:
    return any(is_slow(each) and each.variables for each in walk(table.values))


def _extents(stage: Stage) -> dict[Expr, Expr | None]:
    ranges = {each.var: sub(each.stop, each.start) for each in stage.ranges}
    return {**{axis.var: axis.extent for axis in stage.indices}, **ranges}


def _windows_gain(overlap: Overlap, lengths: Mapping[Expr, int]) -> bool:
    """The work is counted for one element of the stage."""
    shared, uses = overlap.shared, 1.0
    terms: float = math.prod(lengths[each.var] for each in overlap.stage.ranges)
    for first, second, step, spacing in overlap.shifts:
        n, m = lengths[first], lengths[second]
        uses *= n * m / (step * (n - 1) + abs(spacing) * (m - 1) + 1)
    cost, count = max(cost_in(sites.innermost(shared)), 1), len(shared.values)
    if overlap.kind == "run":
        inner, places, reads = RUN, terms / uses, terms // RUN * count + terms % RUN * cost
    else:
        inner = math.prod(lengths[each.var] for each in shared.ranges)
        places, reads = terms / inner / uses, terms / inner * count
    gain = _LEAST_GAIN_OF_RUNS if overlap.kind == "run" else _LEAST_GAIN
    return gain * (reads + places * (inner * cost + count * _STORING)) < terms * cost
