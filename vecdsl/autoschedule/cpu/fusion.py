"""Choose a stage's tiles, and the producers that are computed inside them.

Each tiling is tried. A producer joins if computing it again where tiles overlap costs less than a
trip to memory, and the tiling that saves the most is taken.
"""

import math
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, replace

from vecdsl.autoschedule.boxes import Box, Factors, box_bytes, element_bytes, length, tile_of
from vecdsl.autoschedule.cpu.cores import Core, Layouts
from vecdsl.autoschedule.cpu.gains import (
    AHEAD_BYTES_PER_CYCLE,
    BYTES_PER_CYCLE,
    CROWDING,
    NEAR_BYTES_PER_CYCLE,
    NEST,
    Trial,
    cost_of_parts,
    narrowness,
    refetching,
)
from vecdsl.autoschedule.cpu.operands import late_operands
from vecdsl.autoschedule.cpu.pacing import keep_step
from vecdsl.autoschedule.cpu.partners import cut_alike, is_product, partner_core, upstream
from vecdsl.autoschedule.cpu.reaches import natural_axis
from vecdsl.autoschedule.cpu.short_rows import cost_of_passes, has_short_rows, in_whole_passes
from vecdsl.autoschedule.cpu.sources import batch_of, rereads
from vecdsl.autoschedule.cpu.steered import steered_factors
from vecdsl.autoschedule.cpu.strips import cost_of_edges, gain_of_nearness, plane_of, windows_of
from vecdsl.autoschedule.cpu.tiles import Tiler
from vecdsl.autoschedule.cpu.together import gain_of_sharing, products_among
from vecdsl.autoschedule.cpu.traffic import stream_above
from vecdsl.autoschedule.members import members
from vecdsl.autoschedule.model import Model
from vecdsl.autoschedule.steering import NO_YES
from vecdsl.autoschedule.traits import advancing
from vecdsl.forking import cached_property
from vecdsl.lang.dtypes import FLOAT32
from vecdsl.lang.expr import Expr
from vecdsl.lang.stages import Func, Scatter, Stage
from vecdsl.lower.flatten import CACHE_LINE
from vecdsl.schedule.plan import is_map
from vecdsl.target import Machine

# In cycles: the least work for threads and for a row.
LEAST_FOR_THREADS, _LEAST_FOR_A_ROW = 20_000, 32
# Along a guessed length a tile has about so much work, if that loses at most this share.
_ENOUGH_FOR_A_TILE, _SLIGHT_LOSS = (2 * LEAST_FOR_THREADS - 1, 16 * LEAST_FOR_THREADS), 0.02
# A run-time batch of large items is counted on to have so many.
_SMALL_BATCH = 4
# So much of a row hides the wait for one reduction of it, and so many waits count.
_HIDING_BYTES, _MOST_WAITS = 256, 2
# Blocks of terms must save this share of the time of producers, which they keep out of registers.
_DOUBT_OF_BLOCKS = 0.15
# To start a stage's loops in a tile, to add a vector of sums to the others', and to combine lanes.
_START, _ADDING_UP, _COMBINING = 10, 4, 40
# Packing from beyond the second cache takes this many times as long.
_FAR_COPY = 24
# Cores that write strips this narrow side by side fetch each other's lines all the time.
_NARROW_BYTES = 1024


@dataclass(frozen=True)
class Tiling:
    """`members` are computed in each tile, over the boxes given.

    If there is a `row`, they are computed for each value of that variable instead, and those that
    are `sliding` keep the rows which the next one needs. `partners` are other outputs that are cut
    alike and share the loop over tiles. A tile takes all of the axis `pace`, along which its
    recurrences can keep step with the leader. If tiles cut a reduction's terms, each takes one pass
    of the core, unless it `has_all_results` of an item of a batch.
    """

    factors: Factors = field(default_factory=dict)
    members: Mapping[str, Box] = field(default_factory=dict)
    row: Expr | None = None
    sliding: frozenset[str] = frozenset()
    partners: Mapping[str, Factors] = field(default_factory=dict)
    pace: Expr | None = None
    has_all_results: bool = False

    def of_partner(self, name: str) -> "Tiling":
        factors = self.partners[name]
        alike = dict(zip(self.factors, factors, strict=True))
        return Tiling(factors, row=alike[self.row] if self.row else None)

    def leading(self, leader: Stage, model: Model[Machine]) -> dict[str, Box]:
        """What the leader and its partners compute each time that the members have been."""
        tilings = {leader.name: self, **{name: self.of_partner(name) for name in self.partners}}
        cuts = {
            name: {**t.factors, t.row: 1} if t.row else t.factors for name, t in tilings.items()
        }
        return {name: tile_of(model.whole(model.stages[name]), cut) for name, cut in cuts.items()}


class Fuser:
    """`free` are the stages that may be fused into `stage`, and `siblings` may share its tiles."""

    def __init__(
        self,
        stage: Stage,
        core: Core,
        model: Model[Machine],
        layouts: Layouts,
        free: Set[str],
        siblings: Sequence[Stage],
    ) -> None:
        self._siblings, self._whole, self._layouts = siblings, model.whole(stage), layouts
        self._stage, self._core, self._model, self._free = stage, core, model, free
        self._tiler = Tiler(stage, core, model)
        # For each tiling, the siblings that can be cut alike.
        self._alike: dict[object, dict[str, Factors]] = {}

    def tiling(self) -> tuple[Tiling, float]:
        """The best, and the cycles that it saves the producers."""
        model, best = self._model, (Tiling(), 0.0)
        cuts = [*self._tiler.candidates(), *self._tiler.parts_of_results()]
        if self._has_short_rows:
            cuts[1:] = [in_whole_passes(each, self._stage, self._core, model) for each in cuts]
        candidates = {tuple(each.items()): each for each in cuts}
        tilings = [Tiling(factors) for factors in candidates.values()]
        tilings += map(Tiling, self._tiler.across())
        if self._has_tall_windows():
            tilings += map(Tiling, self._tiler.narrow())
        shared = [self._with_most_partners(each) for each in tilings]
        if self._siblings and self._near_sources():
            common = map(Tiling, self._tiler.for_products())
            found = [self._with_partners(each, products=True) for each in (*tilings, *common)]
            shared += filter(self._fills_the_cores, filter(self._has_products, found))
        shared = [each for each in shared if each.partners]
        more = [*self._tiler.batches()]
        if any(model.stages[name].ranges for name in self._near_sources()):
            more += self._tiler.strips()
        tilings += map(Tiling, more)
        tilings += [Tiling(each, has_all_results=True) for each in self._tiler.under_a_product()]
        tilings += [Tiling(factors, pace=var) for factors, var in self._tiler.columns_in_step()]
        # One tile with all the steps of a recurrence would hold its producers whole.
        is_whole = bool(advancing(self._stage) and cuts) and self._tiler.count(cuts[0]) == 1
        fused = tilings[1:] if is_whole else tilings
        trials = [self._trial(each, self._free) for each in (*fused, *shared)]
        alone = [self._trial(each, self._free, fuses=False) for each in tilings[:1]]
        best = max((*alone, *trials), key=lambda each: each[1], default=best)
        work = model.total_work([self._stage.name, *best[0].members, *best[0].partners])
        is_cut = self._tiler.count(best[0].factors) > 1 or best[0].pace is not None
        is_worth_it = work >= LEAST_FOR_THREADS and is_cut
        unshared = Tiling(), -self._core.burden
        best = self._for_a_small_batch(*best, work) if is_worth_it else unshared
        return self._steered(*best) if model.steering else best

    def _for_a_small_batch(self, tiling: Tiling, saved: float, work: float) -> tuple[Tiling, float]:
        """A length may be much smaller than guessed, so a tile has little more than enough work."""
        var = next((v for v in tiling.factors if not self._model.is_fixed(self._stage, v)), None)
        is_shared = self._cuts_ranges(tiling) and (tiling.partners or self._core.is_contraction)
        is_shared = is_shared or tiling.has_all_results
        if var is None or tiling.pace or is_shared or isinstance(self._stage, Scatter):
            return tiling, saved
        factor, each = tiling.factors[var], work / self._tiler.count(tiling.factors)
        for enough in _ENOUGH_FOR_A_TILE:
            smaller = self._tiler.rounded(var, max(int(factor * enough / each), 1))
            if 2 * smaller > factor:
                break
            other = Tiling({**tiling.factors, var: smaller})
            if tiling.partners:
                other = self._with_partners(other, self._has_products(tiling))
            found, gain = self._trial(other, self._free)
            if (
                gain >= saved - _SLIGHT_LOSS * work
                and found.members.keys() >= tiling.members.keys()
            ):
                return found, gain
        return tiling, saved

    def _steered(self, chosen: Tiling, saved: float) -> tuple[Tiling, float]:
        factors = steered_factors(chosen.factors, self._stage, self._core, self._model)
        shares = bool(chosen.partners)
        if self._siblings:
            shares = self._model.unless_set(self._stage, "share tiles", NO_YES, shares)
        if [*factors.items()] == [*chosen.factors.items()] and shares == bool(chosen.partners):
            return chosen, saved
        if not factors:
            return Tiling(), saved
        tiling = Tiling(factors)
        tiling = self._with_partners(tiling, self._has_products(chosen)) if shares else tiling
        return self._trial(tiling, self._free)[0], saved

    def _near_sources(self) -> set[str]:
        """The free stages that are read directly, or through one other."""
        found = {self._stage.name}
        for _ in range(2):
            found |= {r.source for name in found for r in self._model.reads_by[name]} & self._free
        return found - {self._stage.name}

    @cached_property
    def _has_short_rows(self) -> bool:
        """Whether a producer of a plain leader reduces short rows."""
        model, is_plain = self._model, not (self._core.is_contraction or advancing(self._stage))
        names = self._near_sources() if is_plain else ()
        return any(has_short_rows(model.stages[name], model) for name in names)

    def _has_tall_windows(self) -> bool:
        names = {self._stage.name, *self._near_sources()}
        return any(self._model.remembered(windows_of, name) for name in names)

    def _has_products(self, tiling: Tiling) -> bool:
        model, partners = self._model, tiling.partners.items()
        return self._core.is_contraction or any(
            is_product(model.stages[name], factors, model) for name, factors in partners
        )

    def _fills_the_cores(self, tiling: Tiling) -> bool:
        """Even for a small batch. By themselves, products would share each item among threads."""
        model, first = self._model, next(iter(tiling.factors), None)
        if first is None or not model.may_be_few(self._stage, first, tiling.partners):
            return True
        count = self._tiler.count({var: n for var, n in tiling.factors.items() if var is not first})
        return _SMALL_BATCH / tiling.factors[first] * count >= model.target.cores

    def _with_most_partners(self, tiling: Tiling) -> Tiling:
        """A sibling's lanes may run across the rows, and need a whole vector of them."""
        found = self._with_partners(tiling, products=False)
        lanes = self._model.target.vector_bytes // FLOAT32.itemsize
        if len(found.partners) == len(self._siblings) or len(tiling.factors) != 1:
            return found
        ((var, rows),) = tiling.factors.items()
        step = math.lcm(lanes, self._core.span(var))
        if not rows % step or 2 * rows < step:
            return found
        other = self._with_partners(Tiling({var: max(round(rows / step), 1) * step}), False)
        return other if len(other.partners) > len(found.partners) else found

    def _with_partners(self, tiling: Tiling, products: bool) -> Tiling:
        stage, model = self._stage, self._model
        is_scatter = self._cuts_ranges(tiling) and not isinstance(stage, Func)
        if (self._core.is_contraction and not products) or advancing(self._stage) or is_scatter:
            return tiling
        if (key := tuple(tiling.factors.items())) not in self._alike:
            cuts = {s.name: cut_alike(s, tiling.factors, stage, model) for s in self._siblings}
            self._alike[key] = {name: factors for name, factors in cuts.items() if factors}
        alike = {
            name: factors
            for name, factors in self._alike[key].items()
            if products or not is_product(model.stages[name], factors, model)
        }
        if any(self._model.reads_of[name] for name in alike):
            needed = {source for name in alike for source in upstream(name, self._model)}
            alike = {name: each for name, each in alike.items() if name not in needed}
        return replace(tiling, partners=alike)

    def _cuts_ranges(self, tiling: Tiling) -> bool:
        return any(each.var in tiling.factors for each in self._stage.ranges)

    def _trial(self, tiling: Tiling, free: Set[str], fuses: bool = True) -> tuple[Tiling, float]:
        """`tiling` with its members, and the cycles that it saves."""
        model, leader, factors = self._model, self._stage, tiling.factors
        is_inner = not (tiling.partners or tiling.has_all_results)
        is_inner &= not rereads(leader, self._core, model)
        if self._cuts_ranges(tiling) and is_inner:
            factors = {**factors, **{a.var: self._core.span(a.var) for a in leader.indices}}
        elif self._cuts_ranges(tiling) and not tiling.partners:
            factors = {**factors, **dict.fromkeys(batch_of(leader, self._core, model), 1)}
        row = None if tiling.partners or self._cuts_ranges(tiling) else self._row(tiling)
        rows = factors.get(row, length(self._whole[row])) if row else 1
        tiles = self._tiler.count(tiling.factors)
        products = products_among(leader, self._core, tiling.partners, tiles, model, self._layouts)
        trial = Trial(model, products.layouts, leader, self._core, rows)
        gain = trial.gain if fuses else trial.refusal
        boxes, gains = members(model, {leader.name: factors, **tiling.partners}, free, gain)
        tiling = replace(tiling, members={name: boxes[name] for name in gains})
        saved = sum(gains.values()) - trial.toll - products.loss
        turned = {s for s, axis in self._core.wishes.items() if axis != natural_axis(s, model)}
        # A producer that others read too is not weighed, and is turned all the same.
        saved -= self._core.burden * bool(turned - {leader.name} - trial.weighed)
        saved -= self._cost_of_idling(tiling, {n: trial.times[n] for n in gains} | products.times)
        if tiling.pace and not (gains and keep_step(leader, tiling.pace, gains, model)):
            return tiling, -math.inf
        if not self._core.is_contraction:
            saved -= narrowness(leader, boxes[leader.name], model, {*gains}) * bool(gains)
        saved -= self._cost_of_strips(tiling, boxes[leader.name])
        if tiling.has_all_results:
            saved -= self._cost_of_blocks(tiling) + _DOUBT_OF_BLOCKS * sum(trial.times.values())
        tiling = self._by_rows(tiling, trial)
        steps = {**tiling.leading(leader, model), **tiling.members} if tiling.row else boxes
        if tiling.partners and not products.times:
            # A product's arithmetic would hide its reads anyway.
            saved += gain_of_sharing(tiling.partners.keys(), steps, model)
        cores = {
            name: self._core if name == leader.name else trial.core(model.stages[name], steps[name])
            for name in boxes
            if model.remembered(windows_of, name)
        }
        saved += gain_of_nearness(boxes, cores, bool(tiling.row), model)
        if self._has_short_rows and not tiling.partners:
            now = {**tiling.leading(leader, model), **tiling.members}
            saved -= cost_of_passes(now, model)
        return tiling, saved - self._cost_of_size(tiling) - cost_of_edges(boxes, model)

    def _cost_of_idling(self, tiling: Tiling, times: Mapping[str, float]) -> float:
        """A recurrence that keeps step would not have more strips by itself."""
        if tiling.pace:
            times = {**times, self._stage.name: self._core.time}
            times = {n: t for n, t in times.items() if not advancing(self._model.stages[n])}
        elif self._tiler.count(tiling.factors) < self._model.target.cores:
            times = {**times, self._stage.name: self._core.time * (not advancing(self._stage))}
        return self._tiler.idleness(tiling.factors) * sum(times.values())

    def _cost_of_blocks(self, tiling: Tiling) -> float:
        """Threads start again for each item, and lanes along the terms combine in each block."""
        stage, core, model = self._stage, self._core, self._model
        items = self._tiler.items()
        sums = self._tiler.count(tiling.factors) * model.evaluations(stage, self._whole, False)
        return NEST * items + _COMBINING * sums * any(r.var is core.vector for r in stage.ranges)

    def _cost_of_strips(self, tiling: Tiling, tile: Box) -> float:
        """A register tile packs again for each block of rows, or reads them all for each strip."""
        model, core, machine = self._model, self._core, self._model.target
        shared = {var: n for var, n in tiling.factors.items() if var in core.sharing}
        is_far = sum(map(model.size, core.packed)) > 2 * machine.l2_bytes and not tiling.members
        cycles = core.copying * (self._tiler.count(shared) - 1) * (_FAR_COPY if is_far else 1)
        if tiling.members and shared:
            copied = [r for r in model.reads_by[self._stage.name] if r.source in core.packed]
            copied = [read for read in copied if read.source not in tiling.members]
            cycles += refetching(copied, tile, self._tiler.count(tiling.factors), model)
        if not core.is_contraction or core.vector is None or self._cuts_ranges(tiling):
            return cycles
        name, width = self._stage.name, length(self._whole[core.vector])
        row = width * element_bytes(self._stage)
        reads = [r for r in model.reads_by[name] if r.in_terms and core.vector not in r.variables]
        rows = {read.source: read for read in reads if read.source not in tiling.members}
        if model.size(name) + sum(map(model.size, rows)) <= CROWDING * machine.last_cache_bytes:
            run = self._run(tile, machine.l2_bytes // 4)
            is_shared = run < row and model.size(name) > machine.l2_bytes
            share = min(_NARROW_BYTES / run, 1) * is_shared
            return cycles + share * model.size(name) / AHEAD_BYTES_PER_CYCLE
        for source, read in rows.items():
            is_near = model.bytes_read(read, tile) <= 2 * machine.l2_bytes
            step = length(tile[core.vector]) if is_near else core.lanes
            cycles += (math.ceil(width / step) - 1) * model.size(source) / AHEAD_BYTES_PER_CYCLE
        is_narrow = self._run(tile, 2 * machine.l2_bytes) < row
        return cycles + is_narrow * model.size(name) / BYTES_PER_CYCLE

    def _run(self, tile: Box, cache: int) -> int:
        """The bytes of a row that are written at once. Strips add up in a tile within `cache`."""
        assert self._core.vector is not None
        width = length(tile[self._core.vector])
        strip = width if box_bytes(self._stage, tile) <= cache else min(self._core.lanes, width)
        return strip * element_bytes(self._stage)

    def _cost_of_size(self, tiling: Tiling) -> float:
        """Large tiles leave the nearest caches, and small ones are many."""
        model, leader = self._model, self._stage
        if not tiling.members and not tiling.partners:
            return 0
        factors = {**tiling.factors, **({tiling.row: 1} if tiling.row else {})}
        late = late_operands(leader, self._core, tiling.factors, tiling.members, model)
        boxes = {**tiling.members, **{name: each.box for name, each in late.items()}}
        sizes = {name: box_bytes(model.stages[name], box) for name, box in boxes.items()}
        own = box_bytes(leader, tile_of(self._whole, factors)) * (1 + len(tiling.partners))
        own *= isinstance(leader, Func) or not self._cuts_ranges(tiling)
        # Streamed results pass the caches by, which may let shared tiles fit the first.
        own *= not tiling.partners or stream_above(leader, self._core, self._whole, model) is None
        cycles: float = _START * len(sizes) * self._tiler.count(factors)
        for name, cut in tiling.partners.items():
            if any(each.var in cut for each in model.stages[name].ranges):
                vectors = model.size(name) / model.target.vector_bytes
                cycles += _ADDING_UP * vectors * self._tiler.count(factors)
        if sum(sizes.values()) + own > model.target.l1_bytes * 3 / 4:
            # Narrower vectors take longer over the arithmetic, which hides more of the wait.
            unhidden = (model.target.vector_bytes / CACHE_LINE) ** 2
            cycles += unhidden * sum(map(model.size, sizes)) / NEAR_BYTES_PER_CYCLE
        total, machine = sum(sizes.values()), model.target
        for name, size in sizes.items():
            is_far = size > machine.l2_bytes / 2 or total > machine.l2_bytes
            trips = is_far / (1 + (size < model.size(name) / 8))
            if 2 * total * machine.cores > machine.last_cache_bytes:
                trips += 1 + 16 * size / model.size(name)
            cycles += trips * model.size(name) / BYTES_PER_CYCLE
        return cycles

    def _row(self, tiling: Tiling) -> Expr | None:
        """The variable for each value of which a tile's members could be computed."""
        if tiling.pace:
            return tiling.pace
        core, row = self._core, next((v for v, n in tiling.factors.items() if n > 1), None)
        is_plain = not (core.is_contraction or core.sweep or advancing(self._stage))
        is_plain &= row not in core.flat
        if self._cuts_ranges(tiling):
            is_plain &= isinstance(self._stage, Func) and row in plane_of(self._stage, self._model)
        if not (row and is_plain and core.step(row) == 1):
            return None
        by_rows = replace(tiling, row=row)
        return row if all(self._goes_by_rows(name, by_rows) for name in tiling.partners) else None

    def _goes_by_rows(self, partner: str, tiling: Tiling) -> bool:
        own, stage = tiling.of_partner(partner), self._model.stages[partner]
        if own.row is None or not is_map(stage):
            return False
        core = partner_core(stage, own.factors, self._model, self._layouts)
        return not (core.spans(own.row) or core.packed)

    def _by_rows(self, tiling: Tiling, trial: Trial) -> Tiling:
        """Producers computed row by row are read back from a nearer cache."""
        model, leader = self._model, self._stage
        if not tiling.members or (row := self._row(tiling)) is None:
            return tiling
        boxes, sliding = replace(tiling, row=row).leading(leader, model), set()
        by_rows, by_tiles = 0.0, 0.0
        rows = length(tile_of(self._whole, tiling.factors)[row])
        for name, tile in tiling.members.items():
            stage = model.stages[name]
            box = boxes[name] = model.needed(name, boxes, resumes=bool(tiling.pace))
            moving = sum(length(box[axis.var]) != length(tile[axis.var]) for axis in stage.axes)
            if tiling.pace and advancing(stage):
                sliding.add(name)
            elif rows * box_bytes(stage, box) > 1.1 * box_bytes(stage, tile):
                if not isinstance(stage, Func) or stage.order or moving > 1:
                    return tiling
                sliding.add(name)
            by_rows += trial.core(stage, box).time * box_bytes(stage, tile) / box_bytes(stage, box)
            by_tiles += trial.core(stage, tile).time
            by_rows += cost_of_parts(stage, box, rows, tile, model)
        if (tiling.partners or self._cuts_ranges(tiling)) and not sliding:
            return tiling
        work = sum(model.work(model.stages[name], box) for name, box in boxes.items())
        pays = work >= _LEAST_FOR_A_ROW * len(boxes) and by_rows <= 1.2 * by_tiles
        found = {name: boxes[name] for name in tiling.members}
        pays &= not _waits_for_sums(found, model)
        if not model.unless_set(leader, "producers by rows", NO_YES, pays):
            return tiling
        return replace(tiling, members=found, row=row, sliding=frozenset(sliding))


def _waits_for_sums(row: Mapping[str, Box], model: Model[Machine]) -> bool:
    """Whether a row is too short to hide the wait for its reductions, as a tile's rows would."""
    stages = [(model.stages[name], box) for name, box in row.items()]
    sizes = [
        element_bytes(stage) * model.evaluations(stage, box, True)
        for stage, box in stages
        if stage.ranges and model.evaluations(stage, box, False) == 1
    ]
    return 0 < max(sizes, default=0) < _HIDING_BYTES * min(len(sizes), _MOST_WAITS)
