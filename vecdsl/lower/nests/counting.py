"""How long a stage's loops run, and how its own variables are made from their counters."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from vecdsl.lang.build import add, floordiv, less, maximum, minimum, mod, mul, sub, substitute
from vecdsl.lang.dtypes import INT64
from vecdsl.lang.expr import ONE, ZERO, Expr, const
from vecdsl.lang.stages import Func
from vecdsl.lower.statements import Block, For, Site, variable, when
from vecdsl.schedule.nests import Halved, Loop, Nest

# The inner half of a larger split is cut to the whole's extent, so that its buffers stay small.
_LARGEST_EXACT_FACTOR = 256


@dataclass(frozen=True)
class Stretch:
    """`extent` values from `start` on."""

    start: Expr
    extent: Expr

    @property
    def stop(self) -> Expr:
        return add(self.start, self.extent)


@dataclass(frozen=True)
class Point:
    """One iteration. It is a real one, and not the overhang of a split, if `guards` hold.

    `counts` has the value of each loop by its key, and `variables` those of the stage's own.
    """

    counts: Mapping[Expr, Expr]
    variables: Mapping[Expr, Expr]
    guards: tuple[Expr, ...]

    def put(self, roots: Sequence[Expr]) -> tuple[Expr, ...]:
        return substitute(roots, self.variables)


class Counting:
    """`stretches` are those of the stage's indices and then, if known, of its ranges."""

    def __init__(self, nest: Nest, stretches: Sequence[Stretch]) -> None:
        self.nest = nest
        self._stretches = list(zip(nest.origins, stretches, strict=False))
        extents = self.extents = {loop.key: stretch.extent for loop, stretch in self._stretches}
        for relation in nest.relations:
            whole, outer, inner = relation.whole.key, relation.outer.key, relation.inner.key
            if isinstance(relation, Halved) and whole in extents:
                length, room = extents[whole], const(relation.room)
                is_cut = length.op == "const" or relation.factor > _LARGEST_EXACT_FACTOR
                extents[outer] = quotient_up(length, const(relation.factor))
                extents[inner] = minimum(length, room) if is_cut else room
            elif outer in extents and inner in extents:
                extents[whole] = mul(maximum(extents[outer], ZERO), maximum(extents[inner], ZERO))

    def point(self, loops: Iterable[Loop]) -> Point:
        """As much of an iteration as `loops` decide."""
        counts = {loop.key: loop.counter for loop in loops}
        guards = []
        for relation in reversed(self.nest.relations):
            whole, outer, inner = relation.whole.key, relation.outer.key, relation.inner.key
            if isinstance(relation, Halved):
                if outer in counts and inner in counts and whole not in counts:
                    counts[whole] = add(mul(counts[outer], const(relation.factor)), counts[inner])
                    guards.append(less(counts[whole], self.extents[whole]))
            elif whole in counts:
                counts[outer] = floordiv(counts[whole], self.extents[inner])
                counts[inner] = mod(counts[whole], self.extents[inner])
        stage = self.nest.stage
        order = stage.order if isinstance(stage, Func) else None
        backwards = order.over if order and order.reverse else ()
        variables = {}
        for axis, (loop, stretch) in enumerate(self._stretches):
            (own,) = loop.indices | loop.ranges
            if own.dtype != INT64:
                variables[own] = stretch.start
            elif loop.key in counts and axis in backwards:
                variables[own] = sub(sub(stretch.stop, ONE), counts[loop.key])
            elif loop.key in counts:
                variables[own] = add(stretch.start, counts[loop.key])
        return Point(counts, variables, tuple(guards))

    def tile(self, position: int) -> list[Loop]:
        """The loops over elements from `position` inwards. Each has a counter of its own."""
        real = {loop.key for loop in self.nest.loops}
        return [
            loop if loop.key in real else replace(loop, counter=variable_like(loop.key, "all"))
            for loop in self.nest.tile_inside(position)
        ]

    def room(self, loop: Loop) -> Expr:
        """How many elements a buffer needs along `loop`, so that whole vectors fit."""
        return const(loop.width) if loop.kind == "vectorized" else self.extents[loop.key]

    def around(
        self, loops: Sequence[Loop], body: Block, guards: Iterable[Expr] = (), sites: bool = False
    ) -> Block:
        """`body` inside `loops`, with each guard as far out as it can go."""
        pending = list(guards)
        for loop in reversed(loops):
            here = [guard for guard in pending if loop.counter in guard.variables]
            pending = [guard for guard in pending if guard not in here]
            body = when(here, (Site(loop.counter), *body) if sites else body)
            body = (For(loop.counter, ZERO, self.extents[loop.key], body, loop.kind, loop.width),)
        return when(pending, body)

    def across(self, loops: Sequence[Loop], body: Block) -> Block:
        """`body` for all the room along `loops`, overhang included."""
        for loop in reversed(loops):
            body = (For(loop.counter, ZERO, self.room(loop), body, loop.kind, loop.width),)
        return body


def quotient_up(dividend: Expr, divisor: Expr) -> Expr:
    return floordiv(add(dividend, sub(divisor, ONE)), divisor)


def variable_like(counter: Expr, role: str) -> Expr:
    stage, name, *serial = counter.attr
    return variable((stage, f"{name}.{role}", *serial, role), INT64)


def vectors_last(loops: Sequence[Loop]) -> list[Loop]:
    """An order for a buffer's axes. Of nested vectorized loops, only the outermost has lanes."""
    vectors = [loop for loop in loops if loop.kind == "vectorized"]
    return [*[loop for loop in loops if loop not in vectors], *reversed(vectors)]
