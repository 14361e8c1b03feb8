"""Load once what LLVM would load at each step of a loop: under a mask, or after a check.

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
from vecdsl.lang.expr import Expr, accesses, const
from vecdsl.lang.guards import is_all_data
from vecdsl.lower.statements import (
    Allocate,
    Block,
    Break,
    Check,
    Fetch,
    For,
    If,
    Let,
    Statement,
    Store,
    Update,
    element,
    is_straight_vector,
    loads_of,
    rewritten,
    statements,
    targets_of,
    variable,
    when,
    with_blocks,
)
from vecdsl.lower.turning import is_run

_MOST_HELD = 16


def hoisted(block: Block, serials: Iterator[int] | None = None, in_vector: bool = False) -> Block:
    serials, result = serials or itertools.count(), list[Statement]()
    for statement in block:
        if isinstance(statement, For) and (loads := _steady_loads(statement, in_vector)):
            names = {each: variable(("steady", next(serials)), each.dtype) for each in loads}
            runs = less(statement.start, statement.stop)
            for load, name in names.items():
                wanted, offset = load.args
                result.append(Let(name, rebuild(load, (all_of([runs, wanted]), offset))))
            body = rewritten(statement.body, partial(substitute, replacements=names))
            result.append(replace(statement, body=body))
        elif not in_vector and isinstance(statement, For) and _has_partial_vectors(statement):
            result += _with_lanes_held(statement, serials)
        else:
            is_inside = in_vector or (isinstance(statement, For) and statement.kind == "vectorized")
            inner = partial(hoisted, serials=serials, in_vector=is_inside)
            result.append(with_blocks(statement, inner))
    return tuple(result)


def _steady_loads(loop: For, in_vector: bool) -> list[Expr]:
    """Of a fold that lanes leave, or of a scalar loop that may raise."""
    match loop.body:
        case [Break(), If(condition, steps, [])] if in_vector and is_all_data(condition):
            pass
        case _ if not in_vector and loop.kind == "serial" and Check in map(type, loop.body):
            steps = tuple(itertools.chain.from_iterable(map(_opened, loop.body)))
        case _:
            return []
    if not all(isinstance(each, Store | Update | Check | Fetch) for each in steps):
        return []
    stored = {target.attr for each in steps for target in targets_of(each)}
    loads = [load for each in steps if not isinstance(each, Fetch) for load in loads_of(each)]
    return [
        load
        for load in dict.fromkeys(loads)
        if loop.var not in load.variables and accesses([load]) == [load]
        if load.attr not in stored
    ]


def _opened(statement: Statement) -> Block:
    if isinstance(statement, If) and is_all_data(statement.condition):
        return (*statement.then, *statement.otherwise)
    return (statement,)


def _has_partial_vectors(loop: For) -> bool:
    vectors = [each for each in loop.body if is_straight_vector(each)]
    is_plain = loop.kind == "serial" and len(vectors) == len(loop.body)
    return is_plain and any(each.stop is not const(each.width) for each in vectors)


def _with_lanes_held(loop: For, serials: Iterator[int]) -> Block:
    """LLVM leaves in the loop what a partial vector gathers, though it is the same at each step."""
    stored = {target.attr for each in statements(loop.body) for target in targets_of(each)}
    held, body = dict[tuple[object, Expr], Expr](), list[Statement]()
    rooms, loading = list[Statement](), list[Statement]()
    for lanes in [each for each in loop.body if isinstance(each, For)]:
        moved = {}
        for load in dict.fromkeys(
            e for s in lanes.body if isinstance(s, Store) for e in loads_of(s)
        ):
            is_steady = all(loop.var not in e.variables for e in (load, lanes.start, lanes.stop))
            is_steady &= accesses([load]) == [load] and load.attr not in stored
            if not is_steady or is_run(load.args[1], lanes.var):
                continue
            if (lanes.lanes, load) not in held and len(held) < _MOST_HELD:
                buffer = (load.attr[0], "steady", next(serials)), load.attr[1]
                own = held[lanes.lanes, load] = element(buffer, [lanes.var], load.dtype)
                rooms.append(Allocate(buffer, load.dtype, (const(lanes.width),)))
                loading.append(replace(lanes, body=(Store((own,), (load,)),)))
            moved[load] = held.get((lanes.lanes, load), load)
        body.append(
            replace(lanes, body=rewritten(lanes.body, partial(substitute, replacements=moved)))
        )
    if not held:
        return (loop,)
    return when([less(loop.start, loop.stop)], (*rooms, *loading, replace(loop, body=tuple(body))))
