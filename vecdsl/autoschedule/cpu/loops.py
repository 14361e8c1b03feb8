"""Write the directives that give one stage its tiles and its core.

From the outside in: tiles, the other loops over elements, the reduction, unrolled copies, lanes.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass

from vecdsl.autoschedule.boxes import Box, Factors, length, tile_of
from vecdsl.autoschedule.cpu.cores import Core
from vecdsl.autoschedule.cpu.fusion import LEAST_FOR_THREADS, Tiling
from vecdsl.autoschedule.cpu.sources import (
    CONTRACTION_BLOCK,
    FAR_BYTES,
    STREAMS,
    batch_of,
    crosses_far_rows,
    most_terms_in_cache,
    rereads,
)
from vecdsl.autoschedule.cpu.vectors import is_one_row
from vecdsl.autoschedule.directing import Directing
from vecdsl.autoschedule.model import Model
from vecdsl.autoschedule.steering import NO_YES
from vecdsl.autoschedule.traits import advancing, ends_alike, ignored
from vecdsl.lang.expr import Expr
from vecdsl.lang.stages import Stage, is_open_ended
from vecdsl.schedule import Schedule
from vecdsl.schedule.plan import is_map
from vecdsl.schedule.widths import MOST_UNSPLIT_VECTORS, natural_lanes
from vecdsl.target import Machine

# A float sum adds at most this many terms in a row. A tile of a contraction is dearer to add up.
_BLOCK = 128
# With fewer, adding a tile to memory takes a noticeable share of the time to compute it.
_FEWEST_TERMS = 32
_FAR_BLOCK, _SPACED_TERMS = 128, 4
# The most elements in a tile of rows that are fused at any length.
_LONGEST_RUN = 1 << 14
# A row of fewer vectors does not pay for a loop of its own.
_LEAST_PASSES = 8
# The terms that all the elements of a tile take in before the next, where 0 is all of them.
_BLOCKS = (0, 64, 128, 256, 512)


@dataclass(frozen=True)
class Sites:
    """The loops at which producers can be placed.

    One step of `terms` is one pass of the core, and one of `elements` is all its passes. One of
    `block` takes all the tile's elements through some of the terms.
    """

    tile: str | None
    row: str | None
    block: str | None
    elements: str | None
    terms: str | None


class Shaper(Directing):
    def __init__(self, stage: Stage, box: Box, model: Model[Machine], schedule: Schedule) -> None:
        super().__init__(stage, box, model, schedule)
        self._model = model
        self._copies: dict[Expr, str] = {}
        self._spaced_copies: str | None = None
        self._phases: str | None = None

    def shape(
        self,
        core: Core,
        tiling: Tiling,
        at_root: bool = False,
        is_partner: bool = False,
        turned: Collection[str] = (),
    ) -> Sites:
        """A partner's outermost loop is the one over tiles, whatever they cut.

        The sources in `turned` are read from copies in which the terms are adjacent.
        """
        stage, rest, steps = self._stage, self._rest, advancing(self._stage)
        factors = self._fuse_open_rows(core, tiling)
        tiles = [self._outer_part(var, factor) for var, factor in factors.items()]
        row = rest[tiling.row] if tiling.row else None
        is_shared = is_partner or bool(tiling.partners)
        if core.vector and self._keeps_its_copies_apart(core, tiling, is_shared):
            self._open.add(rest[core.vector])
        sweep, lanes = self._lanes(core)
        apart_in = factors if core.is_spread else {}
        copies = {var: self._unrolled(var, n, apart_in) for var, n in core.unrolled.items()}
        last = self._ignored(core)
        far = self._far_rows(core, tile_of(self._box, tiling.factors))
        far = [source for source in far if source not in turned]
        hoisted, ranges = self._terms(core, tiling.factors, far)
        terms = ranges[-1] if ranges else None
        row = self._halves[row][1] if row in self._halves and tiling.row in self._ranges else row
        if core.spacing and ranges:
            ranges[-1:] = self._spaced(ranges[-1], core.spacing)
        (sweep if sweep else ranges).extend(copies.pop(v) for v in self._ranges if v in copies)

        strip = rest.get(core.vector) if core.packed and core.vector else None
        middle = sorted(rest, key=lambda var: (var is not tiling.row, self._rank(var, core, steps)))
        if len(middle) > 1 and not (steps or row) and self._model.pick(stage, "swap loops", NO_YES):
            middle[-2:] = middle[-1], middle[-2]
        middle_names = [rest[var] for var in middle]
        shares_terms = any(var in self._ranges for var in tiling.factors) and not is_shared
        if middle and not hoisted and not shares_terms:
            hoisted = self._hoisted(ranges, core)
            ranges = ranges[len(hoisted) :]
        outer = [*tiles, *hoisted, *middle_names]
        if shares_terms and not (tiling.has_all_results or rereads(stage, core, self._model)):
            outer = [*middle_names, *tiles]
        elif shares_terms:
            items = [rest[var] for var in batch_of(stage, core, self._model) if var in rest]
            outer = [*items, *[name for name in outer if name not in items]]
        inside = [*sweep, *copies.values(), *filter(None, [self._phases])]
        if core.vector in self._ranges:
            order = [*outer, *ranges, *inside, *lanes, *last]
        elif is_open_ended(stage) and (core.short or not ends_alike(stage, core.vector)):
            order = [*outer, *inside, *lanes, *ranges, *last]
        else:
            order = [*outer, *ranges, *last, *inside, *lanes]
        self._reorder(order)

        tile = self._fused(tiles, "tile") if tiles else None
        self._mark(core, lanes)
        if tile:
            if is_partner or self._model.unless_set(stage, "threads", (True, False), True):
                self._s.parallel(tile)
        elif at_root and steps and steps[-1] in middle[:-1]:
            self._threads_in_a_step(middle_names[middle.index(steps[-1]) + 1 :], steps)
        block = hoisted[-1] if hoisted else tile
        for source in core.packed:
            self._s.cache_read(source, at=strip or block or order[0])
        for source in far if hoisted else ():
            self._s.cache_read(source, at=hoisted[-1])
        for source in turned:
            self._s.cache_read(source, at=tile or order[0])
        return Sites(tile, row, block, middle_names[-1] if middle else block, terms)

    def _keeps_its_copies_apart(self, core: Core, tiling: Tiling, is_shared: bool) -> bool:
        """Whether even one strip needs a loop. A copy at the tile would serve all its stages."""
        theirs = {read.source for name in tiling.members for read in self._model.reads_by[name]}
        return core.is_contraction and any(is_shared or each in theirs for each in core.packed)

    def _fuse_open_rows(self, core: Core, tiling: Tiling) -> Factors:
        """Gives the factors for the loops that are then left.

        If such rows were cut into tiles first, each lane would divide to find the last tile's end.
        """
        vector, factors = core.vector, tiling.factors
        if vector is None or not is_one_row(core, self._stage, self._model):
            return factors
        joined, tile = [*core.flat, vector], tile_of(self._box, factors)
        self._fuse_flat(core, vector)
        points = math.prod(length(tile[var]) for var in joined)
        run = min(1 << (points - 1).bit_length(), _LONGEST_RUN)
        return {vector if v in joined else v: run if v in joined else n for v, n in factors.items()}

    def _fuse_flat(self, core: Core, vector: Expr) -> None:
        rest = self._rest
        if joined := [rest.pop(var) for var in core.flat if var in rest]:
            # Loops of one iteration, and the tiles' own, may lie between them.
            joined.append(rest[vector])
            self._reorder([*[name for name in self._order if name not in joined], *joined])
            rest[vector] = self._fused(joined, "flat")

    def _lanes(self, core: Core) -> tuple[list[str], list[str]]:
        """The loop over the vectors of a sweep, if any, and the loops that make up the lanes."""
        vector = core.vector
        if vector is None:
            return [], []
        self._fuse_flat(core, vector)
        if core.lanes > MOST_UNSPLIT_VECTORS * natural_lanes(self._stage, self._model.target):
            self._open.add(self._rest[vector])
        whole = self._inner_part(vector, core.sweep or core.lanes)
        *sweep, lanes = self._split(whole, core.lanes) if core.sweep else [whole]
        if core.phases > 1:
            lanes, self._phases = self._split(lanes, core.phases)
        return sweep, [lanes, *[self._inner_part(var, n) for var, n in core.short.items()]]

    def _ignored(self, core: Core) -> list[str]:
        """The loops along which one result is repeated."""
        stage = self._stage
        last = [self._rest.pop(var) for var in ignored(stage)]
        is_long = last and (self._lengths[last[-1]] > 1 or last[-1] in self._open)
        if is_long and core.vector not in [axis.var for axis in stage.axes]:
            last[-1:] = self._split(last[-1], natural_lanes(stage, self._model.target))
            self._s.vectorize(last[-1])
        return last

    def _terms(self, core: Core, factors: Factors, far: list[str]) -> tuple[list[str], list[str]]:
        """The reduction's loops: those that must lie outside the elements', and the others."""
        terms = sorted(self._ranges, key=self._nearness) if core.is_contraction else self._ranges
        names = [self._rest.pop(var) for var in terms if var in self._rest]
        can_hoist = core.is_contraction and not (self._stage.step or advancing(self._stage))
        picked = self._model.pick(self._stage, "block of terms", _BLOCKS) if can_hoist else None
        if picked or (far and picked is None):
            return self._outer_blocks(names, picked or _FAR_BLOCK)
        at_once = core.copies(self._ranges)
        if picked is None and crosses_far_rows(self._stage, core, self._box, factors, self._model):
            return self._outer_blocks(names, max(STREAMS // at_once, 1))
        block = CONTRACTION_BLOCK if core.is_contraction else _BLOCK
        return [], self._blocked(names, block, at_once)

    def _spaced(self, name: str, spacing: int) -> list[str]:
        """The loops that `name` becomes, of which the last takes a few terms `spacing` apart."""
        apart, near = self._split(name, spacing)
        *outer, self._spaced_copies = self._split(apart, min(self._lengths[apart], _SPACED_TERMS))
        return [*outer, near, self._spaced_copies]

    def _mark(self, core: Core, lanes: list[str]) -> None:
        if lanes:
            self._s.vectorize(self._fused(lanes, "lanes"))
        for var in core.unrolled:
            self._s.unroll(self._copies[var])
        for name in filter(None, [self._spaced_copies, self._phases]):
            self._s.unroll(name)
        if self._ranges and any(var in core.unrolled for var in advancing(self._stage)):
            self._s.defer()

    def _rank(self, var: Expr, core: Core, steps: list[Expr]) -> tuple[int, int]:
        """Packed strips go outside the rows that share them, and turned blocks follow their rows.

        A recurrence's steps go in order.
        """
        if var in steps:
            return 1, steps.index(var)
        if steps:
            return (0 if var in self._model.ahead_of_steps(self._stage) else 2), 0
        is_turned = var in core.unrolled and not self._ranges
        is_last = var is core.vector and self._goes_row_by_row(core)
        return int(var in core.sharing or is_turned or is_last), 0

    def _goes_row_by_row(self, core: Core) -> bool:
        """Whether a map's lanes run along its buffer's rows, and no later axis reuses its loads."""
        stage, model, axes = self._stage, self._model, [axis.var for axis in self._stage.axes]
        if not is_map(stage) or stage.name in model.outputs or core.vector not in axes:
            return False
        later = {var for var in axes[axes.index(core.vector) :] if length(self._box[var]) > 1}
        reads = [read for read in model.reads_by[stage.name] if core.vector in read.variables]
        is_plain = not (core.unrolled or core.packed or core.short)
        is_long = length(self._box[core.vector]) >= _LEAST_PASSES * core.lanes
        return is_plain and is_long and all(later <= read.variables for read in reads)

    def _nearness(self, var: Expr) -> float:
        """Greatest for the range along which the terms' reads move least, which goes innermost."""
        model = self._model
        reads = [read for read in model.reads_by[self._stage.name] if read.in_terms]
        return -min(filter(None, [model.stride(r, var, self._box) for r in reads]), default=0)

    def _far_rows(self, core: Core, tile: Box) -> list[str]:
        """Large sources of which each term takes a few elements from another row.

        Those rows would come from memory one by one, so a block of them is copied first.
        """
        model, stage = self._model, self._stage
        has_rows = any(axis.var in self._rest for axis in stage.axes)
        if not core.is_contraction or not has_rows or stage.step or advancing(stage):
            return []
        terms = sorted(self._ranges, key=self._nearness)
        reads, found = model.reads_by[stage.name], []
        for read in reads:
            name, size = read.source, model.element_bytes(read.source)
            is_one = read.in_terms and sum(each.source == name for each in reads) == 1
            is_large = name not in model.stages and model.size(name) > 2 * model.target.l2_bytes
            if is_one and is_large and core.vector not in read.variables:
                row = size * math.prod(length(tile[v]) for v in read.variables - {*terms})
                is_far = FAR_BYTES <= size * model.stride_in(read, terms[-1], None) < math.inf
                found += [name] * (is_far and row * _FAR_BLOCK <= model.target.l2_bytes / 2)
        return found

    def _outer_blocks(self, names: list[str], block: int) -> tuple[list[str], list[str]]:
        """The loops over blocks of terms, and those within one."""
        run = 1
        for at, name in reversed(list(enumerate(names))):
            if name in self._open or run * self._lengths[name] > block:
                outer, inner = self._split(name, block // run)
                return [*names[:at], outer], [inner, *names[at + 1 :]]
            run *= self._lengths[name]
        return [], names

    def _hoisted(self, ranges: list[str], core: Core) -> list[str]:
        """The outer loops of a contraction so long that the next rows would find none in cache."""
        stage, at = self._stage, 0
        if not core.is_contraction or stage.step or advancing(stage):
            return []
        most = most_terms_in_cache(stage, core, self._model)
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

    def _unrolled(self, var: Expr, count: int, apart_in: Factors) -> str:
        """The loop over copies, which are adjacent or take equal parts of a tile."""
        if (size := apart_in.get(var, 0)) <= count:
            return self._inner_part(var, count)
        self._copies[var], self._rest[var] = self._split(self._rest[var], math.ceil(size / count))
        return self._copies[var]

    def _inner_part(self, var: Expr, factor: int) -> str:
        name = self._rest[var]
        if self._lengths[name] == factor and name not in self._open:
            inner = self._rest.pop(var)
        else:
            self._rest[var], inner = self._split(name, factor)
        self._copies[var] = inner
        return inner
