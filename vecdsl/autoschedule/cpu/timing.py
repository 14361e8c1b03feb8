"""Estimate how long a core takes over a box, in simple vector instructions."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping

from vecdsl.analysis import sites
from vecdsl.autoschedule.boxes import Box, length, tile_of
from vecdsl.autoschedule.cpu.cores import Core
from vecdsl.autoschedule.cpu.dots import narrow_sum
from vecdsl.autoschedule.cpu.reaches import GATHER_PER_LANE, Reach, Reacher, period_of
from vecdsl.autoschedule.cpu.short_rows import has_short_rows
from vecdsl.autoschedule.cpu.sources import is_a_far_operand, uses_of
from vecdsl.autoschedule.directing import adds_floats
from vecdsl.autoschedule.model import Model, Read
from vecdsl.autoschedule.traits import (
    advancing,
    drops_points,
    has_one_target,
    ignored,
    links_of,
    waited_for,
)
from vecdsl.lang.dtypes import is_float
from vecdsl.lang.expr import Expr
from vecdsl.lang.stages import Fold, Func, Reduce, Scatter, Stage, is_open_ended, used_by_terms
from vecdsl.lower.nests.across import LEAST_ROWS
from vecdsl.target import Machine

# A scalar instruction, and one update of a scatter, beside a vector instruction.
_SCALAR, _UPDATE = 0.6, 2
# A loop over the lanes that count ends where it was not foreseen.
_GUESSING = 40
# What could run while one instruction waits for the one before, or for a store to be read back.
_LATENCY, _FORWARDING, _MASKED_FORWARDING = 6, 8, 30
# The same for each instruction between the steps of a scan along rows, which are turned meanwhile.
_LINK = 14
# A register tile with only just enough accumulators to hide that stalls whenever a load is late.
_CROWDED = 2.2
# Each step of combining lanes waits for the one before.
_WAITING = 1.5
# With no registers for masks, a partial register tile takes this much more than a whole one.
_PARTIAL_PASS = 0.5
# There, a partial vector that gathers, at a place that data decides, takes this many whole ones.
_LAST_GATHER = 6
# To take in a term with its position, if that is known to be later and if not.
_LATER_POSITION, _ANY_POSITION = 5, 9
# A function's steps are hidden by so many vectors.
_IN_FLIGHT = 4
# So many times its cost is what a function takes, if nothing else can run meanwhile.
_WAIT_IN_FUNCTIONS = 4
# The share of time that it loses with half as many, and with more, which spill.
_STALL, _SPILLING = 0.11, 0.1
# How many terms a sweep or a small register tile takes in each pass.
TERMS_AT_ONCE = 4
# Chains this short overlap with those of the next elements.
_SHORT_CHAIN = 16
# A fold with this many operations for each register of its states can afford to spill them.
_WORK_PER_STATE = 8
# Of the loads and the arithmetic, this share of the lesser is not hidden behind the other.
_UNHIDDEN = 0.5
# What arrives from beyond the second cache, and what a short run costs beside its own bytes.
_BYTES_PER_INSTRUCTION, _FETCHED_BYTES = 8, 64
# The same for the first of many passes through an array, while the other passes fetch nothing.
_BYTES_PER_WAIT, _FEW_USES, _LEAST_TERMS_TO_WAIT = 4.5, 4, 64
# To interleave one vector of narrow terms with the next ones.
_INTERLEAVING = 0.75


class Timer:
    def __init__(self, stage: Stage, box: Box, model: Model[Machine]) -> None:
        self._stage, self._box, self._model = stage, box, model
        self._has_masks = model.target.has_masked_memory
        self._ranges = {each.var for each in stage.ranges}
        self._axes = [axis.var for axis in stage.indices]
        self._terms = math.prod(length(box[var]) for var in self._ranges) if self._ranges else 0
        self._elements = math.prod(length(box[var]) for var in self._axes)
        self._repeats = math.prod(length(box[var]) for var in ignored(stage))
        self.reads = list(model.reads_by[stage.name])
        self.hot = [read for read in self.reads if read.in_terms]
        self.cold = [read for read in self.reads if not read.in_terms]
        if isinstance(stage, Func):
            self.cold.append(Read(stage.name, stage.name, tuple(self._axes), False, False))
        # Axes along which a recurrence has the same terms, so that unrolled copies share them.
        self.alike = (
            {*self._axes} - used_by_terms(stage) if advancing(stage) and self._ranges else set()
        )
        self.waited_for = waited_for(stage) if advancing(stage) else 0
        self._links = links_of(stage) if len(advancing(stage)) == 1 else 0
        self._combining = _combining(stage, _ANY_POSITION)
        self._in_terms = max(model.cost(stage.name, True) - len(self.hot) - 1, 0)
        self._in_terms += _combining(stage, _LATER_POSITION)
        self._in_terms -= adds_floats(stage) and self._in_terms > 1
        self.narrow = model.remembered(narrow_sum, stage.name)
        self._outside = max(model.cost(stage.name, False) - len(self.cold), 0)

    @property
    def operations(self) -> float:
        """The arithmetic instructions of one term."""
        return self._in_terms

    def waits_long(self, states: int) -> bool:
        """Whether a fold's step has so much work for each state that spilling them costs little."""
        return self._in_terms >= _WORK_PER_STATE * states

    def scalar(self, rows: int = 1, corners: Iterable[Expr] = ()) -> float:
        """A recurrence may take a step in several `rows` at once, and a scatter its `corners`."""
        operations, last = self._in_terms, [*corners][-1:]
        for var in last:
            operations = self._per_copy(operations, None, {var: length(self._box[var])})
        term = _SCALAR * (max(operations, len(self.hot)) + (not last))
        term += _UPDATE * isinstance(self._stage, Scatter)
        outside = _SCALAR * (self._outside + len(self.cold))
        if (steps := advancing(self._stage)) and not self._ranges:
            after = self._axes[self._axes.index(steps[-1]) + 1 :]
            chains = rows * math.prod(length(self._box[var]) for var in after)
            # What is the same at each step stays in a register.
            steady = sum(steps[-1] not in read.variables for read in self.cold)
            outside -= 0 if after else _SCALAR * steady
            waits = max(sum(read.source == read.host for read in self.reads), 1)
            wait = max(_LATENCY * waits + _FORWARDING, _LINK * self._links * (not after))
            outside = max(outside, wait / chains)
        return self._elements * (max(term, self._latency()) * self._terms / self._repeats + outside)

    def vectors(self, core: Core, native: int, reacher: Reacher) -> float:
        vector, count = core.vector, math.prod(core.short.values())
        assert vector is not None
        vectors = math.ceil(core.lanes * count / native)
        extent = math.prod(length(self._box[var]) for var in (*core.flat, vector))
        # A last, partial pass is partly skipped.
        passes = (math.ceil(extent / core.lanes) + math.ceil(extent * count / native) / vectors) / 2
        if self._ranges and vector in self._axes and not self._has_masks:
            passes = _unmasked_passes(extent, core.lanes)
        staggering = 1.0
        if any(r.start.reads and vector in r.start.variables for r in self._stage.ranges):
            # One counter runs through all the lanes' ranges, which as a rule do not overlap.
            passes = 2 * extent / vectors
        elif vector in self._axes:
            staggering = self._staggering(vector, core.lanes)
        rows = {var: n for var, n in core.unrolled.items() if var not in self._ranges}
        height, others = math.prod(rows.values()), self._elements / count
        for var, n in rows.items():
            count_of_rows = length(self._box[var])
            others *= (math.ceil(count_of_rows / n) / count_of_rows + 1 / n) / 2
        masked = self._masking(extent * count, native) / passes
        term = self._term(core, vectors, rows, native, reacher) + masked * len(self.hot)
        term += self._unturned(core, vectors, rows, reacher)
        if vector in self._ranges:
            passes += _LAST_GATHER * self._ends_in_a_masked_gather(vector)
            finishing = self._finishing(core, native, height, reacher)
            return others * (passes * self._terms / extent * term / self._repeats + finishing)
        mixed = [(self._stage.name, var) for var in (vector, *core.short, *core.flat)]
        operations = self._outside + sum(self._model.unchosen.get(each, 0) for each in mixed)
        # Lanes along a long row would keep what its elements have in common outside their loop.
        if not self._ranges and all(n >= length(self._box[var]) for var, n in rows.items()):
            operations = self._per_copy(operations, vector, rows)
        outside = self._pass(self.cold, operations, core, vectors, rows, reacher)
        outside += masked * len(self.cold) * height
        if advancing(self._stage) and not self._ranges and self.is_one_chain(core):
            wait = _MASKED_FORWARDING if extent * count % native else _FORWARDING
            step = _LATENCY + _WAIT_IN_FUNCTIONS * self.waited_for + self._wait_for_its_body()
            if any(map(reacher.is_apart, self.cold)):
                step = max(step, _LINK * self._links)
            outside = max(outside, step * core.copies(advancing(self._stage)) + wait)
        elif self._waits_for_its_sum(core):
            term = max(term, _CROWDED * _LATENCY)
        if is_open_ended(self._stage) and not isinstance(self._stage, Scatter):
            outside += _GUESSING
        return (
            others / extent * passes * (self._terms * staggering * term / self._repeats + outside)
        )

    def _finishing(self, core: Core, native: int, height: int, reacher: Reacher) -> float:
        """To combine the lanes of so many rows' terms, and to store their results."""
        vectors, steps = math.ceil(core.lanes / native), math.log2(min(core.lanes, native))
        results = _SCALAR * (self._outside + len(self.cold)) * height
        if not isinstance(self._stage, Func):
            return results
        waiting = _WAITING * math.sqrt(self._combining)
        if not self.takes_short_rows(core, reacher):
            return height * waiting * (steps * (1 + self._combining) + vectors) + results
        pairs = sum(math.ceil(height / 2**step) for step in range(1, int(steps) + 1))
        states = len(sites.terms(self._stage))
        across = pairs * (2 * states + self._combining) + height * self._combining * (vectors - 1)
        long = [var for var in self._axes if length(self._box[var]) > 1]
        together = core.copies(long[-1:])
        return across + waiting * steps + results / (together if together.bit_count() == 1 else 1)

    def takes_short_rows(self, core: Core, reacher: Reacher) -> bool:
        """Whether it reads a few as one run, and combines their lanes together.

        Other tiles do the second too, but gain too little to be chosen for it.
        """
        rows = {var: n for var, n in core.unrolled.items() if var in self._axes}
        is_plain = core.vector in self._ranges and core.lanes.bit_count() == 1
        if not is_plain or math.prod(rows.values()) < LEAST_ROWS:
            return False
        is_long = max(length(self._box[var]) / n for var, n in rows.items()) > 1 + (len(rows) > 1)
        is_direct = not any(reacher.is_apart(r) for r in self.hot if r.source not in core.packed)
        return is_long and is_direct and has_short_rows(self._stage, self._model)

    def _staggering(self, vector: Expr, lanes: int) -> float:
        """A triangle's lanes all run as long as the longest of their ranges."""
        box, times = self._box, 1.0
        for each in self._stage.ranges:
            moves = sum(
                vector in end.variables and not end.reads for end in (each.start, each.stop)
            )
            times *= 1 + (moves == 1) * min(lanes, length(box[vector])) / 2 / length(box[each.var])
        return times

    def rereading(self, core: Core) -> float:
        """Without a register tile, each row goes again through what the rows have in common."""
        model, box, time = self._model, self._box, 0.0
        if core.is_contraction or advancing(self._stage):
            return 0
        for read in {each.source: each for each in self.hot}.values():
            inner, passes = dict(box), 1
            for var in self._axes:
                count = math.ceil(length(box[var]) / core.span(var))
                if var in model.moving_with(read.host, read.variables):
                    inner = dict(tile_of(inner, {var: core.span(var)}))
                elif var not in ignored(self._stage) and self._overflows(read, inner):
                    passes *= count
            time += (passes - 1) * model.bytes_read(read, box) / _BYTES_PER_INSTRUCTION
        return time

    def waiting(self, core: Core) -> float:
        """For a product's large arguments. Only a register tile's rows are fetched as it works."""
        model, stage = self._model, self._stage
        late = {
            read.source: model.size(read.source)
            for read in self.hot
            if read.source not in model.stages and self._terms >= _LEAST_TERMS_TO_WAIT
            if not core.is_contraction or core.vector in read.variables
            if is_a_far_operand(read, model) and uses_of(read, model) > _FEW_USES
        }
        size = sum(each for each in late.values() if each > model.target.last_cache_bytes / 4)
        if not size:
            return 0
        own, whole = (model.evaluations(stage, b, True) for b in (self._box, model.whole(stage)))
        return size * own / whole / _BYTES_PER_WAIT

    def striping(self, core: Core, reacher: Reacher) -> float:
        """Without a sweep, each strip of results takes a little of each row from memory."""
        if core.sweep or core.short or core.is_contraction or advancing(self._stage):
            return 0
        given = [read for read in self.hot if read.source not in reacher.wishes]
        across = [var for var in self._axes if var is core.vector] or self._axes
        return sum(self._strips(core, var, given, reacher) for var in across)

    def _strips(self, core: Core, var: Expr, given: list[Read], reacher: Reacher) -> float:
        model, box = self._model, self._box
        reads = {r.source: r for r in given if reacher.stride(r, var) == 1}.values()
        rows = tile_of(box, {each: core.span(each) for each in self._axes if each is not var})
        is_near = sum(model.bytes_read(read, rows) for read in reads) <= model.target.l2_bytes
        if is_near or core.step(var) >= length(box[var]):
            return 0
        elements = sum(model.bytes_read(r, box) / model.element_bytes(r.source) for r in reads)
        return elements / core.step(var) * _FETCHED_BYTES / _BYTES_PER_INSTRUCTION

    def _ends_in_a_masked_gather(self, vector: Expr) -> bool:
        picks = any(i.reads and vector in i.variables for read in self.hot for i in read.indices)
        return picks and is_open_ended(self._stage) and not self._has_masks

    def _overflows(self, read: Read, box: Box) -> bool:
        """Large sources share the second cache."""
        model, cache = self._model, self._model.target.l2_bytes
        large = {each.source for each in self.hot if model.size(each.source) > cache / 2}
        return model.bytes_read(read, box) * max(len(large), 1) > cache

    def _term(
        self, core: Core, vectors: int, rows: Mapping[Expr, int], native: int, reacher: Reacher
    ) -> float:
        if not self._ranges:
            return 0
        assert core.vector is not None
        rows = {var: n for var, n in rows.items() if var not in self.alike}
        operations = self._per_copy(self._in_terms, core.vector, rows)
        if isinstance(self._stage, Scatter):
            # What is the same in all lanes is scalar code, and is not repeated along a row.
            common = min(self._model.common_cost(self._stage.name, [core.vector]), operations)
            passes = math.ceil(length(self._box[core.vector]) / native)
            operations -= common * (1 - _SCALAR / passes)
        if self.narrow and core.vector in self._ranges:
            operations = self.narrow.operations + 1
        elif (count := self.interleaved(core)) > 1:
            assert self.narrow is not None
            time = self._pass(self.hot, self.narrow.operations + 1, core, vectors, rows, reacher)
            moving = [read.variables for read in self.hot if reacher.moves(read)]
            copies = sum(math.prod(n for v, n in rows.items() if v in each) for each in moving)
            return max(time, self._latency() * _CROWDED) / count + _INTERLEAVING * vectors * copies
        time = self._pass(self.hot, operations, core, vectors, rows, reacher)
        time *= self._stalling(vectors, math.prod(rows.values()))
        time += GATHER_PER_LANE * core.lanes * self._askew(core.vector, rows, reacher)
        if isinstance(self._stage, Scatter):
            time += self._updating(self._stage, core, vectors, native, reacher)
        return max(time, self._latency() * (_CROWDED if core.is_contraction else 1))

    def interleaved(self, core: Core) -> int:
        """How many terms an element's lane can take at once, if they are unrolled."""
        dot = self.narrow and self.narrow.dot
        if not dot or dot.kind == "distance" or core.vector not in self._axes or core.short:
            return 1
        return dot.terms if any(length(self._box[v]) >= dot.terms for v in self._ranges) else 1

    def updates_singly(self, core: Core, reacher: Reacher) -> bool:
        """Whether each lane of a scatter goes to its element by itself."""
        stage = self._stage
        assert isinstance(stage, Scatter)
        assert core.vector is not None
        return not (has_one_target(stage, core.vector) or self._writes_runs(stage, core, reacher))

    def _updating(
        self, stage: Scatter, core: Core, vectors: int, native: int, reacher: Reacher
    ) -> float:
        assert core.vector is not None
        if has_one_target(stage, core.vector):
            return vectors + 2 * math.log2(native) + _UPDATE
        if self._writes_runs(stage, core, reacher):
            count = length(self._box[core.vector])
            is_short = count < core.lanes <= native
            if is_short and self._model.is_fixed(stage, core.vector):
                return _UPDATE * count.bit_count()
            # A short row's masked store holds up the next load of it, or of its neighbour.
            return 2 * vectors + _FORWARDING * is_short
        # Where masks are vectors, it takes longer to check indices and take them apart.
        lane = _UPDATE + _SCALAR * (3 if self._has_masks else 14)
        return vectors * lane * native + _GUESSING * drops_points(stage)

    def _unturned(
        self, core: Core, vectors: int, rows: Mapping[Expr, int], reacher: Reacher
    ) -> float:
        """A tile with some rows missing gathers the terms that a whole one would turn."""
        counts = [length(self._box[var]) / n for var, n in rows.items() if self._ranges]
        share = sum(1 / math.ceil(count) for count in counts if count % 1)
        reads = [read for read in self.hot if read.source not in core.packed] if share else []
        lost = [sum(reacher.reach(r, rows)) - sum(reacher.reach(r, core.unrolled)) for r in reads]
        return share * vectors * sum(lost)

    def _askew(self, vector: Expr, rows: Mapping[Expr, int], reacher: Reacher) -> int:
        """The loads that gather because each lane counts from the start of its own range."""
        starts = [(each.var, each.start) for each in self._stage.ranges if not each.start.reads]
        moved = [var for var, start in starts if vector in start.variables]
        return sum(
            math.prod(n for var, n in rows.items() if var in read.variables)
            for read in self.hot
            if any(reacher.stride(read, var) > 1 for var in moved)
            or (not read.variables.isdisjoint(moved) and reacher.is_apart(read))
        )

    def _stalling(self, vectors: int, rows: int) -> float:
        """How much longer a function in a reduction's terms takes than at the best width."""
        reduction = self._stage.reduction if isinstance(self._stage, Func) else None
        if self._stage.name not in self._model.with_functions or not isinstance(reduction, Reduce):
            return 1
        # Three vectors take about as long as four.
        padding = (1 << (vectors - 1).bit_length()) / vectors
        if vectors * rows > _IN_FLIGHT:
            return padding * (1 + _SPILLING)
        return padding * (1 + _STALL * (_IN_FLIGHT / (vectors * rows) - 1))

    def _per_copy(self, operations: float, vector: Expr | None, rows: Mapping[Expr, int]) -> float:
        """What unrolled `rows` have in common is computed once."""
        common = min(self._model.common_cost(self._stage.name, rows, vector), operations - 1)
        return operations - max(common, 0) * (1 - 1 / math.prod(rows.values()))

    def _pass(
        self,
        reads: list[Read],
        operations: float,
        core: Core,
        vectors: int,
        rows: Mapping[Expr, int],
        reacher: Reacher,
    ) -> float:
        families: dict[object, list[Reach]] = defaultdict(list)
        most: dict[object, Reach] = {}
        for read in reads:
            is_packed = read.source in core.packed
            reach = Reach() if is_packed else reacher.reach(read, core.unrolled)
            if read.in_terms and self._is_out_of_step(read, core):
                reach = max(reach, Reach(0, GATHER_PER_LANE * core.lanes / vectors), key=sum)
            if sum(reach) > 1:
                reach = min(reach, reacher.in_step(read, core.lanes) or reach, key=sum)
            count: float = math.prod(n for var, n in rows.items() if var in read.variables)
            count *= vectors if reacher.moves(read) else 1
            count *= self._unshared(read, core, rows)
            if read.in_terms and self._ranges.isdisjoint(read.variables):
                count /= TERMS_AT_ONCE if core.sweep else self._terms
            item = None if is_packed else reacher.item(read, core.unrolled)
            families[item.place if item else read].append(reach.times(count))
            if item:
                most[item.place] = item.reach.times(vectors / core.copies(self._ranges))
        arithmetic, loads = operations * vectors * math.prod(rows.values()), 0.0
        for place, family in families.items():
            apart = Reach(*map(sum, zip(*family, strict=True)))
            reach = min(apart, most.get(place, apart), key=sum)
            arithmetic, loads = arithmetic + reach.shuffles, loads + reach.loads
        return max(arithmetic, loads) + _UNHIDDEN * min(arithmetic, loads) + _SCALAR

    def _is_out_of_step(self, read: Read, core: Core) -> bool:
        """Whether each lane would divide to find its group. If all reads do, there are phases."""
        if core.vector is None or core.short or core.vector not in read.variables:
            return False
        periods = self._model.remembered(_periods, self._stage.name, core.vector)
        period = periods[read]
        return bool(period % core.lanes and core.lanes % period) and 1 in periods.values()

    def _unshared(self, read: Read, core: Core, rows: Mapping[Expr, int]) -> float:
        """The share of the loads that is left, where unrolled rows have overlapping windows."""
        share = 1.0
        for row, height in rows.items() if not core.is_contraction else ():
            if (taps := window_along(row, read, core.unrolled, self._stage, self._model)) > 1:
                share *= (height + taps - 1) / (height * taps)
        return share

    def _masking(self, extent: int, native: int) -> float:
        """What each access pays for the partial vector at the end of a row."""
        return bool(extent % native) * (1 if self._has_masks else 4)

    def _latency(self) -> float:
        """The least time for one term."""
        reduction = self._stage.reduction if isinstance(self._stage, Func) else None
        if isinstance(reduction, Fold):
            return _LATENCY * math.sqrt(self._in_terms) * (1 + is_open_ended(self._stage))
        parts = reduction.accumulators if reduction else ()
        # With a position, each choice waits for a comparison with the last.
        is_chain = any(is_float(each.terms[0].dtype) or len(each.terms) > 1 for each in parts)
        return _LATENCY if is_chain and self._terms > _SHORT_CHAIN else 0

    def is_one_chain(self, core: Core) -> bool:
        """Whether each pass of a recurrence's core has to wait for the one before."""
        after = self._axes[self._axes.index(advancing(self._stage)[-1]) + 1 :]
        return all(length(self._box[var]) <= core.step(var) for var in after)

    def _wait_for_its_body(self) -> float:
        """For the longest of the short reductions that a recurrence's step has beside it."""
        model = self._model
        body = [model.stages[r.source] for r in self.reads if r.source in model.stages]
        counts = [
            math.prod(length(model.whole(each)[r.var]) for r in each.ranges)
            for each in body
            if each.step and each.ranges
        ]
        return _CROWDED * _LATENCY * min(max(counts, default=0), _SHORT_CHAIN)

    def _waits_for_its_sum(self, core: Core) -> bool:
        """Whether a step is one chain of terms, which all of a short row waits for."""
        return core.vector in self.alike and self.is_one_chain(core)

    def _writes_runs(self, stage: Scatter, core: Core, reacher: Reacher) -> bool:
        """Whether the lanes update adjacent elements, which they can do all at once."""
        var = core.vector
        assert var is not None
        for write in stage.writes:
            target = Read(stage.name, stage.name, (*self._axes, *write.index), True, False)
            moving = [index for index in target.indices if var in index.variables]
            is_even = all(index is var or index.op in ("add", "sub") for index in moving)
            if not is_even or reacher.stride(target, var) != 1:
                return False
        return True


def _periods(model: Model[Machine], name: str, var: Expr) -> dict[Read, int]:
    reads = [read for read in model.reads_by[name] if read.in_terms and var in read.variables]
    return {read: period_of(read, var) for read in reads}


def window_along(
    row: Expr, read: Read, unrolled: Mapping[Expr, int], stage: Stage, model: Model[Machine]
) -> int:
    """How many of the `unrolled` terms read what the next values of `row` read too."""
    terms = {each.var for each in stage.ranges} & unrolled.keys()
    moving = [index for index in read.indices if row in index.variables]
    if read.is_guarded or len(moving) != 1 or moving[0].op not in ("add", "sub"):
        return 1
    taps = moving[0].variables & terms
    is_even = not moving[0].reads and all(
        model.slope(read, moving[0], v) == 1 for v in {row, *taps}
    )
    return max((unrolled[var] for var in taps), default=1) if is_even else 1


def raggedness(stage: Stage, core: Core, box: Box, model: Model[Machine]) -> float:
    """How much longer a reduction's tiles take on average than `box`, if its lanes are full."""
    vector = core.vector
    if vector is None or not stage.ranges or vector not in [axis.var for axis in stage.indices]:
        return 1
    own, whole = length(box[vector]), length(model.whole(stage)[vector])
    if own % core.lanes or core.flat or core.short or not model.is_fixed(stage, vector):
        return 1
    if model.target.has_masked_memory:
        return math.ceil(whole / core.lanes) * core.lanes / whole
    return _unmasked_passes(whole, core.lanes) * core.lanes / whole


def _unmasked_passes(extent: int, lanes: int) -> float:
    return math.ceil(extent / lanes) + _PARTIAL_PASS * bool(extent % lanes)


def _combining(stage: Stage, with_position: int) -> float:
    """The instructions that take a term into the state."""
    reduction = stage.reduction if isinstance(stage, Func) else None
    if not isinstance(reduction, Reduce):
        return 1
    return sum(
        with_position if len(each.terms) > 1 else 2 if each.combiner in ("min", "max") else 1
        for each in reduction.accumulators
    )
