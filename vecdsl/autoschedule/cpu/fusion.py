"""Choose a stage's tiles, and the producers that are computed inside them.

Each tiling is tried. A producer joins if computing it again where tiles overlap costs less than a
trip to memory, and the tiling that saves the most is taken.
"""

import math
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, replace

from vecdsl.analysis.estimates import Ends
from vecdsl.autoschedule.cpu.partners import cut_alike
from vecdsl.autoschedule.cpu.tiles import Tiler
from vecdsl.autoschedule.cpu.vectors import Core, core_of
from vecdsl.autoschedule.members import members
from vecdsl.autoschedule.model import (
    Box,
    Factors,
    Model,
    advancing,
    box_bytes,
    length,
    tile_of,
)
from vecdsl.lang.expr import Expr
from vecdsl.lang.stages import Func, Stage
from vecdsl.target import Machine

# In cycles: the least work for threads and for a row, and the cost of a loop nest of its own.
LEAST_FOR_THREADS, _LEAST_FOR_A_ROW, _NEST = 20_000, 32, 2_000
_BYTES_PER_CYCLE = 4
# What a producer's work falls by when its own inputs are likely to be in cache.
_WARMTH = 0.1


@dataclass(frozen=True)
class Tiling:
    """`members` are computed in each tile, over the boxes given.

    If there is a `row`, they are computed for each value of that variable instead, and those that
    are `sliding` keep the rows which the next one needs. `partners` are other outputs that are cut
    alike and share the loop over tiles.
    """

    factors: Factors = field(default_factory=dict)
    members: Mapping[str, Box] = field(default_factory=dict)
    row: Expr | None = None
    sliding: frozenset[str] = frozenset()
    partners: Mapping[str, Factors] = field(default_factory=dict)


class Fuser:
    """`free` are the stages that may be fused into `stage`, and `siblings` may share its tiles."""

    def __init__(
        self,
        stage: Stage,
        core: Core,
        model: Model[Machine],
        free: Set[str],
        siblings: Sequence[Stage],
    ) -> None:
        self._siblings, self._whole = siblings, model.whole(stage)
        self._stage, self._core, self._model, self._free = stage, core, model, free
        self._tiler = Tiler(stage, core, model)

    def tiling(self) -> Tiling:
        candidates = {tuple(each.items()): each for each in self._tiler.candidates()}
        tilings = [Tiling(factors) for factors in candidates.values()]
        shared = [each for each in map(self._with_partners, tilings) if each.partners]
        trials = [self._trial(each) for each in (*tilings, *shared)]
        best, _ = max(trials, key=lambda trial: trial[1], default=(Tiling(), 0))
        model = self._model
        group = [self._stage, *map(model.stages.__getitem__, (*best.members, *best.partners))]
        work = sum(model.work(stage, model.whole(stage)) for stage in group)
        is_worth_it = work >= LEAST_FOR_THREADS and self._tiler.count(best.factors) > 1
        return best if is_worth_it else Tiling()

    def _with_partners(self, tiling: Tiling) -> Tiling:
        if self._core.is_contraction or advancing(self._stage) or self._cuts_ranges(tiling):
            return tiling
        found = {
            each.name: cut_alike(each, tiling.factors, self._stage, self._model)
            for each in self._siblings
        }
        return replace(tiling, partners={name: each for name, each in found.items() if each})

    def _cuts_ranges(self, tiling: Tiling) -> bool:
        return any(each.var in tiling.factors for each in self._stage.ranges)

    def _trial(self, tiling: Tiling) -> tuple[Tiling, float]:
        """`tiling` with its members, and the cycles that it saves."""
        model = self._model
        boxes, gains = self._members(tiling)
        tiling = replace(tiling, members={name: boxes[name] for name in gains})
        if tiling.partners:
            return tiling, sum(gains.values()) + self._gain_of_sharing(tiling, boxes)
        tiling = self._by_rows(tiling)
        for name, box in tiling.members.items():
            stage = model.stages[name]
            if box_bytes(stage, box) > model.target.l2_bytes / 2:
                gains[name] -= box_bytes(stage, model.whole(stage)) / _BYTES_PER_CYCLE
        return tiling, sum(gains.values())

    def _members(self, tiling: Tiling) -> tuple[dict[str, Box], dict[str, float]]:
        leader, factors = self._stage, tiling.factors
        if self._cuts_ranges(tiling):
            factors = {**factors, **{a.var: self._core.span(a.var) for a in leader.indices}}
        cuts = {leader.name: factors, **tiling.partners}
        return members(self._model, cuts, self._free, lambda m: self._gain(m.stage, m.box, m.tiles))

    def _gain_of_sharing(self, tiling: Tiling, boxes: Mapping[str, Box]) -> float:
        """Partners find in cache what another stage has read, if the tile is small enough."""
        model, readers = self._model, dict[tuple[str, tuple[Ends, ...]], set[str]]()
        for name, box in boxes.items():
            for read in model.reads_by[name]:
                readers.setdefault((read.source, tuple(model.footprint(read, box))), set()).add(
                    name
                )

        def size(source: str, ends: Sequence[Ends]) -> int:
            return model.dtype(source).itemsize * math.prod(map(length, ends))

        if sum(size(*part) for part in readers) > model.target.l2_bytes / 2:
            return -math.inf
        shared = sum(
            size(source, model.ends(source))
            * min(len(names) - 1, len(names & set(tiling.partners)))
            for (source, _), names in readers.items()
        )
        return shared / _BYTES_PER_CYCLE - _NEST * len(tiling.partners)

    def _gain(self, stage: Stage, box: Box, count: float) -> float:
        model = self._model
        whole = model.whole(stage)
        once, tiled = model.work(stage, whole), count * model.work(stage, box)
        extra = max(tiled * self._slowdown(stage, box) - once, 0)
        return _NEST + box_bytes(stage, whole) / _BYTES_PER_CYCLE + _WARMTH * once - extra

    def _slowdown(self, stage: Stage, box: Box) -> float:
        """A contraction on few rows has little to share its loads among, and needs its lanes."""
        core = core_of(stage, self._model.whole(stage), self._model) if stage.ranges else Core()
        if not core.is_contraction or core.vector is None:
            return 1
        rows = min(length(box[var]) for var in core.unrolled)
        return (1 + 4 / rows) * max(core.lanes / length(box[core.vector]), 1)

    def _by_rows(self, tiling: Tiling) -> Tiling:
        """Producers computed row by row are read back from a nearer cache."""
        model, core, leader = self._model, self._core, self._stage
        row = next((var for var, factor in tiling.factors.items() if factor > 1), None)
        is_plain = not (core.is_contraction or core.sweep or advancing(leader))
        if not tiling.members or row is None or not is_plain or core.step(row) > 1:
            return tiling
        if self._cuts_ranges(tiling):
            return tiling
        boxes, sliding = {leader.name: tile_of(self._whole, {**tiling.factors, row: 1})}, set()
        for name, tile in tiling.members.items():
            stage = model.stages[name]
            box = boxes[name] = model.needed(name, boxes)
            moving = sum(length(box[axis.var]) != length(tile[axis.var]) for axis in stage.axes)
            if tiling.factors[row] * box_bytes(stage, box) > 1.1 * box_bytes(stage, tile):
                if not isinstance(stage, Func) or stage.order or moving > 1:
                    return tiling
                sliding.add(name)
            if self._slowdown(stage, box) > 1:
                return tiling
        work = sum(model.work(model.stages[name], box) for name, box in boxes.items())
        if work < _LEAST_FOR_A_ROW * len(boxes):
            return tiling
        del boxes[leader.name]
        return replace(tiling, members=boxes, row=row, sliding=frozenset(sliding))
