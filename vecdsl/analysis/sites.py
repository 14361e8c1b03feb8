"""The places in a stage at which expressions are evaluated, and what is known at each."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from vecdsl.analysis.scope import Scope
from vecdsl.forking import cached_property
from vecdsl.lang.build import select
from vecdsl.lang.dtypes import INT64
from vecdsl.lang.expr import FALSE, TRUE, Expr, const, read
from vecdsl.lang.guards import Guard, guards
from vecdsl.lang.stages import Fold, Func, Reduce, Scatter, Stage, Write, expressions


@dataclass(frozen=True)
class Span:
    """From `start` up to `stop`. None is no bound."""

    start: Expr | None
    stop: Expr | None


@dataclass(frozen=True)
class Domain:
    """Where a stage may be evaluated: inside `spans`, and only if sizes make `live` true."""

    spans: tuple[Span, ...]
    live: Expr = TRUE

    @property
    def is_bounded(self) -> bool:
        return all(span.start is not None and span.stop is not None for span in self.spans)


@dataclass(frozen=True, eq=False)
class Site:
    """`roots` are evaluated at points of the stage's domain: if `in_ranges`, once for each term."""

    stage: Stage
    roots: tuple[Expr, ...]
    in_ranges: bool
    scope: Scope
    counts: bool
    """Whether every evaluation counts towards the stage's element."""

    @cached_property
    def accesses(self) -> dict[Expr, Guard]:
        return {e: guard for e, guard in guards(self.roots).items() if e.op in ("read", "load")}


def header(stage: Stage) -> tuple[Expr, ...]:
    """What is evaluated outside the loops over a stage's ranges, apart from its values."""
    bounds = tuple(bound for each in stage.ranges for bound in (each.start, each.stop))
    match stage:
        case Func(reduction=Fold() as fold):
            return (*bounds, fold.guard, *fold.init, fold.until)
        case Func(reduction=Reduce() as reduce):
            return (*bounds, reduce.guard)
    return bounds


def terms(stage: Stage) -> tuple[Expr, ...]:
    """What is evaluated at each point of a stage's ranges."""
    match stage:
        case Func(reduction=Fold() as fold):
            return fold.step
        case Func(reduction=Reduce() as reduce):
            return tuple(expressions(reduce.accumulators))
        case Scatter():
            return tuple(e for w in stage.writes for e in (w.condition, w.value, *w.index))
    return ()


def results(stage: Stage) -> tuple[Expr, ...]:
    """What is evaluated once for each element."""
    return stage.values if isinstance(stage, Func) else tuple(w.fill for w in stage.writes)


def loop_variables(stage: Stage) -> list[Expr]:
    return [*[axis.var for axis in stage.indices], *[each.var for each in stage.ranges]]


def innermost(stage: Stage) -> tuple[Expr, ...]:
    """A stage's terms, or else its results."""
    return terms(stage) if stage.ranges else results(stage)


Part: TypeAlias = Callable[[Stage], tuple[Expr, ...]]
PARTS: tuple[Part, ...] = (results, header, terms)


def target(stage: Scatter, write: Write) -> Expr:
    """The element that `write` goes to, as a read."""
    captured = [axis.var for axis in stage.indices]
    return read(stage.name, [*captured, *write.index], write.value.dtype)


def scopes(stage: Stage, domain: Domain, sizes: Scope) -> tuple[Scope, Scope]:
    """What is known at a point of the stage, and at a point of its ranges."""
    outer = sizes.assuming(domain.live)
    for axis, span in zip(stage.axes, domain.spans, strict=True):
        # A captured state has no bounds, but undeclared it would pass for a size.
        ends = (span.start, span.stop) if axis.var.dtype == INT64 else (None, None)
        outer = outer.loop(axis.var, *ends)
    inner = outer
    if isinstance(stage, Func) and stage.reduction:
        inner = outer.assuming(stage.reduction.guard)
    for each in stage.ranges:
        inner = inner.loop(each.var, each.start, each.stop)
    return outer, inner


def sites(stage: Stage, outer: Scope, inner: Scope) -> list[Site]:
    """The sites of a stage's results, of its header and of its terms, in that order."""
    roots, counts = terms(stage), True
    if isinstance(stage, Scatter):
        parts = [(w, part) for w in stage.writes for part in (w.value, target(stage, w))]
        roots = tuple(select(w.condition, part, const(0, part.dtype)) for w, part in parts)
        roots += tuple(write.condition for write in stage.writes)
    elif stage.reduction:
        counts = state_always_counts(stage)
        counts &= not isinstance(stage.reduction, Fold) or stage.reduction.until is FALSE
    is_plain = isinstance(stage, Scatter) or not stage.reduction or stage.reduction.guard is TRUE
    return [
        Site(stage, results(stage), False, outer, True),
        Site(stage, header(stage), False, outer, counts and is_plain),
        Site(stage, roots, True, inner, counts),
    ]


def state_always_counts(stage: Func) -> bool:
    """Whether the values use the reduction's result wherever its guard holds."""
    assert stage.reduction is not None
    held = set(Guard().given(stage.reduction.guard).conditions)
    found = [guard for e, guard in guards(stage.values).items() if e.op == "state"]
    return any(guard.exact and held.issuperset(guard.conditions) for guard in found)


def is_shaped(stage: Stage) -> bool:
    return all(axis.extent is not None for axis in stage.axes)
