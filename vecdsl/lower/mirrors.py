"""A streamed recurrence needs its ring only in calls that are large enough to stream.

In the others it reads its own results, since a second store for each would hold up the first.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from vecdsl.lang.build import negation, rebuild
from vecdsl.lang.expr import Expr, accesses, evaluate, node
from vecdsl.lang.stages import Func
from vecdsl.lower.arguments import exceeds
from vecdsl.lower.statements import (
    Block,
    Buffer,
    For,
    If,
    Statement,
    Store,
    own_expressions,
    rewritten,
    statements,
    with_blocks,
)
from vecdsl.schedule.plan import Plan


def unmirrored_if_small(block: Block, plan: Plan) -> Block:
    """The elements in `block` must still have their stages' own indices."""
    outputs = {(each.stage, each.component) for each in plan.safe.algorithm.outputs}
    for name, planned in plan.stages.items():
        stage, above = planned.nest.stage, planned.nest.streams_above
        if not above or not isinstance(stage, Func) or not stage.order or stage.ranges:
            continue
        given = {value: n for n, value in enumerate(stage.values) if (name, n) in outputs}
        mirrors: dict[Buffer, Buffer] = {
            (name, n): (name, given[value])
            for n, value in enumerate(stage.values)
            if value in given and (name, n) not in outputs
        }
        users = [at for at, each in enumerate(block) if mirrors and _uses(each, mirrors)]
        if len(users) == 1 and isinstance(loops := block[at := users[0]], For | If):
            shape = [axis.extent for axis in stage.axes if axis.extent is not None]
            is_large = exceeds(shape, stage.dtypes[min(given.values())], above)
            # Loops under an `else` would not get their edges split off.
            both = If(is_large, (loops,)), If(negation(is_large), _plain(loops, mirrors))
            block = (*block[:at], *both, *block[at + 1 :])
    return block


def _uses(statement: Statement, mirrors: Mapping[Buffer, Buffer]) -> bool:
    roots = [root for each in statements((statement,)) for root in own_expressions(each)]
    return any(access.attr in mirrors for access in accesses(roots))


def _plain(loops: Statement, mirrors: Mapping[Buffer, Buffer]) -> Block:
    def rule(old: Expr, args: tuple[Expr, ...]) -> Expr:
        if old.op == "load" and old.attr in mirrors:
            return node("load", args, old.dtype, mirrors[old.attr])
        return rebuild(old, args)

    def redirected(roots: Sequence[Expr]) -> Sequence[Expr]:
        return evaluate(roots, rule)

    return _stored_once(rewritten((loops,), redirected))


def _stored_once(block: Block) -> Block:
    def once(statement: Statement) -> Statement:
        if not isinstance(statement, Store):
            return with_blocks(statement, _stored_once)
        stores = dict(zip(statement.targets, statement.values, strict=True))
        return replace(statement, targets=(*stores,), values=(*stores.values(),))

    return tuple(map(once, block))
