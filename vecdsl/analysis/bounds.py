"""Make every access safe, and every one that is out of range an error, whatever the schedule.

Afterwards a stage can be evaluated at any point of its domain, and both branches of a select can
be evaluated, without leaving a buffer: each read has become a load whose predicate holds whatever
could not be proved. A bound that sizes decide is checked once per call. Any other becomes a fault.
A stage with a shape raises its faults. One without may be computed at points that nobody reads, so
it hands them to its readers, in one more component for each of its own. So does one that is read
only where data chooses, as `x[ids]` is in `where(ids >= 0, x[ids], 0)`. One whose every point
counts for a stage that raises is as good as shaped.

    y(i) = x(i - 1) if i > 0 else 0        y(i) = select(i > 0, load(x, i - 1 if 0 <= i - 1), 0)
    z(i) = x(ids(i))                       z(i) = checked(load(x, j if 0 <= j < n), j < 0 or j >= n)
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from vecdsl.analysis import sites
from vecdsl.analysis.accesses import Failure, inside, obligations
from vecdsl.analysis.domains import Survey, Use, known_of_sizes, survey
from vecdsl.analysis.faults import SOUND, Fault, chosen, first_of
from vecdsl.analysis.raising import raising
from vecdsl.analysis.scope import Scope
from vecdsl.analysis.sites import Domain, Site
from vecdsl.analysis.witnesses import Witness, witness
from vecdsl.forking import cached_property
from vecdsl.lang.build import add, all_of, any_of, less, maximum, negation, rebuild, select
from vecdsl.lang.dtypes import INT32
from vecdsl.lang.expr import FALSE, ONE, TRUE, ZERO, Expr, const, evaluate, load, state
from vecdsl.lang.guards import ALWAYS, Guard
from vecdsl.lang.stages import (
    Accumulator,
    Algorithm,
    Fold,
    Func,
    Range,
    Reduce,
    Scatter,
    Stage,
    Write,
    is_open_ended,
    sources,
)


@dataclass(frozen=True)
class SafeAlgorithm:
    """`checks` pairs each condition on sizes with the number of the failure if it is false.

    `sizes` is what the requirements say of sizes. The stages in `endless` might never finish at a
    point that nobody reads.
    """

    algorithm: Algorithm
    domains: Mapping[str, Domain]
    checks: tuple[tuple[Expr, int], ...]
    failures: tuple[Failure, ...]
    sizes: Scope
    endless: frozenset[str]

    @cached_property
    def readers(self) -> Mapping[str, list[Stage]]:
        """The stages that read each parameter, constant and stage, not counting itself."""
        found: dict[str, list[Stage]] = {name: [] for name in self.domains}
        for stage in self.algorithm.stages:
            for source in sources(stage):
                if source != stage.name:
                    found[source].append(stage)
        return found


def make_safe(algorithm: Algorithm) -> SafeAlgorithm:
    """A scalar that can fail has no shape to be in range over, so it counts where it is read."""
    safe, outputs = _safe(algorithm, ()), {output.stage for output in algorithm.outputs}
    scalars = {stage.name for stage in algorithm.stages if not stage.axes} - outputs
    # What has no shape either can fail on a scalar's behalf.
    failing = {failure.stage for failure in safe.failures}
    shapeless = {stage.name for stage in algorithm.stages if not sites.is_shaped(stage)}
    for stage in algorithm.stages:
        if failing and any(each in failing and each in shapeless for each in sources(stage)):
            failing.add(stage.name)
    return _safe(algorithm, scalars) if failing & scalars else safe


def _safe(algorithm: Algorithm, scalars: Collection[str]) -> SafeAlgorithm:
    sizes = known_of_sizes(algorithm)
    found = survey(algorithm, sizes, scalars)
    # A recurrence reads its own faults, so it must be known to have some before it is rewritten.
    faulty: set[str] = set()
    while True:
        rewriter = _Rewriter(algorithm, found, sizes, set(faulty))
        stages = tuple(rewriter.stage(stage) for stage in algorithm.stages)
        recurrences = {s.name for s in stages if isinstance(s, Func) and s.order}
        if rewriter.faulty & recurrences == faulty:
            break
        faulty = rewriter.faulty & recurrences
    checks, failures = tuple(rewriter.checks.items()), tuple(rewriter.failures)
    safe, endless = replace(algorithm, stages=stages), frozenset(rewriter.endless)
    return SafeAlgorithm(safe, found.domains, checks, failures, sizes, endless)


class _Rewriter:
    def __init__(self, algorithm: Algorithm, found: Survey, sizes: Scope, faulty: set[str]) -> None:
        self._algorithm, self._found, self._sizes = algorithm, found, sizes
        self._raising = raising(algorithm, found, sizes)
        self.endless: set[str] = set()
        self._witnesses: list[Witness] = []
        self.faulty = faulty
        self.checks: dict[Expr, int] = {}
        self.failures: dict[Failure, int] = {}

    def stage(self, stage: Stage) -> Stage:
        self._witnesses = []
        result_site, header_site, term_site = self._found.sites[stage.name]
        if not self._found.is_shaped(stage) and self._may_not_end(term_site):
            self.endless.add(stage.name)
        if isinstance(stage, Scatter):
            return self._scatter(stage, result_site, header_site, term_site)
        reduction, carried = stage.reduction, SOUND
        if reduction is not None:
            reduction, carried = self._reduction(stage, header_site, term_site)
        values, faults = self._rewrite(result_site, stage.values, carried)
        if self._raises(stage):
            values = [fault.checking(value) for value, fault in zip(values, faults, strict=True)]
        elif any(faults) or stage.name in self.faulty:
            self.faulty.add(stage.name)
            values += [fault.stored for fault in faults]
        return replace(stage, values=tuple(values), reduction=reduction)

    def _raises(self, stage: Func) -> bool:
        return stage.name in self._raising

    def _may_not_end(self, terms: Site) -> bool:
        stage = terms.stage
        if isinstance(stage, Func) and isinstance(stage.reduction, Reduce):
            by_data = [each for each in stage.ranges if each.start.reads or each.stop.reads]
            is_open = any(self._extent_read(each, terms) is None for each in by_data)
        else:
            is_open = is_open_ended(stage)
        return is_open or not self.endless.isdisjoint(sources(stage))

    def _extent_read(self, loop: Range, terms: Site) -> Expr | None:
        """The extent of an axis that every term reads at `loop`'s variable."""
        for access, guard in terms.accesses.items():
            source = self._algorithm.by_name.get(access.attr[0])
            if (
                guard == ALWAYS
                and loop.var in access.args
                and (not source or self._found.is_shaped(source))
            ):
                return self._found.domains[access.attr[0]].spans[access.args.index(loop.var)].stop
        return None

    def _ranges(self, stage: Stage, site: Site) -> tuple[tuple[Range, ...], Fault]:
        bounds, faults = self._rewrite(site, [b for r in stage.ranges for b in (r.start, r.stop)])
        ranges = map(Range, [r.var for r in stage.ranges], bounds[::2], bounds[1::2])
        return tuple(ranges), first_of(faults)

    def _up_to_a_fault(self, loop: Range, terms: Site) -> Range:
        """`loop`, ending at the first term that is out of range, however long data makes it."""
        extent = self._extent_read(loop, terms) if loop.start.reads or loop.stop.reads else None
        if extent is None:
            return loop
        first_bad = select(less(loop.start, ZERO), loop.start, maximum(loop.start, extent))
        return replace(
            loop, stop=select(less(first_bad, loop.stop), add(first_bad, ONE), loop.stop)
        )

    def _reduction(self, stage: Func, header: Site, terms: Site) -> tuple[Reduce | Fold, Fault]:
        """The stage's reduction made safe, and the fault that its result carries."""
        old = stage.reduction
        assert old is not None
        ranges, in_ranges = self._ranges(stage, header)
        (guard,), _ = self._rewrite(header, [old.guard])
        values, faults = self._rewrite(terms, sites.terms(stage))
        # Raising from inside the loop also ends one that damaged data has made very long.
        raises = self._raises(stage) and sites.state_always_counts(stage)
        held = state(len(values), INT32)
        if isinstance(old, Reduce):
            fault, rest = first_of(faults), iter(values)
            values[0] = fault.checking(values[0]) if raises else values[0]
            parts = [replace(a, terms=tuple(next(rest) for _ in a.terms)) for a in old.accumulators]
            if not raises:
                ranges = tuple(self._up_to_a_fault(each, terms) for each in ranges)
            if fault and not raises:
                parts.append(Accumulator("max", (fault.stored,)))
                in_ranges = first_of([in_ranges, Fault.held_in(held)])
            return Reduce(ranges, guard, tuple(parts)), in_ranges

        (*init, until), (*in_init, in_until) = self._rewrite(header, [*old.init, old.until])
        # A test that is out of range lets the step run, and the step reports it.
        fault, carried = first_of([in_until, *faults]), first_of([in_ranges, *in_init])
        until = all_of([until, negation(in_until.failed)])
        if raises:
            values[0] = fault.checking(values[0])
            until = until if until is FALSE else any_of([until, carried.failed])
        elif fault:
            init.append(const(0, INT32))
            values.append(first_of([Fault.held_in(held), fault]).stored)
            if until is not FALSE:
                until = any_of([until, Fault.held_in(held).failed, carried.failed])
            carried = first_of([carried, Fault.held_in(held)])
        return Fold(ranges, guard, tuple(init), tuple(values), until), carried

    def _scatter(self, stage: Scatter, fills: Site, header: Site, terms: Site) -> Scatter:
        ranges, in_ranges = self._ranges(stage, header)
        writes, reports = [], []
        for write in stage.writes:
            (fill,), (in_fill,) = self._rewrite(fills, [write.fill])
            parts = [write.condition, write.value, sites.target(stage, write)]
            (condition, value, place), (in_condition, *in_parts) = self._rewrite(terms, parts)
            fault = first_of([in_condition, chosen(condition, first_of(in_parts), SOUND)])
            before = first_of([in_ranges, in_fill])
            allowed, index = FALSE, (ZERO,) * len(write.index)
            if place.op == "load":
                allowed, index = place.args[0], place.args[1 + len(stage.indices) :]
            condition = all_of([condition, allowed])
            if self._found.is_shaped(stage):
                fill, condition = before.checking(fill), fault.checking(condition)
            first = (ZERO,) * len(write.index)
            writes.append(Write(write.combiner, fill, index, value, condition))
            reports.append(Write("max", before.stored, first, fault.code, fault.failed))
        may_fail = any(r.condition is not FALSE or r.fill.op != "const" for r in reports)
        if may_fail and not self._found.is_shaped(stage):
            self.faulty.add(stage.name)
            writes += reports
        return replace(stage, ranges=ranges, writes=tuple(writes))

    def _rewrite(
        self, site: Site, roots: Sequence[Expr], carried: Fault = SOUND
    ) -> tuple[list[Expr], list[Fault]]:
        """Each root with its reads made safe, and its fault. `carried` is the state's fault."""
        done: dict[Expr, tuple[Expr, Fault]] = {}

        def rule(old: Expr, operands: tuple[tuple[Expr, Fault], ...]) -> tuple[Expr, Fault]:
            if not old.reads:
                return old, SOUND
            if old not in done:
                args, faults = tuple(e for e, _ in operands), [fault for _, fault in operands]
                match old.op:
                    case "state":
                        done[old] = old, carried
                    case "read":
                        value, fault = self._read(site, old, args, safe)
                        done[old] = value, first_of([*faults, fault])
                    case "select":
                        taken = chosen(args[0], faults[1], faults[2])
                        done[old] = select(*args), first_of([faults[0], taken])
                    case "attempt":
                        done[old] = all_of([args[0], negation(faults[0].failed)]), SOUND
                    case _:
                        done[old] = rebuild(old, args), first_of(faults)
            return done[old]

        def safe(expr: Expr) -> Expr:
            return evaluate([expr], rule, done)[0][0]

        found = evaluate(roots, rule)
        return [value for value, _ in found], [fault for _, fault in found]

    def _read(
        self, site: Site, access: Expr, indices: tuple[Expr, ...], safe: Callable[[Expr], Expr]
    ) -> tuple[Expr, Fault]:
        name, component = access.attr
        guard = site.accesses.get(access, Guard((FALSE,)))
        domains = self._found.domains
        owed = obligations(access, site.stage, self._algorithm, domains)
        scope = self._with_witnesses(site.scope)
        unproved = [bound for bound in owed if not scope.proves(bound)]
        doubtful = self._doubtful(unproved, owed, Use(site, access, guard))

        scope = self._with_witnesses(site.scope)
        wanted = (*unproved, *inside(access.args, domains[name]))
        needed = [each for each in wanted if not scope.proves(each)]
        own = (site.stage.name, *[step.recurrence for step in site.stage.step])
        if name in self.endless and name not in own:
            needed += guard.conditions
        when = safe(all_of(needed))
        faults = [
            Fault(negation(safe(bound)), const(self._number(owed[bound]) + 1, INT32))
            for bound in doubtful
        ]
        if when is FALSE:
            return const(0, access.dtype), first_of(faults)
        source = self._algorithm.by_name.get(name)
        is_write = source is site.stage and isinstance(source, Scatter)
        if source is not None and name in self.faulty and not is_write:
            # A scatter keeps its fault in its first element.
            at = (*indices[: len(source.indices)], *[ZERO] * (len(indices) - len(source.indices)))
            stored = load(name, at, INT32, len(source.dtypes) + component, when)
            faults.append(Fault.held_in(stored))
        return load(name, indices, access.dtype, component, when), first_of(faults)

    def _doubtful(self, bounds: list[Expr], owed: Mapping[Expr, Failure], use: Use) -> list[Expr]:
        """The bounds that neither the guard nor a check on sizes ensures."""
        if not bounds:
            return []
        guarded = use.site.scope.assuming(*use.guard.conditions)
        for bound in bounds:
            if self._with_witnesses(guarded).proves(bound):
                continue
            if (found := witness(bound, use, self._found)) is not None:
                check = self._sizes.simplify(any_of([negation(found.exists), found.holds]))
                if check is not TRUE:
                    self.checks.setdefault(check, self._number(owed[bound]))
                    self._witnesses.append(found)
        guarded = self._with_witnesses(guarded)
        return [bound for bound in bounds if not guarded.proves(bound)]

    def _with_witnesses(self, scope: Scope) -> Scope:
        return scope.assuming(*[w.holds for w in self._witnesses if scope.proves(w.exists)])

    def _number(self, failure: Failure) -> int:
        return self.failures.setdefault(failure, len(self.failures))
