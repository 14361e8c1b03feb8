"""Refuse an inlining that makes too many copies, long before their indices could be written out.

Copies that are at different places for some element of their host are different, so numbers will
do. They are taken at the host's first, middle and last element, with made-up values for data.
"""

import math
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Mapping, Sequence

import numpy as np

from vecdsl.analysis import sites
from vecdsl.autoschedule import inlining
from vecdsl.autoschedule.boxes import Box, middle
from vecdsl.autoschedule.model import Model
from vecdsl.lang.dtypes import INT64
from vecdsl.lang.expr import OPERATIONS, Expr, accesses, evaluate, indices_of
from vecdsl.lang.reference.arithmetic import cast, operate
from vecdsl.lang.reference.lanes import Array
from vecdsl.lang.stages import Stage
from vecdsl.schedule.limits import check_inlined
from vecdsl.schedule.plan import is_map
from vecdsl.target import Target

# Fewer reads than this are written out about as soon as they are counted.
_LEAST_COUNTED = 256
_SAMPLES, _MADE_UP_VALUES = 3, 1021


class Copies:
    """Looks ahead through the stages that `will_inline`, and `undecided` ones with no buffer."""

    def __init__(
        self, model: Model[Target], will_inline: Callable[[Stage], bool], undecided: Container[str]
    ) -> None:
        self._model, self._will_inline, self._undecided = model, will_inline, undecided
        # An inlined stage that has loops is a host too. These are its copies in each stored one.
        self._of_loops: dict[str, Counter[str]] = {}
        self._followed: dict[str, set[str]] = defaultdict(set)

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
                self._follow(self._model.stages[host], stage, reads)

    def _checked(self, stage: Stage, by_host: Mapping[str, int]) -> Counter[str]:
        copies = Counter[str]()
        for host, count in by_host.items():
            for stored, times in self._of_loops.get(host, {host: 1}).items():
                copies[stored] += count * times
        if not is_map(stage) or len(accesses(sites.results(stage))) > 1:
            check_inlined(stage.name, copies)
        return copies

    def _follow(self, host: Stage, first: Stage, reads: Sequence[tuple[Expr, ...]]) -> None:
        model, samples = self._model, _samples(self._model.whole(host))
        pending = {first.name: [self._places(each, samples, _SAMPLES) for each in reads]}
        while pending:
            stage = model.stages[max(pending, key=model.positions.__getitem__)]
            places = _distinct(pending.pop(stage.name))
            if stage is not first and not self._is_inlined(stage, host, places):
                continue
            self._checked(stage, {host.name: len(places)})
            if not is_map(stage):
                continue
            self._followed[host.name].add(stage.name)
            point = {axis.var: places[..., at].ravel() for at, axis in enumerate(stage.axes)}
            for load in accesses(sites.results(stage)):
                if load.attr[0] in model.stages:
                    found = self._places(indices_of(load), point, len(places) * _SAMPLES)
                    pending.setdefault(load.attr[0], []).append(found)

    def _is_inlined(self, stage: Stage, host: Stage, places: Array) -> bool:
        model, name = self._model, stage.name
        if self._will_inline(stage):
            return True
        if name not in self._undecided:
            return False
        if not model.safe.domains[name].is_bounded or name in model.safe.endless:
            return True
        if {each.name for each in model.safe.readers[name]} - self._followed[host.name]:
            return False
        spans = zip(places.min((0, 1)), places.max((0, 1)), model.ends(name), strict=True)
        box = math.prod(max(min(int(b), d) - max(int(a), c) + 1, 1) for a, b, (c, d) in spans)
        reads = len(places) * model.evaluations(host, model.whole(host), bool(host.ranges))
        return inlining.is_thin(stage, int(box), reads)

    def _places(self, indices: Sequence[Expr], point: Mapping[Expr, Array], count: int) -> Array:
        """`point` has `count` values for each variable. The result is by copy, sample and axis."""
        sizes = self._model.sizes

        def rule(node: Expr, args: tuple[Array, ...]) -> Array:
            if node.op in OPERATIONS:
                return operate(node.op, *args)
            if node.op == "select":
                return np.where(*args)
            if node.op == "cast":
                return cast(args[0], node.dtype)
            if node.op == "load":
                return _made_up(node, args[1:], count)
            return np.full(
                count, node.attr if node.op == "const" else sizes.get(node, 0), node.dtype
            )

        with np.errstate(all="ignore"):
            columns = np.array(evaluate(indices, rule, point), INT64)
        return columns.T.reshape(count // _SAMPLES, _SAMPLES, len(indices))


def _samples(box: Box) -> dict[Expr, Array]:
    """Clamps could bring all copies together at a lone element, so the next counts as the last."""
    points = {v: [box[v][0], at, max(box[v][1], at + 1)] for v, at in middle(box).items()}
    return {var: np.array(point).astype(INT64) for var, point in points.items()}


def _distinct(found: Sequence[Array]) -> Array:
    places = np.concatenate(found)
    return np.unique(places, axis=0) if places.size else places[:1]


def _made_up(load: Expr, indices: Sequence[Array], count: int) -> Array:
    value = zlib.crc32(repr(load.attr).encode()) + (np.arange(count) % _SAMPLES << 32)
    for index in indices:
        value = (value + index) * 0x2545F4914F6CDD1D
        value ^= value >> 32
    return cast(value % _MADE_UP_VALUES, load.dtype)
