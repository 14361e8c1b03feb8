"""`join`: one stage takes another's values and accumulators as further components of its own.

    a(i) = sum(k: w[i, k])                  a(i) = sum(k: w[i, k]), sum(k: w[i, k] * x[k])
    b(j, 0) = sum(n: w[j, n] * x[n])

Axes and ranges are paired in order. An axis of length 1 needs no partner, except in a scatter,
which takes the other's writes.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from vecdsl.analysis import sites
from vecdsl.analysis.bounds import SafeAlgorithm
from vecdsl.analysis.scope import Scope
from vecdsl.analysis.sites import Domain, Span
from vecdsl.errors import ScheduleError
from vecdsl.lang.build import all_of, any_of, conjuncts, equal, less, rebuild, substitute
from vecdsl.lang.expr import ONE, TRUE, ZERO, Expr, evaluate, load, state, walk
from vecdsl.lang.ordering import producers_first
from vecdsl.lang.stages import (
    Fold,
    Func,
    Output,
    Reduce,
    Scatter,
    Stage,
    expressions,
    sources,
    transformed,
)
from vecdsl.schedule.directives import CacheWrite, Directive, Join
from vecdsl.schedule.refusals import refusal, require_stage

_SINGLE = Span(ZERO, ONE)


def joins_in(directives: Iterable[Directive]) -> dict[str, Join]:
    """By the stage that goes into another. Its last one counts."""
    return {each.stage: each for each in directives if isinstance(each, Join)}


def long_axes(stage: Stage, safe: SafeAlgorithm) -> list[int]:
    spans = enumerate(safe.domains[stage.name].spans)
    return [at for at, span in spans if span != _SINGLE or isinstance(stage, Scatter)]


def can_join(stage: Stage, safe: SafeAlgorithm) -> bool:
    """Whether it is no fold or recurrence, and may be computed anywhere within its bounds."""
    if isinstance(stage, Func) and (stage.order or isinstance(stage.reduction, Fold)):
        return False
    return safe.domains[stage.name].is_bounded and stage.name not in safe.endless and not stage.step


def renaming(guest: Stage, host: Stage, safe: SafeAlgorithm) -> dict[Expr, Expr] | None:
    """What the variables of `guest` are in `host`, if the two have the same loops."""
    ours, theirs = long_axes(guest, safe), long_axes(host, safe)
    if isinstance(guest, Scatter) and len(guest.indices) != len(host.indices):
        return None
    if len(ours) != len(theirs) or len(guest.ranges) != len(host.ranges):
        return None
    found = dict.fromkeys([axis.var for axis in guest.axes], ZERO)
    found |= {guest.axes[a].var: host.axes[b].var for a, b in zip(ours, theirs, strict=True)}
    found |= {a.var: b.var for a, b in zip(guest.ranges, host.ranges, strict=True)}
    single = {a.var: ZERO for at, a in enumerate(host.axes) if at not in theirs}
    is_same = are_equal(_ends(guest, safe, found), _ends(host, safe, single), safe.sizes)
    return found if is_same else None


def are_equal(ours: Sequence[Expr], theirs: Sequence[Expr], sizes: Scope) -> bool:
    """Whether two lists of bounds are the same, given what is required of `sizes`."""

    def is_same(a: Expr, b: Expr) -> bool:
        is_known = a.dtype == b.dtype and not (a.reads or b.reads)
        return is_known and sizes.simplify(equal(*sizes.simplified([a, b]))) is TRUE

    return len(ours) == len(theirs) and all(
        a is b or is_same(a, b) for a, b in zip(ours, theirs, strict=True)
    )


def _ends(stage: Stage, safe: SafeAlgorithm, names: Mapping[Expr, Expr]) -> Sequence[Expr]:
    spans = [safe.domains[stage.name].spans[at] for at in long_axes(stage, safe)]
    ends = [end for each in spans for end in (each.start, each.stop) if end]
    return substitute([*ends, *sites.header(stage)], names)


def with_joins(safe: SafeAlgorithm, directives: Sequence[Directive]) -> SafeAlgorithm:
    """Their reads have been checked already, so an error names the user's own stages."""
    if not (joins := joins_in(directives)):
        return safe
    _check_names(joins, directives, safe)
    algorithm, domains = safe.algorithm, dict(safe.domains)
    stages, offsets = dict(algorithm.by_name), dict[str, int]()
    for name, join in joins.items():
        live = any_of([domains[name].live, domains[join.host].live])
        guest, host = (_confined(stages[n], domains[n], live, safe) for n in (name, join.host))
        offsets[name], stages[join.host] = len(host.dtypes), _joined(guest, host, join, safe)
        domains[join.host] = Domain(domains[join.host].spans, live)
        del stages[name], domains[name]

    def rule(old: Expr, args: tuple[Expr, ...]) -> Expr:
        if old.op != "load" or (name := old.attr[0]) not in joins:
            return rebuild(old, args)
        guest, host = algorithm.by_name[name], algorithm.by_name[joins[name].host]
        moved = dict(zip(long_axes(host, safe), long_axes(guest, safe), strict=True))
        indices = [args[1 + moved[at]] if at in moved else ZERO for at in range(len(host.axes))]
        return load(host.name, indices, old.dtype, offsets[name] + old.attr[1], args[0])

    readers = {each.name for name in joins for each in safe.readers[name]}
    for name in {joins[each].host if each in joins else each for each in readers}:
        stages[name] = transformed(stages[name], partial(evaluate, rule=rule))
    outputs = tuple(
        Output(joins[e.stage].host, offsets[e.stage] + e.component) if e.stage in joins else e
        for e in algorithm.outputs
    )
    ordered = tuple(stages[name] for name in _order(joins, safe))
    return replace(
        safe, algorithm=replace(algorithm, stages=ordered, outputs=outputs), domains=domains
    )


def _confined(stage: Stage, own: Domain, live: Expr, safe: SafeAlgorithm) -> Stage:
    """`stage`, made safe to run wherever `live` holds. Its proofs took its `own` for granted."""
    if not (needed := unimplied(own, live, safe.sizes)):
        return stage

    def rule(old: Expr, args: tuple[Expr, ...]) -> Expr:
        if old.op == "load":
            args = (all_of([*needed, args[0]]), *args[1:])
        elif old.op == "checked":
            args = (args[0], all_of([*needed, args[1]]), args[2])
        return rebuild(old, args)

    guarded = partial(evaluate, rule=rule)
    if isinstance(stage, Scatter):
        writes = transformed(stage.writes, guarded)
        writes = tuple(replace(w, condition=all_of([*needed, w.condition])) for w in writes)
        return replace(stage, writes=writes)
    reduction = stage.reduction
    if isinstance(reduction, Reduce):
        reduction = replace(reduction, accumulators=transformed(reduction.accumulators, guarded))
    return replace(stage, values=guarded(stage.values), reduction=reduction)


def unimplied(own: Domain, live: Expr, sizes: Scope) -> list[Expr]:
    """The conditions for `own` to be live that may fail at one of its points where `live` holds."""
    if own.live is live:
        return []
    points = [less(span.start, span.stop) for span in own.spans if span.start and span.stop]
    known = sizes.assuming(live, *points)
    return [each for each in conjuncts(own.live) if known.simplify(each) is not TRUE]


def _joined(guest: Stage, host: Stage, join: Join, safe: SafeAlgorithm) -> Stage:
    for each in guest, host:
        if not can_join(each, safe):
            kinds = "a map, a plain reduction or a scatter"
            cause = f"is not {kinds}, of bounded size and outside any recurrence"
            raise _refusal(join, f"{each.name!r} {cause}.")
    if isinstance(guest, Scatter) != isinstance(host, Scatter):
        raise _refusal(join, "only one of them is a scatter.")
    if isinstance(guest, Scatter) and len(guest.indices) != len(host.indices):
        raise _refusal(join, "their first loops must choose the rows of both, or of neither.")
    if (names := renaming(guest, host, safe)) is None:
        raise _refusal(join, "their axes and ranges must be the same, in the same order.")
    is_output = any(each.stage == guest.name for each in safe.algorithm.outputs)
    ours, theirs = (
        [end for span in safe.domains[each.name].spans for end in (span.start, span.stop) if end]
        for each in (guest, host)
    )
    if is_output and not are_equal(ours, theirs, safe.sizes):
        raise _refusal(join, f"{guest.name!r} is an output, so their shapes must be the same.")
    if isinstance(host, Scatter):
        assert isinstance(guest, Scatter)
        writes = transformed(guest.writes, partial(substitute, replacements=names))
        return replace(host, writes=(*host.writes, *writes))
    assert isinstance(guest, Func)
    if not isinstance(host.reduction, Reduce):
        return replace(host, values=(*host.values, *substitute(guest.values, names)))
    taken = len(list(expressions(host.reduction.accumulators)))
    names |= {e: state(taken + e.attr, e.dtype) for e in walk(guest.values) if e.op == "state"}
    guest = transformed(guest, partial(substitute, replacements=names))
    assert isinstance(guest.reduction, Reduce)
    parts = (*host.reduction.accumulators, *guest.reduction.accumulators)
    reduction = replace(host.reduction, accumulators=parts)
    return replace(host, values=(*host.values, *guest.values), reduction=reduction)


def _check_names(
    joins: Mapping[str, Join], directives: Iterable[Directive], safe: SafeAlgorithm
) -> None:
    for join in joins.values():
        for name in join.stage, join.host:
            require_stage(name, safe.algorithm.by_name, join.line)
        if join.stage == join.host:
            raise _refusal(join, "name another stage.")
    for each in directives:
        names = [getattr(each, field, "") for field in ("host", "source")]
        names += [each.stage] * (not isinstance(each, Join | CacheWrite))
        for join in [joins[name] for name in names if name in joins]:
            raise refusal(
                each.line,
                f"{each.method} cannot name {join.stage!r}: it has no loops or buffer of its own.",
                f"It has joined {join.host!r}, so name that.",
            )


def _order(joins: Mapping[str, Join], safe: SafeAlgorithm) -> list[str]:
    """The stages that are left, producers first, and otherwise as they were."""
    names = list(safe.algorithm.by_name)
    own = {name: at for at, name in enumerate(names)}
    home = own | {name: own[join.host] for name, join in joins.items()}
    # A recurrence is read by itself and by the stages of its steps, which come before it.
    reads = [
        (home[name], home[source])
        for name, stage in safe.algorithm.by_name.items()
        for source in sources(stage)
        if own.get(source, len(names)) < own[name]
    ]
    order = dict.fromkeys(producers_first(len(names), reads))
    if join := next((each for name, each in joins.items() if home[name] not in order), None):
        raise _refusal(join, "stages that are joined must not need each other's results.")
    return [names[at] for at in order if names[at] not in joins]


def _refusal(join: Join, cause: str) -> ScheduleError:
    return refusal(join.line, f"{join.stage!r} cannot join {join.host!r}:", cause)
