"""Compute all of a register tile that a guard cuts through, as a diagonal or a mask does.

Each row would have a mask of its own, and so loads of its own. But where the guard fails the
result is not used, so the states there may hold anything. Only tiles that it rules out are skipped.

    for k:                                      if 16 * jo <= 4 * io + 3:
        for ii in 0..4, ji in 0..16:                for k:
            if j <= i: s += a[i, k] * b[k, j]           for ii in 0..4, ji in 0..16:
                                                            s += a[i, k] * b[k, j]
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from vecdsl.analysis import sites
from vecdsl.analysis.accesses import inside
from vecdsl.analysis.costs import is_function
from vecdsl.analysis.scope import Scope
from vecdsl.analysis.sites import Domain
from vecdsl.index.intervals import Projection
from vecdsl.lang.build import all_of, at_most, rebuild
from vecdsl.lang.dtypes import BOOL
from vecdsl.lang.expr import FALSE, TRUE, ZERO, Expr, accesses, evaluate, indices_of, walk
from vecdsl.lang.guards import literals
from vecdsl.lang.stages import Func, Reduce, transformed, used_by_terms
from vecdsl.lower.nests.header import Header
from vecdsl.lower.nests.skeleton import Skeleton
from vecdsl.lower.statements import Allocate, Let, Store, element, variable, when
from vecdsl.schedule.nests import Loop, Nest


def lift_guard(
    stage: Func, nest: Nest, domain_of: Callable[[str], Domain | None]
) -> tuple[Func, Expr | None]:
    """The stage without its guard, and that guard for `skip_tiles`. Or else the stage as it is.

    The guard must cut through the tiles, and the terms be harmless wherever their loads are.
    `domain_of` gives None for a source that is computed where it is read.
    """
    assert isinstance(stage.reduction, Reduce)
    guard, terms = stage.reduction.guard, sites.terms(stage)
    tile = _tile_loops(nest)
    is_cut = any(loop.indices & guard.variables for loop in tile)
    # Elements that share a state, or a loop with its terms, are not looked at one by one.
    is_cut &= not any(loop.ranges for loop in tile)
    is_cut &= guard.variables <= used_by_terms(stage)
    if not is_cut or stage.order or stage.step or not _is_harmless(stage, guard):
        return stage, None
    domains = {load.attr[0]: domain_of(load.attr[0]) for load in accesses(terms)}
    if None in domains.values():
        return stage, None

    def within(old: Expr, args: tuple[Expr, ...]) -> Expr:
        if old.op == "load" and (domain := domains[old.attr[0]]):
            args = all_of([args[0], *inside(indices_of(old), domain)]), *args[1:]
        return rebuild(old, args)

    parts = transformed(stage.reduction.accumulators, lambda roots: evaluate(roots, within))
    unguarded = replace(stage.reduction, guard=TRUE, accumulators=parts)
    return replace(stage, reduction=unguarded), guard


def skip_tiles(skeleton: Skeleton, header: Header, guard: Expr) -> None:
    """Those in which `guard` holds nowhere. For inequalities of indices their corners tell."""
    loops, tile = header.counting.nest.loops, _tile_loops(header.counting.nest)
    at = _start_of_a_tile(header.counting.nest)
    layer, point = skeleton.layers[at], header.counting.point([*loops[:at], *tile])
    (guard,) = point.put([guard])
    if (conditions := _projected(guard, tile, header)) is not None:
        layer.entry += conditions
        return
    label = header.stage.name, "counts"
    flag, counts = element((label, 0), (), BOOL), variable(label, BOOL)
    looking = header.counting.around(tile, when([guard], (Store((flag,), (TRUE,)),)), point.guards)
    layer.before += (Allocate(flag.attr, BOOL, ()), Store((flag,), (FALSE,)), *looking)
    layer.before += (Let(counts, flag),)
    layer.entry.append(counts)


def _start_of_a_tile(nest: Nest) -> int:
    """The position of the outermost loop over terms that has no serial loop over elements in it."""
    rolled = [
        at
        for at, loop in enumerate(nest.loops)
        if loop.indices and loop.kind not in ("unrolled", "vectorized")
    ]
    after = max(rolled, default=-1)
    ranges = [at for at, loop in enumerate(nest.loops) if loop.ranges and at > after]
    return min(ranges, default=len(nest.loops))


def _tile_loops(nest: Nest) -> list[Loop]:
    """Those over the elements whose states are in registers together."""
    return [loop for loop in nest.loops[_start_of_a_tile(nest) :] if loop.indices]


def _is_harmless(stage: Func, guard: Expr) -> bool:
    """Whether all elements have the same ranges, and terms that look up and raise nothing.

    A function is not worked out where data rules it out: such a mask may be sparse, and it may
    hide values for which the function takes a slow path.
    """
    terms = sites.terms(stage)
    is_even = not any(e.variables or e.reads for r in stage.ranges for e in (r.start, r.stop))
    looks_up = any(each.reads for load in accesses(terms) for each in load.args)
    is_costly = guard.reads and any(map(is_function, walk(terms)))
    may_raise = any(each.op == "checked" for each in walk([guard, *terms]))
    return is_even and not (looks_up or is_costly or may_raise)


def _projected(guard: Expr, tile: Sequence[Loop], header: Header) -> list[Expr] | None:
    """What follows from `guard` if it holds at any point of a `tile`."""
    outside = scope = Scope()
    for loop in tile:
        scope = scope.loop(loop.counter, ZERO, header.counting.extents[loop.key])
    projection, found = Projection(scope.facts, 0), []
    for each in literals(guard):
        facts = [] if each.reads else scope.inequalities(each)
        bounds = [bound for bound in map(projection.upper, facts) if bound is not None]
        if len(facts) != 1 or not bounds:
            return None
        found.append(at_most(ZERO, outside.expr(bounds[0])))
    return found
