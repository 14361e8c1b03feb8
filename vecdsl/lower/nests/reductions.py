"""Reductions: accumulators, and how partial results from lanes, threads and blocks are combined.

Accumulators come in levels. A level starts at a loop, holds one state for each element and each
lane inside that loop, and is combined into the level around it when the loop ends:

    for ko:                         level 0: every y and x
        for yo, xo:
            for ki:                 level 1: one tile, which stays in registers
                for yi, xi: ...

A level that adds up many float32 partial sums holds them in float64, so that only the innermost
level's length limits the accuracy.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

from vecdsl.lang.build import add, at_most, cast, maximum, product
from vecdsl.lang.dtypes import INT32, INT64, is_float
from vecdsl.lang.expr import ONE, ZERO, Expr, const
from vecdsl.lang.stages import Accumulator, Range, Reduce
from vecdsl.lower.nests.across import Rows, can_go_together
from vecdsl.lower.nests.combining import combined, finished, identities, nowhere, pooled
from vecdsl.lower.nests.counting import variable_like, vectors_last
from vecdsl.lower.nests.deferring import catching_up
from vecdsl.lower.nests.header import Header
from vecdsl.lower.nests.results import in_a_vector, results
from vecdsl.lower.nests.skeleton import Skeleton, chunk_of
from vecdsl.lower.statements import Allocate, Block, For, Merge, Store, element, when
from vecdsl.schedule.directives import ON_GPU
from vecdsl.schedule.nests import Halved, Loop, Nest
from vecdsl.target import Machine, Target

# The inner half of a split at least this long is summed by itself, which keeps rounding small.
SHORTEST_BLOCK = 64
_MOST_NARROW_PARTIALS = 16
_PRIVATE = ("vectorized", *ON_GPU)


@dataclass(frozen=True)
class _Level:
    """`private` loops are over lanes, chunks, threads or blocks: each iteration has a state."""

    number: int
    tile: list[Loop]
    private: list[Loop]
    axes: list[Loop]
    identities: tuple[Expr, ...]


def reduction(
    header: Header,
    reduce: Reduce,
    chunks: int,
    late: Reduce | None,
    machine: Target,
    is_a_host: bool,
) -> Skeleton:
    """The stage `is_a_host` if others are computed inside its register tile."""
    return _Builder(header, reduce, chunks, late).skeleton(machine, is_a_host)


class _Builder:
    def __init__(self, header: Header, reduce: Reduce, chunks: int, late: Reduce | None) -> None:
        self._header, self._counting, self._parts = header, header.counting, reduce.accumulators
        self._late, self._counted = late, None if late else _counted(header, reduce)
        dtype = INT32 if _has_small_positions(header, reduce) else INT64
        self._position = cast(self._counted.start, dtype) if self._counted else nowhere(dtype)
        self._identities, self._chunks = identities(self._parts, self._position), chunks
        self._loops = loops = header.counting.nest.loops
        threaded = [at for at, loop in enumerate(loops) if loop.ranges and loop.kind == "parallel"]
        self._chunked, self._demoted = threaded[:1], threaded[1:]

    def skeleton(self, machine: Target, is_a_host: bool) -> Skeleton:
        header, late, counted = self._header, self._late, self._counted
        on_cpu = isinstance(machine, Machine)
        starts = [header.first, *sorted({*self._chunked, *self._inner_runs()})]
        levels = [
            self._level(number, *bounds)
            for number, bounds in enumerate(pairwise([*starts, len(self._loops)]))
        ]
        terms = header.point.put([term for part in self._parts for term in part.terms])
        state = self._state(levels[-1], self._count)
        nest = self._counting.nest
        in_order = bool(counted) and nest.runs_in_order(nest.origins[-1])
        taken = combined(self._parts, state, terms, in_order, on_cpu)
        lanes = [loop for loop in self._loops if loop.kind == "vectorized"]
        if on_cpu and len(lanes) == 1 and not lanes[0].indices:
            taken = pooled(self._parts, state, taken, lanes[0].counter)
        skeleton = header.skeleton((Store(state, taken),))
        for at in self._demoted:
            skeleton.layers[at].kind = "serial"
        for at, (outer, level) in zip(starts[1:], pairwise(levels), strict=True):
            layer, opening, closing = (
                skeleton.layers[at],
                self._begin(level),
                self._end(level, outer, at),
            )
            if at in self._chunked:
                layer.chunks, layer.opening, layer.closing = self._chunks, opening, closing
            else:
                layer.before, layer.after = opening, closing
        first, top = skeleton.layers[header.first], levels[0]
        first.before += self._begin(top)
        is_empty = at_most(counted.stop, counted.start) if counted else None
        if (
            on_cpu
            and not late
            and len(top.private) == 1
            and can_go_together(top.tile, *top.private)
        ):
            gathering, held = self._gathered_together(top, machine.vector_bytes)
            state = finished(self._parts, _like(held, self._identities), is_empty)
            first.after = (
                *gathering,
                *(results(header, (), state) if is_a_host else in_a_vector(header, state)),
            )
            return skeleton
        gathering, held = self._gathered(top)
        if top.tile and top.tile != self._counting.tile(header.first):
            # The results are stored by other loops, so each must stay in its element's state.
            kept = self._state(top, _first_of(top.private))
            gathering, held = (*gathering, *[Store(kept, held)] * (kept != held)), kept
        if late:
            point = header.element(header.first)
            gathering += when(
                [header.wanted(point)], catching_up(header.stage.name, late, point, held)
            )
        state = finished(self._parts, _like(held, self._identities), is_empty)
        is_rolled = any(loop.kind == "block" for loop in top.private)
        first.after = results(header, gathering, state, is_rolled)
        return skeleton

    def _inner_runs(self) -> list[int]:
        """The loops over ranges at which a level starts, apart from those over threads."""
        nest, first = self._counting.nest, self._header.first
        sums = any(p.combiner == "add" and is_float(p.terms[0].dtype) for p in self._parts)
        blocks = _block_starts(nest) if sums else []
        found, crossed, in_grid, in_threads = [], False, False, False
        for at, loop in enumerate(nest.loops[first:], first):
            can_start = loop.kind in ("serial", "unrolled") or (in_grid and loop.kind != "block")
            if loop.ranges and not loop.indices and can_start:
                found += [at] if at > first and (crossed or in_grid or at in blocks) else []
                crossed, in_grid, in_threads = False, False, loop.kind == "thread"
            elif at in self._chunked:
                crossed = sums
            elif loop.kind == "block":
                in_grid = True
            elif loop.kind == "thread":
                # A thread's state stays in its registers, unless other threads must gather it.
                crossed |= in_threads and not loop.ranges
                in_threads |= bool(loop.ranges)
            elif not loop.ranges and loop.kind in ("serial", "parallel"):
                crossed |= not self._header.is_ignored(loop)
        return found

    def _level(self, number: int, start: int, stop: int) -> _Level:
        private = [l for l in self._loops[start:stop] if l.ranges and l.kind in _PRIVATE]
        if stop in self._chunked:
            loop = self._loops[stop]
            chunk = chunk_of(loop.counter)
            private.insert(
                0, replace(loop, key=chunk, counter=chunk, kind="serial", width=self._chunks)
            )
        tile, order = self._header.tile(start), {l.key: at for at, l in enumerate(self._loops)}
        axes = sorted([*private, *tile], key=lambda loop: order.get(loop.key, -1))
        is_wide = stop < len(self._loops) and self._is_long(self._loops[start:stop])
        return _Level(
            number,
            tile,
            private,
            vectors_last(axes),
            identities(self._parts, self._position, is_wide),
        )

    def _is_long(self, loops: Sequence[Loop]) -> bool:
        steps = [l for l in loops if l.ranges and l.kind not in ("vectorized", "thread")]
        count = product(self._counting.extents[each.key] for each in steps)
        return count.op != "const" or count.attr > _MOST_NARROW_PARTIALS

    def _count(self, loop: Loop) -> Expr:
        return self._header.point.counts.get(loop.key, loop.counter)

    def _room(self, loop: Loop, level: _Level) -> Expr:
        if loop not in level.private:
            return self._counting.room(loop)
        # Results may be kept in the first block's states, even if the range is empty.
        return (
            maximum(self._counting.room(loop), ONE) if loop.kind == "block" else const(loop.width)
        )

    def _state(self, level: _Level, index: Callable[[Loop], Expr]) -> tuple[Expr, ...]:
        label = (self._header.stage.name, "state", level.number)
        indices = [index(loop) for loop in level.axes]
        return tuple(element((label, n), indices, e.dtype) for n, e in enumerate(level.identities))

    def _taking(self, state: tuple[Expr, ...], terms: Sequence[Expr]) -> Store:
        return Store(state, combined(self._parts, state, terms))

    def _begin(self, level: _Level) -> Block:
        state = self._state(level, lambda loop: loop.counter)
        rooms = [self._room(loop, level) for loop in level.axes]
        body: Block = (Store(state, level.identities),)
        for loop, room in reversed(list(zip(level.axes, rooms, strict=True))):
            body = (For(loop.counter, ZERO, room, body, loop.kind, loop.width),)
        return (*[Allocate(each.attr, each.dtype, tuple(rooms)) for each in state], *body)

    def _gathered(self, level: _Level) -> tuple[Block, tuple[Expr, ...]]:
        """What combines all the states of one element, and where it leaves the result."""
        own = [loop for loop in level.private if loop.kind not in ON_GPU]
        block, held = self._into_first(level, own), self._state(level, _first_of(own))
        if own == level.private:
            return block, held
        name, parts = self._header.stage.name, list(enumerate(level.identities))
        totals, others = (
            tuple(element(((name, role, level.number), n), (), each.dtype) for n, each in parts)
            for role in ("total", "other")
        )
        block += (self._taking(totals, held),)
        shared = [each for each in level.private if each not in own]
        # Threads that each have an element read the blocks' states side by side.
        is_alone = all(each.kind == "block" for each in shared)
        is_alone &= any(each.kind == "thread" for each in level.tile)
        for loop in reversed(shared):
            room = self._room(loop, level)
            block = (For(loop.counter, ZERO, room, block, "serial" if is_alone else "thread"),)
        if is_alone:
            rooms = [Allocate(each.attr, each.dtype, ()) for each in totals]
            return (*rooms, Store(totals, level.identities), *block), totals
        return (
            *[Allocate(each.attr, each.dtype, ()) for each in (*totals, *others)],
            Store(totals, level.identities),
            *block,
            Merge(totals, others, self._taking(totals, others).values),
        ), totals

    def _gathered_together(
        self, level: _Level, vector_bytes: int
    ) -> tuple[Block, tuple[Expr, ...]]:
        """The same for all the elements of a register tile."""
        (loop,), models = level.private, level.identities
        native = vector_bytes // max(each.dtype.itemsize for each in models)
        lanes = min(1 << loop.width.bit_length() - 1, native)
        rows = Rows(
            self._header.stage.name, level.tile, models, lanes, partial(combined, self._parts)
        )
        taking = rows.taking(
            lambda at: self._state(level, lambda l: at if l is loop else l.counter)
        )
        body = self._counting.across(level.tile, (*self._into_first(level, [loop], lanes), taking))
        block, held = rows.finish()
        return (*rows.start(), *body, *block), held

    def _into_first(self, level: _Level, private: list[Loop], left: int = 1) -> Block:
        """Combine the states of all lanes and chunks into the first, or into so many lanes."""
        block: Block = ()
        for at, loop in reversed(list(enumerate(private))):
            done, lane = private[at + 1 :], variable_like(loop.counter, "partial")

            def state(index: Expr, loop: Loop = loop, done: list[Loop] = done) -> tuple[Expr, ...]:
                return self._state(
                    level, lambda l: index if l is loop else ZERO if l in done else l.counter
                )

            body: Block = ()
            count = loop.width
            while loop.kind == "vectorized" and count > left:
                # LLVM takes vectors of other lengths than powers of two apart lane by lane.
                kept = 1 << (count - 1).bit_length() - 1
                pairs, count = count - kept, kept
                step = self._taking(state(lane), state(add(lane, const(count))))
                body += (For(lane, ZERO, const(pairs), (step,), "vectorized", pairs),)
            if count > left:
                body = (For(lane, ONE, const(count), (self._taking(state(ZERO), state(lane)),)),)
            for outer in reversed(private[:at]):
                body = (For(outer.counter, ZERO, const(outer.width), body),)
            block += body
        return block

    def _end(self, level: _Level, outer: _Level, position: int) -> Block:
        point = self._header.element(position)
        gathering, own = self._gathered(level)
        theirs = self._state(outer, lambda loop: point.counts.get(loop.key, loop.counter))
        body = (*gathering, self._taking(theirs, own))
        return self._counting.around(level.tile, body, point.guards)


def _first_of(private: Sequence[Loop]) -> Callable[[Loop], Expr]:
    return lambda loop: ZERO if loop in private else loop.counter


def _like(values: Sequence[Expr], models: Sequence[Expr]) -> list[Expr]:
    return [cast(value, model.dtype) for value, model in zip(values, models, strict=True)]


def _positions_are_counts(nest: Nest, parts: Sequence[Accumulator]) -> bool:
    ranges = [each.var for each in nest.stage.ranges]
    return all([part.terms[1]] == ranges for part in parts if len(part.terms) > 1)


def _has_small_positions(header: Header, reduce: Reduce) -> bool:
    """In 32 bits, positions take no more room in a vector than most values do."""
    nest = header.counting.nest
    ends = [end for each in nest.stage.ranges for end in (each.start, each.stop)]
    is_small = all(end.op == "const" and abs(end.attr) < 1 << 30 for end in ends)
    return is_small and _positions_are_counts(nest, reduce.accumulators)


def _counted(header: Header, reduce: Reduce) -> Range | None:
    """The range whose values are the positions, if it is the same for all the elements."""
    nest = header.counting.nest
    has_positions = any(len(part.terms) > 1 for part in reduce.accumulators)
    if not has_positions or not _positions_are_counts(nest, reduce.accumulators):
        return None
    (own,) = nest.stage.ranges
    return own if own.start.op == "const" and not (own.stop.variables or own.stop.reads) else None


def _block_starts(nest: Nest) -> list[int]:
    """The positions at which the inner half of a long split of a range begins."""
    found = []
    for at, split in enumerate(nest.relations):
        if isinstance(split, Halved) and split.factor >= SHORTEST_BLOCK:
            inside = {split.inner.key}
            for later in nest.relations[at + 1 :]:
                if isinstance(later, Halved) and later.whole.key in inside:
                    inside |= {later.outer.key, later.inner.key}
            found += [at for at, loop in enumerate(nest.loops) if loop.key in inside][:1]
    return found
