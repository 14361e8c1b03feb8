"""Failed checks on a GPU. A thread cannot stop the call, so it leaves a status and goes on.

That is safe, since a read out of range has a false predicate. Only a loop whose length data decides
must be left: after a failure, nothing says that it would ever end.
"""

from collections.abc import Set
from dataclasses import replace

from vecdsl.lang.build import less
from vecdsl.lang.dtypes import BOOL, INT32
from vecdsl.lang.expr import FALSE, TRUE, Expr, const
from vecdsl.lower.statements import (
    Allocate,
    Block,
    Break,
    Check,
    For,
    If,
    Statement,
    Store,
    Update,
    element,
    statements,
    with_blocks,
)

STATUS = element((("call", "status"), 0), (), INT32)
CLEARING: Block = (Allocate(STATUS.attr, INT32, ()), Store((STATUS,), (const(0, INT32),)))
CHECKING = Check(less(const(0, INT32), STATUS), STATUS)


def has_checks(block: Block) -> bool:
    return any(isinstance(each, Check) for each in statements(block))


def recording(block: Block, from_data: Set[Expr], flags: tuple[Expr, ...] = ()) -> Block:
    """`block` without its checks. A failure also sets the `flags` of the loops around it.

    `from_data` are the variables that `Let`s declare.
    """
    return tuple(_recorded(statement, from_data, flags) for statement in block)


def _recorded(statement: Statement, from_data: Set[Expr], flags: tuple[Expr, ...]) -> Statement:
    if isinstance(statement, Check):
        raised = [Update(flag, "set", TRUE) for flag in flags]
        return If(statement.failed, (Update(STATUS, "max", statement.code), *raised))
    if not isinstance(statement, For) or not _may_not_end(statement, from_data):
        return with_blocks(statement, lambda inner: recording(inner, from_data, flags))
    flag = element(((statement.var.attr[0], "failed", len(flags)), 0), (), BOOL)
    body = (Break(flag, statement.var), *recording(statement.body, from_data, (*flags, flag)))
    clearing = Allocate(flag.attr, BOOL, ()), Store((flag,), (FALSE,))
    return If(TRUE, (*clearing, replace(statement, body=body)))


def _may_not_end(loop: For, from_data: Set[Expr]) -> bool:
    is_open = any(end.reads or end.variables & from_data for end in (loop.start, loop.stop))
    is_open |= any(isinstance(each, Break) and each.loop is loop.var for each in loop.body)
    return loop.kind == "serial" and is_open and has_checks(loop.body)
