"""Write the directives that put one stage's loops on blocks and threads."""

import math
from collections.abc import Sequence

from vecdsl.autoschedule.boxes import Factors
from vecdsl.autoschedule.directing import Directing
from vecdsl.autoschedule.gpu.contractions import LONGEST_RUN, Contraction, Side, cacheable
from vecdsl.autoschedule.gpu.sharing import FEW_TERMS, Sharing, sharing_for
from vecdsl.autoschedule.gpu.traffic import SECTOR, Traffic, power_of_two
from vecdsl.autoschedule.traits import advancing
from vecdsl.lang.expr import Expr
from vecdsl.lang.stages import is_open_ended
from vecdsl.schedule import Schedule
from vecdsl.schedule.widths import USUAL_THREADS
from vecdsl.target import Gpu

# A float sum adds at most this many terms in a row.
_RUN = 128
_MOST_UNROLLED_COST, _MOST_COPIES = 512, 16
_STENCIL_ROWS, _STEPS_AT_ONCE = 4, 4
_LEAST_THREADS = 128
_BLOCK_SIZES = (256, 64, 128, 512, 1024)


class Shaper(Directing):
    """Each public method shapes all the loops, apart from a recurrence's steps, which it keeps."""

    def __init__(self, traffic: Traffic, schedule: Schedule) -> None:
        super().__init__(traffic.stage, traffic.box, traffic.model, schedule)
        self._traffic = traffic
        self._steps = self._names(advancing(self._stage))
        self._ignored = self._names(traffic.constant)
        self._cost = traffic.model.cost(self._stage.name, bool(self._ranges))
        units = self._names(traffic.units)
        self._reorder([*units, *[name for name in self._order if name not in units]])

    def serial(self) -> None:
        """For one thread."""
        axes, ranges = self._names(self._traffic.axes), self._names(self._ranges)
        self._reorder([*self._steps, *axes, *ranges, *self._ignored])
        self._run_through(ranges)

    def in_a_team(self, threads: int, each_block: Sequence[Expr] | None = None) -> None:
        """For `threads` that work together. With `each_block`, a block for each point of those."""
        traffic = self._traffic
        axes = [var for var in traffic.axes if var not in (each_block or ())]
        blocks, elements = self._names(each_block or ()), self._names(axes)
        count, sharing = traffic.count(axes), Sharing()
        if count < threads:
            sharing = sharing_for(traffic, threads if count == 1 else min(threads, Gpu.warp))
        self._reorder([*blocks, *self._steps, *elements, *self._terms(sharing), *self._ignored])
        if blocks:
            self._s.gpu_blocks(self._fused(blocks, "block"))
        long = [name for name in elements if self._lengths[name] > 1]
        if each_block is not None and long:
            # The grid's own stage sets the size of its blocks.
            self._reorder([*[name for name in elements if name not in long], *long])
            width = min(max(threads // sharing.team, 1), power_of_two(count))
            long = [self._split(self._fused(long, "element"), width)[1]]
        elif long and not self._ranges and not self._steps:
            long[-1] = self._with_lanes(long[-1], axes[elements.index(long[-1])])
        if long:
            self._s.gpu_threads(*long)
        self._share(Sharing(sharing.team, sharing.lanes))

    def on_a_grid(self, sharing: Sharing) -> str | None:
        """A team, or one thread, for each element. Gives the loop whose body is one team's work."""
        traffic, axes = self._traffic, self._traffic.axes
        if not self._ranges and axes:
            self._map()
            return None
        axes = traffic.nearest_last(axes) if sharing.team == 1 else axes
        self._reorder([*self._steps, *self._names(axes), *self._terms(sharing), *self._ignored])
        blocks, site = list[str](), None
        if axes:
            site = self._fused(self._names(axes), "element")
            blocks = [site]
            if sharing.team <= Gpu.warp:
                blocks[0], site = self._split(site, self._teams(sharing.team))
                self._s.gpu_threads(site)
        if parts := self._share(sharing):
            self._move_before([parts], blocks)
        if parts or blocks:
            self._s.gpu_blocks(*[parts] if parts else [], *blocks)
        if self._ignored and (sharing.team > 1 or not axes):
            whole = self._fused(self._ignored, "copy")
            outer, inner = self._split(whole, sharing.team if axes else USUAL_THREADS)
            self._s.gpu_threads(inner)
            if not axes:
                self._s.gpu_blocks(outer)
        return site

    def by_rows(self, rows: Sequence[Expr], team: int) -> str:
        """A team for each point of `rows`, which lead the axes. Gives the loop over those."""
        rest = [var for var in self._traffic.axes if var not in rows]
        site = block = self._fused(self._names(rows), "row")
        if team <= Gpu.warp:
            block, site = self._split(site, self._teams(team))
            self._s.gpu_threads(site)
        self._s.gpu_blocks(block)
        if rest:
            names, lanes = self._names(rest), self._traffic.lanes(rest[-1])
            strips, threads, _ = self._strips(self._fused(names, "column"), team, lanes)
            self._s.gpu_threads(threads)
            self._unroll_if_short(strips, lanes)
        return site

    def by_tiles(self, factors: Factors) -> str:
        """A block for each tile. Gives the loop over tiles."""
        cut = {var: self._split(var.attr, n) for var, n in factors.items() if n > 1}
        tiles = [cut[var][0] if var in cut else var.attr for var in self._traffic.axes]
        inner = [each for _, each in cut.values()]
        width = min(self._lengths[inner[-1]], USUAL_THREADS)
        strips, inner[-1] = self._split_if_longer(inner[-1], width)
        copies: list[str] = []
        if len(inner) > 1:
            inner[0], copy = self._split(inner[0], self._lengths[inner[0]] * width // USUAL_THREADS)
            copies = [copy]
        ranges = self._names(self._ranges)
        self._reorder([*tiles, *strips, *inner, *copies, *ranges])
        site = self._fused(tiles, "tile")
        self._s.gpu_blocks(site).gpu_threads(*inner)
        for name in copies:
            self._s.unroll(name)
        self._run_through(ranges)
        return site

    def stepping(self, team: int = 1) -> None:
        """Adjacent threads take adjacent elements through all the steps, `team` threads each."""
        axes = self._names(self._traffic.nearest_last(self._traffic.axes))
        ranges = self._names(self._ranges)
        self._reorder([*axes, *self._steps, *ranges])
        width = _LEAST_THREADS if team == 1 else Gpu.warp
        block, thread = self._split(self._fused(axes, "element"), width)
        self._s.gpu_blocks(block)
        if team == 1:
            self._s.gpu_threads(thread)
            self._run_through(ranges)
            if not ranges and self._cost * _STEPS_AT_ONCE <= _MOST_UNROLLED_COST // 4:
                # So that the reads of several steps are under way at once.
                self._s.unroll(self._split(self._steps[-1], _STEPS_AT_ONCE)[1])
            return
        ranges[-1], helper = self._split(ranges[-1], team)
        self._reorder([*self._steps, helper, thread, *ranges])
        self._s.gpu_threads(helper, thread)
        self._run_through(ranges)

    def contracting(self, plan: Contraction) -> None:
        rows, columns = self._side(plan.rows), self._side(plan.columns)
        tiles = [self._rest[var] for var in self._traffic.axes]
        ranges = self._names(plan.ranges)
        ranges[-1], depth = self._split(ranges[-1], plan.depth)
        parts = [self._parted(ranges, plan.blocks)] if plan.blocks > 1 else []
        threads, copies = [rows[1], columns[1]], [rows[0], columns[0], *columns[2:]]
        self._reorder([*self._steps, *parts, *tiles, *ranges, *threads, depth, *copies])
        self._s.gpu_blocks(*parts, self._fused(tiles, "tile")).gpu_threads(*threads)
        ranges = self._blocked(ranges, LONGEST_RUN // plan.depth)
        for name in (depth, *copies):
            self._s.unroll(name)
        for source in plan.cached:
            self._s.cache_read(source, at=ranges[-1])

    def _map(self) -> None:
        traffic = self._traffic
        axes = [var for var in traffic.axes if self._lengths[var.attr] > 1] or traffic.axes
        self._reorder([*self._steps, *self._names(traffic.axes)])
        if not self._steps and self._transposed(axes):
            return
        names, inside = self._names(traffic.axes), list[str]()
        rows = [var for var in axes[-2:-1] if traffic.overlaps(var)]
        height = _STENCIL_ROWS if self._cost * _STENCIL_ROWS <= _MOST_UNROLLED_COST else 1
        height = self._set("rows each", (1, 2, 4, 8), height) if rows else 1
        if height > 1 and self._lengths[rows[0].attr] > height:
            at = names.index(rows[0].attr)
            names[at], copy = self._split(names[at], height)
            self._reorder([*names, copy])
            self._s.unroll(copy)
        elif (lanes := self._map_lanes(axes[-1])) > 1:
            if names[-1] not in self._open and self._lengths[names[-1]] % lanes:
                names = [self._fused(names, "element")]
            names[-1], *inside = self._split(names[-1], lanes)
        threads = self._set("threads", _BLOCK_SIZES, USUAL_THREADS)
        block, thread = self._split(self._fused(names, "element"), threads)
        self._s.gpu_blocks(block).gpu_threads(thread)
        for name in inside:
            self._s.vectorize(name)

    def _map_lanes(self, var: Expr) -> int:
        """With few elements, a thread for each is worth more than wide accesses."""
        lanes = self._traffic.lanes(var)
        is_light = self._cost * lanes <= 2 * _MOST_UNROLLED_COST
        usual = lanes if is_light and self._traffic.elements >= USUAL_THREADS * lanes else 1
        return self._set("lanes", (1, lanes, 2 * lanes), usual)

    def _set(self, choice: str, options: Sequence[int], usual: int) -> int:
        return self._traffic.model.unless_set(self._stage, choice, options, usual)

    def _teams(self, team: int) -> int:
        """How many teams of at most a warp make a block."""
        return self._set("threads", _BLOCK_SIZES, _LEAST_THREADS) // team

    def _transposed(self, axes: list[Expr]) -> bool:
        """Read across the rows of the result, a source goes through a square of shared memory."""
        traffic, last = self._traffic, axes[-1]
        strided = [read for read in traffic.reads if traffic.stride(read, last) >= SECTOR]
        across = next((v for v in axes[:-1] for r in strided if traffic.stride(r, v) == 1), None)
        if across is None:
            return False
        cuts = dict.fromkeys(traffic.axes, 1) | dict.fromkeys((across, last), Gpu.warp)
        sources = [read.source for read in strided if traffic.stride(read, across) == 1]
        sources = cacheable(traffic, list(dict.fromkeys(sources)), cuts)
        if not sources or min(self._lengths[var.attr] for var in (across, last)) < 2 * SECTOR:
            return False
        site = self.by_tiles(cuts)
        for source in sources:
            self._s.cache_read(source, at=site)
        return True

    def _terms(self, sharing: Sharing) -> list[str]:
        is_shared = sharing.team > 1
        return self._names(self._traffic.nearest_last(self._ranges) if is_shared else self._ranges)

    def _share(self, sharing: Sharing) -> str | None:
        """Shape the loops over ranges. Gives the one that is for blocks."""
        ranges, inside = self._terms(sharing), list[str]()
        if sharing.team == 1:
            parts = self._parted(ranges, sharing.blocks) if sharing.blocks > 1 else None
            self._reorder([parts, *ranges] if parts else ranges)
            self._run_through(ranges)
            return parts
        if not is_open_ended(self._stage):
            ranges = [self._fused(ranges, "term")]
        ranges[-1], thread, inside = self._strips(ranges[-1], sharing.team, sharing.lanes)
        parts = self._parted(ranges, sharing.blocks) if sharing.blocks > 1 else None
        self._reorder([*([parts] if parts else []), thread, *ranges, *inside])
        self._s.gpu_threads(thread)
        self._unroll_if_short(self._blocked(ranges, _RUN)[-1], sharing.lanes)
        return parts

    def _parted(self, ranges: list[str], blocks: int) -> str:
        """Take a loop of about `blocks` iterations out of the longest of `ranges`."""
        at = ranges.index(max(ranges, key=self._lengths.__getitem__))
        parts, ranges[at] = self._split(ranges[at], math.ceil(self._lengths[ranges[at]] / blocks))
        return parts

    def _run_through(self, ranges: list[str]) -> None:
        """Loops over ranges that one thread runs. A few terms are written out."""
        is_few = self._open.isdisjoint(ranges) and not is_open_ended(self._stage)
        terms = math.prod(self._lengths[name] for name in ranges)
        if is_few and terms <= FEW_TERMS and terms * self._cost <= _MOST_UNROLLED_COST:
            for name in ranges:
                self._s.unroll(name)
        else:
            self._blocked(ranges, _RUN)

    def _strips(self, name: str, team: int, lanes: int) -> tuple[str, str, list[str]]:
        """Cut a loop into strips, the threads of a team, and their lanes."""
        inside: list[str] = []
        if lanes > 1:
            name, *inside = self._split(name, lanes)
            self._s.vectorize(inside[0])
        return *self._split(name, team), inside

    def _unroll_if_short(self, name: str, lanes: int) -> None:
        copies = self._lengths[name] * lanes
        is_light = copies <= _MOST_COPIES and copies * self._cost <= _MOST_UNROLLED_COST
        if name not in self._open and is_light and self._lengths[name] > 1:
            self._s.unroll(name)

    def _with_lanes(self, name: str, var: Expr) -> str:
        lanes = self._traffic.lanes(var)
        if lanes == 1 or self._lengths[name] % lanes or self._cost > _MOST_UNROLLED_COST // lanes:
            return name
        outer, inner = self._split(name, lanes)
        self._s.vectorize(inner)
        return outer

    def _side(self, side: Side) -> list[str]:
        """The loops over a tile's groups, threads and lanes, of which the last may be missing."""
        self._rest[side.var], inner = self._split(side.var.attr, side.length)
        lanes: list[str] = []
        if side.lanes > 1:
            inner, *lanes = self._split(inner, side.lanes)
        return [*self._split(inner, side.threads), *lanes]

    def _split_if_longer(self, name: str, width: int) -> tuple[list[str], str]:
        if self._lengths[name] <= width:
            return [], name
        outer, inner = self._split(name, width)
        return [outer], inner

    def _move_before(self, names: list[str], others: list[str]) -> None:
        if others:
            start = self._order.index(others[0])
            self._reorder([*names, *[each for each in self._order[start:] if each not in names]])

    def _names(self, variables: Sequence[Expr]) -> list[str]:
        return [var.attr for var in variables]
