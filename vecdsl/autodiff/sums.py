"""A solved contribution as a plain term or as a sum, with tight ranges and readable names."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from vecdsl.analysis.scope import Scope
from vecdsl.analysis.trimming import trimmed
from vecdsl.autodiff.conditions import Condition, Gate, fixed, provided
from vecdsl.autodiff.graph import apart
from vecdsl.autodiff.transposing import Solution, name_of
from vecdsl.lang.build import add, all_of, less, rebuild, sub
from vecdsl.lang.expr import FALSE, TRUE, Expr, const, evaluate, var
from vecdsl.lang.guards import literals
from vecdsl.lang.stages import Range

_MOST_WRITTEN_OUT = 4


@dataclass(frozen=True)
class Sum:
    """The sum of `term` over `ranges`, if `guard` holds. One that `covers` is so everywhere."""

    ranges: tuple[Range, ...]
    guard: Expr
    term: Expr
    covers: bool


def named(solution: Solution, point: Sequence[Expr]) -> Solution:
    """With loop variables that have plain names, none of which is one of `point`'s."""
    names = apart([var(name_of(loop.var)) for loop in solution.loops], point)
    return solution.putting(dict(zip(solution.free, names, strict=True)))


def sums_of(solution: Solution, point: Sequence[Expr]) -> list[Sum]:
    loose = named(solution, point)
    solution = _tightened(loose)
    # A condition that has become a bound may leave a loop empty, and the element without a term.
    cut = [own for own, old in zip(solution.loops, loose.loops, strict=True) if own != old]
    may_be_empty = not all(solution.around.proves(less(own.start, own.stop)) for own in cut)
    for form in (solution, loose):
        if (copies := _written_out(form)) is not None:
            return [each for copy in copies for each in _sum(copy)]
    return [replace(each, covers=each.covers and not may_be_empty) for each in _sum(solution)]


def _written_out(solution: Solution) -> list[Solution] | None:
    """One with no loops for each point of its own, if those are very few."""
    loops = solution.loops
    counts = [solution.around.simplify(sub(loop.stop, loop.start)) for loop in loops]
    if not counts or any(n.op != "const" for n in counts):
        return None
    if math.prod(max(n.attr, 0) for n in counts) > _MOST_WRITTEN_OUT:
        return None
    return [
        replace(solution, loops=()).putting(
            {loop.var: add(loop.start, const(n)) for loop, n in zip(loops, steps, strict=True)}
        )
        for steps in itertools.product(*[range(n.attr) for n in counts])
    ]


def needed_conditions(solution: Solution) -> list[Condition] | None:
    """The conditions that the loops do not ensure, or None if they never hold."""
    scope, kept = solution.around, list[Condition]()
    for loop in solution.loops:
        scope = scope.loop(loop.var, loop.start, loop.stop)
    for part in _parts([*solution.limits, *fixed(solution.conditions)]):
        if (simple := scope.simplify(part)) is not TRUE:
            kept.append(simple)
            scope = scope.assuming(simple)
        if simple is FALSE or scope.facts.impossible:
            return None
    return [*kept, *[c for c in solution.conditions if isinstance(c, Gate) or c.reads]]


def _sum(solution: Solution) -> list[Sum]:
    conditions = needed_conditions(solution)
    if conditions is None:
        return []
    outside = [each for each in fixed(conditions) if each.variables.isdisjoint(solution.free)]
    rest = [each for each in conditions if each not in outside]

    covers = not conditions
    return [
        Sum(
            solution.loops,
            all_of(outside),
            _tidied(provided(rest, solution.value), solution),
            covers,
        )
    ]


def _tidied(value: Expr, solution: Solution) -> Expr:
    """With indices in their simplest form, so that equal reads are one."""
    simplify = solution.around.simplify

    def rule(old: Expr, args: tuple[Expr, ...]) -> Expr:
        if old.op == "read":
            args = tuple(
                each if each.reads or each.op == "var" else simplify(each) for each in args
            )
        return rebuild(old, args)

    return evaluate([value], rule)[0]


def _parts(conditions: Sequence[Expr]) -> list[Expr]:
    return list(dict.fromkeys(part for each in conditions for part in literals(each)))


def _tightened(solution: Solution) -> Solution:
    """Make bounds of the conditions on single loops.

    A range of its own for each element is slow in vectors, unless it is a window that slides along.
    Other conditions, such as the limits of solved loops, are left for lowering to trim by.
    """
    loops = []
    for loop in solution.loops:
        others = solution.free.keys() - {loop.var}
        conditions = _parts(fixed(solution.conditions))
        constant = [c for c in (*_parts(solution.limits), *conditions) if c.variables == {loop.var}]
        moving = [c for c in conditions if c.variables.isdisjoint(others)]
        window = _within(loop, [*constant, *moving], solution.around)
        slides = window.start.variables and window.stop.variables
        loops.append(window if slides else _within(loop, constant, solution.around))
    return replace(solution, loops=tuple(loops))


def _within(loop: Range, conditions: Sequence[Expr], around: Scope) -> Range:
    inner = around.loop(loop.var, None, None)
    facts = [fact for each in conditions for fact in inner.inequalities(each)]
    tight = trimmed(loop, facts, around)
    return Range(loop.var, *around.simplified([tight.start, tight.stop]))
