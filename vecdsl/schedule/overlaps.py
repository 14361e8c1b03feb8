"""The work that a stage's elements have in common can go into stages of its own.

Those are its `tables`, and the parts of windows that overlap:

f(y, x) = sum(a[y + u, x + v])        f.part(y, x) = sum(a[y, x + v])
                                      f(y, x) = sum(f.part[y + u, x])

f(i) = sum(a[i + k], k < 64)          f.run(i) = sum(a[i + k], k < 8)
                                      f(i) = sum(f.run[i + 8 * k], k < 8)
"""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal, NamedTuple, TypeGuard, TypeVar

from vecdsl.analysis import sites
from vecdsl.analysis.lifting import lifted
from vecdsl.analysis.repeats import repeats_in
from vecdsl.analysis.scope import Scope
from vecdsl.analysis.shifts import Shift, apart, shifts_in
from vecdsl.analysis.sites import loop_variables
from vecdsl.lang.build import add, floordiv, less, maximum, mul, replaced, select, sub, substitute
from vecdsl.lang.expr import TRUE, ZERO, Expr, const, state
from vecdsl.lang.stages import (
    Accumulator,
    Algorithm,
    Axis,
    Func,
    Range,
    Reduce,
    Stage,
    transformed,
)
from vecdsl.lang.tracing.naming import distinct
from vecdsl.schedule.tables import Table, tables_in

S = TypeVar("S", bound=Stage)

RUN = 8


class Overlap(NamedTuple):
    """`stage` can become `reader`, if `shared` is computed before it."""

    kind: Literal["table", "part", "run"]
    stage: Stage
    shifts: Sequence[Shift]
    shared: Func
    reader: Stage


def with_overlaps(
    algorithm: Algorithm, mentioned: Container[str], pays: Callable[[Overlap], bool] | None = None
) -> Algorithm:
    """With the stages that are `mentioned`, and any that `pays` is true of.

    Its sizes must not have been put in, so that a name means the same at every size.
    """
    taken = {each.name for each in (*algorithm.parameters, *algorithm.constants)}
    stages = {**algorithm.by_name}

    def is_taken(found: Overlap) -> bool:
        name = found.shared.name
        if name in taken or name in stages or not (name in mentioned or (pays and pays(found))):
            return False
        stages[name] = found.shared
        return True

    def with_tables(stage: Stage) -> list[Stage]:
        before, plain = list[Stage](), _from_zero(stage)
        tables, labels = tables_in(plain), dict[str, int]()
        for each, name in [(e, distinct(f"{stage.name}.{e.label}", labels)) for e in tables]:
            if each in tables and is_taken(
                found := _table(name, plain, each, tables[each], stages)
            ):
                before.append(found.shared)
                stage = plain = found.reader
                tables = tables_in(plain)
        return [*before, stage]

    def with_windows(stage: Stage) -> list[Stage]:
        before = list[Stage]()
        for find in (_part, _run):
            found = find(_from_zero(stage)) if _is_a_box(stage) and _is_plain(stage) else None
            if found and is_taken(found):
                before += with_windows(found.shared) if find is _part else [found.shared]
                stage = found.reader
        return [*before, stage]

    def divided(stage: Stage) -> list[Stage]:
        if len(loop_variables(stage)) < 2 or (isinstance(stage, Func) and stage.rule):
            return [stage]
        *tables, rest = with_tables(stage)
        return [*tables, *with_windows(rest)]

    pieces = {stage.name: divided(stage) for stage in algorithm.stages}
    if all(len(each) == 1 for each in pieces.values()):
        return algorithm
    # A repeat stays one, so that it can still be left out.
    for name, twin in repeats_in(algorithm).items():
        if len(pieces[twin]) > 1 and not any(e.name in mentioned for e in pieces[name][:-1]):
            pieces[name] = [replace(pieces[twin][-1], name=name, line=stages[name].line)]
    return replace(algorithm, stages=tuple(new for each in pieces.values() for new in each))


def owner_of(name: str, known: Container[str]) -> str:
    """The stage among those `known` that `name` is, or was taken out of."""
    while name not in known and "." in name:
        name = name.rpartition(".")[0]
    return name


def _is_a_box(stage: Stage) -> TypeGuard[Func]:
    """Whether it is a reduction of single terms, over ranges whose lengths only sizes decide."""
    if not isinstance(stage, Func) or not isinstance(stage.reduction, Reduce):
        return False
    is_single = all(len(each.terms) == 1 for each in stage.reduction.accumulators)
    is_fixed = not any(each.start.reads or each.stop.reads for each in stage.ranges)
    return is_single and is_fixed and not any(_length(each).variables for each in stage.ranges)


def _is_plain(stage: Func) -> bool:
    return not (stage.order or stage.step)


def _length(own: Range) -> Expr:
    return own.stop if own.start is ZERO else Scope().simplify(sub(own.stop, own.start))


def _from_zero(stage: S) -> S | Func:
    """A window's place is then in its terms, even if it was in the ends of its range."""
    if all(each.start is ZERO for each in stage.ranges) or not _is_a_box(stage):
        return stage
    moves = {each.var: add(each.var, each.start) for each in stage.ranges}
    ranges = tuple(Range(each.var, ZERO, _length(each)) for each in stage.ranges)
    return _reducing(stage, ranges, substitute(sites.terms(stage), moves))


def _reducing(stage: Func, ranges: tuple[Range, ...], terms: Sequence[Expr]) -> Func:
    assert isinstance(stage.reduction, Reduce)
    pairs = zip(stage.reduction.accumulators, terms, strict=True)
    parts = tuple(Accumulator(each.combiner, (term,)) for each, term in pairs)
    return replace(stage, reduction=Reduce(ranges, stage.reduction.guard, parts))


def _table(
    name: str, stage: Stage, table: Table, values: Sequence[Expr], stages: Mapping[str, Stage]
) -> Overlap:
    shared, reads = lifted(name, values, stage, table.shifts, stages)
    change = partial(substitute, replacements=dict(zip(values, reads, strict=True)))
    merged = [each for each in table.shifts if Axis(each.second, None) not in shared.axes]
    return Overlap("table", stage, merged, shared, transformed(stage, change))


def _partly(
    stage: Func, kind: str, shifts: Sequence[Shift], terms: Sequence[Expr], ranges: Sequence[Range]
) -> tuple[Func, list[Expr]]:
    """A stage that reduces `terms` over `ranges`, and a read of each of its results."""
    assert isinstance(stage.reduction, Reduce)
    own, reads = lifted(f"{stage.name}.{kind}", terms, stage, shifts, {}, [e.var for e in ranges])
    states = tuple(state(n, each.dtype) for n, each in enumerate(terms))
    shared = replace(own, values=states, reduction=replace(stage.reduction, guard=TRUE))
    return _reducing(shared, tuple(ranges), own.values), reads


def _windows(stage: Func) -> list[Shift]:
    """Of an axis with another or with a range, under which all its terms are unchanged."""
    terms, axes = sites.terms(stage), [axis.var for axis in stage.axes]
    shifts = [each for each in shifts_in(terms, loop_variables(stage)) if each.first in axes]
    return [each for each in shifts if each.unchanged(terms).issuperset(terms)]


def _part(stage: Func) -> Overlap | None:
    """The reduction over all the ranges but that of the first window."""
    windows, axes = _windows(stage), [axis.var for axis in stage.axes]
    shifts = apart(each for each in windows if each.second in axes) or windows[:1]
    kept = tuple(each for each in stage.ranges if shifts and each.var is shifts[0].second)
    if not shifts or not (inner := [each for each in stage.ranges if each not in kept]):
        return None
    shared, reads = _partly(stage, "part", shifts, sites.terms(stage), inner)
    if kept:
        return Overlap("part", stage, shifts, shared, _reducing(stage, kept, reads))
    states = {state(n, each.dtype): each for n, each in enumerate(reads)}
    reader = replace(stage, values=substitute(stage.values, states), reduction=None)
    return Overlap("part", stage, shifts, shared, reader)


def _run(stage: Func) -> Overlap | None:
    """A long window takes whole runs of its terms, and then those that are left over."""
    if len(stage.ranges) != 1:
        return None
    (own,), terms = stage.ranges, sites.terms(stage)
    shifts = [each for each in _windows(stage) if each.second is own.var and each.step == 1][:1]
    if not shifts:
        return None
    (shift,), length = shifts, maximum(own.stop, ZERO)
    # The stage's own range, which the shift merges into its axis, is added to that again.
    again = substitute(substitute(terms, shift.merged), {shift.first: shift.place})
    shared, reads = _partly(stage, "run", (), again, [Range(own.var, ZERO, const(RUN))])
    runs = floordiv(length, const(RUN))
    start = {shift.first: replaced(shift.place, {own.var: mul(own.var, const(RUN))})}
    skipped, taken = mul(runs, const(RUN - 1)), substitute(reads, start)
    rest = substitute(terms, {own.var: add(own.var, skipped)})
    both = [select(less(own.var, runs), *each) for each in zip(taken, rest, strict=True)]
    reader = _reducing(stage, (Range(own.var, ZERO, sub(length, skipped)),), both)
    return Overlap("run", stage, shifts, shared, reader)
