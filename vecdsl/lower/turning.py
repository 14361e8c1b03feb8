"""Replace the gathers and scatters of adjacent columns by one transposition in registers.

Runs on flat loops, where an unrolled loop around a vectorized one has become a run of vectors.

    vectorized for i: s[i] += a[i * n]          turn 2 columns of a, n apart, into t
    vectorized for i: s[i] += a[i * n + 1]      vectorized for i: s[i] += t[0, i]
                                                vectorized for i: s[i] += t[1, i]
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from vecdsl.analysis.scope import Scope
from vecdsl.index.terms import Term
from vecdsl.lang.build import add, all_of, less, replaced, substitute
from vecdsl.lang.dtypes import BOOL
from vecdsl.lang.expr import TRUE, ZERO, Expr, const
from vecdsl.lower.statements import (
    Allocate,
    Block,
    Buffer,
    Fetch,
    For,
    If,
    Statement,
    Turn,
    Update,
    element,
    is_straight_vector,
    loads_of,
    rewritten,
    targets_of,
    when,
    with_blocks,
)
from vecdsl.target import Machine

# Rows this short are read whole. One column of rows closer than the second needs no gather anyway.
LONGEST_DENSE_ROW, LONGEST_SHUFFLED_STRIDE = 32, 4


@dataclass
class _Family:
    """The accesses at `base + column + stride * lane`, by column, in loops with the same lanes."""

    buffer: Buffer
    base: Term
    stride: Term
    loop: For
    accesses: dict[int, set[Expr]] = field(default_factory=lambda: defaultdict(set))
    stored: set[int] = field(default_factory=set)
    read_first: set[int] = field(default_factory=set)


def turned(block: Block, machine: Machine) -> Block:
    result: list[Statement] = []
    for is_plain, group in itertools.groupby(block, _is_plain_vector):
        if is_plain:
            result += _Run([each for each in group if isinstance(each, For)], machine).block()
        else:
            result += [with_blocks(each, partial(turned, machine=machine)) for each in group]
    return tuple(result)


def _is_plain_vector(loop: Statement) -> bool:
    if not is_straight_vector(loop) or any(isinstance(each, Update) for each in loop.body):
        return False
    return loop.width > 2 and loop.width.bit_count() == 1


class _Run:
    def __init__(self, loops: Sequence[For], machine: Machine) -> None:
        self._loops, self._machine, self._scope = loops, machine, Scope()
        self._families: dict[object, _Family] = {}
        # Buffers that are written, and those that are reached other than through one family.
        self._written: set[Buffer] = set()
        self._ways: dict[Buffer, set[object]] = defaultdict(set)
        self._aheads = {
            each.place: each.ahead
            for loop in loops
            for each in loop.body
            if isinstance(each, Fetch)
        }
        for loop in loops:
            for statement in [each for each in loop.body if not isinstance(each, Fetch)]:
                for access in loads_of(statement):
                    self._note(access, loop, is_stored=False)
                for access in targets_of(statement):
                    self._note(access, loop, is_stored=True)

    def block(self) -> Block:
        before, after, conditions = list[Statement](), list[Statement](), []
        moved: dict[object, dict[Expr, Expr]] = defaultdict(dict)
        for family in self._families.values():
            if family.buffer in self._written and len(self._ways[family.buffer]) > 1:
                continue
            for columns in self._blocks(family):
                turn = self._turn(family, columns, len(before))
                dtype, width = turn.first.dtype, family.loop.width
                before.append(Allocate(turn.buffer, dtype, (const(len(columns) * width),)))
                (after if turn.stores else before).extend(when([less(ZERO, turn.rows)], (turn,)))
                conditions.append(self._rows_are_apart(family))
                for at, column in enumerate(columns):
                    new = element(turn.buffer, [add(family.loop.var, const(at * width))], dtype)
                    moved[family.loop.lanes] |= dict.fromkeys(family.accesses[column], new)
        if not before:
            return tuple(self._loops)
        loops = [_reading(loop, moved[loop.lanes]) for loop in self._loops]
        wanted = all_of(conditions)
        return (If(wanted, (*before, *loops, *after), () if wanted is TRUE else (*self._loops,)),)

    def _note(self, access: Expr, loop: For, is_stored: bool) -> None:
        self._written |= {access.attr} if is_stored else set()
        found = self._line(access, loop.var)
        key = found and (access.attr, found[0].shape, found[1], loop.lanes)
        self._ways[access.attr].add(key)
        if found:
            column, stride = found[0].constant, found[1]
            fresh = _Family(access.attr, found[0] - column, stride, loop)
            family = self._families.setdefault(key, fresh)
            family.accesses[column].add(access)
            if is_stored:
                family.stored.add(column)
            elif column not in family.stored:
                family.read_first.add(column)

    def _line(self, access: Expr, lane: Expr) -> tuple[Term, Term] | None:
        """The first lane's offset and the stride, if the lanes are evenly spaced and apart."""
        wanted, offset = access.args
        if wanted is not TRUE or offset.reads or access.dtype == BOOL or is_run(offset, lane):
            return None
        first, second = (self._scope.term(replaced(offset, {lane: const(n)})) for n in range(2))
        stride, whole = second - first, self._scope.term(offset)
        is_even = not whole.volatile and whole == first + stride * self._scope.term(lane)
        return (first, stride) if is_even and (stride.body or abs(stride.constant) > 1) else None

    def _blocks(self, family: _Family) -> Iterator[range]:
        """Adjacent columns that are turned together."""
        is_written, stride = family.buffer in self._written, family.stride
        columns = sorted(family.stored - family.read_first if is_written else family.accesses)
        dtype = next(iter(family.accesses[next(iter(family.accesses))])).dtype
        most = min(family.loop.width, self._machine.vector_bytes // dtype.itemsize)
        for _, group in itertools.groupby(enumerate(columns), lambda each: each[1] - each[0]):
            adjacent = [column for _, column in group]
            size = 0 if stride.body else stride.constant
            is_dense = 0 < size <= min(len(adjacent), LONGEST_DENSE_ROW)
            if is_dense or stride.body or abs(size) > LONGEST_SHUFFLED_STRIDE:
                step = size if is_dense else most
                for first in adjacent[::step]:
                    block = range(first, min(first + step, adjacent[-1] + 1))
                    yield from [block] if len(block) >= (size if is_dense else 2) else []

    def _turn(self, family: _Family, columns: range, serial: int) -> Turn:
        dtype, loop = next(iter(family.accesses[columns[0]])).dtype, family.loop
        first = element(family.buffer, [self._scope.expr(family.base + columns[0])], dtype)
        buffer = (family.buffer[0], "turned", serial), family.buffer[1]
        stride, stores = self._scope.expr(family.stride), family.buffer in self._written
        ahead = max(self._aheads.get(each, 0) for at in columns for each in family.accesses[at])
        return Turn(first, stride, loop.stop, len(columns), loop.width, buffer, stores, ahead)

    def _rows_are_apart(self, family: _Family) -> Expr:
        """Stores wait until the end, so no lane may read from memory what another one stores."""
        if family.buffer not in self._written or not family.read_first:
            return TRUE
        span = max(family.accesses) - min(family.accesses)
        return less(const(span), self._scope.expr(family.stride))


def _reading(loop: For, moved: Mapping[Expr, Expr]) -> For:
    """What was fetched ahead of the `moved` accesses is left to their `Turn`."""
    body = [each for each in loop.body if not (isinstance(each, Fetch) and each.place in moved)]
    return replace(loop, body=rewritten(tuple(body), partial(substitute, replacements=moved)))


def is_run(offset: Expr, lane: Expr) -> bool:
    """A quick test for what most offsets are: the same in all lanes, or one further in each."""
    while offset.op in ("add", "sub") and lane in offset.variables:
        moving = [each for each in offset.args if lane in each.variables]
        if len(moving) > 1:
            return False
        (offset,) = moving
    return offset is lane or lane not in offset.variables
