"""Refuse an inlining that makes too many copies, long before their indices could be written out.

Where reads multiply, the count runs ahead in numbers. It goes through the stages that are sure to
be inlined, and through those that are too large to store and seem thinly read.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Mapping, Sequence

from vecdsl.analysis import sites
from vecdsl.autoschedule import inlining
from vecdsl.autoschedule.model import Model
from vecdsl.autoschedule.places import Places
from vecdsl.lang.expr import Expr, accesses, indices_of
from vecdsl.lang.stages import Stage, is_open_ended
from vecdsl.schedule import limits
from vecdsl.schedule.plan import is_map
from vecdsl.target import Target

# Fewer reads than this are written out about as soon as they are counted.
_LEAST_COUNTED = 256
_READS_PER_COPY = 4


class Copies:
    """Counts the copies of each inlined stage in each stored one.

    `will_inline` tells what is known in advance. The scheduler chooses for `undecided` stages.
    """

    def __init__(
        self, model: Model[Target], will_inline: Callable[[Stage], bool], undecided: Container[str]
    ) -> None:
        self._model, self._will_inline, self._undecided = model, will_inline, undecided
        # An inlined stage that has loops is a host too. These are its copies in each stored one.
        self._of_loops: dict[str, Counter[str]] = {}
        self._followed: dict[str, set[str]] = defaultdict(set)

    def would_be_many(self, stage: Stage) -> bool:
        """Whether inlining would pass the limit, or write out several times as many reads."""
        hosts = Counter(read.host for read in self._model.reads_of[stage.name])
        loads = len(accesses([root for part in sites.PARTS for root in part(stage)]))
        most = max(self._in_stored(hosts).values(), default=0)
        return most * max(loads / _READS_PER_COPY, 1) > limits.MOST_COPIES

    def enter(self, stage: Stage) -> None:
        """Call this for each inlined stage, readers first, while the model still has its reads."""
        by_host: dict[str, list[tuple[Expr, ...]]] = defaultdict(list)
        for read in self._model.reads_of[stage.name]:
            if read.host != stage.name:
                by_host[read.host].append(read.indices)
        copies = self._checked(stage, {host: len(reads) for host, reads in by_host.items()})
        if not is_map(stage):
            self._of_loops[stage.name] = copies
            return
        loads = len(accesses(sites.results(stage)))
        for host, reads in by_host.items():
            if len(reads) * loads >= _LEAST_COUNTED and stage.name not in self._followed[host]:
                self._follow(self._model.stages[host], stage, reads, len(by_host) == 1)

    def _in_stored(self, by_host: Mapping[str, int]) -> Counter[str]:
        copies = Counter[str]()
        for host, count in by_host.items():
            for stored, times in self._of_loops.get(host, {host: 1}).items():
                copies[stored] += count * times
        return copies

    def _checked(self, stage: Stage, by_host: Mapping[str, int]) -> Counter[str]:
        copies = self._in_stored(by_host)
        if not is_map(stage) or len(accesses(sites.results(stage))) > 1:
            limits.check_inlined(stage.name, copies)
        return copies

    def _follow(
        self, host: Stage, first: Stage, reads: Sequence[tuple[Expr, ...]], is_only_host: bool
    ) -> None:
        model, start = self._model, Places.sampled(self._model.whole(host))
        pending = {first.name: [self._moved(start, first, each) for each in reads]}
        # The stages all of whose reads have been seen here.
        private = {first.name} if is_only_host else set()
        while pending:
            stage = model.stages[max(pending, key=model.positions.__getitem__)]
            places, readers = Places.merged(pending.pop(stage.name)), model.safe.readers[stage.name]
            is_private = all(each.name in private for each in readers)
            is_thin = is_private and self._is_thinly_read(stage, host, places)
            if not (stage is first or is_thin or self._will_inline(stage)):
                continue
            self._checked(stage, {host.name: places.count})
            self._followed[host.name].add(stage.name)
            if not is_map(stage):
                continue
            if is_private:
                private.add(stage.name)
            for load in accesses(sites.results(stage)):
                if source := model.stages.get(load.attr[0]):
                    found = self._moved(places, source, indices_of(load))
                    pending.setdefault(source.name, []).append(found)

    def _moved(self, places: Places, source: Stage, indices: Sequence[Expr]) -> Places:
        variables = [axis.var for axis in source.axes]
        return places.moved(dict(zip(variables, indices, strict=True)), self._model.sizes)

    def _is_thinly_read(self, stage: Stage, host: Stage, places: Places) -> bool:
        model = self._model
        is_plain = host.name not in self._of_loops and not is_open_ended(host)
        if not (is_plain and stage.name in self._undecided and inlining.is_vast(stage, model)):
            return False
        spans = zip([places.ends(a.var) for a in stage.axes], model.ends(stage.name), strict=True)
        box = math.prod(max(min(b, d) - max(a, c) + 1, 1) for (a, b), (c, d) in spans)
        reads = places.count * model.evaluations(host, model.whole(host), bool(host.ranges))
        return inlining.is_thin(stage, int(box), reads)
