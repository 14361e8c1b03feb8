"""Propose cores for a stage with a reduction: its tile of states, and its terms at a time."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

from vecdsl.autoschedule.cpu.cores import Core
from vecdsl.autoschedule.cpu.packing import packed, turned_by_strips
from vecdsl.autoschedule.cpu.proposing import (
    CHEAP_TERM,
    FEW_TERMS,
    MOST_AT_ONCE,
    MOST_COPIED_COST,
    MOST_VECTORS,
    Proposer,
)
from vecdsl.autoschedule.cpu.reaches import Reacher, period_of
from vecdsl.autoschedule.cpu.rows import Rows
from vecdsl.autoschedule.cpu.short_rows import has_short_rows
from vecdsl.autoschedule.cpu.timing import TERMS_AT_ONCE
from vecdsl.autoschedule.cpu.windows import sharing_loads
from vecdsl.autoschedule.directing import adds_floats
from vecdsl.autoschedule.model import Read
from vecdsl.autoschedule.traits import (
    advancing,
    drops_points,
    ends_alike,
    has_even_ranges,
    has_one_target,
)
from vecdsl.lang.expr import Expr
from vecdsl.lang.stages import Fold, Func, Reduce, Scatter, is_open_ended
from vecdsl.lower.nests.across import LEAST_ROWS
from vecdsl.schedule.widths import MOST_LANES

# Terms are unrolled in a tile of this few vectors, unless each has this many operations.
_SMALL_TILE, _BULKY = 16, 8
# The length of a sum at which the terms that unrolling leaves over do not matter.
_LONG_SUM = 128
# A sweep's states stay in the first cache. It is wide from so many vectors.
_SWEEP_BYTES, _LEAST_TERMS_TO_SWEEP, _WIDE_SWEEP = 8 << 10, 64, 32
# A scatter works out this many places before it goes to them. More hide a function's latency, or
# the wrong guess at the end of a loop over the points that count.
_SCATTERED_LANES, _MORE_SCATTERED_LANES, _MOST_SCATTERED_LANES = 16, 64, 128
_MOST_PHASES = 8


class TileProposer(Proposer):
    def candidates(self, plain: Core, reacher: Reacher) -> Iterator[Core]:
        yield from self._tiles(plain, reacher)
        counts = [n for n in range(1, self._most_vectors(plain) + 1) if n != 3]
        yield from self.packed_once(plain, counts, reacher)
        is_level = ends_alike(self.stage, plain.vector) and not is_open_ended(self.stage)
        is_level |= has_even_ranges(self.stage)
        if isinstance(self.stage, Func) and is_level and not self.stage.order:
            for core in [self.fitted(plain, count) for count in counts]:
                few = self._few_terms(plain.vector) if core.lanes <= self.native else {}
                yield from turned_by_strips(
                    replace(core, unrolled=few),
                    self.stage,
                    self.box,
                    self.model,
                    reacher,
                    self.native,
                )

    def finished(self, core: Core, reacher: Reacher) -> Core:
        """Beside a small register tile's few instructions, counting and branching show.

        In a sweep, so do the loads and stores of the states.
        """
        if terms := self._to_interleave(core, reacher):
            return replace(core, unrolled={**core.unrolled, **terms})
        if shared := self._in_phases(core) or sharing_loads(core, self, reacher):
            return shared
        if item := self._one_matrix(core):
            return item
        is_wide = self.extent(core) >= _WIDE_SWEEP * self.native
        if core.sweep and (is_wide or core.unrolled) and self.reduces:
            return replace(core, unrolled={**core.unrolled, self.ranges[-1]: TERMS_AT_ONCE})
        if self._is_waiting(core):
            return replace(core, lanes=2 * core.lanes)
        if items := self._sums_by_turns(core):
            return replace(core, unrolled=items, is_spread=True)
        if not core.is_contraction or core.unrolled.keys() & {*self.ranges}:
            return core
        last, size = self.ranges[-1], math.prod(core.unrolled.values()) * core.lanes / self.native
        is_even = self.is_fixed(last) and not self.length(last) % TERMS_AT_ONCE
        is_small = size <= _SMALL_TILE and self.timer.operations <= 1 and self.bulk(True) < _BULKY
        if not is_small or not (is_even or self.length(last) >= _LONG_SUM):
            return core
        return replace(core, unrolled={**core.unrolled, last: TERMS_AT_ONCE})

    def _to_interleave(self, core: Core, reacher: Reacher) -> dict[Expr, int]:
        """A few narrow terms, along the range in which those that the lanes share are adjacent."""
        count = self.timer.interleaved(core)
        if count == 1 or core.copies(self.ranges) > 1:
            return {}
        shared = [read for read in self.timer.hot if not reacher.moves(read)]
        long = [var for var in reversed(self.ranges) if self.length(var) >= count]
        return {max(long, key=lambda v: sum(reacher.stride(r, v) == 1 for r in shared)): count}

    def _one_matrix(self, core: Core) -> Core | None:
        """All the vectors of a small matrix, which share its loads, in place of one of several."""
        vector = core.vector
        if vector is None or not (core.short and self.is_whole(vector)) or core.packed:
            return None
        if not (terms := self._few_terms(vector)):
            return None
        lanes = self.length(vector)
        vectors = lanes * math.prod(core.short.values()) / self.native
        is_few = 2 < vectors <= MOST_VECTORS and vectors * self.native <= MOST_LANES
        is_even = not lanes % core.lanes and core.unrolled.items() >= terms.items()
        return replace(core, lanes=lanes, unrolled=terms) if is_few and is_even else None

    def _in_phases(self, core: Core) -> Core | None:
        """Elements with the same remainder take the same taps, as in a transposed convolution."""
        vector = core.vector
        if vector is None or vector not in self.axes or advancing(self.stage) or not self.reduces:
            return None
        periods = {period_of(read, vector) for read in self.timer.hot if vector in read.variables}
        period = max(periods, default=1)
        is_plain = not (core.short or core.flat or core.sweep or core.packed)
        step = period * self.native
        if not is_plain or periods != {period} or not 1 < period <= _MOST_PHASES:
            return None
        lanes = max(core.lanes // step, 1) * step
        return replace(core, lanes=lanes, phases=period) if self.length(vector) > step / 2 else None

    def _is_waiting(self, core: Core) -> bool:
        """Whether one row of long, plain sums has too few vectors to hide their latency."""
        if core.vector not in self.axes or core.unrolled or core.sweep or core.short or core.packed:
            return False
        is_plain = adds_floats(self.stage) and self.state_registers == 1 and self.reduces
        is_plain &= self.timer.operations <= 1 and not is_open_ended(self.stage)
        is_full = core.lanes == MOST_VECTORS * self.native and 2 * core.lanes <= MOST_LANES
        is_long = self.extent(core) >= _WIDE_SWEEP * core.lanes and self.terms >= FEW_TERMS
        return is_plain and is_full and is_long

    def _sums_by_turns(self, core: Core) -> dict[Expr, int]:
        """A batch of small recurrences with sums, such as triangular systems, has few chains."""
        is_plain = not (core.unrolled or core.packed or core.short or core.flat)
        if not (is_plain and advancing(self.stage) and self.reduces and core.vector in self.axes):
            return {}
        held = math.ceil(core.lanes / self.native) * self.state_registers
        items = self.items_by_turns(core, MOST_VECTORS // held)
        is_level = all(ends_alike(self.stage, var) for var in items)
        return items if is_level and not is_open_ended(self.stage) else {}

    def _tiles(self, plain: Core, reacher: Reacher) -> Iterator[Core]:
        stage, vector, timer = self.stage, plain.vector, self.timer
        assert vector is not None
        is_even = not is_open_ended(stage) and not isinstance(stage, Scatter)
        most = self._most_vectors(plain)
        counts = [n for n in range(1, most + 1) if n != 3 or vector in self.axes]
        counts = self._for_single_updates(plain, reacher) or counts
        cores = list({(core := self.fitted(plain, n)).lanes: core for n in counts}.values())
        joins_terms = bool(plain.flat) and vector in self.ranges
        inner = self._inner_terms(vector, reacher) if is_even and not joins_terms else {}
        if inner and not plain.short and (whole := self._whole_items(vector, inner, reacher)):
            yield replace(cores[0], unrolled=whole)
        if inner and (step := self._whole_step(vector)):
            yield replace(cores[0], unrolled={**step, **inner})
        if isinstance(stage, Scatter) and (corners := self.corners(vector)):
            yield replace(cores[0], unrolled=corners)
            return
        widest = MOST_COPIED_COST / (math.prod(inner.values()) * self.bulk(True)) * self.native
        # A fold's look-ups wait for each other, so more vectors hide them.
        widest *= isinstance(self._reduction, Fold) or not any(map(reacher.is_apart, timer.hot))
        for core in [
            each for each in cores if each is cores[0] or not inner or each.lanes <= widest
        ]:
            yield replace(core, unrolled=inner, sweep=0 if inner else self._sweep(core, reacher))
        waits = isinstance(self._reduction, Fold) or stage.name in self.model.with_functions
        if waits and inner and cores[-1].lanes > widest:
            yield cores[-1]
        if rows := self._short_rows(cores[0]):
            yield replace(cores[0], unrolled=rows)
        if is_even and (self.reduces or self._is_long_fold) and not joins_terms:
            for tile in Rows(self, cores[0], inner, reacher).tiles(cores):
                yield from self._with_terms(tile, tile.lanes == cores[0].lanes, inner, reacher)

    def _short_rows(self, core: Core) -> dict[Expr, int]:
        """Rows of a few vectors of terms combine their lanes together."""
        long = [var for var in self.axes if self.is_long(var)]
        if not (long and core.vector in self.ranges and has_short_rows(self.stage, self.model)):
            return {}
        room = self.model.target.vector_registers // 2 // self.state_registers
        most = min(room, self.length(long[-1]), MOST_COPIED_COST / 4 / self.bulk(True))
        return next(({long[-1]: n} for n in (2 * LEAST_ROWS, LEAST_ROWS) if n <= most), {})

    def _for_single_updates(self, plain: Core, reacher: Reacher) -> list[int]:
        """A scatter that updates lane by lane would wait for places that it has just stored."""
        stage, vector = self.stage, plain.vector
        if not isinstance(stage, Scatter) or drops_points(stage) or vector not in self.ranges[-1:]:
            return []
        is_long = self.is_fixed(vector) or (self.ranges == [vector] and not stage.indices)
        if not (is_long and has_even_ranges(stage) and self.timer.updates_singly(plain, reacher)):
            return []
        gathers = any(reacher.stride(read, vector) == math.inf for read in self.timer.hot)
        if gathers or not self.model.target.has_masked_memory:
            return []
        # The terms of several components are set side by side in registers.
        lanes = _MOST_SCATTERED_LANES if len(stage.writes) == 1 else 2 * _SCATTERED_LANES
        most = min(lanes / self.native, MOST_COPIED_COST / self.bulk(True))
        return [1 << int(math.log2(max(most, 1)))]

    def _with_terms(
        self, tile: Core, is_narrowest: bool, inner: Mapping[Expr, int], reacher: Reacher
    ) -> Iterator[Core]:
        """A `tile` with its copies and its terms. `inner` are those that one row would unroll."""
        assert tile.vector is not None
        vector, hot, rows = tile.vector, self.timer.hot, math.prod(tile.unrolled.values())
        moving = [read for read in hot if reacher.moves(read)]
        # A small window's weights stay in cache, and strips would cut up its rows.
        if tile.is_contraction or not inner or any(map(reacher.is_apart, moving)):
            tile = packed(tile, self.stage, self.box, self.model, reacher, self.native)
        tile = self.with_turned_copies(tile, reacher)
        copies = rows * math.prod(inner.values()) * tile.lanes / self.native
        is_bulky = copies * self.bulk(True) > MOST_COPIED_COST / 4
        few = {} if tile.is_contraction or is_bulky else inner
        turned = self._turned_terms(
            [r for r in hot if r.source not in tile.packed], vector, reacher
        )
        bulk = rows * math.prod(turned.values()) * self.bulk(True) * len(moving)
        # A fold's copies take longer to compile for each of its states.
        bulk *= 1 if self.reduces else self.state_registers
        if not turned or (is_narrowest and bulk <= MOST_COPIED_COST):
            yield replace(tile, unrolled={**tile.unrolled, **(turned or few)})
        sweep = self._sweep(tile, reacher) // rows // tile.lanes * tile.lanes
        if sweep and not (tile.is_contraction or inner or turned or tile.packed):
            yield replace(tile, sweep=sweep)

    @property
    def _is_long_fold(self) -> bool:
        is_long = len(self.ranges) == 1 and self.terms > FEW_TERMS
        return is_long and has_even_ranges(self.stage) and not advancing(self.stage)

    def _most_vectors(self, plain: Core) -> int:
        is_ragged = is_open_ended(self.stage) and not isinstance(self._reduction, Fold)
        assert plain.vector is not None
        # A row whose length is a guess may be far shorter than one vector.
        is_known = self.is_fixed(plain.vector)
        if plain.short or (is_ragged and not (is_known and ends_alike(self.stage, plain.vector))):
            return 1
        if isinstance(self.stage, Scatter):
            if has_one_target(self.stage, plain.vector):
                return MOST_VECTORS if is_known else 1
            waits = drops_points(self.stage) or self.stage.name in self.model.with_functions
            waits &= is_known or self.ranges == [plain.vector]
            is_row = is_known and self._is_along_a_picked_row(self.stage, plain.vector)
            lanes = _MORE_SCATTERED_LANES if waits or is_row else _SCATTERED_LANES
            return max(lanes // self.native, 1) if plain.vector in self.ranges else 1
        if isinstance(self._reduction, Fold) and self.timer.waits_long(self.state_registers):
            return MOST_VECTORS
        room = self.model.target.vector_registers // 2 // self.state_registers
        # Each pass over a range that data ends takes a wrong guess, and looks up its rows again.
        return max(min(MOST_AT_ONCE if is_ragged else MOST_VECTORS, room), 1)

    def _is_along_a_picked_row(self, scatter: Scatter, vector: Expr) -> bool:
        """Each pass along such a row would look it up, and check it, again."""
        places = [write.index for write in scatter.writes]
        is_picked = any(index.reads for each in places for index in each[:-1])
        return is_picked and all(each[-1] is vector for each in places)

    def _whole_items(
        self, vector: Expr, terms: Mapping[Expr, int], reacher: Reacher
    ) -> dict[Expr, int]:
        """All the other loops of a batch of small matrices, if `terms` are all of their terms."""
        item = self.small_item(vector) if vector in self.axes else {}
        bulk = self.terms * math.prod(item.values()) * self.bulk(True)
        is_small = math.prod(terms.values()) == self.terms and bulk <= MOST_COPIED_COST / 2
        is_batch = len(item) > 1 and any(map(reacher.is_apart, self.timer.hot))
        return {**item, **terms} if is_small and is_batch else {}

    def _whole_step(self, vector: Expr) -> dict[Expr, int]:
        """A recurrence's short axes along which the terms are the same, and are added up once."""
        step = {v: self.length(v) for v in self.axes if v in self.timer.alike and v is not vector}
        is_short = all(map(self.is_whole, step)) and math.prod(step.values()) <= _SMALL_TILE
        return step if is_short else {}

    @property
    def _sums(self) -> int:
        """Reductions that are joined take no more code than they would apart."""
        return len(self._reduction.accumulators) if isinstance(self._reduction, Reduce) else 1

    @property
    def _reduction(self) -> Reduce | Fold | None:
        return self.stage.reduction if isinstance(self.stage, Func) else None

    def _inner_terms(self, vector: Expr, reacher: Reacher) -> dict[Expr, int]:
        """The ranges to unroll: all if the terms are few, or else one by which reads are turned."""
        return self._few_terms(vector) or self._turned_terms(self.timer.hot, vector, reacher)

    def _few_terms(self, vector: Expr | None) -> dict[Expr, int]:
        cost = self.terms * self.bulk(True)
        is_few = self.terms <= FEW_TERMS and cost <= CHEAP_TERM * FEW_TERMS * self._sums
        if not (is_few and vector in self.axes and all(map(self.is_fixed, self.ranges))):
            return {}
        # A fold's loops keep their order, so none may be left outside.
        return {v: self.length(v) for v in self.ranges if self.is_long(v) or not self.reduces}

    def _turned_terms(self, reads: list[Read], vector: Expr, reacher: Reacher) -> dict[Expr, int]:
        ranges = self.ranges if self.reduces else self.ranges[-1:]
        is_even = not any(
            vector in e.variables for r in self.stage.ranges for e in (r.start, r.stop)
        )
        columns = self.columns(reads, ranges, reacher) if is_even else []
        room = MOST_COPIED_COST / 4 / self.bulk(True)
        return {var: count for var in columns[:1] if (count := self.copies(var, room))}

    def _sweep(self, core: Core, reacher: Reacher) -> int:
        stage, vector = self.stage, core.vector
        is_fused = core.short or core.flat
        if vector not in self.axes or is_fused or advancing(stage) or is_open_ended(stage):
            return 0
        moving = [read for read in self.timer.hot if reacher.moves(read)]
        is_far = any(reacher.stride(r, self.ranges[-1]) > 4 * self.native for r in moving)
        is_cheap = self.model.cost(stage.name, True) < CHEAP_TERM
        is_large = self.terms >= _LEAST_TERMS_TO_SWEEP and self.length(vector) > core.lanes
        is_input = any(read.source not in reacher.wishes for read in moving)
        lanes = _SWEEP_BYTES // self.model.target.vector_bytes * self.native
        return (
            lanes // core.lanes * core.lanes if is_far and is_cheap and is_large and is_input else 0
        )
