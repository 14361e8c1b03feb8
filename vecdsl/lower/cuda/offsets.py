"""Give every load one offset, in elements."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from vecdsl.lang.build import rebuild
from vecdsl.lang.expr import Expr, evaluate
from vecdsl.lower.flatten import dense_strides, offset_of
from vecdsl.lower.statements import (
    Allocate,
    Block,
    Buffer,
    Statement,
    own_expressions,
    with_blocks,
    with_expressions,
)

Strides: TypeAlias = Mapping[Buffer, Sequence[Expr]]


def with_offsets(statement: Statement, strides: Strides) -> Statement:
    """The statements inside `statement` are left as they are."""

    def rule(old: Expr, args: tuple[Expr, ...]) -> Expr:
        is_load = old.op == "load"
        return rebuild(old, (args[0], offset_of(args[1:], strides[old.attr])) if is_load else args)

    return with_expressions(statement, evaluate(own_expressions(statement), rule))


def flat(block: Block, strides: Strides) -> Block:
    result: list[Statement] = []
    strides = dict(strides)
    for statement in block:
        if isinstance(statement, Allocate):
            strides[statement.buffer] = dense_strides(statement.extents)
        changed = with_offsets(statement, strides)
        result.append(with_blocks(changed, lambda inner: flat(inner, strides)))
    return tuple(result)
