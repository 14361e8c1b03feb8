"""The loops of one stage, after the directives that split, fuse, reorder and mark them.

Every loop counts from 0. Relations say how the stage's own variables are made from the counts:

    split("x", 8)          x = 8 * xo + xi
    fuse("y", "x", "t")    y = t // extent(x), x = t % extent(x)
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import TypeAlias

from vecdsl.forking import cached_property
from vecdsl.lang.dtypes import INT64
from vecdsl.lang.expr import Expr, node
from vecdsl.lang.stages import Func, Reduce, Stage
from vecdsl.schedule import directives as d
from vecdsl.schedule.directives import Directive, Kind
from vecdsl.schedule.refusals import listed, refusal


def loop_variable(stage: str, name: str, serial: int = 0) -> Expr:
    """Loop variables are labelled by tuples, so no two names can run together."""
    return node("var", (), INT64, (stage, name, serial))


@dataclass(frozen=True)
class Loop:
    """`key` names the loop within its stage. Stages that share a loop share its `counter`.

    `indices` and `ranges` are the stage's own variables that the loop takes part in. A vectorized
    or unrolled loop runs at most `width` times, as does one that shares a range among a block's
    threads. A `hidden` loop is one that no directive made.
    """

    name: str
    key: Expr
    counter: Expr
    indices: frozenset[Expr]
    ranges: frozenset[Expr]
    kind: Kind = "serial"
    width: int = 0
    hidden: bool = False
    line: str = ""


@dataclass(frozen=True)
class Halved:
    """`inner` has at most `room` iterations, which is less than `factor` if `whole` is shorter."""

    whole: Loop
    outer: Loop
    inner: Loop
    factor: int
    room: int


@dataclass(frozen=True)
class Joined:
    whole: Loop
    outer: Loop
    inner: Loop


Relation: TypeAlias = Halved | Joined


@dataclass(frozen=True)
class Nest:
    """`origins` are the loops before any directive: the stage's indices, then its ranges."""

    stage: Stage
    origins: tuple[Loop, ...]
    loops: tuple[Loop, ...]
    relations: tuple[Relation, ...] = ()
    line: str = ""
    """Where the order of the loops was last changed."""
    may_defer: bool = False
    unit_axis: int | None = None
    """Along which the stage's buffer is contiguous, if the schedule says."""
    prefetches: tuple[d.Prefetch, ...] = ()
    streams_above: int | None = None
    """The size in bytes from which the results are stored past the caches, if any."""

    @staticmethod
    def of(stage: Stage) -> "Nest":
        def loop(own: Expr, reduces: bool) -> Loop:
            key, mine = loop_variable(stage.name, own.attr), frozenset([own])
            parts = (frozenset[Expr](), mine) if reduces else (mine, frozenset[Expr]())
            return Loop(own.attr, key, key, *parts)

        loops = [loop(axis.var, False) for axis in stage.indices]
        loops += [loop(each.var, True) for each in stage.ranges]
        return Nest(stage, tuple(loops), tuple(loops))

    @cached_property
    def first_reducing(self) -> int:
        """The position of the outermost loop over a range, or else the number of loops."""
        return next((at for at, loop in enumerate(self.loops) if loop.ranges), len(self.loops))

    @property
    def defers(self) -> bool:
        """Whether some terms wait, since the steps of a recurrence lie inside its reduction."""
        stage = self.stage
        if not self.may_defer or not isinstance(stage, Func) or not stage.order:
            return False
        steps = {stage.axes[axis].var for axis in stage.order.over}
        is_inside = any(loop.indices & steps for loop in self.loops[self.first_reducing :])
        return is_inside and isinstance(stage.reduction, Reduce)

    def tile_inside(self, position: int) -> list[Loop]:
        """The loops over elements from `position` inwards, with fused reductions taken apart."""
        found: list[Loop] = []
        pending = list(reversed(self.loops[position:]))
        joined = {r.whole.key: r for r in self.relations if isinstance(r, Joined)}
        halved = {h.key: r for r in self.relations if isinstance(r, Halved) for h in halves(r)}
        while pending:
            loop = pending.pop()
            if loop.indices and loop.ranges and loop.key in joined:
                pending += [joined[loop.key].inner, joined[loop.key].outer]
            elif loop.indices and loop.ranges:
                pending.append(halved[loop.key].whole)
            elif loop.indices and all(loop.key is not other.key for other in found):
                is_a_loop = any(loop.key is other.key for other in self.loops)
                found.append(loop if is_a_loop else replace(loop, kind="serial", hidden=True))
        return found

    def runs_in_order(self, origin: Loop) -> bool:
        """Whether the loops made from `origin` are fused with none, and go outer halves first."""
        expected = [origin.key]
        for split in self.relations:
            if isinstance(split, Halved) and split.whole.key in expected:
                at = expected.index(split.whole.key)
                expected[at : at + 1] = split.outer.key, split.inner.key
        return [loop.key for loop in self.loops if loop.key in expected] == expected

    def position(self, name: str, line: str) -> int:
        for at, loop in enumerate(self.loops):
            if loop.name == name and not loop.hidden:
                return at
        names = listed(loop.name for loop in self.loops if not loop.hidden)
        raise refusal(line, f"{self.stage.name!r} has no loop {name!r}.", f"Its loops: {names}")

    def replacing(self, at: int, count: int, *loops: Loop) -> "Nest":
        return replace(self, loops=(*self.loops[:at], *loops, *self.loops[at + count :]))

    def halving(self, at: int, factor: int, outer: Loop, inner: Loop) -> "Nest":
        relations = (*self.relations, Halved(self.loops[at], outer, inner, factor, factor))
        return replace(self.replacing(at, 1, outer, inner), relations=relations)

    def derived(self, name: str, source: Loop) -> Loop:
        """A new loop like `source`. A name may come back once its first loop is gone."""
        made = [loop for relation in self.relations for loop in (relation.whole, *halves(relation))]
        serials = [loop.key.attr[2] for loop in (*self.origins, *made) if loop.name == name]
        key = loop_variable(self.stage.name, name, max(serials, default=-1) + 1)
        return replace(source, name=name, key=key, counter=key)


def halves(relation: Relation) -> tuple[Loop, Loop]:
    return relation.outer, relation.inner


def shaped_by(stage: Stage, directives: Iterable[Directive]) -> Nest:
    nest = Nest.of(stage)
    for directive in directives:
        nest = _apply(nest, directive)
    return _with_one_grid(nest)


def _with_one_grid(nest: Nest) -> Nest:
    """Of adjacent block loops, those over ranges go first.

    What starts and ends a reduction lies around its first loop, and must not cut the grid in two.
    """
    loops: list[Loop] = []
    for is_grid, run in groupby(nest.loops, lambda loop: loop.kind == "block"):
        loops += sorted(run, key=lambda loop: is_grid and not loop.ranges)
    return replace(nest, loops=tuple(loops))


def _axis(stage: Stage, name: str, line: str) -> int:
    names = [axis.var.attr for axis in stage.axes]
    if name not in names:
        raise refusal(line, f"{stage.name!r} has no index {name!r}.", f"Indices: {listed(names)}")
    return names.index(name)


def _apply(nest: Nest, directive: Directive) -> Nest:
    line = directive.line
    match directive:
        case d.Split(loop=name, factor=factor, into=into):
            return _split(nest, name, factor, into, line)
        case d.Tile(factors=factors):
            return _tile(nest, factors, line)
        case d.Reorder(loops=names):
            return _reorder(nest, names, line)
        case d.Fuse(outer=outer, inner=inner, into=into):
            return _fuse(nest, outer, inner, into, line)
        case d.Vectorize(loop=name, width=width):
            return _mark(nest, name, "vectorized", width, line)
        case d.Unroll(loop=name, factor=factor):
            return _mark(nest, name, "unrolled", factor, line)
        case d.Parallel(loop=name):
            return _mark(nest, name, "parallel", None, line)
        case d.Defer():
            return replace(nest, may_defer=True)
        case d.StoreAlong(axis=name):
            return replace(nest, unit_axis=_axis(nest.stage, name, line))
        case d.Stream():
            return replace(nest, streams_above=directive.above)
        case d.Prefetch():
            return replace(nest, prefetches=(*nest.prefetches, directive))
        case d.GpuBlocks(loops=names):
            return _mark_in_order(nest, names, "block", line)
        case d.GpuThreads(loops=names):
            return _mark_in_order(nest, names, "thread", line)
        case d.GpuTile(factors=factors):
            blocks, threads = ([name + half for name, _ in factors] for half in "oi")
            nest = _mark_in_order(_tile(nest, factors, line), blocks, "block", line)
            return _mark_in_order(nest, threads, "thread", line)
    return nest


def _tile(nest: Nest, factors: Sequence[tuple[str, int]], line: str) -> Nest:
    for name, factor in factors:
        nest = _split(nest, name, factor, None, line)
    return _reorder(nest, [name + half for half in "oi" for name, _ in factors], line)


def _split(nest: Nest, name: str, factor: int, into: Sequence[str] | None, line: str) -> Nest:
    at = nest.position(name, line)
    whole, names = nest.loops[at], into or (f"{name}o", f"{name}i")
    _require_new(nest, names, [whole], line)
    outer, inner = (nest.derived(each, whole) for each in names)
    # Cores and blocks suit the outer half of a marked loop, and the other marks the inner one.
    if whole.kind in ("parallel", "block"):
        inner = replace(inner, kind="serial")
    else:
        outer = replace(outer, kind="serial")
    return nest.halving(at, factor, outer, inner)


def _reorder(nest: Nest, names: Sequence[str], line: str) -> Nest:
    positions = [nest.position(name, line) for name in names]
    if len(set(positions)) < len(positions):
        raise refusal(line, f"a loop of {nest.stage.name!r} is named twice: {listed(names)}.")
    moved = dict(zip(sorted(positions), positions, strict=True))
    loops = tuple(nest.loops[moved.get(at, at)] for at in range(len(nest.loops)))
    return replace(nest, loops=loops, line=line)


def _fuse(nest: Nest, first: str, second: str, into: str, line: str) -> Nest:
    at, other = sorted([nest.position(first, line), nest.position(second, line)])
    if other != at + 1:
        raise refusal(
            line,
            f"cannot fuse {first!r} and {second!r} of {nest.stage.name!r}: they are not adjacent.",
            f"Reorder first. The loops are: {listed(loop.name for loop in nest.loops)}",
        )
    outer, inner = nest.loops[at : at + 2]
    _require_new(nest, [into], [outer, inner], line)
    whole = nest.derived(into, inner if outer.kind == "serial" else outer)
    whole = replace(
        whole, indices=outer.indices | inner.indices, ranges=outer.ranges | inner.ranges
    )
    relations = (*nest.relations, Joined(whole, outer, inner))
    return replace(nest.replacing(at, 2, whole), relations=relations)


def _mark(nest: Nest, name: str, kind: Kind, factor: int | None, line: str) -> Nest:
    if factor is not None:
        nest, name = _split(nest, name, factor, None, line), f"{name}i"
    at = nest.position(name, line)
    return nest.replacing(at, 1, replace(nest.loops[at], kind=kind, line=line))


def _mark_in_order(nest: Nest, names: Sequence[str], kind: Kind, line: str) -> Nest:
    nest = _reorder(nest, names, line)
    for name in names:
        nest = _mark(nest, name, kind, None, line)
    return nest


def _require_new(nest: Nest, names: Sequence[str], leaving: Sequence[Loop], line: str) -> None:
    taken = {loop.name for loop in nest.loops if loop not in leaving}
    for name in names:
        if name in taken:
            raise refusal(
                line,
                f"{nest.stage.name!r} would have two loops named {name!r}.",
                "Choose other names with `into=`.",
            )
        taken.add(name)
