"""Write the directives that give one stage its tiles and its core.

From the outside in: tiles, the other loops over elements, the reduction, unrolled copies, lanes.
"""

import math
from dataclasses import dataclass

from vecdsl.autoschedule.cpu.cores import Core
from vecdsl.autoschedule.cpu.fusion import LEAST_FOR_THREADS, Tiling
from vecdsl.autoschedule.cpu.tiles import CONTRACTION_BLOCK, rereads
from vecdsl.autoschedule.directing import Directing
from vecdsl.autoschedule.model import (
    Box,
    Model,
    advancing,
    element_bytes,
    ignored,
    length,
)
from vecdsl.lang.expr import Expr
from vecdsl.lang.stages import Stage, is_open_ended
from vecdsl.schedule import Schedule
from vecdsl.schedule.widths import natural_lanes
from vecdsl.target import Machine

# A float sum adds at most this many terms in a row. A tile of a contraction is dearer to add up.
_BLOCK, _LEAST_BLOCK = 128, 64
# With fewer, adding a tile to memory takes a noticeable share of the time to compute it.
_FEWEST_TERMS = 32


@dataclass(frozen=True)
class Sites:
    """The loops at which producers can be placed."""

    tile: str | None
    row: str | None


class Shaper(Directing):
    def __init__(self, stage: Stage, box: Box, model: Model[Machine], schedule: Schedule) -> None:
        super().__init__(stage, box, model, schedule)
        self._model = model
        self._copies: dict[Expr, str] = {}

    def shape(
        self, core: Core, tiling: Tiling, at_root: bool = False, is_partner: bool = False
    ) -> Sites:
        """A partner's outermost loop is the one over tiles, whatever they cut."""
        stage, rest, steps = self._stage, self._rest, advancing(self._stage)
        tiles = [self._outer_part(var, factor) for var, factor in tiling.factors.items()]
        row = rest[tiling.row] if tiling.row else None
        if core.vector and (joined := [rest.pop(var) for var in core.flat if var in rest]):
            # Loops of one iteration, and the tiles' own, may lie between them.
            joined.append(rest[core.vector])
            self._reorder([*[name for name in self._order if name not in joined], *joined])
            rest[core.vector] = self._fused(joined, "flat")
        sweep = [self._inner_part(core.vector, core.sweep)] if core.vector and core.sweep else []
        lanes = []
        if sweep:
            sweep[0], inner = self._split(sweep[0], core.lanes)
            lanes = [inner]
        elif core.vector:
            lanes = [self._inner_part(core.vector, core.lanes)]
        lanes += [self._inner_part(var, count) for var, count in core.short.items()]
        copies = {var: self._inner_part(var, factor) for var, factor in core.unrolled.items()}
        last = [rest.pop(var) for var in ignored(stage)]
        is_long = last and (self._lengths[last[-1]] > 1 or last[-1] in self._open)
        if is_long and core.vector not in [axis.var for axis in stage.axes]:
            last[-1:] = self._split(last[-1], natural_lanes(stage, self._model.target))
            self._s.vectorize(last[-1])
        terms = sorted(self._ranges, key=self._nearness) if core.is_contraction else self._ranges
        block = CONTRACTION_BLOCK if core.is_contraction else _BLOCK
        block = max(block // math.prod(core.unrolled.get(v, 1) for v in self._ranges), _LEAST_BLOCK)
        ranges = self._blocked([rest.pop(var) for var in terms if var in rest], block)
        ranges += [copies.pop(var) for var in self._ranges if var in copies]

        strip = rest.get(core.vector) if core.packed and core.vector else None
        middle = sorted(rest, key=lambda var: self._rank(var, core, steps))
        middle_names = [rest[var] for var in middle]
        hoisted: list[str] = []
        if any(var in self._ranges for var in tiling.factors) and not is_partner:
            is_blocked = rereads(stage, core, self._model)
            outer = [*tiles, *middle_names] if is_blocked else [*middle_names, *tiles]
        else:
            hoisted = self._hoisted(ranges, core) if middle else []
            outer, ranges = [*tiles, *hoisted, *middle_names], ranges[len(hoisted) :]
        inside = [*sweep, *copies.values()]
        if core.vector in self._ranges:
            order = [*outer, *ranges, *inside, *lanes, *last]
        elif is_open_ended(stage):
            order = [*outer, *inside, *lanes, *ranges, *last]
        else:
            order = [*outer, *ranges, *last, *inside, *lanes]
        self._reorder(order)

        tile = self._fused(tiles, "tile") if tiles else None
        if lanes:
            self._s.vectorize(self._fused(lanes, "lanes"))
        for var in core.unrolled:
            self._s.unroll(self._copies[var])
        if self._ranges and any(var in core.unrolled for var in steps):
            self._s.defer()
        if tile:
            self._s.parallel(tile)
        elif (
            at_root
            and steps
            and steps[-1] in middle
            and len(middle) > len(steps)
            and middle[-1] not in steps
        ):
            self._threads_in_a_step(
                [rest[var] for var in middle[middle.index(steps[-1]) + 1 :]], steps
            )
        for source in core.packed:
            self._s.cache_read(source, at=strip or (hoisted[-1] if hoisted else tile or order[0]))
        return Sites(tile, row)

    def _rank(self, var: Expr, core: Core, steps: list[Expr]) -> tuple[int, int]:
        """Packed strips go outside the rows that share them, and turned blocks follow their rows.

        A recurrence's steps go in order.
        """
        if var in steps:
            return 1, steps.index(var)
        if steps:
            axes = [axis.var for axis in self._stage.axes]
            is_ahead = axes.index(var) < min(
                map(axes.index, steps)
            ) and var in self._model.independent(self._stage)
            return (0 if is_ahead else 2), 0
        is_turned = var in core.unrolled and not self._ranges
        return int(var in core.sharing or is_turned), 0

    def _nearness(self, var: Expr) -> float:
        """Greatest for the range along which the terms' reads move least, which goes innermost."""
        model = self._model
        reads = [read for read in model.reads_by[self._stage.name] if read.in_terms]
        return -min(filter(None, [model.stride(r, var, self._box) for r in reads]), default=0)

    def _hoisted(self, ranges: list[str], core: Core) -> list[str]:
        """The outer loops of a contraction so long that the next rows would find none in cache."""
        stage, at = self._stage, 0
        if not core.is_contraction or stage.step or advancing(stage):
            return []
        most = self._model.target.l2_bytes // 2 // (core.lanes * element_bytes(stage))
        terms = [math.prod(self._lengths[n] for n in ranges[at:]) for at in range(len(ranges) + 1)]
        while terms[at] > most and terms[at + 1] >= _FEWEST_TERMS:
            at += 1
        return ranges[:at]

    def _threads_in_a_step(self, inside: list[str], steps: list[Expr]) -> None:
        work = self._model.work(self._stage, self._box) / math.prod(
            length(self._box[v]) for v in steps
        )
        if work >= LEAST_FOR_THREADS:
            self._s.parallel(max(inside, key=lambda name: min(self._lengths[name], 64)))

    def _outer_part(self, var: Expr, factor: int) -> str:
        if factor == 1:
            return self._rest.pop(var)
        outer, self._rest[var] = self._split(self._rest[var], factor)
        return outer

    def _inner_part(self, var: Expr, factor: int) -> str:
        name = self._rest[var]
        if self._lengths[name] == factor and name not in self._open:
            inner = self._rest.pop(var)
        else:
            self._rest[var], inner = self._split(name, factor)
        self._copies[var] = inner
        return inner
