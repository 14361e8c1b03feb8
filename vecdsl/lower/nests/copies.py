"""Where the threads of a scatter keep their copies of its result.

Components that go to the same places lie side by side, so that one vector updates them all:

    allocate copy[chunks, bins, 2]: float64
    for k: add 1 into copy[chunk, ids[k], 0]
           add x[k] into copy[chunk, ids[k], 1]
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile

from vecdsl.lang.build import cast
from vecdsl.lang.dtypes import FLOAT64, DType
from vecdsl.lang.expr import ONE, Expr, const
from vecdsl.lang.stages import Scatter
from vecdsl.lower.nests.combining import identity
from vecdsl.lower.nests.crowding import is_linear
from vecdsl.lower.nests.writes import copy_type, is_a_count, term_for, unchecked, value_in_copy
from vecdsl.lower.statements import Allocate, Store, Update, element
from vecdsl.schedule.nests import Nest

MOST_SIDE_BY_SIDE = 4


@dataclass(frozen=True)
class Copy:
    """Of the `components`, which have one combiner. They are padded to a power of two."""

    stage: Scatter
    components: tuple[int, ...]
    dtype: DType

    def allocation(self, extents: Sequence[Expr]) -> Allocate:
        count = len(self._elements(()))
        row = [const(count)] * (count > 1)
        return Allocate(self._elements(())[0].attr, self.dtype, (*extents, *row))

    def cleared(self, index: Sequence[Expr]) -> Store:
        targets = self._elements(index)
        return Store(targets, (self._nothing,) * len(targets))

    def updates(self, index: Sequence[Expr], values: Sequence[Expr]) -> list[Update]:
        """`values` has one for each component of the stage."""
        writes = self.stage.writes
        terms = [term_for(writes[n], values[n], self.dtype) for n in self.components]
        pairs = zip(self._elements(index), [*terms, self._nothing], strict=False)
        return [Update(at, writes[self.components[0]].combiner, term) for at, term in pairs]

    def values(self, index: Sequence[Expr]) -> dict[int, Expr]:
        """What it holds of each component, in the component's own type."""
        writes = self.stage.writes
        return {
            n: cast(value_in_copy(writes[n], held), writes[n].value.dtype)
            for n, held in zip(self.components, self._elements(index), strict=False)
        }

    @property
    def _nothing(self) -> Expr:
        return identity(self.stage.writes[self.components[0]].combiner, self.dtype)

    def _elements(self, index: Sequence[Expr]) -> tuple[Expr, ...]:
        first, *others = self.components
        columns = [[const(at)] for at in range(1 << len(others).bit_length())] if others else [[]]
        buffer = (self.stage.name, "copy"), first
        return tuple(element(buffer, [*index, *each], self.dtype) for each in columns)


def copies_of(stage: Scatter, components: Iterable[int], nest: Nest) -> list[Copy]:
    lanes = [var for loop in nest.loops if loop.kind == "vectorized" for var in loop.ranges]
    alike = defaultdict[object, list[int]](list)
    for n in components:
        write = stage.writes[n]
        # Lanes along a row take several of its elements at once as it is.
        row = takewhile(lambda index: not index.reads, reversed(write.index))
        is_apart = not any(is_linear(index, var) for index in row for var in lanes)
        alike[write.index, unchecked(write.condition), write.combiner, is_apart or (n,)].append(n)
    return [copy for group in alike.values() for copy in _by_type(stage, group)]


def _by_type(stage: Scatter, group: list[int]) -> list[Copy]:
    """Beside sums of floats, counts are floats too. No loop runs long enough to round one."""
    held = {n: copy_type(stage.writes[n], stage.dtypes[n]) for n in group}
    has_floats, alike = FLOAT64 in held.values(), defaultdict[DType, list[int]](list)
    for n in group:
        write = stage.writes[n]
        counts = is_a_count(write) or (write.combiner == "add" and write.value is ONE)
        alike[FLOAT64 if counts and has_floats else held[n]].append(n)
    return [
        Copy(stage, tuple(own[at : at + MOST_SIDE_BY_SIDE]), dtype)
        for dtype, own in alike.items()
        for at in range(0, len(own), MOST_SIDE_BY_SIDE)
    ]
