"""`prefetch`: ask for memory some way after what a stage's innermost statements read."""

from collections.abc import Callable, Sequence
from functools import partial

from vecdsl.analysis import sites
from vecdsl.analysis.scope import Scope
from vecdsl.lang.build import add, floordiv, mod, mul, replaced, sub
from vecdsl.lang.expr import TRUE, Expr, accesses, const, indices_of
from vecdsl.lower.flatten import CACHE_LINE
from vecdsl.lower.picking import later_row
from vecdsl.lower.statements import Block, Fetch, Statement, Update, loads_of, with_blocks
from vecdsl.schedule.directives import Prefetch
from vecdsl.schedule.nests import Nest
from vecdsl.schedule.plan import Plan

_MOST_SLICES, _LEAST_APART = 8, 128


def prefetching(block: Block, nest: Nest, plan: Plan) -> Block:
    """Unrolled copies ask for one place where they can, so that one request is left."""
    if not nest.prefetches:
        return block
    last_taps = _last_taps(nest)

    def requests(statement: Statement, asked: Prefetch) -> list[Fetch]:
        updated = [statement.target] if isinstance(statement, Update) else []
        loads = [each for each in (*loads_of(statement), *updated) if each.attr[0] == asked.source]
        plain = [
            _by_turns(replaced(load, last_taps), nest)
            for load in loads
            if load.args[0] is TRUE and load not in updated and not any(a.reads for a in load.args)
        ]
        rows = {load.args[1:-1]: later_row(load, asked.ahead, nest, plan) for load in loads}
        later = [Fetch(place, 0) for place in rows.values() if place][:_MOST_SLICES]
        return [*[Fetch(load, asked.ahead) for load in _slices(plain)], *later]

    return _block(block, nest.prefetches, requests)


def _last_taps(nest: Nest) -> dict[Expr, Expr]:
    """The last value of each unrolled loop over the taps of a window."""
    stage, axes = nest.stage, {axis.var for axis in nest.stage.axes}
    indices = [i for read in accesses(sites.terms(stage)) for i in indices_of(read) if not i.reads]
    shifts = [Scope().simplify(sub(i, axis)) for i in indices for axis in i.variables & axes]
    # With a stride, the last tap would miss some rows.
    taps = {var for each in shifts if each.variables.isdisjoint(axes) for var in each.variables}
    unrolled = [each for each in nest.loops if each.kind == "unrolled" and each.ranges & taps]
    return {each.counter: const(each.width - 1) for each in unrolled}


def _by_turns(load: Expr, nest: Nest) -> Expr:
    """The rows of a register tile that take an element for each term ask at different terms."""
    moving = [each for each in nest.loops if each.counter in load.variables]
    rows = [each for each in moving if each.kind == "unrolled" and not each.ranges]
    if not rows or any(each.kind == "vectorized" for each in moving):
        return load
    row, column = rows[-1], load.args[-1]
    along = [each for each in moving if each.counter in column.variables]
    turns = min(1 << (row.width - 1).bit_length(), CACHE_LINE // load.dtype.itemsize)
    if not along or not all(each.ranges for each in along):
        return load
    first = mul(floordiv(row.counter, const(turns)), const(turns))
    return replaced(load, {row.counter: add(first, mod(column, const(turns)))})


def _block(
    block: Block, asked: Sequence[Prefetch], requests: Callable[[Statement, Prefetch], list[Fetch]]
) -> Block:
    """No read counts inside a statement that has one of the same source."""
    if not asked:
        return block
    result: list[Statement] = []
    for statement in block:
        found = {each: requests(statement, each) for each in asked}
        result += [fetch for each in asked for fetch in found[each]]
        inside = [each for each in asked if not found[each]]
        result.append(with_blocks(statement, partial(_block, asked=inside, requests=requests)))
    return tuple(result)


def _slices(loads: Sequence[Expr]) -> list[Expr]:
    """The last load, and others that lie far from it in the same row, as a cell's gates do."""
    found: list[Expr] = []
    for load in reversed(loads):
        if len(found) < _MOST_SLICES and all(_is_far_along(load, each) for each in found):
            found.append(load)
    return found


def _is_far_along(load: Expr, other: Expr) -> bool:
    if len(load.args) < 2 or load.args[:-1] != other.args[:-1]:
        return False
    apart = Scope().simplify(sub(load.args[-1], other.args[-1]))
    return abs(apart.attr) >= _LEAST_APART if apart.op == "const" else not apart.variables
