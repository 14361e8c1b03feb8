"""Resolve a schedule against an algorithm: check it, and say what lowering is to build."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

from vecdsl.analysis import sites
from vecdsl.analysis.bounds import SafeAlgorithm
from vecdsl.analysis.sites import Domain, Part
from vecdsl.errors import ScheduleError
from vecdsl.lang.expr import Expr
from vecdsl.lang.stages import Func, Stage, sources
from vecdsl.schedule import directives as d
from vecdsl.schedule import limits, widths
from vecdsl.schedule.caches import caches_of, upstream, with_caches
from vecdsl.schedule.joins import joins_in
from vecdsl.schedule.nests import Halved, Nest, shaped_by
from vecdsl.schedule.ordering import check_order
from vecdsl.schedule.placement import Enclosure, Mode, Options, Place, advancing_loops, at, common
from vecdsl.schedule.refusals import listed, refusal, require_stage
from vecdsl.schedule.schedule import Schedule, leaving
from vecdsl.schedule.sharing import ordered_groups, share_loops
from vecdsl.target import Target

D = TypeVar("D", bound=d.Directive)


@dataclass(frozen=True)
class Planned:
    """`compute` and `store` are the counters of the loops that hold the stage, or None for root.

    `copies` gives, for each part of the stage, the cache that it reads in place of a source.
    `recurrences` are those whose unfinished elements the stage depends on.
    """

    nest: Nest
    domain: Domain
    mode: Mode
    compute: Expr | None
    store: Expr | None
    copies: Mapping[Part, Mapping[str, str]]
    recurrences: tuple[str, ...]


@dataclass(frozen=True)
class Plan:
    """`stages` leaves out those that nothing reads. `groups` share loops, and come in order."""

    safe: SafeAlgorithm
    stages: Mapping[str, Planned]
    groups: tuple[tuple[str, ...], ...]


def resolve(schedule: Schedule, safe: SafeAlgorithm, machine: Target) -> Plan:
    """A stage that the schedule does not place is computed as far out as it can be."""
    return _Resolver(schedule, safe, machine).plan()


def check_early(schedule: Schedule, safe: SafeAlgorithm, machine: Target) -> None:
    """Refuse what no completion of `schedule` could mend, since completing one can take long."""
    try:
        resolver = _Resolver(schedule, safe, machine)
    except ScheduleError:
        # It may name a cache that only the completion adds.
        return
    resolver.check_own_loops()


def is_map(stage: Stage) -> bool:
    return isinstance(stage, Func) and stage.reduction is None and stage.order is None


@dataclass(frozen=True)
class _Read:
    """Where something is read, and the caches that are in force there."""

    enclosure: Enclosure
    copies: tuple[tuple[str, str], ...]


class _Resolver:
    def __init__(self, schedule: Schedule, safe: SafeAlgorithm, machine: Target) -> None:
        limits.check_target(schedule)
        limits.check_length(schedule)
        schedule = leaving(schedule, joins_in(schedule.directives))
        self._safe, self._machine = safe, machine
        self._caches = caches_of(schedule.directives, safe)
        self._stages = {stage.name: stage for stage in with_caches(safe, self._caches)}
        self._domains = dict(safe.domains)
        for name, cache in self._caches.items():
            self._domains[name] = safe.domains[cache.directive.source]
        self._directives: dict[str, list[d.Directive]] = {name: [] for name in self._stages}
        self._mentioned = schedule.mentioned
        for name, line in self._mentioned.items():
            require_stage(name, self._stages, line)
        for directive in schedule.directives:
            self._directives[directive.stage].append(directive)
            if isinstance(directive, d.ComputeAt | d.StoreAt | d.ComputeWith):
                require_stage(directive.host, self._stages, directive.line)
            if isinstance(directive, d.Prefetch) and directive.source not in self._domains:
                cause = f"there is no array or stage {directive.source!r} to prefetch."
                raise refusal(directive.line, cause, f"Choices: {listed(self._domains)}")
        self._pairs = [each for each in schedule.directives if isinstance(each, d.ComputeWith)]
        self._nests = {
            name: shaped_by(stage, self._directives[name]) for name, stage in self._stages.items()
        }
        self._reads: dict[str, dict[_Read, None]] = {name: {} for name in self._domains}
        self._readers: dict[str, dict[str, None]] = {name: {} for name in self._domains}
        self._planned: dict[str, Planned] = {}
        self._inlined = {
            name
            for name, stage in self._stages.items()
            if is_map(stage) and isinstance(self._placement(name), d.Inline)
        }

    def plan(self) -> Plan:
        for pair in self._pairs:
            share_loops(self._nests, pair)
        for name, nest in self._nests.items():
            if name in self._mentioned:
                check_order(nest, self._safe)
        self._fix_widths()
        outputs = {output.stage for output in self._safe.algorithm.outputs}
        # Each stage can read only the caches that come before it.
        earlier = {name: self._cached_at(name) for name in self._stages if name in self._caches}
        earlier = {n: c for n, c in earlier.items() if not isinstance(self._placement(n), d.Inline)}
        for name in reversed(self._stages):
            earlier.pop(name, None)
            for directive in self._directives[name]:
                if isinstance(directive, d.ComputeAt | d.StoreAt):
                    at(directive, self._nests)
            if name in outputs or self._reads[name]:
                # Sizes can leave a recurrence unread, and then nothing has put its loops in order.
                if name not in self._mentioned:
                    check_order(self._nests[name], self._safe)
                self._planned[name] = self._place(name, name in outputs, earlier)
        self._check_caches()
        self._check_pairs()
        stages = dict(reversed(self._planned.items()))
        needs: dict[str, list[str]] = {name: [] for name in stages}
        for name in stages:
            for reader in self._readers[name]:
                needs[reader].append(name)
        groups = ordered_groups({n: p.nest for n, p in stages.items()}, needs, self._pairs)
        return Plan(self._safe, stages, tuple(groups))

    def check_own_loops(self) -> None:
        """Hold each stage to the limits, within just the loops that its directives put it in."""
        for pair in self._pairs:
            if pair.host in self._mentioned:
                share_loops(self._nests, pair)
        self._fix_widths()
        outputs = {output.stage for output in self._safe.algorithm.outputs}
        around: dict[str, Enclosure] = {}
        for name, nest in reversed(self._nests.items()):
            readers = self._safe.readers.get(name, ())
            if name not in outputs and not any(each.name in around for each in readers):
                continue
            around[name], placement = (), self._placement(name)
            if isinstance(placement, d.ComputeAt) and placement.host in self._mentioned:
                host = self._nests[placement.host]
                loops = host.loops[: host.position(placement.loop, placement.line) + 1]
                # A stage that only the host's results read is outside the loops of its terms.
                loops = loops if loops[-1].ranges else loops[: host.first_reducing]
                places = [Place(placement.host, loop) for loop in loops]
                around[name] = (*around.get(placement.host, ()), *places)
            if name in self._mentioned and name not in self._inlined:
                limits.check_loops(nest, [place.loop for place in around[name]])
                self._check_threads(nest, around[name], name in outputs)

    def _last(self, name: str, *kinds: type[D]) -> D | None:
        found = [each for each in self._directives[name] if isinstance(each, kinds)]
        return found[-1] if found else None

    def _cached_at(self, name: str) -> Expr:
        return at(self._beside_its_reader(name), self._nests)

    def _beside_its_reader(self, cache: str) -> d.ComputeAt:
        asked = self._caches[cache].directive
        return d.ComputeAt(cache, asked.stage, asked.at, line=asked.line)

    def _fix_widths(self) -> None:
        chosen: dict[Expr, tuple[int, float]] = {}
        for name, nest in self._nests.items():
            marked = [loop for loop in nest.loops if widths.needs_one(loop)]
            if not marked:
                continue
            lengths = widths.longest(nest, self._domains[name], self._safe.sizes)
            self._nests[name] = widths.held_to(nest, lengths)
            lanes = widths.natural_lanes(nest.stage, self._machine)
            splits = [each for each in nest.relations if isinstance(each, Halved)]
            for loop in marked:
                factors = [split.factor for split in splits if split.inner.key is loop.key]
                own = widths.width_for(loop, lengths[loop.key], factors, lanes), lengths[loop.key]
                other = chosen.get(loop.counter, own)
                chosen[loop.counter] = max(own[0], other[0]), max(own[1], other[1])
        for name, nest in self._nests.items():
            for counter in [loop.counter for loop in nest.loops if loop.counter in chosen]:
                width, length = chosen[counter]
                nest = widths.with_width(nest, counter, width, length > width)
            self._nests[name] = nest

    def _placement(self, name: str) -> d.Directive | None:
        """A stage with no placement of its own goes where the one that it is computed with does."""
        seen = set()
        while name not in seen:
            seen.add(name)
            if own := self._last(name, d.Inline, d.ComputeRoot, d.ComputeAt):
                return own
            if name in self._caches:
                return self._beside_its_reader(name)
            pair = self._last(name, d.ComputeWith)
            name = pair.host if pair else name
        return None

    def _options(self, name: str, is_output: bool) -> Options:
        cache, steps = self._caches.get(name), self._stages[name].step
        recurrences = cache.recurrences if cache else tuple(step.recurrence for step in steps)
        enclosure = () if is_output else common([read.enclosure for read in self._reads[name]])
        depths = {place.loop.counter: n for n, place in enumerate(enclosure, 1)}
        advancing = [loop for each in recurrences for loop in advancing_loops(self._nests[each])]
        least = max((depths.get(loop.counter, len(enclosure) + 1) for loop in advancing), default=0)
        readers = tuple(map(repr, self._readers[name]))
        allowed = range(least, len(enclosure) + 1)
        return Options(name, enclosure, allowed, is_output, recurrences, readers, self._inlined)

    def _place(self, name: str, is_output: bool, caches: Mapping[str, Expr]) -> Planned:
        options, nest = self._options(name, is_output), self._nests[name]
        mode, depth, storage = self._mode(options)
        compute, store = (
            options.enclosure[n - 1].loop.counter if n else None for n in (depth, storage)
        )
        copies: dict[Part, Mapping[str, str]] = {}
        if mode == "substituted":
            self._note_reads(options, sources(nest.stage), list(self._reads[name]))
        else:
            limits.check_loops(nest, [place.loop for place in options.enclosure[:depth]])
            self._check_threads(nest, options.enclosure[:depth], mode == "stored" and not depth)
            for part, enclosure in _enclosures(nest, options.enclosure[:depth]).items():
                copies[part] = {
                    self._caches[cache].directive.source: cache
                    for place in enclosure
                    for cache, counter in caches.items()
                    if counter is place.loop.counter
                }
                read = _Read(enclosure, tuple(copies[part].items()))
                self._note_reads(options, sources(part(nest.stage)), [read])
                if part is sites.results and nest.defers:
                    late = (*sites.header(nest.stage), *sites.terms(nest.stage))
                    self._note_reads(options, sources(late), [read])
        return Planned(nest, self._domains[name], mode, compute, store, copies, options.recurrences)

    def _mode(self, options: Options) -> tuple[Mode, int, int]:
        """How the stage is computed, and the depths of its computation and its storage."""
        name, innermost = options.name, len(options.enclosure)
        placement, storage = self._placement(name), self._last(name, d.StoreAt)
        if isinstance(placement, d.Inline):
            self._check_inline(placement, options)
            return "substituted" if is_map(self._stages[name]) else "per read", innermost, innermost
        if isinstance(placement, d.ComputeRoot | d.ComputeAt):
            depth = options.depth_for(placement, self._nests)
        else:
            depth = options.depths.start
        # What data indexes without a limit cannot be held in a buffer.
        if depth > innermost or not self._domains[name].is_bounded:
            return "per read", innermost, innermost
        if storage and (stored := options.storage_for(storage, depth, self._nests)) < depth:
            return "stored", depth, stored
        return "stored", options.in_each_block(depth), options.in_each_block(depth)

    def _note_reads(self, reader: Options, names: list[str], reads: list[_Read]) -> None:
        for read in reads:
            copies = dict(read.copies)
            for source in [copies.get(name, name) for name in names]:
                if source != reader.name and source not in reader.recurrences:
                    self._reads[source][read] = self._readers[source][reader.name] = None

    def _check_inline(self, inline: d.Inline, options: Options) -> None:
        name = options.name
        if options.is_output:
            raise refusal(
                inline.line, f"cannot inline {name!r}: it is an output.", "Choices: compute_root()"
            )
        needs_a_buffer = (d.StoreAt, d.ComputeWith)
        for other in self._directives[name]:
            shapes_loops = not isinstance(
                other, (d.Inline, d.ComputeRoot, d.ComputeAt, d.CacheWrite)
            )
            if isinstance(other, needs_a_buffer) or (shapes_loops and is_map(self._stages[name])):
                raise refusal(
                    other.line,
                    f"cannot {other.method} {name!r}: it is inlined, so it has no loops or buffer.",
                    "Remove one of the two directives.",
                )

    def _check_threads(self, nest: Nest, around: Enclosure, is_at_root: bool) -> None:
        if any(loop.kind == "thread" for loop in nest.loops):
            domain, sizes = self._domains[nest.stage.name], self._safe.sizes
            lengths = widths.longest(nest, domain, sizes) if is_at_root else {}
            outer = [(self._nests[place.host], place.loop) for place in around]
            limits.check_threads(nest, outer, lengths)

    def _check_caches(self) -> None:
        for name, cache in self._caches.items():
            asked = cache.directive
            if asked.stage in self._planned and name not in self._planned:
                known = upstream(asked.stage, self._safe)
                # Sizes alone can remove every read of something.
                if asked.source not in known and self._reads[asked.source]:
                    raise refusal(
                        asked.line,
                        f"cannot cache {asked.source!r}: {asked.stage!r} does not read it.",
                        f"It reads: {listed(known)}",
                    )

    def _check_pairs(self) -> None:
        first: dict[Expr, Planned] = {}
        for pair in self._pairs:
            for name in filter(self._planned.__contains__, (pair.stage, pair.host)):
                own = self._planned[name]
                other = first.setdefault(own.nest.loops[0].counter, own)
                if own.mode != "stored" or own.compute is not other.compute:
                    raise refusal(
                        pair.line,
                        f"cannot compute {pair.stage!r} with {pair.host!r}:",
                        "they must both be at root, or both at the same loop, and have buffers.",
                    )


def _enclosures(nest: Nest, around: Enclosure) -> dict[Part, Enclosure]:
    """The loops around each part of a stage."""
    places = [Place(nest.stage.name, loop) for loop in nest.loops]
    outside = (*around, *places[: nest.first_reducing])
    tile = [place for place in places[nest.first_reducing :] if not place.loop.ranges]
    return {
        sites.results: (*outside, *tile) if isinstance(nest.stage, Func) else outside,
        sites.header: outside,
        sites.terms: (*around, *places),
    }
