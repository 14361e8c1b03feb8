"""Run the few lanes at which a clamp or a wrap acts one by one, so that the others need no gather.

Runs after `partition`, which leaves such indices only in the vectors at the ends of a row.

    vectorized for x in 0..16:              for x in 0..1:              ... a[max(x - 1, 0)] ...
        ... a[max(x - 1, 0)] ...            vectorized for x in 1..16:  ... a[x - 1] ...
"""

from dataclasses import replace

from vecdsl.analysis.scope import Scope
from vecdsl.analysis.trimming import bounds_from, trimmed
from vecdsl.lang.build import at_most, maximum, minimum, sub
from vecdsl.lang.expr import ZERO, walk
from vecdsl.lang.stages import Range
from vecdsl.lower.scoping import assuming, declaring, inside
from vecdsl.lower.simplify import simplified
from vecdsl.lower.statements import (
    Block,
    Check,
    Fetch,
    For,
    If,
    Let,
    Statement,
    Store,
    loads_of,
    statements,
    targets_of,
)
from vecdsl.lower.wishes import each_case, to_be_linear

# At either end, at most this share of the lanes may run by themselves.
_LANES_PER_PEELED = 4


def peeled(block: Block, scope: Scope) -> Block:
    result: list[Statement] = []
    for statement in block:
        if isinstance(statement, Let):
            scope = declaring(scope, statement.var)
        if not any(map(_has_edges, statements((statement,)))):
            result.append(statement)
        elif isinstance(statement, If):
            then = peeled(statement.then, assuming(scope, statement.condition))
            result.append(If(statement.condition, then, peeled(statement.otherwise, scope)))
        elif isinstance(statement, For) and statement.kind != "vectorized":
            result.append(replace(statement, body=peeled(statement.body, inside(scope, statement))))
        else:
            assert isinstance(statement, For)
            result += _parts(statement, scope) if _has_edges(statement) else [statement]
    return tuple(result)


def _has_edges(loop: Statement) -> bool:
    """An accumulator does not count, since it would have to leave its registers."""
    if not isinstance(loop, For) or loop.kind != "vectorized" or loop.stop.reads:
        return False
    if not all(isinstance(each, Store | Fetch | Check) for each in loop.body):
        return False
    loads = [load for each in loop.body for load in loads_of(each)]
    stored = {target.attr for each in loop.body for target in targets_of(each)}
    nodes = walk([index for load in loads for index in load.args[1:]])
    bends = [e for e in nodes if e.op in ("min", "max", "select") and loop.var in e.variables]
    return bool(bends) and not any(load.attr in stored for load in loads)


def _parts(loop: For, scope: Scope) -> Block:
    inner, whole = inside(scope, loop), Range(loop.var, loop.start, loop.stop)
    indices = {i: None for each in loop.body for load in loads_of(each) for i in load.args[1:]}
    wishes = dict.fromkeys(
        case
        for index in indices
        if loop.var in index.variables and not index.reads
        for wish in to_be_linear(inner.term(index), inner, loop.var)
        for case in each_case(wish)
    )

    def is_granted_but_for_a_few(part: Range) -> bool:
        ends = sub(part.start, loop.start), sub(loop.stop, part.stop)
        most = [scope.most(each) for each in ends]
        return all(n is not None and n * _LANES_PER_PEELED <= loop.width for n in most)

    granted = [
        wish
        for wish in wishes
        if not inner.facts.proves(wish)
        and bounds_from(wish, loop.var, scope)
        and is_granted_but_for_a_few(trimmed(whole, [wish], scope))
    ]
    if not granted:
        return (loop,)
    middle = trimmed(whole, granted, scope)
    first = minimum(middle.start, loop.stop)
    serial = replace(loop, kind="serial", width=0)
    body = simplified(loop.body, inner.assuming(*[at_most(ZERO, inner.expr(w)) for w in granted]))
    start, stop = scope.simplified([middle.start, middle.stop])
    return (
        *simplified((replace(serial, stop=first),), scope),
        replace(loop, start=start, stop=stop, body=body),
        *simplified(
            (replace(serial, start=maximum(maximum(first, middle.stop), loop.start)),), scope
        ),
    )
