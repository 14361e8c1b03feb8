"""Keep a recurrence's last steps in registers. Runs on flat loops.

A load waits for a store of the same elements, and for dozens of cycles if that store was masked.
An element of a stage is stored only once, so no other statement can have changed it.

    for t in 1..n:                              vectorized for k: last[k] = y[k]
        vectorized for k:                       for t in 1..n:
            y[5 * t + k] = y[5 * t + k - 5] / 2     vectorized for k:
                                                        y[5 * t + k] = last[k] = last[k] / 2
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from vecdsl.analysis.scope import Scope
from vecdsl.lang.build import add, all_of, less, replaced, sub, substitute
from vecdsl.lang.expr import FALSE, ONE, TRUE, ZERO, Expr, const
from vecdsl.lower.statements import (
    Allocate,
    Block,
    Break,
    Fetch,
    For,
    If,
    Let,
    Statement,
    Store,
    element,
    is_straight_vector,
    loads_of,
    rewritten,
    targets_of,
    when,
    with_blocks,
)
from vecdsl.lower.turning import is_run
from vecdsl.target import Machine

# More vectors at once hide the wait.
_MOST_STEPS, _MOST_VECTORS = 3, 4


class _Carry(NamedTuple):
    """The `loads` take what `target` got 1, 2 and more steps ago."""

    target: Expr
    loads: list[Expr]


def carried(block: Block, machine: Machine, serials: Iterator[int] | None = None) -> Block:
    serials, result = serials or itertools.count(), list[Statement]()
    for statement in block:
        match statement:
            case For(kind="vectorized"):
                result.append(statement)
            case For(kind="serial"):
                loop = replace(statement, body=carried(statement.body, machine, serials))
                result += _with_last_steps(loop, machine, serials)
            case _:
                inner = partial(carried, machine=machine, serials=serials)
                result.append(with_blocks(statement, inner))
    return tuple(result)


def _with_last_steps(loop: For, machine: Machine, serials: Iterator[int]) -> Block:
    """Where `partition` has left a branch, the steps at the edges fill the registers afresh."""
    match loop.body:
        case [If(condition) as branch] if not condition.reads:
            pass
        case _:
            branch = If(TRUE, loop.body)
    filling, steady = _in_registers(branch.then, loop.var, machine, serials)
    if not filling:
        return (loop,)

    def filled_for(step: Expr) -> Block:
        moved = partial(substitute, replacements={loop.var: step})
        is_steady = all_of(moved([less(loop.var, loop.stop), branch.condition]))
        return () if is_steady is FALSE else when([is_steady], rewritten(filling, moved))

    rooms = [each for lanes in filling for each in _cleared(lanes)]
    edge = (*branch.otherwise, *filled_for(add(loop.var, ONE)))
    body = steady if branch.condition is TRUE else (If(branch.condition, steady, edge),)
    return when(
        [less(loop.start, loop.stop)], (*rooms, *filled_for(loop.start), replace(loop, body=body))
    )


def _cleared(filling: For) -> Block:
    """Idle lanes hold zeros, as after a masked load. A denormal would be slow."""
    registers, width = targets_of(filling.body[0]), const(filling.width)
    zeros = Store(registers, tuple(const(0, each.dtype) for each in registers))
    rooms = [Allocate(each.attr, each.dtype, (width,)) for each in registers]
    return (*rooms, replace(filling, stop=width, body=(zeros,)))


def _in_registers(
    block: Block, step: Expr, machine: Machine, serials: Iterator[int]
) -> tuple[tuple[For, ...], Block]:
    """What fills the registers for a `step`, and its `block` with them in place of loads."""
    if any(isinstance(each, Break | Let | Allocate) for each in block):
        return (), block
    filling, body = list[For](), list(block)
    room = machine.vector_bytes * machine.vector_registers // 2
    # A row's partial vector comes last, and gains most.
    for at, lanes in reversed(list(enumerate(block))):
        if not is_straight_vector(lanes) or lanes.stop.op != "const":
            continue
        match [each for each in lanes.body if not isinstance(each, Fetch)]:
            case [Store() as store]:
                carries = [_carry(each, store, step, lanes.var) for each in store.targets]
            case _:
                continue
        size = sum(len(c.loads) * c.target.dtype.itemsize * lanes.width for c in carries)
        widest = lanes.width * max(each.dtype.itemsize for each in store.targets)
        if 0 < size <= room and widest <= _MOST_VECTORS * machine.vector_bytes:
            room -= max(size, machine.vector_bytes)
            first, held = _holding(store, carries, lanes, next(serials))
            filling.append(replace(lanes, body=(first,)))
            body[at] = replace(lanes, body=tuple(held if e is store else e for e in lanes.body))
    return tuple(filling), tuple(body)


def _holding(store: Store, carries: list[_Carry], lanes: For, serial: int) -> tuple[Store, Store]:
    """The same for one `store`."""
    held = {
        load: element(((load.attr[0], "last", serial, lag), load.attr[1]), [lanes.var], load.dtype)
        for carry in carries
        for lag, load in enumerate(carry.loads)
    }
    values, following = substitute(store.values, held), list[Expr]()
    for carry, value in zip(carries, values, strict=True):
        following += [value, *[held[each] for each in carry.loads]][: len(carry.loads)]
    registers = tuple(held.values())
    return Store(registers, tuple(held)), Store((*store.targets, *registers), (*values, *following))


def _carry(target: Expr, store: Store, step: Expr, lane: Expr) -> _Carry:
    offset, found = target.args[1], list[Expr]()
    loads = [e for e in loads_of(store) if e.attr == target.attr and e.args[0] is TRUE]
    is_a_stage = isinstance(target.attr[0], str) and step in offset.variables and not offset.reads
    for lag in range(1, _MOST_STEPS + 1) if loads and is_a_stage and is_run(offset, lane) else ():
        then = replaced(offset, {step: sub(step, const(lag))})
        same = [
            e
            for e in loads
            if not e.args[1].reads and Scope().simplify(sub(e.args[1], then)) is ZERO
        ]
        if not same:
            break
        found.append(same[0])
    return _Carry(target, found)
