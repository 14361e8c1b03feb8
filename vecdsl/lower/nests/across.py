"""Combine the lanes of a register tile's states, for all its rows together.

Each step halves two vectors into one, so a row takes three instructions in all, and not two for
each halving. The results end up side by side.

    a0 a1 a2 a3     b0 b1 b2 b3     c0 c1 c2 c3     d0 d1 d2 d3
    a01 a23 b01 b23                 c01 c23 d01 d23
    a b c d
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import TypeAlias

from vecdsl.lang.build import add, floordiv, minimum, mod, mul
from vecdsl.lang.dtypes import INT64
from vecdsl.lang.expr import ZERO, Expr, const
from vecdsl.lower.statements import Allocate, Block, For, Store, element, variable
from vecdsl.schedule.nests import Loop

# Fewer rows are as quickly combined one by one.
LEAST_ROWS = 4
# Shuffles that stay within so many bytes of a vector are the quickest, as are those of such wholes.
_SECTION = 16

_States: TypeAlias = tuple[Expr, ...]


def can_go_together(tile: Sequence[Loop], lanes: Loop) -> bool:
    is_unrolled = all(each.kind == "unrolled" for each in tile)
    has_lanes = lanes.kind == "vectorized" and lanes.width > 1
    return is_unrolled and has_lanes and math.prod(each.width for each in tile) >= LEAST_ROWS


class Rows:
    """For the states of `tile`, each with `lanes`. `combined` gives what two states come to."""

    def __init__(
        self,
        name: str,
        tile: Sequence[Loop],
        models: _States,
        lanes: int,
        combined: Callable[[_States, _States], _States],
    ) -> None:
        self._name, self._models, self._lanes, self._combined = name, models, lanes, combined
        self._count = math.prod(each.width for each in tile)
        self._row = reduce(lambda at, e: add(mul(at, const(e.width)), e.counter), tile, ZERO)
        self._vector, self._lane = (variable((name, role, "rows"), INT64) for role in "vl")

    def start(self) -> Block:
        return self._rooms(0, self._count)

    def taking(self, state: Callable[[Expr], _States]) -> For:
        """Takes in the lanes of the tile's row at hand."""
        place = add(mul(self._row, const(self._lanes)), self._lane)
        return self._in_lanes(Store(self._at(0, place), state(self._lane)))

    def finish(self) -> tuple[Block, _States]:
        """What combines all that was taken in, and where that leaves a row's result."""
        block, count, lanes, step = list[Block](), self._count, const(self._lanes), 0
        for step, (section, piece) in enumerate(self._steps(), 1):
            last, count = const(count - 1), math.ceil(count / 2)
            half, inside = const(section // 2), mod(self._lane, const(section))
            source = add(mul(self._vector, const(2)), floordiv(inside, half))
            pairs, rest = floordiv(mod(inside, half), const(piece)), mod(inside, const(piece))
            column = mul(floordiv(self._lane, const(section)), const(section))
            column = add(column, add(mul(pairs, const(2 * piece)), rest))
            # A last vector that has no neighbour is its own.
            first = add(mul(minimum(source, last), lanes), column)
            halves = (self._at(step - 1, add(first, const(at))) for at in (0, piece))
            target = self._at(step, add(mul(self._vector, lanes), self._lane))
            body = (self._in_lanes(Store(target, self._combined(*halves))),)
            loop = For(self._vector, ZERO, const(count), body, "unrolled", count)
            block.append((*self._rooms(step, count), loop))
        return sum(block, ()), self._at(step, self._row)

    def _steps(self) -> Iterator[tuple[int, int]]:
        """The lanes within which each step works, and those that it moves as one."""
        section = min(_SECTION // max(each.dtype.itemsize for each in self._models), self._lanes)
        yield from [(section, 1)] * int(math.log2(section))
        yield from [(self._lanes, section)] * int(math.log2(self._lanes // section))

    def _in_lanes(self, store: Store) -> For:
        return For(self._lane, ZERO, const(self._lanes), (store,), "vectorized", self._lanes)

    def _rooms(self, step: int, vectors: int) -> Block:
        room = partial(Allocate, extents=(const(vectors * self._lanes),))
        return tuple(room(each.attr, each.dtype) for each in self._at(step, ZERO))

    def _at(self, step: int, index: Expr) -> _States:
        label = self._name, "rows", step
        return tuple(element((label, n), [index], e.dtype) for n, e in enumerate(self._models))
