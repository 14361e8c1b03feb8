"""Ways to cut a stage that is computed at root into tiles for threads."""

import math
from collections.abc import Iterator
from itertools import takewhile

from vecdsl.analysis import sites
from vecdsl.autoschedule.boxes import Factors, box_bytes, element_bytes, length, tile_of
from vecdsl.autoschedule.cpu.cores import Core
from vecdsl.autoschedule.cpu.pacing import paces
from vecdsl.autoschedule.cpu.recurrences import can_defer
from vecdsl.autoschedule.cpu.sharing import columns_of_a_step, most_strips
from vecdsl.autoschedule.cpu.sources import (
    CONTRACTION_BLOCK,
    FAR_BYTES,
    batch_of,
    crosses_far_rows,
    is_a_windows_side,
    is_outermost,
    large_reads,
    rereads,
)
from vecdsl.autoschedule.cpu.strips import plane_of
from vecdsl.autoschedule.cpu.vectors import core_of
from vecdsl.autoschedule.model import Model, Read
from vecdsl.autoschedule.traits import advancing, has_even_ranges, ignored, picks_places
from vecdsl.lang.dtypes import FLOAT32
from vecdsl.lang.expr import Expr
from vecdsl.lang.stages import Func, Reduce, Scatter, Stage, sources
from vecdsl.schedule.directives import LARGEST_FACTOR
from vecdsl.target import Machine

_TILES_PER_CORE, _MORE_STRIPS = 8, (1, 4, 16, 64)
_TILE_POINTS = (1 << 17, 1 << 14, 1 << 12, 1 << 10, 1 << 7, 1 << 4)
# A tile may grow this much when its rows are rounded up, before they are cut.
_ROUNDING = 1.5
_LEAST_STRIP_BYTES, _WIDEST_CORE, _FEWEST_TERMS = 256, 64, 64
_BLOCK_ROWS, _BLOCK_COLUMNS = 64, (2048, 512)
_NARROW_ROW_BYTES, _MOST_NARROW_ROWS = (1024, 512, 256), 192
_FEW_PLANES, _COMMON_ROWS = 16, (96, 192, 384)
# Threads start again for each result whose terms they share.
_LEAST_TERMS_TO_CUT = 1 << 15
# Clearing and adding an element of a scatter's copy takes as long as this many updates in vectors.
_COPY_OVER_VECTOR = 8
# Threads that share a contraction's terms each clear and add up several copies of its results.
_SOURCES_PER_RESULT = 32


class Tiler:
    def __init__(self, stage: Stage, core: Core, model: Model[Machine]) -> None:
        self._stage, self._core, self._model = stage, core, model
        self._whole = model.whole(stage)

    def candidates(self) -> Iterator[Factors]:
        """The best for the stage by itself comes first."""
        stage, model, cores = self._stage, self._model, self._model.target.cores
        axes = [axis.var for axis in stage.indices if axis.var not in ignored(stage)]
        wanted = _TILES_PER_CORE * cores
        if advancing(stage):
            yield from self._of_a_recurrence(axes)
        elif block := self.block_of_terms():
            yield block
            if any(map(self._needs_all_terms, model.reads_by[stage.name])):
                yield from (self._cut(axes, wanted, points) for points in _TILE_POINTS)
                yield self._cut(axes, 2 * cores)
        elif self.count({var: self._core.span(var) for var in axes}) < 2 * cores and self._shares():
            yield from self._cuts_of_terms(wanted)
        elif across := self._across_far_rows():
            yield across
        elif columns := self._columns(axes):
            yield columns
        elif axes:
            if self._core.packed and (self._core.sharing or self._core.is_contraction):
                yield self._strips(axes, wanted // 2)
            yield from (self._cut(axes, wanted, points) for points in _TILE_POINTS)
            if len(axes) > 1 and not self._core.flat:
                yield self._thinnest(axes[:-1])
            if len(axes) > 1 and not self._model.is_fixed(stage, axes[0]):
                # There may well be more rows than guessed, and then taller tiles overlap less.
                yield self._cut(axes, wanted // 4, _TILE_POINTS[0])
                if len(axes) > 2 and not model.is_fixed(stage, axes[1]):
                    # A whole item as guessed, which bounds the tile if items turn out longer.
                    rows = self.rounded(axes[1], length(self._whole[axes[1]]))
                    yield {**self._thinnest(axes[:1]), axes[1]: rows}
            for width in _BLOCK_COLUMNS if len(axes) > 1 and not self._core.flat else ():
                if (count := round(length(self._whole[axes[-1]]) / width)) > 1:
                    width = (
                        math.ceil(length(self._whole[axes[-1]]) / count / _WIDEST_CORE)
                        * _WIDEST_CORE
                    )
                    block = {axes[-2]: _BLOCK_ROWS, axes[-1]: width}
                    yield {var: self.rounded(var, block.get(var, 1)) for var in axes}

    def for_products(self) -> Iterator[Factors]:
        """Tiles that products can share: items of a batch, or rows that suit any register tile."""
        stage, core = self._stage, self._core
        if not stage.indices or advancing(stage) or ignored(stage) or core.flat:
            return
        var, *_ = axes = [axis.var for axis in stage.indices]
        batch = [*takewhile(lambda each: not core.spans(each), axes[:-2])]
        yield from (self._thinnest(batch[:count]) for count in range(len(batch), 0, -1))
        most = length(self._whole[var]) / (2 * self._model.target.cores)
        yield from ({var: n} for n in _COMMON_ROWS if n <= most and not n % core.span(var))

    def parts_of_results(self) -> Iterator[Factors]:
        """Tiles of terms, if each result has so many that its producers would leave the cache."""
        stage, model = self._stage, self._model
        if advancing(stage) or stage.step or self._core.is_contraction or not self._shares():
            return
        ranges = [each.var for each in stage.ranges]
        is_long = math.prod(length(self._whole[var]) for var in ranges) >= _LEAST_TERMS_TO_CUT
        if is_long and any(read.source in model.stages for read in model.reads_by[stage.name]):
            yield from self._cuts_of_terms(_TILES_PER_CORE * model.target.cores)

    def under_a_product(self) -> Iterator[Factors]:
        """Blocks of terms for several results, which are the rows of a producer's register tile."""
        stage, model, core = self._stage, self._model, self._core
        if advancing(stage) or stage.step or core.is_contraction or ignored(stage):
            return
        if not (isinstance(stage, Func) and self._shares() and has_even_ranges(stage)):
            return
        producers = [model.stages.get(r.source) for r in model.reads_by[stage.name] if r.in_terms]
        if not any(each and each.ranges for each in producers):
            return
        results = model.evaluations(stage, self._whole, False) // self.items()
        ranges = [each.var for each in stage.ranges]
        terms = math.prod(length(self._whole[var]) for var in ranges)
        for points in _TILE_POINTS[:2]:
            block = points // 2 // results
            if results > 1 and _FEWEST_TERMS <= block <= terms / _TILES_PER_CORE:
                yield self._cut(ranges, 1, block)

    def columns_in_step(self) -> Iterator[tuple[Factors, Expr]]:
        """Tiles that take all of an axis along which a recurrence is read, and that axis."""
        stage, core = self._stage, self._core
        axes, free = [axis.var for axis in stage.indices], self._model.independent(stage)
        is_plain = not (stage.step or core.packed or core.sweep or ignored(stage))
        is_plain &= not stage.ranges or (isinstance(stage, Func) and not stage.order)
        for var in paces(stage, self._model) if is_plain and has_even_ranges(stage) else ():
            before, after = axes[: axes.index(var)], axes[axes.index(var) + 1 :]
            if core.vector in after and not core.spans(var) and {*before, *after} <= {*free}:
                factors, size = self._thinnest(before), [length(self._whole[v]) for v in after]
                parts = self._parts_of_a_step(factors, after, is_alone=False)
                parts *= math.ceil(math.prod(size) / parts / _BLOCK_COLUMNS[0])
                yield {**factors, **self._evenly(after, parts)}, var

    def batches(self) -> Iterator[Factors]:
        """Tiles that hold whole items of a recurrence that is read with its batch outermost."""
        stage, model = self._stage, self._model
        axes = [axis.var for axis in stage.indices]
        for read in model.reads_by[stage.name] if not advancing(stage) else ():
            source = model.stages.get(read.source)
            if source is None or not advancing(source):
                continue
            pairs = zip(read.indices, source.axes, strict=True)
            free = [index for index, axis in pairs if axis.var in model.independent(source)]
            if free and free == axes[: len(free)] and not ignored(stage):
                lanes = model.target.vector_bytes // element_bytes(source)
                most = max(length(self._whole[free[-1]]) // model.target.cores // lanes, 1)
                for count in {min(n, most) for n in (1, 2, 4)}:
                    yield self._thinnest(free) | {free[-1]: self.rounded(free[-1], count * lanes)}

    def strips(self) -> Iterator[Factors]:
        """Tiles that take all of one axis, along which a producer may reduce, and fit in cache."""
        stage, machine = self._stage, self._model.target
        axes = [axis.var for axis in stage.indices]
        if (
            advancing(stage)
            or ignored(stage)
            or self._core.vector not in axes[-1:]
            or self._core.flat
        ):
            return
        for at in range(len(axes) - 1):
            column = element_bytes(stage) * math.prod(length(self._whole[v]) for v in axes[at:-1])
            width = min(
                machine.l2_bytes // 4 // column, length(self._whole[axes[-1]]) // machine.cores
            )
            if width * element_bytes(stage) >= _LEAST_STRIP_BYTES:
                yield {**self._thinnest(axes[:at]), axes[-1]: self.rounded(axes[-1], width)}

    def narrow(self) -> Iterator[Factors]:
        """Tall tiles of short rows, for windows that move down them."""
        stage, core, plane = self._stage, self._core, plane_of(self._stage, self._model)
        is_plain = not (advancing(stage) or core.flat or core.is_contraction or core.sweep)
        if not is_plain or len(plane) < 2 or core.vector is not plane[-1]:
            return
        *outer, row, column = plane
        if row not in [axis.var for axis in stage.indices] and not self._shares():
            return
        for size in _NARROW_ROW_BYTES:
            width = self.rounded(column, size // max(element_bytes(stage), FLOAT32.itemsize))
            if 2 * width <= length(self._whole[column]):
                parts = math.ceil(length(self._whole[row]) / _MOST_NARROW_ROWS)
                height = self.rounded(row, math.ceil(length(self._whole[row]) / parts))
                yield {**self._thinnest(outer), row: height, column: width}

    def across(self) -> Iterator[Factors]:
        """Tiles that take all of the axes along which a producer reduces or advances.

        So may those take a few planes, which are likely to have producers in common.
        """
        stage, model = self._stage, self._model
        axes = [axis.var for axis in stage.indices]
        if advancing(stage) or ignored(stage):
            return
        choices: dict[tuple[Expr, ...], None] = {}
        for read in model.reads_by[stage.name]:
            source = model.stages.get(read.source)
            if source and (source.ranges or advancing(source) or _follows_a_sum(source, model)):
                pairs = zip(read.indices, source.axes, strict=True)
                moving = [index for index, axis in pairs if axis.var in model.independent(source)]
                choices[tuple(v for v in axes if any(v in i.variables for i in moving))] = None
        sources = [r for r in model.reads_by[stage.name] if r.source in model.stages]
        for count in range(1, len(axes) - 1) if sources else ():
            is_known = all(model.is_fixed(stage, var) for var in axes[:count])
            if is_known and all(1 < length(self._whole[v]) <= _FEW_PLANES for v in axes[:count]):
                choices[tuple(axes[count:])] = None
        for free in [[*each] for each in choices if each and [*each] != axes[: len(each)]]:
            joined = {*self._core.flat, self._core.vector} if self._core.flat else set()
            if joined.isdisjoint(free) or joined.issubset(free):
                column = element_bytes(stage) * model.evaluations(stage, self._whole, False)
                column //= math.prod(length(self._whole[var]) for var in free)
                yield self._cut(free, 2 * model.target.cores, model.target.l2_bytes // 4 // column)

    def idleness(self, factors: Factors) -> float:
        """How long cores wait for the last tiles, as a share of how long they work."""
        cores = self._model.target.cores
        tiles = math.prod(max(length(self._whole[var]) / n, 1) for var, n in factors.items())
        rounds = tiles // cores + min(tiles % cores, 1)
        return rounds * cores / tiles - 1

    def count(self, factors: Factors) -> int:
        return math.prod(math.ceil(length(self._whole[var]) / n) for var, n in factors.items())

    def items(self) -> int:
        """How many a reduction's batch has."""
        return self.count(dict.fromkeys(batch_of(self._stage, self._core, self._model), 1))

    def block_of_terms(self) -> Factors:
        """A reduction with few results takes its sources from memory once, a block at a time.

        The items of a batch do so one after another.
        """
        stage, model, machine = self._stage, self._model, self._model.target
        if not rereads(stage, self._core, model) or stage.step or not self._shares():
            return {}
        ranges = [each.var for each in stage.ranges]
        items = self.items()
        size = sum(map(model.size, {r.source for r in model.reads_by[stage.name] if r.in_terms}))
        size //= items
        most = min(machine.l2_bytes // 2, size // machine.cores // _SOURCES_PER_RESULT)
        is_even = has_even_ranges(stage)
        # Lanes along the terms are combined for each result, at the end of every block.
        states = model.size(stage.name) * (self._core.lanes if self._core.vector in ranges else 1)
        if not is_even or size * min(items, 2) <= machine.l2_bytes or states > most * items:
            return {}
        if any(self._parts_the_sources(axis.var) for axis in stage.indices):
            return {}
        if is_a_windows_side(ranges[0], stage, model):
            return {}
        blocks = max(math.ceil(4 * size / machine.l2_bytes), _TILES_PER_CORE * machine.cores)
        block = self._cut(ranges, blocks, CONTRACTION_BLOCK)
        return {} if self._cuts_many_rows(block) else block

    def _cuts_many_rows(self, block: Factors) -> bool:
        """Whether `block` takes short runs from a source, whose rows threads could share."""
        stage, model, core = self._stage, self._model, self._core
        for read in large_reads(stage, model):
            rows = {a.var: core.span(a.var) for a in stage.indices if a.var in read.variables}
            runs = [n for var, n in block.items() if model.stride_in(read, var, None) == 1]
            is_short = any(n * model.element_bytes(read.source) < FAR_BYTES for n in runs)
            if is_short and self.count(rows) >= _TILES_PER_CORE * model.target.cores:
                return True
        return False

    def _needs_all_terms(self, read: Read) -> bool:
        """Whether a source follows a sum, as a softmax does, which may not fit a block of terms."""
        source = self._model.stages.get(read.source)
        return read.in_terms and source is not None and _follows_a_sum(source, self._model)

    def _across_far_rows(self) -> Factors:
        """All the rows of as many columns as stay in cache, and as many tiles for each core."""
        stage, core, machine = self._stage, self._core, self._model.target
        if core.vector is None or not core.is_contraction:
            return {}
        size = box_bytes(stage, self._whole)
        parts = machine.cores * math.ceil(4 * size / machine.l2_bytes / machine.cores)
        strips = math.ceil(length(self._whole[core.vector]) / parts / core.lanes)
        factors = {core.vector: min(strips, LARGEST_FACTOR // core.lanes) * core.lanes}
        is_wide = factors[core.vector] * element_bytes(stage) >= 4 * FAR_BYTES
        crosses = crosses_far_rows(
            stage, core, self._whole, factors if is_wide else {}, self._model
        )
        return factors if crosses else {}

    def _parts_the_sources(self, var: Expr) -> bool:
        """Whether tiles along `var` would each have a stretch of every large source to itself."""
        stage, model, machine = self._stage, self._model, self._model.target
        large, tile = large_reads(stage, model), tile_of(self._whole, {var: self._core.span(var)})
        is_many = self.count({var: self._core.span(var)}) >= _TILES_PER_CORE * machine.cores
        fits = all(model.bytes_read(read, tile) <= machine.l2_bytes / 2 for read in large)
        return is_many and fits and is_outermost(var, large, stage, model)

    def _of_a_recurrence(self, axes: list[Expr]) -> Iterator[Factors]:
        """Each tile takes all the steps. The smaller ones are for the sake of producers."""
        stage, model, cores = self._stage, self._model, self._model.target.cores
        free, after = model.independent(stage), columns_of_a_step(stage, self._core, model)
        for more in _MORE_STRIPS if free else ():
            count = more * cores * (_TILES_PER_CORE if free[0] is axes[0] else 1)
            if stage.name in sources(sites.terms(stage)):
                # Each step goes through the earlier ones, which had better be in cache.
                count = max(count, 4 * model.size(stage.name) // model.target.l2_bytes)
            factors = {**self._cut(free, count)}
            if more == 1 and not factors.keys().isdisjoint(after):
                factors = self._thinnest([var for var in free if var not in after])
                parts = self._parts_of_a_step(factors, after, is_alone=True)
                factors |= self._evenly(after, parts) if parts > 1 else {}
            elif axes[-1] in factors:
                least = _LEAST_STRIP_BYTES // 2 // element_bytes(stage)
                factors[axes[-1]] = self.rounded(axes[-1], max(factors[axes[-1]], least))
            is_batch = free[0] is axes[0] and free[0] is not self._core.vector
            if is_batch and model.may_be_few(stage, free[0]):
                factors |= self._thinnest(free[:1])
            yield factors

    def _parts_of_a_step(self, batches: Factors, columns: list[Expr], is_alone: bool) -> int:
        """How many threads share each step, so that all have as much to do if they can."""
        cores, count = self._model.target.cores, self.count(batches)
        parts = cores // math.gcd(cores, count) if count < _TILES_PER_CORE * cores else 1
        return int(min(parts, most_strips(self._stage, columns, self._model, is_alone)))

    def _evenly(self, columns: list[Expr], parts: int) -> Factors:
        """No narrow strip is left over, which would take a trip through all the rows."""
        first, *rest = columns
        count, step = length(self._whole[first]), self._core.span(first)
        if count < parts and self._core.vector in rest and not self._core.flat:
            return {**self._thinnest([first]), **self._evenly(rest, math.ceil(parts / count))}
        width = math.ceil(count / parts / step)
        return {first: min(width, LARGEST_FACTOR // step) * step}

    def _cuts_of_terms(self, count: int) -> Iterator[Factors]:
        ranges = [each.var for each in self._stage.ranges]
        sizes = _TILE_POINTS[: 3 if isinstance(self._stage, Scatter) else 2]
        yield from (self._cut(ranges, count, points) for points in sizes)
        if (results := self._model.evaluations(self._stage, self._whole, False)) > 1:
            # So few terms of each result that all their reads stay in cache for another stage.
            yield self._cut(ranges, count, max(_TILE_POINTS[1] // results, _FEWEST_TERMS))

    def _columns(self, axes: list[Expr]) -> Factors:
        """A copy of a recurrence takes strips of it, which fit in cache, through all its steps."""
        stage, model = self._stage, self._model
        reads = list(model.reads_by[stage.name])
        source = model.stages.get(reads[0].source) if len(reads) == 1 else None
        if source is None or reads[0].indices != tuple(axes) or not can_defer(source, model):
            return {}
        free = [
            own
            for own, axis in zip(axes, source.axes, strict=True)
            if axis.var in model.independent(source)
        ]
        if not free or free[-1] is not axes[-1]:
            return {}
        column = element_bytes(source) * math.prod(
            length(self._whole[v]) for v in axes if v not in free
        )
        strip = core_of(source, model.whole(source), model, {}).lanes
        parts = math.prod(length(self._whole[var]) for var in free) // (2 * model.target.cores)
        width = min(model.target.l2_bytes // 2 // column, parts, length(self._whole[axes[-1]]))
        factors = self._thinnest(free)
        return factors | {axes[-1]: self.rounded(axes[-1], max(width // strip, 1) * strip)}

    def _shares(self) -> bool:
        """Whether threads can share the reduction. Each must clear and add a copy of a scatter."""
        stage, model = self._stage, self._model
        if isinstance(stage, Scatter):
            if any(write.combiner == "set" for write in stage.writes):
                # In order, the last write wins, which is the one that the gradient goes to.
                return False
            size = math.prod(map(length, model.ends(stage.name)))
            is_one_by_one = picks_places(stage, self._core.vector)
            copies = size * model.target.cores
            copies *= _COPY_OVER_VECTOR if self._core.vector and not is_one_by_one else 1
            is_known = all(model.is_fixed(stage, each.var) for each in stage.ranges)
            return model.evaluations(stage, self._whole, True) * (1 if is_known else 4) > copies
        return isinstance(stage.reduction, Reduce) and bool(stage.ranges)

    def _strips(self, axes: list[Expr], count: int) -> Factors:
        """One strip of lanes by all the rows, so that what is packed for it is packed once."""
        vector, rows = self._core.vector, list(self._core.sharing)
        assert vector is not None
        factors = self._thinnest([var for var in axes if var not in (*rows, vector)])
        factors[vector] = self._core.lanes
        more = math.ceil(count / self.count(factors))
        return {**factors, **self._cut(rows, more)} if more > 1 else factors

    def _cut(self, variables: list[Expr], count: int, most: float = math.inf) -> Factors:
        """Whole rows, to make at least `count` tiles of at most `most` points each."""
        lengths = [length(self._whole[var]) for var in variables]
        if variables and variables[-1] is self._core.vector and lengths[-1] <= _WIDEST_CORE:
            # Its parts would be ragged, and each would have to find out where it is.
            most = max(most, lengths[-1])
        size, factors = int(max(min(math.prod(lengths) // count, most), 1)), {}
        for at, var in enumerate(variables):
            row = math.prod(lengths[at + 1 :])
            factors[var] = self.rounded(var, max(size // row, 1))
            size = max(size // factors[var], 1)
            if _ROUNDING * size >= row or var in self._core.flat:
                break
        return factors

    def _thinnest(self, variables: list[Expr]) -> dict[Expr, int]:
        return {var: self.rounded(var, 1) for var in variables}

    def rounded(self, var: Expr, factor: int) -> int:
        """Along the lanes, a tile also suits the wider cores that its producers may have."""
        step = self._core.span(var)
        if var is self._core.vector and factor > step:
            wider = math.lcm(step, min(1 << (factor.bit_length() - 1), _WIDEST_CORE))
            step, factor = (wider, factor // wider * wider) if wider <= factor else (step, factor)
        return min(math.ceil(factor / step), LARGEST_FACTOR // step) * step


def _follows_a_sum(stage: Stage, model: Model[Machine]) -> bool:
    sources = [model.stages.get(read.source) for read in model.reads_by[stage.name]]
    return any(source and source.ranges for source in sources)
