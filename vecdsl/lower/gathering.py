"""Gather a short row that data picks once, for all the statements that take its elements.

The back end gathers adjacent elements together if one statement reads them. Runs on flat loops,
while loads still have their guards: of those with the same guard, each is safe where another is.

    vectorized for i: x[i] = p[3 * id[i]]         vectorized for i: x[i], t[i] = p[...], p[... + 1]
    vectorized for i: y[i] = p[3 * id[i] + 1]     vectorized for i: y[i] = t[i]
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

from vecdsl.lang.build import replaced, substitute
from vecdsl.lang.dtypes import INT64
from vecdsl.lang.expr import Expr, accesses, const
from vecdsl.lower.statements import (
    Allocate,
    Block,
    For,
    Statement,
    Store,
    Update,
    element,
    is_straight_vector,
    loads_of,
    own_expressions,
    targets_of,
    variable,
    with_blocks,
    with_expressions,
)

T = TypeVar("T")

# So many adjacent elements are gathered at once.
MOST_COLUMNS = 4
_LANE = variable(("lane",), INT64)


class _Use(NamedTuple):
    """The `statement`th statement of the run's `loop`th has a `load` of this column of a row."""

    loop: int
    statement: int
    load: Expr
    column: int


def gathered(block: Block, serials: Iterator[int] | None = None) -> Block:
    serials, result = serials or itertools.count(), list[Statement]()
    for is_run, group in itertools.groupby(block, _is_straight):
        if is_run:
            result += _Run(list(group), serials).block()
        else:
            result += [with_blocks(each, partial(gathered, serials=serials)) for each in group]
    return tuple(result)


def rows_of(columns: Mapping[T, int]) -> Iterator[dict[T, int]]:
    """Groups of neighbours, with how far each lies after its group's first."""
    while columns:
        first = min(columns.values())
        row = {each: at - first for each, at in columns.items() if at < first + MOST_COLUMNS}
        yield from [row] if any(row.values()) else []
        columns = {each: at for each, at in columns.items() if each not in row}


def _is_straight(statement: Statement) -> bool:
    return is_straight_vector(statement) or isinstance(statement, Allocate)


class _Run:
    def __init__(self, run: Sequence[Statement], serials: Iterator[int]) -> None:
        self._run, self._serials = run, serials
        self._loops = {at: each for at, each in enumerate(run) if isinstance(each, For)}
        self._bodies = {at: list(loop.body) for at, loop in self._loops.items()}

    def block(self) -> Block:
        rooms = [room for uses in self._rows() for room in self._share(uses)]
        loops = {at: replace(e, body=tuple(self._bodies[at])) for at, e in self._loops.items()}
        return (*rooms, *[loops.get(at, each) for at, each in enumerate(self._run)])

    def _rows(self) -> Iterator[list[_Use]]:
        """The uses of each short row that nothing in the run changes, in order."""
        everything = [(at, n, s) for at, body in self._bodies.items() for n, s in enumerate(body)]
        stored = {target.attr for _, _, each in everything for target in targets_of(each)}
        rows: dict[object, list[_Use]] = defaultdict(list)
        for at, n, statement in everything:
            loop = self._loops[at]
            for load in loads_of(statement) if isinstance(statement, Store | Update) else ():
                is_picked = any(loop.var in each.variables for each in accesses(load.args[1:]))
                if is_picked and stored.isdisjoint(each.attr for each in accesses([load])):
                    wanted, offset = replaced(load, {loop.var: _LANE}).args
                    row, column = _row_and_column(offset)
                    key = load.attr, wanted, row, loop.stop, loop.width
                    rows[key].append(_Use(at, n, load, column))
        for uses in rows.values():
            for part in rows_of({use: use.column for use in uses}):
                yield list(part)

    def _share(self, uses: Sequence[_Use]) -> Iterator[Allocate]:
        """The first statement keeps what the others need, in the buffers that are given."""
        at, n, *_ = uses[0]
        first, loop, held = self._bodies[at][n], self._loops[at], dict[Expr, Expr]()
        if not isinstance(first, Store):
            return
        for use in [each for each in uses if (each.loop, each.statement) != (at, n)]:
            lane, body = self._loops[use.loop].var, self._bodies[use.loop]
            early = replaced(use.load, {lane: loop.var})
            if early not in held:
                buffer = (early.attr[0], "gathered", next(self._serials)), early.attr[1]
                held[early] = element(buffer, [loop.var], early.dtype)
                yield Allocate(buffer, early.dtype, (const(loop.width),))
            moved, old = {use.load: replaced(held[early], {loop.var: lane})}, body[use.statement]
            body[use.statement] = with_expressions(old, substitute(own_expressions(old), moved))
        self._bodies[at][n] = Store((*first.targets, *held.values()), (*first.values, *held))


def _row_and_column(offset: Expr) -> tuple[Expr, int]:
    is_shifted = offset.op == "add" and offset.args[1].op == "const"
    return (offset.args[0], offset.args[1].attr) if is_shifted else (offset, 0)
