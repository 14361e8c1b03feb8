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


def without_its_guard(
    stage: Func, nest: Nest, domain_of: Callable[[str], Domain | None]
) -> Func | None:
    """If the guard cuts through the tiles, and terms are harmless wherever their loads are.

    `domain_of` gives None for a source that is computed where it is read.
    """
    assert isinstance(stage.reduction, Reduce)
    guard, terms = stage.reduction.guard, sites.terms(stage)
    held = _registers(nest)
    is_cut = any(loop.indices & guard.variables for loop in held)
    # Elements that share a state, or a loop with its terms, are not looked at one by one.
    is_cut &= not any(loop.ranges for loop in held)
    is_cut &= guard.variables <= used_by_terms(stage)
    if not is_cut or stage.order or stage.step or not _is_harmless(stage, guard):
        return None
    domains = {load.attr[0]: domain_of(load.attr[0]) for load in accesses(terms)}
    if None in domains.values():
        return None

    def within(old: Expr, args: tuple[Expr, ...]) -> Expr:
        if old.op == "load" and (domain := domains[old.attr[0]]):
            args = all_of([args[0], *inside(indices_of(old), domain)]), *args[1:]
        return rebuild(old, args)

    parts = transformed(stage.reduction.accumulators, lambda roots: evaluate(roots, within))
    return replace(stage, reduction=replace(stage.reduction, guard=TRUE, accumulators=parts))


def skip_tiles(skeleton: Skeleton, header: Header, guard: Expr) -> None:
    """Those in which `guard` holds nowhere. For inequalities of indices their corners tell."""
    loops, held = header.counting.nest.loops, _registers(header.counting.nest)
    at = _first_of_a_tile(header.counting.nest)
    layer, point = skeleton.layers[at], header.counting.point([*loops[:at], *held])
    (guard,) = point.put([guard])
    if (conditions := _projected(guard, held, header)) is not None:
        layer.entry += conditions
        return
    label = header.stage.name, "counts"
    flag, counts = element((label, 0), (), BOOL), variable(label, BOOL)
    looking = header.counting.around(held, when([guard], (Store((flag,), (TRUE,)),)), point.guards)
    layer.before += (Allocate(flag.attr, BOOL, ()), Store((flag,), (FALSE,)), *looking)
    layer.before += (Let(counts, flag),)
    layer.entry.append(counts)


def _first_of_a_tile(nest: Nest) -> int:
    """The position of the first range inside which all loops over elements are written out."""
    rolled = [at for at, loop in enumerate(nest.loops) if loop.indices and not _is_held(loop)]
    after = max(rolled, default=-1)
    ranges = [at for at, loop in enumerate(nest.loops) if loop.ranges and at > after]
    return min(ranges, default=len(nest.loops))


def _registers(nest: Nest) -> list[Loop]:
    return [loop for loop in nest.loops[_first_of_a_tile(nest) :] if loop.indices]


def _is_held(loop: Loop) -> bool:
    return loop.kind in ("unrolled", "vectorized")


def _is_harmless(stage: Func, guard: Expr) -> bool:
    """Whether all elements have the same ranges, and terms that look up and raise nothing."""
    terms = sites.terms(stage)
    is_even = not any(e.variables or e.reads for r in stage.ranges for e in (r.start, r.stop))
    looks_up = any(each.reads for load in accesses(terms) for each in load.args)
    return is_even and not looks_up and all(each.op != "checked" for each in walk([guard, *terms]))


def _projected(guard: Expr, held: Sequence[Loop], header: Header) -> list[Expr] | None:
    """What follows from `guard` if it holds at any point of the loops `held`."""
    outside = scope = Scope()
    for loop in held:
        scope = scope.loop(loop.counter, ZERO, header.counting.extents[loop.key])
    projection, found = Projection(scope.facts, 0), []
    for each in literals(guard):
        facts = [] if each.reads else scope.inequalities(each)
        bounds = [bound for bound in map(projection.upper, facts) if bound is not None]
        if len(facts) != 1 or not bounds:
            return None
        found.append(at_most(ZERO, outside.expr(bounds[0])))
    return found
