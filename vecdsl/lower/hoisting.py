"""Load once what a loop that lanes leave one by one would load under a new mask at each step.

Runs on flat loops, while loads still have their guards.

    for k in 0..n:                              let c0 = c[2 * i] if 0 < n
        break if done                           for k in 0..n:
        if not done: z = z * z + c[2 * i]           break if done
                                                    if not done: z = z * z + c0
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from vecdsl.lang.build import all_of, less, rebuild, substitute
from vecdsl.lang.expr import Expr, accesses
from vecdsl.lang.guards import is_all_data
from vecdsl.lower.statements import (
    Block,
    Break,
    Check,
    For,
    If,
    Let,
    Statement,
    Store,
    loads_of,
    rewritten,
    targets_of,
    variable,
    with_blocks,
)


def hoisted(block: Block, serials: Iterator[int] | None = None, in_vector: bool = False) -> Block:
    serials, result = serials or itertools.count(), list[Statement]()
    for statement in block:
        if in_vector and isinstance(statement, For) and (loads := _steady_loads(statement)):
            names = {each: variable(("steady", next(serials)), each.dtype) for each in loads}
            runs = less(statement.start, statement.stop)
            for load, name in names.items():
                wanted, offset = load.args
                result.append(Let(name, rebuild(load, (all_of([runs, wanted]), offset))))
            body = rewritten(statement.body, partial(substitute, replacements=names))
            result.append(replace(statement, body=body))
        else:
            is_inside = in_vector or (isinstance(statement, For) and statement.kind == "vectorized")
            inner = partial(hoisted, serials=serials, in_vector=is_inside)
            result.append(with_blocks(statement, inner))
    return tuple(result)


def _steady_loads(loop: For) -> list[Expr]:
    match loop.body:
        case [Break(), If(condition, steps, [])] if is_all_data(condition):
            is_plain = all(isinstance(each, Store | Check) for each in steps)
            stored = {target.attr for each in steps for target in targets_of(each)}
            loads = dict.fromkeys(load for each in steps for load in loads_of(each))
            return [
                load
                for load in (loads if is_plain else ())
                if loop.var not in load.variables and accesses([load]) == [load]
                if load.attr not in stored
            ]
    return []
