"""A scatter's float32 sums go through float64, if many terms may meet at one element.

If all the terms are one constant, they are counted instead.

allocate total[n]: float64
for k: add x[k] into total[ids[k]]
for e: y[e] += total[e]
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

from vecdsl.lang.build import (
    add,
    cast,
    negation,
    select,
)
from vecdsl.lang.expr import FALSE, ZERO, Expr
from vecdsl.lang.stages import Scatter
from vecdsl.lower.nests.combining import identity
from vecdsl.lower.nests.crowding import crowding
from vecdsl.lower.nests.header import Header
from vecdsl.lower.nests.writes import copy_type, guarded, updates, value_in_copy, written
from vecdsl.lower.statements import (
    Allocate,
    Block,
    Store,
    element,
    when,
)

# Runs what it is given at each index of the axes that are written to.
Sweep: TypeAlias = Callable[[Callable[[list[Expr]], Block]], Block]


class Totals:
    """`lengths` are those of the axes that are written to."""

    def __init__(
        self, header: Header, lengths: Sequence[Expr], is_finished: Callable[[str], bool]
    ) -> None:
        stage = header.stage
        assert isinstance(stage, Scatter)
        self._header, self._lengths, self._tile = header, lengths, header.tile(header.first)
        self._writes = stage.writes
        self._types = [copy_type(w, t) for w, t in zip(stage.writes, stage.dtypes, strict=True)]
        found = [
            ((), FALSE) if held == stage.dtypes[n] else crowding(header, lengths, n, is_finished)
            for n, held in enumerate(self._types)
        ]
        self._counting: Block = sum((block for block, _ in found), ())
        self._wanted = [wanted for _, wanted in found]

    def updates(self) -> Block:
        """The writes of one point."""
        header, block = self._header, list[Block]()
        counts = [header.point.counts[loop.key] for loop in self._tile]
        plain = updates(header, lambda n, index: written(header, header.point, n, index))
        kept = updates(header, lambda n, index: self._total(n, [*counts, *index]))
        for wanted in dict.fromkeys(self._wanted):
            own = [n for n, each in enumerate(self._wanted) if each is wanted]
            if_so, if_not = (guarded(header, {n: each[n] for n in own}) for each in (kept, plain))
            block += [_only(wanted, if_so), _only(negation(wanted), if_not)]
        return sum(block, ())

    def opening(self, sweep: Sweep) -> Block:
        rooms, block = [*map(self._header.counting.room, self._tile), *self._lengths], list[Block]()
        for n, wanted in self._used():
            extents = tuple(select(wanted, each, ZERO) for each in rooms)
            block.append((Allocate(self._total(n, ()).attr, self._types[n], extents),))
            block.append(when([wanted], sweep(partial(self._cleared, n))))
        return sum(block, self._counting)

    def closing(self, sweep: Sweep) -> Block:
        return sum((when([w], sweep(partial(self._added, n))) for n, w in self._used()), ())

    def _used(self) -> list[tuple[int, Expr]]:
        return [(n, wanted) for n, wanted in enumerate(self._wanted) if wanted is not FALSE]

    def _cleared(self, n: int, index: list[Expr]) -> Block:
        total = self._total(n, [*[loop.counter for loop in self._tile], *index])
        return (Store((total,), (identity("add", total.dtype),)),)

    def _added(self, n: int, index: list[Expr]) -> Block:
        header, total = self._header, self._total(n, [*[e.counter for e in self._tile], *index])
        target = written(header, header.element(header.first), n, index)
        value = value_in_copy(self._writes[n], total)
        return (Store((target,), (cast(add(cast(target, value.dtype), value), target.dtype),)),)

    def _total(self, n: int, index: Sequence[Expr]) -> Expr:
        return element(((self._header.stage.name, "total"), n), index, self._types[n])


def _only(condition: Expr, block: Block) -> Block:
    return () if condition is FALSE else when([condition], block)
