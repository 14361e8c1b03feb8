"""Look ahead in an argument whose elements pick rows, for the sake of a `prefetch`.

table[ids[k], d]        table[ids[min(k + 8, n - 1)], d]
"""

from vecdsl.lang.build import add, floordiv, maximum, minimum, product, rebuild, sub, substitute
from vecdsl.lang.expr import ONE, Expr, accesses, const, indices_of, walk
from vecdsl.lower.nests.counting import quotient_up
from vecdsl.lower.statements import element
from vecdsl.schedule.nests import Nest
from vecdsl.schedule.plan import Plan

# Along a row of indices this short, too much of the looking ahead would stop at its end.
_SHORT_ROW = 128


def later_row(load: Expr, ahead: int, nest: Nest, plan: Plan) -> Expr | None:
    """The same element of the row that is picked after about `ahead` bytes of rows.

    It may not exist, but the reads in its indices are safe wherever those of `load` are.
    """
    indices, name = indices_of(load), load.attr[0]
    picks = accesses(indices)
    lanes = {loop.counter for loop in nest.loops if loop.kind == "vectorized"}
    is_plain = all(
        accesses([each]) == [each] and lanes.isdisjoint(each.variables) and each.variables
        for each in picks
    )
    is_given = all(e.attr[0] in plan.safe.domains and e.attr[0] not in plan.stages for e in picks)
    may_raise = any(each.op == "checked" for each in walk(indices))
    if not (picks and is_plain and is_given) or may_raise or not (extents := _extents(name, plan)):
        return None
    after = 1 + max(at for at, index in enumerate(indices) if index.reads)
    row = product([const(load.dtype.itemsize), *extents[after:]])
    count = add(floordiv(const(ahead), maximum(row, ONE)), ONE)
    moved = {each: _further(each, count, _extents(each.attr[0], plan)) for each in picks}
    return element(load.attr, substitute(indices, moved), load.dtype)


def _further(pick: Expr, count: Expr, extents: list[Expr]) -> Expr:
    """About `count` elements on, along the last axis that moves and is not short."""
    indices = list(indices_of(pick))
    *outer, axis = [at for at, index in enumerate(indices) if index.variables] or [0]
    while outer and extents[axis].op == "const" and 0 < extents[axis].attr <= _SHORT_ROW:
        count, axis = quotient_up(count, extents[axis]), outer.pop()
    if indices:
        indices[axis] = minimum(add(indices[axis], count), sub(extents[axis], ONE))
    return rebuild(pick, (pick.args[0], *indices))


def _extents(name: str, plan: Plan) -> list[Expr]:
    """Those of an array or a stage, or none if it has no bounds."""
    domain = plan.safe.domains.get(name)
    spans = domain.spans if domain and domain.is_bounded else ()
    return [sub(each.stop, each.start) for each in spans if each.start and each.stop]
