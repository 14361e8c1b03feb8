"""What statements use: their buffers, and the numbers that they do not declare themselves."""

from collections.abc import Iterator

from vecdsl.lang.expr import Expr, accesses, walk
from vecdsl.lower.cuda.function import Spread
from vecdsl.lower.statements import (
    Block,
    Break,
    Buffer,
    For,
    If,
    Let,
    Statement,
    loads_of,
    own_expressions,
    statements,
    targets_of,
)


def elements(block: Block) -> list[Expr]:
    return accesses(root for each in statements(block) for root in own_expressions(each))


def buffers(block: Block) -> set[Buffer]:
    return {each.attr for each in elements(block)}


def read(block: Block) -> set[Buffer]:
    return {load.attr for each in statements(block) for load in loads_of(each)}


def written(block: Block) -> set[Buffer]:
    return {target.attr for each in statements(block) for target in targets_of(each)}


def numbers(block: Block) -> list[Expr]:
    """The sizes, scalars and variables that `block` takes from around it, in order."""
    return list(dict.fromkeys(_numbers(block, frozenset())))


def _numbers(block: Block, declared: frozenset[Expr]) -> Iterator[Expr]:
    for each in block:
        roots = (*own_expressions(each), *([each.lane] if isinstance(each, Spread) else []))
        yield from (e for e in walk(roots) if not e.args and e.op != "const" and e not in declared)
        if isinstance(each, Let):
            declared |= {each.var}
        elif isinstance(each, For):
            yield from _numbers(each.body, declared | {each.var})
        elif isinstance(each, If):
            yield from _numbers(each.then, declared)
            yield from _numbers(each.otherwise, declared)


def has_loop(statement: Statement, kind: str) -> bool:
    return any(isinstance(each, For) and each.kind == kind for each in statements((statement,)))


def breaks_out(statement: Statement) -> bool:
    """Whether `statement` may leave a loop that lies around it."""
    inside = list(statements((statement,)))
    own = {each.var for each in inside if isinstance(each, For)}
    return any(isinstance(each, Break) and each.loop not in own for each in inside)
