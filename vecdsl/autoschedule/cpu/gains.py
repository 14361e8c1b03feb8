"""What a producer gains or loses, in cycles, by being computed in its reader's tiles."""

import math
from collections.abc import Iterable, Set

from vecdsl.autoschedule.boxes import Box, length
from vecdsl.autoschedule.cpu.cores import Core, Layouts
from vecdsl.autoschedule.cpu.growth import weight_of_bytes
from vecdsl.autoschedule.cpu.sharing import columns_of_a_step
from vecdsl.autoschedule.cpu.tiles import Tiler
from vecdsl.autoschedule.cpu.timing import raggedness
from vecdsl.autoschedule.cpu.vectors import core_of
from vecdsl.autoschedule.members import Candidate
from vecdsl.autoschedule.model import Model, Read
from vecdsl.autoschedule.steering import NO_YES
from vecdsl.autoschedule.traits import advancing
from vecdsl.lang.stages import Stage
from vecdsl.target import Machine

# In cycles: the cost of a loop nest of its own.
NEST = 2_000
# To write a temporary and read it back, through memory and through the second cache.
BYTES_PER_CYCLE, NEAR_BYTES_PER_CYCLE = 4, 24
# To read memory that is fetched ahead of a register tile's arithmetic.
AHEAD_BYTES_PER_CYCLE = 8
# What the first cache has lost arrives from the second in this share of that time.
_NEARNESS = 0.25
# An array of about the second cache's size arrives in this share of that time.
_STILL_NEAR = 0.5
# Arrays that take this share of the last cache do not stay in it.
CROWDING = 0.3
# Beyond that share a temporary is slower, then cleared in each call, then too big.
_PER_DOUBLING = 1.5
# What a producer's work falls by when its inputs are likely to be in cache, unless it reuses them.
_WARMTH = 0.1
# A producer may lose this share of its leader's time, so that its own producers can join.
_SLACK = 0.1
# A register tile's arithmetic hides the wait for memory during this share of its time.
_HIDING = 0.5
# About how many rows of a source one row of a tile reads.
_WINDOW = 4
# Memory that is read in runs this long takes twice the time.
_SLOW_RUN_BYTES = 256
# The hardware follows so many rows from tile to tile, as if their runs were so many times as long.
_FOLLOWED_ROWS, _FOLLOWING = 8, 4


class Trial:
    """Weighs producers, readers first. `toll` is what the layouts that they are given cost them.

    `times` are what they would take by themselves. A tile could be computed in `rows` parts.
    """

    def __init__(
        self, model: Model[Machine], layouts: Layouts, leader: Stage, core: Core, rows: int
    ) -> None:
        self._model, self._before, self._layouts = model, layouts, {**core.wishes, **layouts}
        self._fetched = {read.source for read in model.reads_by[leader.name]}
        self._slack, self.toll, self._parts = _SLACK * core.time, 0.0, max(rows / _WINDOW, 1)
        self.times: dict[str, float] = {}
        self.weighed: set[str] = set()

    def core(self, stage: Stage, box: Box) -> Core:
        return core_of(stage, box, self._model, self._layouts)

    def refusal(self, candidate: Candidate) -> float:
        """No gain. A producer that is left out pays for its layout all the same."""
        self._pay_for_layout(candidate.stage)
        return 0

    def _pay_for_layout(self, stage: Stage) -> None:
        whole = self._model.whole(stage)
        self.weighed.add(stage.name)
        self.toll += self.core(stage, whole).time
        self.toll -= core_of(stage, whole, self._model, self._before).time

    def gain(self, candidate: Candidate) -> float:
        model, stage = self._model, candidate.stage
        tiled, once = self.core(stage, candidate.box), self.core(stage, model.whole(stage))
        self._pay_for_layout(stage)
        size: float = model.size(stage.name)
        room = CROWDING * model.target.last_cache_bytes
        # A register tile would write such a temporary in narrow strips.
        is_striped = once.is_contraction and size > room
        size *= 1 + is_striped + _PER_DOUBLING * max(math.log2(size / room), 0)
        size *= weight_of_bytes(candidate, model, room)
        warmth = 0 if once.is_contraction and not advancing(stage) else _WARMTH
        gain = NEST + size / BYTES_PER_CYCLE + (1 + warmth) * once.time
        if advancing(stage) and not columns_of_a_step(stage, once, model):
            # By itself its lanes may take so much of the batch that cores are left idle.
            tiler = Tiler(stage, once, model)
            gain += tiler.idleness(next(tiler.candidates(), {})) * once.time
        self.times[stage.name] = once.time
        gain -= candidate.tiles * tiled.time * raggedness(stage, tiled, candidate.box, model)
        sources = {read.source: read for read in model.reads_by[stage.name]}
        if stage.ranges and Tiler(stage, once, model).block_of_terms():
            # By itself it would take its sources from memory once.
            gain -= _rereading(sources.values(), candidate.box, candidate.tiles, model)
        elif not tiled.is_contraction:
            gain -= cost_of_parts(stage, candidate.box, candidate.tiles, model.whole(stage), model)
        else:
            copied = map(sources.__getitem__, tiled.packed)
            gain -= refetching(copied, candidate.box, candidate.tiles, model)
            waits = cost_of_parts(stage, candidate.box, candidate.tiles, model.whole(stage), model)
            gain -= max(waits - _HIDING * once.time, 0) * (not tiled.packed)
        for source in sources.keys() & self._fetched - {stage.name}:
            part = model.bytes_read(sources[source], candidate.box)
            is_near = part / self._parts <= model.target.l2_bytes / 2
            is_far = model.size(source) > model.target.l2_bytes
            gain += model.size(source) / BYTES_PER_CYCLE / 2 * (is_near and is_far)
        if not tiled.is_contraction:
            gain -= narrowness(stage, candidate.box, model, self._fetched)
        if -self._slack < gain <= 0 and sources.keys() & model.stages:
            self.toll, gain = self.toll + 1 - gain, 1
        if (fuses := model.pick(stage, "fuse", NO_YES)) is not None:
            gain = max(gain, NEST + size / BYTES_PER_CYCLE) * fuses
        if gain > 0:
            self._layouts = {**tiled.wishes, **self._layouts}
            self._fetched |= sources.keys()
        return gain


def cost_of_parts(
    stage: Stage, part: Box, parts: float, whole: Box, model: Model[Machine]
) -> float:
    """The cycles that a reduction's parts lose by going again through more than the cache holds."""
    reads = {read.source: read for read in model.reads_by[stage.name] if read.in_terms}
    cut = {axis.var for axis in stage.indices if length(part[axis.var]) < length(whole[axis.var])}
    shared = [
        read for read in reads.values() if cut - model.moving_with(stage.name, read.variables)
    ]
    far = [read for read in shared if model.bytes_read(read, whole) > model.target.l2_bytes]
    near = [r for r in shared if r not in far and model.bytes_read(r, part) > model.target.l1_bytes]
    again = _rereading(near, part, parts, model, whole) * _NEARNESS
    return _rereading(far, part, parts, model, whole) + again


def refetching(reads: Iterable[Read], tile: Box, tiles: float, model: Model[Machine]) -> float:
    """No arithmetic hides the wait for what each tile packs from beyond the second cache."""
    cycles, cache = 0.0, model.target.l2_bytes
    for read in reads:
        size = model.bytes_read(read, tile)
        share = 1 if size > 2 * cache else _STILL_NEAR * (size > cache / 2)
        cycles += share * _rereading([read], tile, tiles, model)
    return cycles


def _rereading(
    reads: Iterable[Read], part: Box, parts: float, model: Model[Machine], whole: Box | None = None
) -> float:
    """The cycles to fetch what the parts read, beyond what the `whole` of their host would."""
    again = 0.0
    for read in reads:
        once = model.bytes_read(read, whole or model.whole(model.stages[read.host]))
        again += max(parts * model.bytes_read(read, part) - once, 0)
    return again / AHEAD_BYTES_PER_CYCLE


def narrowness(stage: Stage, box: Box, model: Model[Machine], near: Set[str]) -> float:
    """The cycles that are lost by reading large arrays, other than those `near`, in short runs."""
    cycles = {}
    for read in model.reads_by[stage.name]:
        size = model.size(read.source)
        if size > model.target.l2_bytes and len(read.indices) > 1 and read.source not in near:
            part, whole = (model.footprint(read, each) for each in (box, model.whole(stage)))
            if length(part[-1]) < length(whole[-1]) and any(length(e) > 1 for e in part[:-1]):
                run = length(part[-1]) * model.element_bytes(read.source)
                is_followed = math.prod(map(length, part[:-1])) <= _FOLLOWED_ROWS
                run *= _FOLLOWING if is_followed else 1
                cycles[read.source] = size / BYTES_PER_CYCLE * min(_SLOW_RUN_BYTES / run, 4)
    return sum(cycles.values())
