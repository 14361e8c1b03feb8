"""The region of a stage that a loop's body reads, in terms of the loops around that body."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import TypeAlias

from vecdsl.analysis.domains import as_interval, as_span
from vecdsl.analysis.loosening import loosened
from vecdsl.analysis.scope import Scope
from vecdsl.analysis.sites import Domain, Span
from vecdsl.index.intervals import Interval, Projection, hull, intersection
from vecdsl.lang.build import less, sub
from vecdsl.lang.expr import ONE, ZERO, Expr, walk
from vecdsl.lower.nests.counting import Stretch

Region: TypeAlias = tuple[Stretch, ...]

_MOST_NODES = 48


@dataclass(frozen=True)
class Need:
    """Where `scope` holds, each axis is needed from its `first` to its `last` index."""

    scope: Scope
    first: tuple[Expr, ...]
    last: tuple[Expr, ...]

    @staticmethod
    def of(region: Region, scope: Scope) -> "Need":
        last = tuple(sub(each.stop, ONE) for each in region)
        return Need(scope, tuple(each.start for each in region), last)


def covering(
    needs: Sequence[Need], domain: Domain, scope: Scope, *, open_choices: bool = False
) -> Region:
    """A box inside `domain` that holds all of `needs`, which lie inside `scope`."""
    projection = cache(lambda at, depth, opened: Projection(at.facts, depth, open_choices=opened))
    depths = range(scope.facts.depth, -1, -1)
    attempts = dict.fromkeys([(depths[0], open_choices), *[(depth, True) for depth in depths]])
    region = []
    for axis, span in enumerate(domain.spans):
        distinct = dict.fromkeys((need.scope, need.first[axis], need.last[axis]) for need in needs)
        # Bounds compound from stage to stage. One left intricate gives way to an outer loop's.
        for attempt in attempts:
            read = [
                _interval(first, last, at, projection(at, *attempt), scope)
                for at, first, last in distinct
            ]
            clipped = intersection(hull(read, scope.facts), as_interval(span, scope), scope.facts)
            start, stop = _ends(as_span(clipped, scope))
            if _is_intricate(start, stop):
                start, stop = _plainer(start, stop, span, scope)
            if not _is_intricate(start, stop):
                break
        region.append(between(start, stop, scope))
    return tuple(region)


def _is_intricate(start: Expr, stop: Expr) -> bool:
    return len(walk([start, stop])) > _MOST_NODES


def _plainer(start: Expr, stop: Expr, span: Span, scope: Scope) -> tuple[Expr, Expr]:
    """Ends that are no closer. Each stage of a chain has added the clamps of its last vector."""
    wider = as_interval(Span(loosened(start, False), loosened(stop, True)), scope)
    return _ends(as_span(intersection(wider, as_interval(span, scope), scope.facts), scope))


def _interval(first: Expr, last: Expr, at: Scope, projection: Projection, outer: Scope) -> Interval:
    """A guard such as `i == 0` makes a number of an index, as if every tile read there.

    So the index as it is written bounds the interval too, which leaves it empty in other tiles.
    """
    found = Interval(projection.lower(at.term(first)), projection.upper(at.term(last)))
    if first.variables <= at.term(first).variables:
        return found
    written = Interval(projection.lower(outer.term(first)), projection.upper(outer.term(last)))
    return intersection(found, written, outer.facts)


def whole(domain: Domain, scope: Scope) -> Region:
    return tuple(between(*_ends(span), scope) for span in domain.spans)


def between(start: Expr, stop: Expr, scope: Scope) -> Stretch:
    return Stretch(*scope.simplified([start, sub(stop, start)]))


def not_empty(region: Region) -> list[Expr]:
    return [less(ZERO, each.extent) for each in region]


def _ends(span: Span) -> tuple[Expr, Expr]:
    """Only a stage whose domain is bounded is stored."""
    assert span.start is not None
    assert span.stop is not None
    return span.start, span.stop
