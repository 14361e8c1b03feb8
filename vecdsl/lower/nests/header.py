"""What a stage works out before its reduction loops start: their bounds, and whether to run them.

A bound that comes from data is read once. Where the elements of a tile have different bounds, the
loop runs to the longest and a guard stops the others:

    for i in 0..4: longest = max(longest, stop[i] - start[i])
    for k in 0..longest:
        for i in 0..4:
            if k < stop[i] - start[i]: ...
"""

from collections.abc import Sequence
from dataclasses import replace

from vecdsl.analysis.scope import Scope
from vecdsl.lang.build import add, less, maximum, minimum, replaced, select, sub
from vecdsl.lang.dtypes import BOOL, INT64
from vecdsl.lang.expr import FALSE, ONE, TRUE, ZERO, Expr, const, walk
from vecdsl.lang.stages import Func, Range, Stage, expressions, transformed, used_by_terms
from vecdsl.lower.nests.counting import Counting, Point, Stretch, vectors_last
from vecdsl.lower.nests.skeleton import Skeleton, layered
from vecdsl.lower.nests.supports import narrowed
from vecdsl.lower.statements import Allocate, Block, Let, Statement, Store, element, variable, when
from vecdsl.schedule.nests import Loop, Nest

_ENDLESS = const(1 << 60)


class Header:
    """`point` is an iteration of the innermost loop. `outer` are the loops outside all ranges.

    Only the iterations at which the conditions in `support` hold need to run.
    """

    def __init__(
        self, stage: Stage, nest: Nest, region: Sequence[Stretch], support: Sequence[Expr] = ()
    ) -> None:
        self.stage, self.first, self._support = stage, nest.first_reducing, support
        self.outer = nest.loops[: self.first]
        self.counting = Counting(nest, region[: len(stage.indices)])
        reduction = stage.reduction if isinstance(stage, Func) else None
        self._used = {axis.var for axis in stage.axes} if nest.defers else used_by_terms(stage)
        self._tile = self.tile(self.first)
        self._before: list[Statement] = []
        self._element = self.element(self.first)

        guard = self._wanted = self._anywhere(reduction.guard if reduction else TRUE)
        starts, lengths, stretches = [], [], list(region[: len(stage.indices)])
        for each in map(self._narrowed, stage.ranges):
            starts.append(self._held(each.start, f"{each.var.attr}.start"))
            lengths.append(self._held(_length(each), f"{each.var.attr}.length"))
            stretches.append(Stretch(ZERO, self._longest(lengths[-1], guard, each.var.attr)))

        self.counting = Counting(nest, stretches)
        point = self.counting.point(nest.loops)
        guards, variables = list(point.guards), dict(point.variables)
        for each, start, length in zip(stage.ranges, starts, lengths, strict=True):
            count = point.variables[each.var]
            variables[each.var] = add(self._at(point, start), count)
            guards += [less(count, self._at(point, length))] if self._varies(length) else []
        self.point = Point(point.counts, variables, tuple(guards))

    def wanted(self, point: Point) -> Expr:
        """Whether the result of the reduction counts at `point`."""
        return self._at(point, self._wanted)

    def is_ignored(self, loop: Loop) -> bool:
        """Whether the reduction is the same all along a loop inside it, and is computed once."""
        inside = self.counting.nest.loops[self.first :]
        return loop in inside and not loop.ranges and self._used.isdisjoint(loop.indices)

    def tile(self, position: int) -> list[Loop]:
        """The loops from `position` inwards along which the reduction's state differs."""
        return [loop for loop in self.counting.tile(position) if not self.is_ignored(loop)]

    def element(self, position: int) -> Point:
        """An iteration of the loops outside `position` and of `tile(position)`."""
        loops = [*self.counting.nest.loops[:position], *self.counting.tile(position)]
        firsts = [replace(loop, counter=ZERO) if self.is_ignored(loop) else loop for loop in loops]
        point = self.counting.point(firsts)
        known = self.counting.point(firsts[:position]).guards
        return replace(point, guards=tuple(each for each in point.guards if each not in known))

    def skeleton(self, core: Block) -> Skeleton:
        """The stage's loops around `core`, which runs at each `point`."""
        inside = self.counting.nest.loops[self.first :]
        varies, wanted = self._varies(self._wanted), self.wanted(self.point)
        core = when(self.point.put(self._support), core)
        skeleton = layered(self.counting, core, [*self.point.guards, *[wanted] * varies])
        layers = skeleton.layers[self.first :]
        layers[0].before = tuple(self._before)
        layers[0].entry += [] if varies else [wanted]
        for loop, layer in zip(inside, layers, strict=True):
            if self.is_ignored(loop):
                layer.extent, layer.kind = minimum(layer.extent, ONE), "serial"
        return skeleton

    def _narrowed(self, own: Range) -> Range:
        ranges = transformed(self.stage.ranges, self._element.put)
        if not self._support or any(e.reads or self._varies(e) for e in expressions(ranges)):
            return own
        tile = [Range(each.counter, ZERO, self.counting.extents[each.key]) for each in self._tile]
        others = [each for each in ranges if each.var is not own.var]
        return narrowed(own, self._element.put(self._support), [*tile, *others])

    def _at(self, point: Point, value: Expr) -> Expr:
        return replaced(value, {loop.counter: point.counts[loop.key] for loop in self._tile})

    def _varies(self, value: Expr) -> bool:
        return any(loop.counter in value.variables for loop in self._tile)

    def _held(self, own: Expr, role: str) -> Expr:
        """`own` at an element of the tile, without reading anything twice."""
        (value,) = self._element.put([own])
        if not value.reads:
            return value
        label = (self.stage.name, role)
        if not self._varies(value):
            self._before.append(Let(variable(label, value.dtype), value))
            return variable(label, value.dtype)
        axes = vectors_last(self._tile)
        held = element((label, 0), [loop.counter for loop in axes], value.dtype)
        self._before.append(Allocate(held.attr, held.dtype, tuple(map(self.counting.room, axes))))
        self._before += self.counting.around(
            self._tile, (Store((held,), (value,)),), self._element.guards
        )
        return held

    def _anywhere(self, guard: Expr) -> Expr:
        """Whether `guard` holds for any of the elements that share one state."""
        everything = self.counting.tile(self.first)
        if not any(self.is_ignored(l) and l.indices & guard.variables for l in everything):
            return self._held(guard, "wanted")
        label, axes = (self.stage.name, "wanted"), vectors_last(self._tile)
        held = element((label, 0), [loop.counter for loop in axes], BOOL)
        point, known = (self.counting.point([*self.outer, *each]) for each in (everything, []))
        loops = [replace(loop, kind="serial") for loop in everything]
        found = when(point.put([guard]), (Store((held,), (TRUE,)),))
        self._before.append(Allocate(held.attr, BOOL, tuple(map(self.counting.room, axes))))
        self._before += self.counting.across(self._tile, (Store((held,), (FALSE,)),))
        guards = [each for each in point.guards if each not in known.guards]
        self._before += self.counting.around(loops, found, guards)
        if axes:
            return held
        self._before.append(Let(variable(label, BOOL), held))
        return variable(label, BOOL)

    def _longest(self, length: Expr, guard: Expr, name: str) -> Expr:
        if not self._varies(length):
            return length
        label = (self.stage.name, f"{name}.longest")
        held = element((label, 1), (), INT64)
        loops = [replace(loop, kind="serial") for loop in self._tile]
        longer = when([guard], (Store((held,), (maximum(held, length),)),))
        self._before += [Allocate(held.attr, INT64, ()), Store((held,), (ZERO,))]
        self._before += self.counting.around(loops, longer, self._element.guards)
        self._before.append(Let(variable(label, INT64), held))
        return variable(label, INT64)


def _length(own: Range) -> Expr:
    """Cut to a length that no loop finishes, so that arithmetic on it cannot overflow."""
    if own.start.reads or own.stop.reads:
        length = sub(maximum(own.stop, own.start), own.start)
        return select(less(length, ZERO), _ENDLESS, minimum(length, _ENDLESS))
    length = Scope().simplify(sub(own.stop, own.start))
    is_huge = any(e.op == "const" and abs(e.attr) > _ENDLESS.attr for e in walk([length]))
    return minimum(length, _ENDLESS) if is_huge else length
