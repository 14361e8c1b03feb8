"""A fold as a recurrence that keeps each of its states, since its gradient visits them backwards.

A product is such a fold too. That makes its gradient exact at zeros, to any order.
"""

from dataclasses import replace

from vecdsl.analysis.sites import Domain
from vecdsl.autodiff.graph import Graph, apart
from vecdsl.autodiff.lengths import longest
from vecdsl.autodiff.loops import box_of, point_of
from vecdsl.lang.build import (
    add,
    at_most,
    floordiv,
    maximum,
    mod,
    mul,
    product,
    select,
    sub,
    substitute,
)
from vecdsl.lang.dtypes import INT64, is_float
from vecdsl.lang.expr import FALSE, ONE, TRUE, ZERO, Expr, const, read, state, var
from vecdsl.lang.stages import Axis, Fold, Func, Order, Range, Reduce


def is_product(reduce: Reduce) -> bool:
    return any(a.combiner == "mul" and is_float(a.terms[0].dtype) for a in reduce.accumulators)


def as_recurrence(stage: Func, domain: Domain, graph: Graph) -> Func:
    """`stage` as a map over a new recurrence, whose element `t` is the state after `t` steps."""
    fold, point = _as_fold(stage), point_of(stage)
    lengths = [maximum(sub(each.stop, each.start), ZERO) for each in fold.ranges]
    count = _count(stage, fold, product(lengths), graph)
    box, last = box_of(stage.axes, domain, graph.sizes), count
    if count.reads or box.with_range(Range(var("#"), ZERO, count)) is None:
        last = longest(count, TRUE, stage, box, graph)

    name = graph.stage_name(f"{stage.name}.states")
    (t,) = apart([fold.ranges[0].var if fold.ranges else var("k")], point)
    # A scalar's faults count only where it is read. An axis with no extent keeps them so.
    leading = point or apart([var("only")], [t])
    states = [state(n, each.dtype) for n, each in enumerate(fold.init)]
    before = [read(name, (*leading, sub(t, ONE)), each.dtype, each.attr) for each in states]
    known, rest = dict(zip(states, before, strict=True)), sub(t, ONE)
    for at, (each, length) in reversed(list(enumerate(zip(fold.ranges, lengths, strict=True)))):
        known[each.var], rest = (
            add(each.start, mod(rest, length) if at else rest),
            floordiv(rest, length),
        )
    runs = TRUE if last is count else at_most(t, count)
    values = tuple(
        select(
            at_most(t, ZERO),
            select(fold.guard, init, const(0, init.dtype)),
            select(runs, step, held),
        )
        for init, step, held in zip(fold.init, substitute(fold.step, known), before, strict=True)
    )
    axes = (*[Axis(each, None) for each in leading], Axis(t, add(last, ONE)))
    graph.add(Func(name, axes, values, None, Order((len(leading),), False), stage.step, stage.line))
    final = {each: read(name, (*(point or [ZERO]), last), each.dtype, each.attr) for each in states}
    return replace(stage, values=substitute(stage.values, final), reduction=None)


def _as_fold(stage: Func) -> Fold:
    reduction = stage.reduction
    assert reduction is not None
    if isinstance(reduction, Fold):
        return reduction
    (term,) = reduction.accumulators[0].terms
    step = mul(state(0, term.dtype), term)
    return Fold(reduction.ranges, reduction.guard, (const(1, term.dtype),), (step,), FALSE)


def _count(stage: Func, fold: Fold, length: Expr, graph: Graph) -> Expr:
    """How many steps the fold takes."""
    if fold.until is FALSE:
        return select(fold.guard, length, ZERO)
    name, taken = graph.stage_name(f"{stage.name}.steps"), state(len(fold.init), INT64)
    counting = replace(fold, init=(*fold.init, ZERO), step=(*fold.step, add(taken, ONE)))
    graph.add(
        replace(stage, name=name, values=(select(fold.guard, taken, ZERO),), reduction=counting)
    )
    return read(name, point_of(stage), INT64)
