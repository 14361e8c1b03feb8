"""A scatter's float32 sums go through float64, if many terms may meet at one element.

    allocate total[n]: float64
    for k: add x[k] into total[ids[k]]
    for e: y[e] += total[e]

That costs two more passes over the result. So a result that is large beside the terms, as the
gradient of an embedding is, gets this only if there are very many of them. If data picks whole
rows, it is quick to count first how many really meet.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import TypeAlias

from vecdsl.lang.build import (
    add,
    all_of,
    any_of,
    at_most,
    cast,
    floordiv,
    less,
    maximum,
    minimum,
    mul,
    negation,
    product,
    replaced,
    select,
)
from vecdsl.lang.dtypes import BOOL, INT64
from vecdsl.lang.expr import FALSE, ONE, ZERO, Expr, accesses, const, walk
from vecdsl.lang.stages import Scatter, Write
from vecdsl.lower.nests.combining import identity, wide
from vecdsl.lower.nests.header import Header
from vecdsl.lower.nests.writes import updates, written
from vecdsl.lower.statements import (
    Allocate,
    Block,
    For,
    Let,
    Statement,
    Store,
    element,
    variable,
    when,
)

# Runs what it is given at each index of the axes that are written to.
Sweep: TypeAlias = Callable[[Callable[[list[Expr]], Block]], Block]

_FEW, _MANY, _TERMS_PER_ELEMENT = const(1 << 12), const(1 << 16), const(4)
# Beside the terms of a row this long, it costs little to count the row.
_LEAST_ROW = const(16)


class Totals:
    """`lengths` are those of the axes that are written to."""

    def __init__(
        self, header: Header, lengths: Sequence[Expr], is_finished: Callable[[str], bool]
    ) -> None:
        stage = header.stage
        assert isinstance(stage, Scatter)
        self._header, self._lengths, self._tile = header, lengths, header.tile(header.first)
        self._types = [wide(w.combiner, t) for w, t in zip(stage.writes, stage.dtypes, strict=True)]
        counting = header.counting
        self._terms = {v: counting.extents[e.key] for e in counting.nest.origins for v in e.ranges}
        self._is_finished, self._census = is_finished, list[Statement]()
        self._wanted = [
            FALSE if held == dtype else self._is_crowded(n, write)
            for n, (write, held, dtype) in enumerate(
                zip(stage.writes, self._types, stage.dtypes, strict=True)
            )
        ]

    def updates(self) -> Block:
        """The writes of one point."""
        header, block = self._header, list[Block]()
        counts = [header.point.counts[loop.key] for loop in self._tile]
        plain = updates(header, lambda n, index: written(header, header.point, n, index))
        kept = updates(header, lambda n, index: self._total(n, [*counts, *index]))
        for wanted, if_so, if_not in zip(self._wanted, kept, plain, strict=True):
            block += [_only(wanted, if_so), _only(negation(wanted), if_not)]
        return sum(block, ())

    def opening(self, sweep: Sweep) -> Block:
        rooms, block = [*map(self._header.counting.room, self._tile), *self._lengths], list[Block]()
        for n, wanted in self._used():
            extents = tuple(select(wanted, each, ZERO) for each in rooms)
            block.append((Allocate(self._total(n, ()).attr, self._types[n], extents),))
            block.append(when([wanted], sweep(partial(self._cleared, n))))
        return sum(block, tuple(self._census))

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
        return (Store((target,), (cast(add(cast(target, total.dtype), total), target.dtype),)),)

    def _total(self, n: int, index: Sequence[Expr]) -> Expr:
        return element(((self._header.stage.name, "total"), n), index, self._types[n])

    def _is_crowded(self, n: int, write: Write) -> Expr:
        terms = product(self._terms.values())
        is_cheap = at_most(mul(product(self._lengths), _TERMS_PER_ELEMENT), terms)

        def are_many(meeting: Expr) -> Expr:
            return any_of([less(_MANY, meeting), all_of([less(_FEW, meeting), is_cheap])])

        may_be = are_many(_meeting(write, self._terms))
        if may_be is FALSE or not self._can_count(write):
            return may_be
        picking = write.index[0].variables
        row = {v: maximum(each, ZERO) for v, each in self._terms.items() if v not in picking}
        mean = floordiv(terms, maximum(product(self._lengths), ONE))
        pays = all_of(
            [may_be, at_most(_LEAST_ROW, product(row.values())), negation(are_many(mean))]
        )
        if pays is FALSE:
            return may_be
        name = self._header.stage.name
        most = element(((name, "most", n), 0), (), INT64)
        wanted = variable((name, "crowded", n), BOOL)
        self._census += [
            Allocate(most.attr, INT64, ()),
            Store((most,), (ZERO,)),
            *when([pays], self._counted(write.index[0], most)),
            Let(wanted, select(pays, are_many(mul(most, _meeting(write, row))), may_be)),
        ]
        return wanted

    def _can_count(self, write: Write) -> bool:
        """Whether the row of each point can be known before the scatter's loops start."""
        stage, loads = self._header.stage, accesses(write.index[:1])
        is_even = not any(e.reads or e.variables for r in stage.ranges for e in (r.start, r.stop))
        is_ready = all(self._is_finished(load.attr[0]) for load in loads)
        # A stage may not have been computed where a test of indices rules the point out.
        tests = walk([write.condition], lambda e: e.op in ("and", "or", "not", "checked"))
        is_ready &= all(each.reads or each.op == "const" for each in tests)
        return bool(loads) and is_ready and is_even and not stage.indices

    def _counted(self, row: Expr, most: Expr) -> Block:
        """Raises `most` to the greatest number of times that one row is picked."""
        stage, rows = self._header.stage, self._lengths[0]
        ranges = [each for each in stage.ranges if each.var in row.variables]

        def named(name: str, role: str) -> Expr:
            return variable((stage.name, name, role, most.attr), INT64)

        counters = {each.var: named(each.var.attr, "range") for each in ranges}
        at, picked = named("row", "each"), named("row", "picked")
        counts = (stage.name, "counts", most.attr), 0
        count = partial(element, counts, dtype=INT64)
        more = Store((count([picked]),), (add(count([picked]), ONE),))
        block: Block = (
            Let(picked, replaced(row, counters)),
            *when([at_most(ZERO, picked), less(picked, rows)], (more,)),
        )
        for each in reversed(ranges):
            block = (For(counters[each.var], each.start, each.stop, block),)
        return (
            Allocate(counts, INT64, (rows,)),
            For(at, ZERO, rows, (Store((count([at]),), (ZERO,)),)),
            *block,
            For(at, ZERO, rows, (Store((most,), (maximum(most, count([at])),)),)),
        )


def _meeting(write: Write, lengths: Mapping[Expr, Expr]) -> Expr:
    """Of terms that meet, each index decides one of the ranges that only it moves with."""
    shares, rest = [], dict(lengths)
    for at, index in enumerate(write.index):
        others = {v for n, each in enumerate(write.index) if n != at for v in each.variables}
        own = [rest.pop(v) for v in lengths if v not in others and _is_linear(index, v)]
        each = [product(own[:n] + own[n + 1 :]) for n in range(len(own))]
        shares += [reduce(minimum, each)] if own else []
    return product([*shares, *rest.values()])


def _is_linear(index: Expr, var: Expr) -> bool:
    """Whether `index` is a multiple of `var`, and not 0 times, plus what does not depend on it."""
    while index.op in ("add", "sub", "mul"):
        moving = [each for each in index.args if var in each.variables]
        is_multiple = any(each.op == "const" and each is not ZERO for each in index.args)
        if len(moving) != 1 or (index.op == "mul" and not is_multiple):
            return False
        (index,) = moving
    return index is var


def _only(condition: Expr, block: Block) -> Block:
    return () if condition is FALSE else when([condition], block)
