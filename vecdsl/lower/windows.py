"""Sliding windows: a stage stored outside a loop skips what the last iteration already computed.

    for y in 0..n:
        rows (y + 2 if y > 0 else y)..y + 3 of `blurred`, kept in a ring of 4

What may be skipped is decided by conditions that are exact at run time, so nothing has to be
proved of the loop. The simplifier removes those that always hold.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from vecdsl.analysis.scope import Scope
from vecdsl.lang.build import (
    all_of,
    at_most,
    less,
    maximum,
    minimum,
    negation,
    replaced,
    select,
    sub,
)
from vecdsl.lang.expr import ONE, Expr
from vecdsl.lower.regions import Region, between
from vecdsl.lower.statements import For

# What lies around a statement: a loop, a condition, or None for something that data decides.
Step: TypeAlias = For | Expr | None


@dataclass(frozen=True)
class Window:
    """`region` is computed if `conditions` hold. Storage may wrap around along `ring`."""

    region: Region
    conditions: tuple[Expr, ...] = ()
    ring: int | None = None


def slid(region: Region, path: Sequence[Step], scope: Scope, resumed: int | None) -> Window:
    """`path` leads from where the stage is stored to where it is computed.

    Along the axis `resumed`, the region is a recurrence's steps so far. It goes on from the last
    one, or starts again if that lies ahead, since a ring may have lost the earlier ones.
    """
    fresh, ring = list(region), None
    conditions: list[Expr] = []
    inner: set[Expr] = set()
    for at, loop in reversed(list(enumerate(path))):
        if loop is None:
            break
        if not isinstance(loop, For):
            continue
        moving = [
            axis
            for axis, each in enumerate(region)
            if loop.var in _variables(each.start, each.extent)
        ]
        is_innermost = all(
            inner.isdisjoint(_variables(region[a].start, region[a].extent)) for a in moving
        )
        inner.add(loop.var)
        if len(moving) > 1 or not is_innermost:
            continue
        previous = {loop.var: sub(loop.var, ONE)}
        ran = all_of([less(loop.start, loop.var), replaced(_reaches(path[at + 1 :]), previous)])
        if not moving:
            conditions, ring = [*conditions, negation(ran)], None
            continue
        (axis,) = moving
        ring = axis
        start, stop = region[axis].start, region[axis].stop
        last_start, last_stop = replaced(start, previous), replaced(stop, previous)
        known = scope.assuming(ran)
        if known.proves(at_most(last_stop, start)) or known.proves(at_most(stop, last_start)):
            continue
        rising, falling = at_most(last_start, start), at_most(stop, last_stop)
        if axis == resumed:
            start = _next_step(start, last_stop, all_of([ran, at_most(last_stop, stop)]), scope)
        elif known.proves(rising) or not known.proves(falling):
            start = select(
                all_of([ran, known.simplify(rising)]),
                known.simplify(maximum(start, last_stop)),
                start,
            )
        else:
            stop = select(ran, known.simplify(minimum(stop, last_start)), stop)
        fresh[axis] = between(start, stop, scope)
        # Loops further in may come back to a column, whose steps would then be taken again.
        ring = None if axis == resumed and len(inner) > 1 else axis
    return Window(tuple(fresh), tuple(conditions), ring)


def _next_step(first: Expr, last_stop: Expr, goes_on: Expr, scope: Scope) -> Expr:
    """With no choice in it, the steps' producers have regions of a fixed length."""
    goes_on, following = scope.simplified([goes_on, maximum(first, last_stop)])
    is_same = scope.assuming(negation(goes_on)).proves(at_most(last_stop, first))
    return following if is_same else select(goes_on, following, first)


def _variables(start: Expr, extent: Expr) -> frozenset[Expr]:
    return start.variables | extent.variables


def _reaches(path: Sequence[Step]) -> Expr:
    """Whether the current values of the loops in `path` get to its end."""
    parts = []
    for step in path:
        assert step is not None
        parts += (
            [at_most(step.start, step.var), less(step.var, step.stop)]
            if isinstance(step, For)
            else [step]
        )
    return all_of(parts)
