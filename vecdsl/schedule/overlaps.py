"""What overlapping windows have in common can go into a stage of its own.

f(y, x) = sum(a[y + u, x + v])        f.part(y, x) = sum(a[y, x + v])
                                      f(y, x) = sum(f.part[y + u, x])

f(i) = sum(w[k] * exp(a[i + k]))      f.shifted(i) = exp(a[i])
                                      f(i) = sum(w[k] * f.shifted[i + k])

f(i) = sum(a[i + k], k < 64)          f.run(i) = sum(a[i + k], k < 8)
                                      f(i) = sum(f.run[i + 8 * k], k < 8)

The new stages have no shape, so a read out of range counts only where it did before.
"""

from collections.abc import Callable, Container, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal, NamedTuple

from vecdsl.analysis import sites
from vecdsl.analysis.costs import cost_of
from vecdsl.analysis.repeats import repeats_in
from vecdsl.analysis.scope import Scope
from vecdsl.analysis.shifts import Shift, apart, held, shifts_in
from vecdsl.analysis.sites import loop_variables
from vecdsl.lang.build import add, floordiv, less, maximum, mul, replaced, select, sub, substitute
from vecdsl.lang.dtypes import BOOL, is_float
from vecdsl.lang.expr import TRUE, ZERO, Expr, accesses, const, state, walk
from vecdsl.lang.stages import Accumulator, Algorithm, Func, Range, Reduce, Stage

RUN = 8
# What takes fewer operations than this is not worth a load.
_LEAST_COST = 3


class Overlap(NamedTuple):
    """`stage` can become `reader`, with `shared` computed once for each place of the `shifts`."""

    kind: Literal["shifted", "part", "run"]
    stage: Func
    shifts: Sequence[Shift]
    shared: Func
    reader: Func


def with_overlaps(algorithm: Algorithm, is_wanted: Callable[[Overlap], bool]) -> Algorithm:
    """Its sizes must not have been put in, so that a name means the same at every size."""
    given = (*algorithm.stages, *algorithm.parameters, *algorithm.constants)
    taken = {each.name for each in given}

    def divided(stage: Stage) -> list[Stage]:
        before = list[Stage]()
        for find in (_shifted, _part, _run):
            found = find(stage) if isinstance(stage, Func) and _is_plain(stage) else None
            if found and found.shared.name not in taken and is_wanted(found):
                before += divided(found.shared) if find is not _run else [found.shared]
                stage = found.reader
        return [*before, stage]

    pieces = {stage.name: divided(stage) for stage in algorithm.stages}
    if all(len(each) == 1 for each in pieces.values()):
        return algorithm
    # A repeat stays one, so that it can still be left out.
    for name, twin in repeats_in(algorithm).items():
        stage, like = algorithm.by_name[name], pieces[twin][-1]
        if len(pieces[twin]) > 1 and isinstance(stage, Func):
            pieces[name] = [replace(like, name=name, line=stage.line)]
    return replace(algorithm, stages=tuple(new for each in pieces.values() for new in each))


def owner_of(name: str, known: Container[str]) -> str:
    """The stage among those `known` that `name` is, or was taken out of."""
    while name not in known and "." in name:
        name = name.rpartition(".")[0]
    return name


def cost_in(roots: Sequence[Expr]) -> int:
    """Operations and reads, without the arithmetic of indices."""
    nodes = walk(roots, lambda each: each.op != "read")
    return sum(cost_of(e) for e in nodes if e.variables and e.op != "cast" and _is_a_value(e))


def _is_a_value(node: Expr) -> bool:
    return node.reads or is_float(node.dtype)


def _is_plain(stage: Func) -> bool:
    """Whether it is a map, or a reduction of single terms over a box that only its start moves."""
    if stage.order or stage.step or stage.rule or len(stage.axes) + len(stage.ranges) < 2:
        return False
    if not isinstance(stage.reduction, Reduce):
        return stage.reduction is None
    lengths = [_length(each) for each in stage.ranges]
    is_box = not any(e.variables or e.reads for e in lengths)
    return is_box and all(len(each.terms) == 1 for each in stage.reduction.accumulators)


def _length(own: Range) -> Expr:
    return own.stop if own.start is ZERO else Scope().simplify(sub(own.stop, own.start))


def _from_zero(stage: Func) -> Func:
    """A window's place is then in its terms, even if it was in the ends of its range."""
    if not isinstance(stage.reduction, Reduce) or all(e.start is ZERO for e in stage.ranges):
        return stage
    moves = {each.var: add(each.var, each.start) for each in stage.ranges}
    ranges = tuple(Range(each.var, ZERO, _length(each)) for each in stage.ranges)
    return _reducing(stage, ranges, substitute(sites.terms(stage), moves))


def _reducing(stage: Func, ranges: tuple[Range, ...], terms: Sequence[Expr]) -> Func:
    assert isinstance(stage.reduction, Reduce)
    pairs = zip(stage.reduction.accumulators, terms, strict=True)
    parts = tuple(Accumulator(each.combiner, (term,)) for each, term in pairs)
    return replace(stage, reduction=Reduce(ranges, stage.reduction.guard, parts))


def _lifted(
    stage: Func, kind: str, shifts: Sequence[Shift], roots: Sequence[Expr], ranges: Sequence[Range]
) -> tuple[Func, list[Expr]]:
    """A stage that holds `roots`, reduced over any `ranges`, and a read of each of its values."""
    inner = {each.var for each in ranges}
    outer = [var for var in loop_variables(stage) if var not in inner]
    shared, reads = held(f"{stage.name}.{kind}", roots, outer, shifts)
    if ranges:
        assert isinstance(stage.reduction, Reduce)
        terms, states = shared.values, [state(n, each.dtype) for n, each in enumerate(roots)]
        shared = replace(shared, values=(*states,), reduction=replace(stage.reduction, guard=TRUE))
        shared = _reducing(shared, tuple(ranges), terms)
    return replace(shared, line=stage.line), reads


def _shifted(stage: Func) -> Overlap | None:
    """The costliest expression that overlaps, and any others that do so in the same way."""
    stage = _from_zero(stage)
    roots = sites.innermost(stage)
    unchanged = {each: each.unchanged(roots) for each in shifts_in(roots, loop_variables(stage))}
    if not unchanged:
        return None
    indices = {*walk([index for each in accesses(roots) for index in each.args])}

    def shifts_of(node: Expr) -> list[Shift]:
        if node in indices or node.dtype == BOOL or not _is_a_value(node):
            return []
        return apart(s for s, own in unchanged.items() if node in own and s.first in node.variables)

    largest = walk(roots, lambda each: each.op != "read" and not shifts_of(each))
    costs = {each: cost_in([each]) for each in largest if shifts_of(each)}
    if not (costs := {each: cost for each, cost in costs.items() if cost >= _LEAST_COST}):
        return None
    best = max(costs, key=costs.__getitem__)
    shifts = shifts_of(best)
    values = [e for e in costs if shifts_of(e) == shifts and e.variables == best.variables]
    shared, reads = _lifted(stage, "shifted", shifts, values, ())
    change = partial(substitute, replacements=dict(zip(values, reads, strict=True)))
    if stage.ranges:
        reader = _reducing(stage, stage.ranges, change(roots))
    else:
        reader = replace(stage, values=change(roots))
    return Overlap("shifted", stage, shifts, shared, reader)


def _windows(stage: Func) -> list[Shift]:
    """Of an axis with another or with a range, under which all its terms are unchanged."""
    terms, axes = sites.terms(stage), [axis.var for axis in stage.axes]
    shifts = [each for each in shifts_in(terms, loop_variables(stage)) if each.first in axes]
    return [each for each in shifts if each.unchanged(terms).issuperset(terms)]


def _part(stage: Func) -> Overlap | None:
    """The reduction over all the ranges but that of the first window."""
    stage = _from_zero(stage)
    windows, axes = _windows(stage), [axis.var for axis in stage.axes]
    shifts = apart(each for each in windows if each.second in axes) or windows[:1]
    kept = tuple(each for each in stage.ranges if shifts and each.var is shifts[0].second)
    if not shifts or not (inner := [each for each in stage.ranges if each not in kept]):
        return None
    shared, reads = _lifted(stage, "part", shifts, sites.terms(stage), inner)
    if kept:
        return Overlap("part", stage, shifts, shared, _reducing(stage, kept, reads))
    states = {state(n, each.dtype): each for n, each in enumerate(reads)}
    reader = replace(stage, values=substitute(stage.values, states), reduction=None)
    return Overlap("part", stage, shifts, shared, reader)


def _run(stage: Func) -> Overlap | None:
    """A long window takes whole runs of its terms, and then those that are left over."""
    if len(stage.ranges) != 1:
        return None
    stage = _from_zero(stage)
    (own,), terms = stage.ranges, sites.terms(stage)
    shifts = [each for each in _windows(stage) if each.second is own.var and each.step == 1][:1]
    if not shifts:
        return None
    (shift,), length = shifts, maximum(own.stop, ZERO)
    # The stage's own range, which the shift merges into its axis, is added to that again.
    again = substitute(substitute(terms, shift.merged), {shift.first: shift.place})
    shared, reads = _lifted(stage, "run", (), again, [Range(own.var, ZERO, const(RUN))])
    runs = floordiv(length, const(RUN))
    start = {shift.first: replaced(shift.place, {own.var: mul(own.var, const(RUN))})}
    skipped, taken = mul(runs, const(RUN - 1)), substitute(reads, start)
    rest = substitute(terms, {own.var: add(own.var, skipped)})
    both = [select(less(own.var, runs), *each) for each in zip(taken, rest, strict=True)]
    reader = _reducing(stage, (Range(own.var, ZERO, sub(length, skipped)),), both)
    return Overlap("run", stage, shifts, shared, reader)
