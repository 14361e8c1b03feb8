"""`prefetch`: ask for memory some way after what a stage's innermost statements read."""

from collections.abc import Mapping, Sequence
from functools import partial

from vecdsl.analysis import sites
from vecdsl.analysis.scope import Scope
from vecdsl.lang.build import replaced, sub
from vecdsl.lang.expr import TRUE, Expr, accesses, const, indices_of
from vecdsl.lower.statements import Block, Fetch, Statement, loads_of, with_blocks
from vecdsl.schedule.directives import Prefetch
from vecdsl.schedule.nests import Nest

_MOST_SLICES, _LEAST_APART = 8, 128


def prefetching(block: Block, nest: Nest) -> Block:
    """The unrolled taps of a window all ask for what the last does, so that one request is left."""
    if not nest.prefetches:
        return block
    stage, axes = nest.stage, {axis.var for axis in nest.stage.axes}
    indices = [i for read in accesses(sites.terms(stage)) for i in indices_of(read) if not i.reads]
    shifts = [Scope().simplify(sub(i, axis)) for i in indices for axis in i.variables & axes]
    # With a stride, the last tap would miss some rows.
    taps = {var for each in shifts if each.variables.isdisjoint(axes) for var in each.variables}
    unrolled = [each for each in nest.loops if each.kind == "unrolled" and each.ranges & taps]
    return _block(block, nest.prefetches, {e.counter: const(e.width - 1) for e in unrolled})


def _block(block: Block, asked: Sequence[Prefetch], last_taps: Mapping[Expr, Expr]) -> Block:
    """Only plain reads count, and none inside a statement that has one of the same source."""
    if not asked:
        return block
    result: list[Statement] = []
    for statement in block:
        plain = [
            replaced(load, last_taps)
            for load in loads_of(statement)
            if load.args[0] is TRUE and not any(arg.reads for arg in load.args)
        ]
        found = {each: _slices([e for e in plain if e.attr[0] == each.source]) for each in asked}
        result += [Fetch(load, each.ahead) for each in asked for load in found[each]]
        inside = [each for each in asked if not found[each]]
        result.append(with_blocks(statement, partial(_block, asked=inside, last_taps=last_taps)))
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
