"""A scatter's float32 sums go through float64, if many terms may meet at one element.

    allocate total[n]: float64
    for k: add x[k] into total[ids[k]]
    for e: y[e] += total[e]

That costs two more passes over the result. So a result that is large beside the terms, as the
gradient of an embedding is, gets this only if there are very many of them.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import TypeAlias

from vecdsl.lang.build import (
    add,
    all_of,
    any_of,
    at_most,
    cast,
    less,
    minimum,
    mul,
    negation,
    product,
    select,
)
from vecdsl.lang.expr import FALSE, ZERO, Expr, const
from vecdsl.lang.stages import Scatter, Write
from vecdsl.lower.nests.combining import identity, wide
from vecdsl.lower.nests.header import Header
from vecdsl.lower.nests.writes import updates, written
from vecdsl.lower.statements import Allocate, Block, Store, element, when

# Runs what it is given at each index of the axes that are written to.
Sweep: TypeAlias = Callable[[Callable[[list[Expr]], Block]], Block]

_FEW, _MANY, _TERMS_PER_ELEMENT = const(1 << 12), const(1 << 16), const(4)


class Totals:
    """`lengths` are those of the axes that are written to."""

    def __init__(self, header: Header, lengths: Sequence[Expr]) -> None:
        stage = header.stage
        assert isinstance(stage, Scatter)
        self._header, self._lengths, self._tile = header, lengths, header.tile(header.first)
        self._types = [wide(w.combiner, t) for w, t in zip(stage.writes, stage.dtypes, strict=True)]
        self._wanted = [
            FALSE if held == dtype else self._is_crowded(write)
            for write, held, dtype in zip(stage.writes, self._types, stage.dtypes, strict=True)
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
        return sum(block, ())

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

    def _is_crowded(self, write: Write) -> Expr:
        """Of terms that meet, each index decides one of the ranges that only it moves with."""
        counting = self._header.counting
        lengths = {v: counting.extents[e.key] for e in counting.nest.origins for v in e.ranges}
        terms, shares, rest = product(lengths.values()), [], dict(lengths)
        for at, index in enumerate(write.index):
            others = {v for n, each in enumerate(write.index) if n != at for v in each.variables}
            own = [rest.pop(v) for v in lengths if v not in others and _is_linear(index, v)]
            each = [product(own[:n] + own[n + 1 :]) for n in range(len(own))]
            shares += [reduce(minimum, each)] if own else []
        meeting = product([*shares, *rest.values()])
        is_cheap = at_most(mul(product(self._lengths), _TERMS_PER_ELEMENT), terms)
        return any_of([less(_MANY, meeting), all_of([less(_FEW, meeting), is_cheap])])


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
