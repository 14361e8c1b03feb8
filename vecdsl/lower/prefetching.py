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
    """Only a statement's last plain read of a source counts, and none inside that statement."""
    if not asked:
        return block
    result: list[Statement] = []
    for statement in block:
        plain = [
            load
            for load in loads_of(statement)
            if load.args[0] is TRUE and not any(arg.reads for arg in load.args)
        ]
        last = {load.attr[0]: replaced(load, last_taps) for load in plain}
        result += [Fetch(last[each.source], each.ahead) for each in asked if each.source in last]
        inside = [each for each in asked if each.source not in last]
        result.append(with_blocks(statement, partial(_block, asked=inside, last_taps=last_taps)))
    return tuple(result)
