"""Find where each stage may be evaluated.

An axis with an extent spans it. Any other spans the hull of what its consumers read of it, under
their guards:

    rows(y) = ...                                       rows spans 0..n-1
    out(y)  = rows(y - 1) if y > 0 else 0,  y in 0..n
"""

import math
from collections.abc import Collection
from dataclasses import dataclass

from vecdsl.analysis.scope import Scope
from vecdsl.analysis.sites import Domain, Site, Span, is_shaped, scopes, sites
from vecdsl.index.intervals import Interval, Projection, hull
from vecdsl.lang.build import all_of, at_most, conjuncts, less
from vecdsl.lang.dtypes import INT64
from vecdsl.lang.expr import FALSE, ZERO, Expr, const
from vecdsl.lang.guards import Guard
from vecdsl.lang.stages import Algorithm, ArrayParameter, Stage

_LARGEST_TABLE = 1 << 24


@dataclass(frozen=True)
class Use:
    """A read, and where it is."""

    site: Site
    access: Expr
    guard: Guard


@dataclass(frozen=True)
class Survey:
    """`domains` has the parameters and constants too. `uses` has the stages without a shape."""

    domains: dict[str, Domain]
    sites: dict[str, list[Site]]
    uses: dict[str, list[Use]]

    def is_shaped(self, stage: Stage) -> bool:
        return stage.name not in self.uses


def input_shapes(algorithm: Algorithm) -> dict[str, tuple[Expr, ...]]:
    shapes = {p.name: p.shape for p in algorithm.parameters if isinstance(p, ArrayParameter)}
    return shapes | {c.name: tuple(map(const, c.data.shape)) for c in algorithm.constants}


def known_of_sizes(algorithm: Algorithm) -> Scope:
    """What holds once the requirements have been checked."""
    extents = [extent for shape in input_shapes(algorithm).values() for extent in shape]
    own = [axis.extent for stage in algorithm.stages for axis in stage.axes]
    extents += [each for each in own if each and each.op == "size"]
    sizes = Scope().assuming(*[at_most(ZERO, extent) for extent in dict.fromkeys(extents)])
    for requirement in algorithm.requirements:
        sizes = sizes.assuming(requirement.condition)
    return sizes


def survey(algorithm: Algorithm, sizes: Scope, scalars: Collection[str] = ()) -> Survey:
    """`scalars` are stages with no axes that are to count as having no shape."""
    domains = {
        name: Domain(tuple(Span(ZERO, extent) for extent in shape))
        for name, shape in input_shapes(algorithm).items()
    }
    shapeless = [s.name for s in algorithm.stages if s.name in scalars or not is_shaped(s)]
    found = Survey(domains, {}, {name: [] for name in shapeless})
    # Most stages of a long program share their axes and domain, and so what is known inside them.
    shared: dict[object, tuple[Scope, Scope]] = {}
    for stage in reversed(algorithm.stages):
        domain = domains[stage.name] = _domain(stage, found, sizes)
        key = (stage.axes, domain, stage.name if stage.ranges else None)
        if key not in shared:
            shared[key] = scopes(stage, domain, sizes)
        found.sites[stage.name] = sites(stage, *shared[key])
        for site in found.sites[stage.name]:
            for access, guard in site.accesses.items():
                source = access.attr[0]
                if source in found.uses and source not in domains:
                    found.uses[source].append(Use(site, access, guard))
    return found


def _domain(stage: Stage, found: Survey, sizes: Scope) -> Domain:
    if found.is_shaped(stage):
        return Domain(tuple(Span(ZERO, axis.extent) for axis in stage.axes))
    uses = found.uses[stage.name]
    guarded = [(use, use.site.scope.assuming(*use.guard.conditions)) for use in uses]
    guarded = [(use, scope) for use, scope in guarded if not scope.facts.impossible]
    if not guarded:
        return Domain(tuple(Span(ZERO, ZERO) for _ in stage.axes), FALSE)
    first, *others = (_size_conditions(use, found, sizes) for use, _ in guarded)
    live = all_of(each for each in first if all(each in other for other in others))
    projections = {scope: Projection(scope.facts, 0) for _, scope in guarded}
    is_ragged = any(r.start.variables for use in uses for r in use.site.stage.ranges)
    bound = Projection.tight if is_ragged else Projection.interval
    known, spans = sizes.assuming(live), []
    for position, axis in enumerate(stage.axes):
        if axis.var.dtype != INT64:
            spans.append(Span(None, None))
            continue
        if axis.extent is None:
            indices = [(scope, scope.term(use.access.args[position])) for use, scope in guarded]
            read = [bound(projections[scope], index) for scope, index in indices]
            span = as_span(hull(read, known.facts), known)
        elif axis.extent.variables:
            stop = Projection(known.facts, 0).upper(known.term(axis.extent))
            is_known = stop is not None and not stop.variables
            span = Span(ZERO, known.expr(stop) if stop is not None and is_known else None)
        else:
            span = Span(ZERO, axis.extent)
        spans.append(span)
        known = known.loop(axis.var, span.start, span.stop)
    return Domain(_within_reason(spans, stage, uses, known), live)


def _within_reason(
    spans: list[Span], stage: Stage, uses: list[Use], known: Scope
) -> tuple[Span, ...]:
    """Data of 16 bits can index a table on one axis, but the box of two would not fit in memory."""
    lengths = {
        at: known.facts.least(known.term(span.stop) - known.term(span.start))
        for at, (axis, span) in enumerate(zip(stage.axes, spans, strict=True))
        if axis.extent is None and span.start and span.stop
        if any(_data_decides(use.access.args[at], use.site.stage) for use in uses)
    }
    if math.prod(max(each, 1) for each in lengths.values()) <= _LARGEST_TABLE:
        return tuple(spans)
    return tuple(Span(None, None) if at in lengths else span for at, span in enumerate(spans))


def _data_decides(index: Expr, reader: Stage) -> bool:
    """Whether `index` reads data, or runs over a range whose ends do."""
    ranges = [r for r in reader.ranges if r.var in index.variables]
    return bool(index.reads) or any(r.start.reads or r.stop.reads for r in ranges)


def _size_conditions(use: Use, found: Survey, sizes: Scope) -> list[Expr]:
    """Conditions on sizes alone that hold whenever `use` counts."""
    stage = use.site.stage
    domain = found.domains[stage.name]
    spans = [*domain.spans, *[Span(r.start, r.stop) for r in stage.ranges if use.site.in_ranges]]
    conditions = [less(span.start, span.stop) for span in spans if span.start and span.stop]
    conditions += [domain.live, *use.guard.conditions]
    fixed = [each for each in conditions if not each.variables and not each.reads]
    return conjuncts(sizes.simplify(all_of(fixed)))


def as_span(interval: Interval, scope: Scope) -> Span:
    return Span(
        None if interval.low is None else scope.expr(interval.low),
        None if interval.high is None else scope.expr(interval.high + 1),
    )


def as_interval(span: Span, scope: Scope) -> Interval:
    return Interval(
        None if span.start is None else scope.term(span.start),
        None if span.stop is None else scope.term(span.stop) - 1,
    )
