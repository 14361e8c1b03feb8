"""Propose cores for a stage with no reduction: how many vectors at once, and what to unroll."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from vecdsl.analysis.costs import FUNCTION
from vecdsl.autoschedule.boxes import element_bytes, length
from vecdsl.autoschedule.cpu.cores import Core
from vecdsl.autoschedule.cpu.packing import turned_by_strips
from vecdsl.autoschedule.cpu.pressure import bytes_per_lane
from vecdsl.autoschedule.cpu.proposing import MOST_AT_ONCE, MOST_COPIED_COST, MOST_VECTORS, Proposer
from vecdsl.autoschedule.cpu.reaches import Reacher, period_of
from vecdsl.autoschedule.traits import advancing
from vecdsl.lang.expr import Expr, walk
from vecdsl.lower.flatten import CACHE_LINE
from vecdsl.schedule.widths import MOST_LANES

# A map interleaves one vector for each so many operations.
_COST_PER_VECTOR = 6
# The partial vectors at the ends of a row this long do not matter.
_LONG_ROW = 1 << 16
# A reshape's rows this long are taken one at a time.
_LEAST_RUN = 8
_ROUND_ROW_BYTES = 1024
# The others hold constants.
_SHARE_OF_REGISTERS = 0.75
# Beside so many operations, one value that goes to the stack and back does not show.
_COST_PER_SPILL = 24
_FEW_STEPS, _LEAST_PASSES, _MANY_PASSES = 4, 8, 16


class MapProposer(Proposer):
    def candidates(self, plain: Core, reacher: Reacher) -> Iterator[Core]:
        count = self._at_once(plain)
        core = self.fitted(plain, count)
        found = [*self._maps(plain, count, reacher), *self.packed_once(plain, [count], reacher)]
        found += turned_by_strips(core, self.stage, self.box, self.model, reacher, self.native)
        if self.stage.name not in self.model.unrolling or plain.spans(last := self.axes[-1]):
            yield from found
        else:
            # In a loop, each piece would work out again what they have in common.
            pieces = {last: self.length(last)}
            yield from (replace(each, unrolled=pieces) for each in found if not each.unrolled)
            yield from (each for each in found if each.unrolled.items() >= pieces.items())

    def finished(self, core: Core, reacher: Reacher) -> Core:
        return self._in_whole_lines(self._in_registers(core, reacher))

    def _in_registers(self, core: Core, reacher: Reacher) -> Core:
        """Fewer lanes, if their values would go to the stack and back."""
        machine, lanes = self.model.target, core.lanes
        if core.vector is None or core.unrolled or core.short or lanes.bit_count() > 1:
            return core
        dtypes = [*self.stage.dtypes, *[self.model.dtype(r.source) for r in self.timer.cold]]
        least = min(self.native, machine.vector_bytes // min(max(e.itemsize for e in dtypes), 4))
        if lanes <= least:
            return core
        held = self.model.remembered(bytes_per_lane, self.stage.name, core.vector)
        room = machine.vector_registers * _SHARE_OF_REGISTERS
        spills = self.model.cost(self.stage.name, False) / _COST_PER_SPILL / least
        while lanes > least and held * lanes / machine.vector_bytes > room + spills * lanes:
            lanes //= 2
        return replace(core, lanes=lanes)

    def _in_whole_lines(self, core: Core) -> Core:
        """Turned squares fill whole lines, if rows at a round pitch would push out half a one."""
        stage, size = self.stage, element_bytes(self.stage)
        is_turned = bool(core.unrolled) and not (core.short or core.flat or advancing(stage))
        if (
            not is_turned
            or stage.name not in self.model.outputs
            or core.vector is not self.axes[-1]
        ):
            return core
        copies, row = math.prod(core.unrolled.values()), self.length(self.axes[-1]) * size
        is_half = 2 * core.lanes * size == CACHE_LINE and copies >= self.native
        collides = not row % _ROUND_ROW_BYTES and self.is_whole(self.axes[-1])
        is_plain = len(self.timer.reads) == 1 and copies * self.bulk(False) <= MOST_COPIED_COST / 8
        return replace(core, lanes=2 * core.lanes) if is_half and collides and is_plain else core

    def _maps(self, plain: Core, count: int, reacher: Reacher) -> Iterator[Core]:
        assert plain.vector is not None
        is_apart = any(map(reacher.is_apart, self.timer.cold))
        count = self._short_at_once(plain) if plain.short else 1 if is_apart else count
        core = self.fitted(plain, count)
        yield self._in_step(core) or core
        steps = advancing(self.stage)[-1:]
        across = steps * (plain.vector in self.model.independent(self.stage))
        for var in self.columns(self.timer.cold, [*self.axes, *across], reacher) * (not plain.flat):
            # Where a guard fails in some lanes, the read is written out lane by lane.
            copies, guarded = self.copies(var), sum(r.is_guarded for r in self.timer.cold)
            guarded *= not (var in steps and self.model.target.has_masked_memory)
            if copies * (self.bulk(False) + 2 * guarded * self.native) <= MOST_COPIED_COST:
                yield replace(self.fitted(plain, 1), unrolled={var: copies})
            if var in steps and self.timer.waited_for:
                yield from self._hiding_a_chain(plain, {var: min(copies, _FEW_STEPS)})
            elif var in steps and copies == self.native and self._has_many_rows(plain.vector):
                half = {var: max(copies // 2, _FEW_STEPS)}
                yield from islice(self._hiding_a_chain(plain, half), 1)
        if across and not is_apart and self.timer.is_one_chain(core):
            yield from self._hiding_a_chain(plain, {})
        if steps and not plain.flat and (rows := self.items_by_turns(core, MOST_VECTORS)):
            yield replace(core, unrolled=rows)
        if is_apart and not plain.flat and (item := self.small_item(plain.vector)):
            yield replace(self.fitted(plain, 1), unrolled=item)

    def _short_at_once(self, plain: Core) -> int:
        """For lanes that run through short rows, whose vectors are taken one after another."""
        if self.model.cost(self.stage.name, False) < FUNCTION:
            return 1
        lanes = plain.lanes * math.prod(plain.short.values())
        room = MOST_COPIED_COST / self.bulk(False) * self.native
        most = min(MOST_LANES, room) / lanes, self.extent(plain) / plain.lanes / _LEAST_PASSES
        return next((count for count in (MOST_VECTORS, 2) if count <= min(most)), 1)

    def _has_many_rows(self, var: Expr) -> bool:
        """Whether two vectors of them leave none over, or so few that their gathers do not show."""
        rows, lanes = length(self.model.whole(self.stage)[var]), 2 * self.native
        return not rows % lanes or rows >= _MANY_PASSES * lanes

    def _hiding_a_chain(self, plain: Core, steps: dict[Expr, int]) -> Iterator[Core]:
        """More vectors of a batch for a recurrence's `steps`, as long as each core has some."""
        is_whole = self.box == self.model.whole(self.stage)
        most = self.extent(plain) // (self.model.target.cores if is_whole else 1) / self.native
        bulk = math.prod(steps.values()) * self.bulk(False)
        for count in 2, MOST_VECTORS:
            if count <= most and count * bulk <= MOST_COPIED_COST:
                yield replace(self.fitted(plain, count), unrolled=steps)

    def _in_step(self, plain: Core) -> Core | None:
        """Lanes that keep in step with an index's quotient or remainder, so that none divides."""
        assert plain.vector is not None
        period = math.lcm(*[period_of(read, plain.vector) for read in self.timer.cold])
        if plain.short or plain.flat or period.bit_count() < 2:
            return None
        if not period % self.native:
            return replace(plain, lanes=math.gcd(period, plain.lanes))
        lasts = [read.indices[-1] for read in self.timer.cold if read.indices]
        has_remainder = any(e.op == "mod" and e.args[0] is plain.vector for e in walk(lasts))
        is_run = has_remainder and period >= min(self.native, _LEAST_RUN)
        lanes = period if is_run else math.lcm(period, self.native)
        return replace(plain, lanes=lanes) if lanes <= min(MOST_LANES, self.extent(plain)) else None

    def _at_once(self, plain: Core) -> int:
        """How many vectors of a map to interleave, so that each hides the others' latency."""
        assert plain.vector is not None
        cost, extent = self.model.cost(self.stage.name, False), self.extent(plain)
        count = math.ceil(extent / self.native)
        is_row = plain.vector in self.axes[1:] and self.is_whole(plain.vector) and not plain.flat
        is_small = count <= MOST_VECTORS and self.bulk(False) * count <= MOST_COPIED_COST / 4
        if is_row and is_small and count * self.native <= MOST_LANES:
            # With no loop along a short row, its masks and what is the same in all rows stay put.
            return count
        count = min(1 << int(math.log2(max(cost / _COST_PER_VECTOR, 1))), MOST_AT_ONCE)
        if self.stage.name in self.model.outputs and plain.vector in self.axes[-1:]:
            # Only whole cache lines can be streamed.
            count = max(count, CACHE_LINE // (self.native * element_bytes(self.stage)))
        if element_bytes(self.stage) < 4 and not self.model.target.has_masked_memory:
            # The partial vector at the end of a row has no masked load or store.
            count = count if extent >= _LONG_ROW or not extent % (count * self.native) else 1
        # The steps of a function wait for each other, however much other work there is.
        most = MOST_COPIED_COST * (2 if self.stage.name in self.model.maps_with_functions else 1)
        while count > 1 and (
            self.bulk(False) * count > most
            or count * self.native > MOST_LANES
            or (count > MOST_VECTORS and cost >= 2 * FUNCTION)
            or (
                -extent % (count * self.native) > extent / 16 + -extent % self.native
                # The vectors beyond a known end are left out.
                and not (is_row and count <= MOST_VECTORS)
            )
            or (not self.is_fixed(plain.vector) and count > MOST_VECTORS and extent < _LONG_ROW)
        ):
            count //= 2
        return count
