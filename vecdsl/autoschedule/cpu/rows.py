"""The rows of a register tile: which axes are unrolled around a reduction's lanes, and how far."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from vecdsl.analysis.estimates import guess
from vecdsl.autoschedule.boxes import middle
from vecdsl.autoschedule.cpu.cores import Core
from vecdsl.autoschedule.cpu.proposing import (
    CHEAP_TERM,
    FEW_TERMS,
    MOST_ROWS,
    MOST_VECTORS,
    Proposer,
)
from vecdsl.autoschedule.cpu.reaches import Reacher
from vecdsl.autoschedule.cpu.recurrences import can_defer
from vecdsl.autoschedule.cpu.timing import window_along
from vecdsl.autoschedule.model import Read
from vecdsl.autoschedule.traits import advancing
from vecdsl.lang.expr import Expr

_MOST_IN_TWO_SIDES = 18


class Rows:
    """For the lanes of `plain`. `inner` are the terms that one row would unroll."""

    def __init__(
        self, own: Proposer, plain: Core, inner: Mapping[Expr, int], reacher: Reacher
    ) -> None:
        assert plain.vector is not None
        self._own, self._inner, self._reacher = own, inner, reacher
        self._vector, self._fused = plain.vector, {*plain.short, *plain.flat}
        self._moving = [read for read in own.timer.hot if reacher.moves(read)]

    def tiles(self, cores: Sequence[Core]) -> Iterator[Core]:
        """Each of `cores`, which differ only in their widths, with each choice of rows."""
        own, axes = self._own, self._axes()
        for at, row in enumerate(axes):
            is_contraction = self._vector in own.axes and not any(self._moves_with(row))
            is_contraction |= row in advancing(own.stage)
            for core in cores if is_contraction or not self._has_edges() else ():
                tile = replace(core, is_contraction=is_contraction)
                for sides in self._sides(tile, row, axes[at + 1 :]):
                    yield replace(tile, unrolled=sides)

    def _axes(self) -> list[Expr]:
        """Those along which the terms have the same vectors again, or results can be turned."""
        own, vector, reacher = self._own, self._vector, self._reacher
        stage, model = own.stage, own.model
        if can_defer(stage, model) and vector in model.independent(stage):
            return advancing(stage)[:1]
        bounds = {v for each in stage.ranges for v in each.start.variables | each.stop.variables}
        if own.terms > FEW_TERMS and vector in own.axes and vector not in bounds:
            # Rows whose ranges end a term apart still have most terms in common.
            bounds = {var for var in bounds if not self._moves_ends_slowly(var)}
        free = [v for v in own.axes if v not in (vector, *self._fused, *bounds) and own.is_long(v)]
        # A stage that is fused with others gains more from going a row at a time.
        is_alone = stage.name in model.outputs and own.box == model.whole(stage)
        given = [read for read in self._moving if is_alone and read.source not in model.stages]
        sharing = [
            var
            for var in reversed(free)
            if not all(self._moves_with(var))
            or model.common_cost(stage.name, [var], vector) >= CHEAP_TERM
            or any(window_along(var, read, self._inner, stage, model) > 2 for read in given)
        ]
        columns = own.columns([*own.timer.hot, *own.timer.cold], free, reacher)
        if vector in own.ranges:
            columns = [v for v in columns if own.is_whole(v) and own.length(v) <= MOST_ROWS]
        picked = [read for read in self._moving if reacher.stride(read, vector) == math.inf]
        columns += [
            var
            for var in free
            if own.is_whole(var) and own.length(var) <= MOST_VECTORS
            if any(reacher.stride(read, var) == 1 for read in picked)
        ]
        # With one vector of terms at a time, each would wait for the one before.
        is_chain = vector in own.ranges and own.length(vector) <= own.native < own.terms
        return list(dict.fromkeys([*sharing, *columns, *(free[-1:] if is_chain else [])]))

    def _moves_with(self, var: Expr) -> list[bool]:
        """For each read that takes vectors."""
        return [var in read.variables for read in self._moving]

    def _moves_ends_slowly(self, var: Expr) -> bool:
        """Whether no end of a range moves by more than one term with each step of `var`."""
        own = self._own
        ends = [end for each in own.stage.ranges for end in (each.start, each.stop)]
        if var not in own.axes or advancing(own.stage) or any(end.reads for end in ends):
            return False
        here = {**own.model.sizes, **middle(own.box)}
        there = {**here, var: here[var] + 1}
        return all(abs(guess(end, there) - guess(end, here)) <= 1 for end in ends)

    def _has_edges(self) -> bool:
        """With registers for masks, one that all the rows have in common is worked out once."""
        vector = self._vector
        even = [read for read in self._moving if self._reacher.stride(read, vector) < math.inf]
        is_masked = any(r.is_guarded and not (self._inner and vector in r.indices) for r in even)
        return is_masked and not self._own.model.target.has_masked_memory

    def _sides(self, tile: Core, row: Expr, others: list[Expr]) -> Iterator[dict[Expr, int]]:
        """A tile has a second side if `row` is short, or if it shares only one of two operands."""
        own, room = self._own, self._room(tile)
        if (rows := self._height(tile, row, min(room, MOST_ROWS))) < 2:
            return
        yield {row: rows}
        is_short = tile.is_contraction and own.is_whole(row) and rows == own.length(row)
        may_cross = self._vector in own.ranges and not any(map(self._can_pass_by, self._moving))
        for var in others if not advancing(own.stage) else ():
            uses = {*zip(self._moves_with(row), self._moves_with(var), strict=True)}
            is_crossed = may_cross and uses == {(True, False), (False, True)}
            more = self._height(tile, var, min(room, _MOST_IN_TWO_SIDES) // rows)
            if more > 1 and (is_crossed or (is_short and uses == {(False, False)})):
                yield {var: more, row: rows}

    def _can_pass_by(self, read: Read) -> bool:
        """Whether one side holds all that need a producer's element, which need not be stored."""
        own = self._own
        readers = math.prod(own.length(var) for var in own.axes if var not in read.variables)
        return read.source in own.model.stages and readers <= MOST_ROWS

    def _room(self, tile: Core) -> int:
        """For how many rows there are registers."""
        own, registers = self._own, self._own.model.target.vector_registers
        vectors = math.ceil(tile.lanes * math.prod(tile.short.values()) / own.native)
        # One register takes what a row shares out to its lanes, and one a term's own arithmetic.
        scratch = 2 if own.timer.operations > 1 else 1
        spare = registers - len(self._moving) * vectors - scratch
        most = registers * (13 if vectors == 1 else 12) // 16
        return min(most, spare) // (vectors * own.state_registers)

    def _height(self, tile: Core, row: Expr, most: int) -> int:
        """`most` rows, unless fewer would leave less over."""
        most, height = max(most, 1), self._own.length(row)
        if not tile.is_contraction and height > most:
            most = min(most, MOST_VECTORS)
        return math.ceil(height / math.ceil(height / most)) if height < 8 * most else most
