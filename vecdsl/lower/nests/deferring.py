"""`defer`: several steps of a recurrence share the terms that read only earlier ones.

for io:
    for k in 0..4 * io:                    these terms read what is finished
        for ii in 0..4: s[ii] += a[i, k] * x[k]
    for ii in 0..4:
        for k in 4 * io..i: s[ii] += a[i, k] * x[k]
        x[i] = (b[i] - s[ii]) / a[i, i]
"""

from collections.abc import Container, Sequence
from dataclasses import replace

from vecdsl.analysis.dependences import stepping_range
from vecdsl.analysis.scope import Scope
from vecdsl.lang.build import add, maximum, minimum, replaced
from vecdsl.lang.dtypes import INT64
from vecdsl.lang.expr import ONE, ZERO, Expr
from vecdsl.lang.stages import Func, Range, Reduce
from vecdsl.lower.nests.combining import combined
from vecdsl.lower.nests.counting import Counting, Point, Stretch
from vecdsl.lower.nests.supports import support_of
from vecdsl.lower.statements import Block, For, Store, variable, when
from vecdsl.schedule.nests import Nest


def parted(
    stage: Func, late: Reduce, nest: Nest, region: Sequence[Stretch], unfinished: Container[str]
) -> tuple[Func, Reduce]:
    """`stage` with only the terms that a tile can share, and the rest of the terms of `late`."""
    assert isinstance(stage.reduction, Reduce)
    assert stage.order is not None
    ranges, own = stage.ranges, stepping_range(stage, unfinished)
    counting = Counting(nest, region)
    tile = counting.tile(nest.first_reducing)
    step = stage.axes[stage.order.over[0]].var
    if own is None or any(loop.hidden and step in loop.indices for loop in tile):
        nothing = tuple(Range(each.var, ZERO, ZERO) for each in ranges)
        return replace(stage, reduction=replace(stage.reduction, ranges=nothing)), late

    point = counting.point([*nest.loops[: nest.first_reducing], *tile])
    first = replaced(point.variables[step], {loop.counter: ZERO for loop in tile})
    scope = Scope()
    for loop in tile:
        scope = scope.loop(loop.counter, ZERO, counting.extents[loop.key])

    def settled(end: Expr) -> Expr:
        return end if end.reads else scope.simplify(replaced(end, {step: point.variables[step]}))

    edge = add(first, ONE) if stage.order.reverse else first
    below = Range(own.var, settled(own.start), settled(minimum(own.stop, edge)))
    above = Range(own.var, settled(maximum(own.start, edge)), settled(own.stop))
    early, rest = (above, below) if stage.order.reverse else (below, above)

    def having(part: Range) -> tuple[Range, ...]:
        return tuple(part if each is own else each for each in ranges)

    shared = replace(stage.reduction, ranges=having(early))
    return replace(stage, reduction=shared), replace(late, ranges=having(rest))


def catching_up(name: str, late: Reduce, point: Point, state: tuple[Expr, ...]) -> Block:
    """Take the terms of `late` into the `state` of the element at `point`."""
    support, late = support_of(late)
    counters = {each.var: variable((name, each.var.attr, "late"), INT64) for each in late.ranges}
    inner = replace(point, variables={**point.variables, **counters})
    terms = inner.put([term for part in late.accumulators for term in part.terms])
    block = when(inner.put(support), (Store(state, combined(late.accumulators, state, terms)),))
    for each in reversed(late.ranges):
        start, stop = point.put([each.start, each.stop])
        block = (For(counters[each.var], start, stop, block),)
    return block
