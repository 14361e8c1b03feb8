"""Scatters into one array over the same ranges become one, which needs only one buffer.

    for i: add a(i) at p(i)                 for i, read in 0..2:
    for i: add b(i) at p(i) + 1                 add (a(i), b(i))[read] at (p(i), p(i) + 1)[read]

An interpolation reads so, as does anything that looks up both ends of an edge.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from vecdsl.autodiff.graph import apart
from vecdsl.lang.build import less, select
from vecdsl.lang.expr import ZERO, Expr, const, var
from vecdsl.lang.stages import Range, Scatter

# A schedule that does not unroll them works out all the writes for each.
_MOST_WRITES = 12


def merged(scatters: Iterable[Scatter]) -> Iterator[Scatter]:
    """Each has one write, which adds."""
    alike = defaultdict[object, list[Scatter]](list)
    for each in scatters:
        alike[each.axes, each.ranges, len(each.indices)].append(each)
    for group in alike.values():
        for at in range(0, len(group), _MOST_WRITES):
            yield _as_one(group[at : at + _MOST_WRITES])


def _as_one(group: Sequence[Scatter]) -> Scatter:
    first, writes = group[0], [each.writes[0] for each in group]
    if len(group) == 1:
        return first
    taken = [*[axis.var for axis in first.axes], *[each.var for each in first.ranges]]
    (which,) = apart([var("read")], taken)

    def chosen(options: Sequence[Expr]) -> Expr:
        found = options[-1]
        for at in reversed(range(len(options) - 1)):
            found = select(less(which, const(at + 1)), options[at], found)
        return found

    write = replace(
        writes[0],
        index=tuple(map(chosen, zip(*[each.index for each in writes], strict=True))),
        value=chosen([each.value for each in writes]),
        condition=chosen([each.condition for each in writes]),
    )
    ranges = (*first.ranges, Range(which, ZERO, const(len(group))))
    return replace(first, ranges=ranges, writes=(write,))
