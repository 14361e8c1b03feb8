"""Name the offsets from data that a loop does not change, so that `partition` can split it by them.

    for x in 0..n:                              let s = shift[y]
        ... a[y, (x + shift[y]) % n] ...        for x in 0..n:  ... a[y, (x + s) % n] ...

A name counts as an index, whose arithmetic is taken not to overflow. So it is given only to a small
value, and only if nothing in the loop could make that large.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from vecdsl.lang.build import all_of, less, substitute
from vecdsl.lang.dtypes import INT64
from vecdsl.lang.expr import Expr, accesses, const, walk
from vecdsl.lower.statements import (
    Block,
    For,
    If,
    Let,
    Statement,
    loads_of,
    own_expressions,
    rewritten,
    targets_of,
    variable,
    when,
    with_blocks,
)

_SMALL = 1 << 32


def with_names(block: Block, serials: Iterator[int] | None = None) -> Block:
    serials, result = serials or itertools.count(), list[Statement]()
    for statement in block:
        if isinstance(statement, For) and statement.kind == "vectorized":
            result.append(statement)
        elif isinstance(statement, For) and (values := _offsets(statement)):
            result += _named(statement, values, serials)
        else:
            result.append(with_blocks(statement, partial(with_names, serials=serials)))
    return tuple(result)


def _named(loop: For, values: list[Expr], serials: Iterator[int]) -> Block:
    """A read is safe only where the loop's body would make it."""
    names = {value: variable(("offset", next(serials)), INT64) for value in values}
    lets = [Let(name, value) for value, name in names.items()]
    named = replace(loop, body=rewritten(loop.body, partial(substitute, replacements=names)))
    ends = [(less(const(-_SMALL), value), less(value, const(_SMALL))) for value in values]
    choice = If(all_of(itertools.chain(*ends)), (*lets, named), (loop,))
    return when([less(loop.start, loop.stop)], (choice,))


def _offsets(loop: For) -> list[Expr]:
    """Those in the indices and guards of reads that move with the lanes of a loop over vectors."""
    lanes = loop.body[0] if len(loop.body) == 1 and loop.kind != "unrolled" else None
    if not isinstance(lanes, For) or lanes.kind != "vectorized":
        return []
    if any(isinstance(each, For | If | Let) for each in lanes.body):
        return []
    stored = {target.attr for each in lanes.body for target in targets_of(each)}

    def is_steady(value: Expr) -> bool:
        if value.dtype != INT64 or value.op not in ("cast", "load") or not value.reads:
            return False
        is_still = value.variables.isdisjoint((loop.var, lanes.var))
        return is_still and not any(load.attr in stored for load in accesses([value]))

    parts = [part for each in lanes.body for load in loads_of(each) for part in load.args]
    moving = [part for part in parts if part.reads and lanes.var in part.variables]
    found = [*filter(is_steady, walk(moving, lambda e: not is_steady(e) and e.op != "load"))]
    if not found:
        return []
    nodes = [e for each in lanes.body for e in walk(own_expressions(each)) if e.dtype == INT64]
    if any(each.op == "const" and abs(each.attr) > _SMALL for each in nodes):
        return []
    scaled = {*walk([e for e in nodes if e.op in ("mul", "shl", "pow")], lambda e: e.op != "load")}
    return [value for value in found if value not in scaled]
