"""Choose a stage's core. Lanes are tried along each loop, and each is given its best tile."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

from vecdsl.analysis.estimates import Ends
from vecdsl.autoschedule.cpu.cores import Core, Layouts
from vecdsl.autoschedule.cpu.packing import packed, turned_for_steps, turned_once
from vecdsl.autoschedule.cpu.reaches import Reacher, period_of, runs_on
from vecdsl.autoschedule.cpu.recurrences import can_defer
from vecdsl.autoschedule.cpu.steered import steered_cores
from vecdsl.autoschedule.cpu.timing import Timer
from vecdsl.autoschedule.model import Box, Model, Read, advancing, element_bytes, ignored, length
from vecdsl.lang.dtypes import INT64, widened
from vecdsl.lang.expr import Expr, walk
from vecdsl.lang.stages import Fold, Func, Reduce, Scatter, Stage, expressions, is_open_ended
from vecdsl.lower.flatten import CACHE_LINE
from vecdsl.lower.turning import LONGEST_DENSE_ROW
from vecdsl.schedule.plan import is_map
from vecdsl.schedule.widths import MOST_LANES, natural_lanes
from vecdsl.target import Machine

# The width and the height of a register tile.
_MOST_VECTORS, _MOST_ROWS = 4, 12
# A map interleaves one vector for each so many operations, up to a limit.
_COST_PER_VECTOR, _MOST_AT_ONCE = 6, 8
# The operations in all the copies of a loop's body.
_MOST_COPIED_COST = 1024
# This few terms are unrolled whole.
_FEW_TERMS = 32
# Beside this few operations, a scatter's counting shows, and so does a term's trip to memory.
_CHEAP_UPDATE, _CHEAP_TERM = 12, 16
# The partial vectors at the ends of a row this long do not matter.
_LONG_ROW = 1 << 16
# Terms are unrolled in a tile of this few vectors, unless each has this many operations.
_SMALL_TILE, _BULKY = 16, 8
# How many terms are unrolled, and the length of a sum at which those left over do not matter.
_TERMS_AT_ONCE, _LONG_SUM = 4, 128
# A sweep's states stay in the first cache. It is wide from so many vectors.
_SWEEP_BYTES, _LEAST_TERMS_TO_SWEEP, _WIDE_SWEEP = 8 << 10, 64, 32
# The rows of a recurrence that scalar code interleaves.
_MOST_CHAINS = 4
# A scatter works out this many places before it goes to them.
_SCATTERED_LANES = 16
_MOST_CORNERS = 9
# A reshape's rows this long are taken one at a time.
_LEAST_RUN = 8
_INDEX_BULK = {"floordiv": 16, "mod": 16, "load": 16, "select": 4, "min": 2, "max": 2}
# What it takes to store a vector of a temporary across its rows.
_TURNED_STORE = 4
# More rows read more places at once, and an unusual choice needs a clear gain.
_DOUBT_PER_ROW, _DOUBT = 0.03, 0.1
# What is saved by taking a row from the second cache once for several windows.
_SHARED_ROWS = 0.25
# What is lost when values go to the stack and back.
_SPILLING = 0.5


def cores_of(stage: Stage, box: Box, model: Model[Machine], layouts: Layouts) -> list[Core]:
    """One for each choice of lanes, the best first."""
    names = dict.fromkeys([stage.name, *[read.source for read in model.reads_by[stage.name]]])
    own = tuple((name, layouts[name]) for name in names if name in layouts)
    return model.remembered(_cores, stage.name, tuple(box.items()), own)


def _cores(
    model: Model[Machine],
    name: str,
    box: tuple[tuple[Expr, Ends], ...],
    layouts: tuple[tuple[str, int], ...],
) -> list[Core]:
    return _Chooser(model.stages[name], dict(box), model, dict(layouts)).cores()


def core_of(stage: Stage, box: Box, model: Model[Machine], layouts: Layouts) -> Core:
    return cores_of(stage, box, model, layouts)[0]


class _Chooser:
    def __init__(self, stage: Stage, box: Box, model: Model[Machine], layouts: Layouts) -> None:
        self._stage, self._box, self._model, self._layouts = stage, box, model, layouts
        self._reduces = isinstance(stage, Func) and isinstance(stage.reduction, Reduce)
        fixed = (*advancing(stage), *ignored(stage))
        self._axes = [a.var for a in stage.indices if a.var not in fixed and a.var.dtype == INT64]
        self._ranges = [each.var for each in stage.ranges]
        self._terms = math.prod(length(box[var]) for var in self._ranges)
        self._timer = Timer(stage, box, model)
        self._native, self._state_registers = model.remembered(_lanes_and_registers, stage.name)

    def cores(self) -> list[Core]:
        orderless = self._reduces or isinstance(self._stage, Scatter)
        found = [self._scalar()]
        long = [var for var in self._axes if self._is_long(var)]
        for var in reversed([*long, *filter(self._is_long, self._ranges if orderless else [])]):
            doubt = 0 if var in (*long[-1:], *self._ranges) else _DOUBT
            found.append(self._best(Core(var, self._native), doubt))
        if flat := self._flat([*filter(self._is_long, self._ranges)] if self._ranges else long):
            found.append(self._best(flat, -_DOUBT * (self._stage.name in self._model.outputs)))
        if len(long) > 1 and self._is_short(long[-1]) and not (flat and not self._ranges):
            count = self._length(long[-1])
            lanes = self._native // math.gcd(self._native, count)
            found.append(self._best(Core(long[-2], lanes, short={long[-1]: count}), _DOUBT))
        found.sort(key=lambda core: core.time + core.burden)
        if self._model.steering:
            return steered_cores(found, self._stage, self._box, self._model, self._native)
        return found

    def _scalar(self) -> Core:
        """The steps along one row of a recurrence wait for each other, so rows take turns."""
        stage, plain = self._stage, Core(unrolled=self._updates(), time=self._timer.scalar())
        free = self._model.independent(stage) if advancing(stage) and not self._ranges else []
        if not free or self._bulk(False) * _MOST_CHAINS > _MOST_COPIED_COST / 4:
            return plain
        is_whole = self._box == self._model.whole(stage)
        parts = self._model.target.cores if is_whole and len(free) == 1 else 1
        rows = min(max(self._length(free[-1]) // parts, 1), _MOST_CHAINS)
        time = self._timer.scalar(rows)
        return Core(unrolled={free[-1]: rows}, time=time) if time < plain.time else plain

    def _flat(self, variables: list[Expr]) -> Core | None:
        """Lanes that run on from one row into the next, if rows would leave some empty."""
        stage, model = self._stage, self._model
        is_plain = isinstance(stage, Func) and not stage.order and not is_open_ended(stage)
        if len(variables) < 2 or not is_plain or (self._ranges and not self._reduces):
            return None
        *outer, last = variables
        reads = self._timer.hot if self._ranges else self._timer.cold
        flat, row = dict[Expr, int](), 1
        for inner, var in zip([last, *reversed(outer)], reversed(outer), strict=False):
            row *= self._length(inner)
            is_whole = self._is_fixed(inner) and self._box[inner] == model.whole(stage)[inner]
            joins = is_whole and all(runs_on(r, var, inner, model, self._layouts) for r in reads)
            # Each lane would have to divide to find its own indices.
            joins &= row < 2 * self._native or model.operands[stage.name].isdisjoint((var, inner))
            if not joins or not row % self._native:
                break
            flat = {var: self._native // math.gcd(row, self._native), **dict.fromkeys(flat, 1)}
        return Core(last, self._native, flat=flat) if flat else None

    def _best(self, plain: Core, doubt: float) -> Core:
        timer, model, name = self._timer, self._model, self._stage.name
        assert plain.vector is not None
        reads = [*timer.hot, *timer.cold]
        reacher = Reacher(model, self._layouts, plain.vector, self._native, plain.short, reads)
        timed = []
        for core in self._candidates(plain, reacher):
            time = core.time + timer.vectors(core, self._native, reacher) + timer.rereading(core)
            time += timer.striping(core, reacher)
            rows = {var: n for var, n in core.unrolled.items() if var not in self._ranges}
            if self._ranges and rows and not core.is_contraction:
                time *= 1 + _DOUBT_PER_ROW * min(math.prod(rows.values()), _MOST_ROWS)
                time *= 1 - _SHARED_ROWS * self._shares_rows(core)
            elif self._ranges and rows.keys() & {*self._axes[:-2]}:
                time *= 1 + _DOUBT_PER_ROW * (
                    len(self._axes) - 2 - self._axes.index(next(iter(rows)))
                )
            time *= 1 + _SPILLING * self._spills(core)
            is_odd = (core.lanes // self._native).bit_count() > 1
            timed.append((time * (1 + _DOUBT_PER_ROW * is_odd), core))
        time, core = min(timed, key=lambda each: each[0])
        wishes = {
            source: axis for source, axis in reacher.wishes.items() if source not in core.packed
        }
        burden = sum(
            self._turning(source) / (3 if source == name else 1)
            for source, axis in wishes.items()
            if axis != model.unit_axis(source, None)
        )
        doubt /= 3 if core.is_contraction else 1
        core = self._with_several_terms(core)
        return replace(core, time=time * (1 + doubt), wishes=wishes, burden=burden)

    def _candidates(self, plain: Core, reacher: Reacher) -> Iterator[Core]:
        stage = self._stage
        yield from (self._tiles if self._ranges else self._maps)(plain, reacher)
        is_free = isinstance(stage, Func) and not (stage.step or stage.order)
        if is_free and (names := turned_once(plain, stage, self._model, reacher)):
            counts = range(1, self._most_vectors(plain) + 1) if self._ranges else ()
            for count in [n for n in counts if n != 3] or [self._at_once(plain)]:
                yield replace(self._fitted(plain, count), packed=names, packed_once=names)
        if not self._ranges:
            core = self._fitted(plain, self._at_once(plain))
            yield from turned_for_steps(core, stage, self._box, self._model, reacher, self._native)

    def _most_vectors(self, plain: Core) -> int:
        if plain.short or (is_open_ended(self._stage) and not isinstance(self._reduction, Fold)):
            return 1
        if isinstance(self._stage, Scatter):
            return max(_SCATTERED_LANES // self._native, 1) if plain.vector in self._ranges else 1
        if isinstance(self._reduction, Fold) and self._timer.waits_long(self._state_registers):
            return _MOST_VECTORS
        room = self._model.target.vector_registers // 2 // self._state_registers
        return max(min(_MOST_VECTORS, room), 1)

    def _spills(self, core: Core) -> bool:
        """Whether a register tile leaves no room for the terms that are turned for it."""
        terms = core.copies(self._ranges)
        rows = math.prod(core.unrolled.values()) // terms
        held = (rows * self._state_registers + terms) * core.lanes / self._native
        return core.is_contraction and terms > 1 and held > self._model.target.vector_registers

    def _shares_rows(self, core: Core) -> bool:
        """Whether the copies' windows overlap along an axis that the next pass does not move on."""
        outer = [var for var in self._axes if var is not core.vector][:-1]
        rows, terms = (core.unrolled.keys() & {*each} for each in (outer, self._ranges))
        indices = [index for read in self._timer.hot for index in read.indices]
        return any(index.variables & rows and index.variables & terms for index in indices)

    def _with_several_terms(self, core: Core) -> Core:
        """Beside a small register tile's few instructions, counting and branching show.

        In a sweep, so do the loads and stores of the states.
        """
        is_wide = self._extent(core) >= _WIDE_SWEEP * self._native
        if core.sweep and is_wide and self._reduces and not core.unrolled:
            return replace(core, unrolled={self._ranges[-1]: _TERMS_AT_ONCE})
        if not core.is_contraction or core.unrolled.keys() & {*self._ranges}:
            return core
        last, size = self._ranges[-1], math.prod(core.unrolled.values()) * core.lanes / self._native
        is_even = self._is_fixed(last) and not self._length(last) % _TERMS_AT_ONCE
        is_small = size <= _SMALL_TILE and self._timer.operations <= 1 and self._bulk(True) < _BULKY
        if not is_small or not (is_even or self._length(last) >= _LONG_SUM):
            return core
        return replace(core, unrolled={**core.unrolled, last: _TERMS_AT_ONCE})

    def _turning(self, source: str) -> float:
        model, stage = self._model, self._stage
        share: float = math.prod(length(self._box[a.var]) for a in stage.indices)
        share /= model.evaluations(stage, model.whole(stage), False)
        return _TURNED_STORE * share * math.prod(map(length, model.ends(source))) / self._native

    def _maps(self, plain: Core, reacher: Reacher) -> Iterator[Core]:
        assert plain.vector is not None
        is_apart = any(map(reacher.is_apart, self._timer.cold))
        count = 1 if is_apart or plain.short else self._at_once(plain)
        yield self._in_step(self._fitted(plain, count)) or self._fitted(plain, count)
        steps = advancing(self._stage)[-1:] * (plain.vector in self._model.independent(self._stage))
        for var in self._columns(self._timer.cold, [*self._axes, *steps], reacher) * (
            not plain.flat
        ):
            # Where a guard fails in some lanes, the read is written out lane by lane.
            copies, guarded = self._copies(var), sum(r.is_guarded for r in self._timer.cold)
            if copies * (self._bulk(False) + 2 * guarded * self._native) <= _MOST_COPIED_COST:
                yield replace(self._fitted(plain, 1), unrolled={var: copies})
        if is_apart and not plain.flat and (item := self._small_item(plain.vector)):
            yield replace(self._fitted(plain, 1), unrolled=item)

    def _in_step(self, plain: Core) -> Core | None:
        """Lanes that keep in step with an index's quotient or remainder, so that none divides."""
        assert plain.vector is not None
        period = math.lcm(*[period_of(read, plain.vector) for read in self._timer.cold])
        if plain.short or plain.flat or period.bit_count() < 2:
            return None
        if not period % self._native:
            return replace(plain, lanes=math.gcd(period, plain.lanes))
        lasts = [read.indices[-1] for read in self._timer.cold if read.indices]
        has_remainder = any(e.op == "mod" and e.args[0] is plain.vector for e in walk(lasts))
        is_run = has_remainder and period >= min(self._native, _LEAST_RUN)
        lanes = period if is_run else math.lcm(period, self._native)
        return (
            replace(plain, lanes=lanes) if lanes <= min(MOST_LANES, self._extent(plain)) else None
        )

    def _small_item(self, vector: Expr) -> dict[Expr, int]:
        """The axes after `vector`, if they can be unrolled whole, as a point's or a matrix's."""
        after = self._axes[self._axes.index(vector) + 1 :]
        item = {var: self._length(var) for var in after if self._is_long(var)}
        size, whole = math.prod(item.values()), self._model.whole(self._stage)
        is_whole = all(self._is_fixed(var) and self._box[var] == whole[var] for var in item)
        is_small = (
            size <= LONGEST_DENSE_ROW
            and size * self._model.cost(self._stage.name, False) <= _MOST_COPIED_COST
        )
        return item if is_whole and is_small and not advancing(self._stage) else {}

    def _tiles(self, plain: Core, reacher: Reacher) -> Iterator[Core]:
        stage, vector, timer = self._stage, plain.vector, self._timer
        assert vector is not None
        is_even = not is_open_ended(stage) and not isinstance(stage, Scatter)
        most = self._most_vectors(plain)
        counts = [n for n in range(1, most + 1) if n != 3 or vector in self._axes]
        cores = list({(core := self._fitted(plain, n)).lanes: core for n in counts}.values())
        inner = self._inner_terms(vector, reacher) if is_even and not plain.flat else {}
        if is_even and inner and vector in self._axes and not (plain.flat or plain.short):
            item, copies = self._small_item(vector), math.prod(inner.values())
            if copies == self._terms and len(item) > 1 and any(map(reacher.is_apart, timer.hot)):
                if copies * math.prod(item.values()) * self._bulk(True) <= _MOST_COPIED_COST / 2:
                    yield replace(cores[0], unrolled={**item, **inner})
        if isinstance(stage, Scatter) and (corners := self._corners(vector)):
            yield replace(cores[0], unrolled=corners)
            return
        for core in cores[: 1 if inner and any(map(reacher.is_apart, timer.hot)) else None]:
            yield replace(core, unrolled=inner, sweep=0 if inner else self._sweep(core, reacher))
        for row in self._rows(vector, plain.short, reacher) if is_even and self._reduces else ():
            moving = [read for read in timer.hot if reacher.moves(read)]
            is_contraction = vector in self._axes and all(row not in r.variables for r in moving)
            is_contraction |= row in advancing(stage)
            has_edges = any(r.is_guarded and not (inner and vector in r.indices) for r in moving)
            if plain.flat or (has_edges and not is_contraction):
                continue
            for core in cores:
                tall = replace(core, is_contraction=is_contraction)
                if (rows := self._height(row, tall, len(moving))) > 1:
                    tall = replace(tall, unrolled={row: rows})
                    # A small window's weights stay in cache, and strips would cut up its rows.
                    if is_contraction or not inner or any(map(reacher.is_apart, moving)):
                        tall = packed(tall, stage, self._box, self._model, reacher, self._native)
                    copies = rows * math.prod(inner.values()) * core.lanes / self._native
                    is_bulky = copies * self._bulk(True) > _MOST_COPIED_COST / 4
                    few = {} if is_contraction or is_bulky else inner
                    left = [r for r in timer.hot if r.source not in tall.packed]
                    turned = self._turned_terms(left, vector, reacher)
                    bulk = rows * math.prod(turned.values()) * self._bulk(True) * len(moving)
                    if not turned or (core is cores[0] and bulk <= _MOST_COPIED_COST):
                        yield replace(tall, unrolled={row: rows, **(turned or few)})

    def _corners(self, vector: Expr) -> dict[Expr, int]:
        """A scatter's few ranges after `vector`, whose terms have most of their work in common."""
        after = self._ranges[self._ranges.index(vector) + 1 :] if vector in self._ranges else []
        found = {var: self._length(var) for var in after if self._is_long(var)}
        count = math.prod(found.values())
        is_few = count <= _MOST_CORNERS and count * self._bulk(True) <= _MOST_COPIED_COST
        return found if is_few and all(map(self._is_fixed, found)) else {}

    @property
    def _reduction(self) -> Reduce | Fold | None:
        return self._stage.reduction if isinstance(self._stage, Func) else None

    def _rows(self, vector: Expr, short: Mapping[Expr, int], reacher: Reacher) -> list[Expr]:
        """Axes along which the terms read or compute the same vectors again, or results can be turned."""
        stage, timer = self._stage, self._timer
        if can_defer(stage, self._model) and vector in self._model.independent(stage):
            return advancing(stage)[:1]
        bounds = {v for each in stage.ranges for v in each.start.variables | each.stop.variables}
        free = [v for v in self._axes if v not in (vector, *short, *bounds) and self._length(v) > 1]
        moving = [read for read in timer.hot if reacher.moves(read)]
        sharing = [
            var
            for var in reversed(free)
            if any(var not in read.variables for read in moving)
            or self._model.common_cost(stage.name, [var], vector) >= _CHEAP_TERM
        ]
        columns = self._columns([*timer.hot, *timer.cold], free, reacher)
        # With one vector of terms at a time, each would wait for the one before.
        is_chain = vector in self._ranges and self._length(vector) <= self._native < self._terms
        return list(
            dict.fromkeys([*sharing, *columns * (vector in self._axes), *free[-1:] * is_chain])
        )

    def _height(self, row: Expr, core: Core, loaded: int) -> int:
        """As many rows as there are registers for, unless fewer would leave less over."""
        vectors = math.ceil(core.lanes * math.prod(core.short.values()) / self._native)
        registers = self._model.target.vector_registers
        # One register takes what a row shares out to its lanes, and one a term's own arithmetic.
        spare = registers - loaded * vectors - 1 - (self._timer.operations > 1)
        room = min(registers * 3 // 4 + registers // 16 * (vectors == 1), spare)
        most = max(min(room // (vectors * self._state_registers), _MOST_ROWS), 1)
        if not core.is_contraction and self._length(row) > most:
            most = min(most, _MOST_VECTORS)
        height = self._length(row)
        return math.ceil(height / math.ceil(height / most)) if height < 8 * most else most

    def _inner_terms(self, vector: Expr, reacher: Reacher) -> dict[Expr, int]:
        """The ranges to unroll: all if the terms are few, or else one by which reads are turned."""
        cost = self._terms * self._bulk(True)
        is_few = self._terms <= _FEW_TERMS and cost <= _CHEAP_TERM * _FEW_TERMS
        if is_few and vector in self._axes and all(map(self._is_fixed, self._ranges)):
            return {var: self._length(var) for var in self._ranges if self._is_long(var)}
        return self._turned_terms(self._timer.hot, vector, reacher)

    def _turned_terms(self, reads: list[Read], vector: Expr, reacher: Reacher) -> dict[Expr, int]:
        ranges = self._ranges if self._reduces else self._ranges[-1:]
        is_even = not any(
            vector in e.variables for r in self._stage.ranges for e in (r.start, r.stop)
        )
        columns = self._columns(reads, ranges, reacher) if is_even else []
        cost = self._bulk(True)
        return {v: n for v in columns[:1] if (n := self._copies(v)) * cost <= _MOST_COPIED_COST / 4}

    def _columns(self, reads: list[Read], variables: list[Expr], reacher: Reacher) -> list[Expr]:
        long = [var for var in variables if self._length(var) > 1]
        return list(dict.fromkeys(filter(None, [reacher.column(read, long) for read in reads])))

    def _copies(self, column: Expr) -> int:
        is_whole = self._is_fixed(column) and self._length(column) <= LONGEST_DENSE_ROW
        return self._length(column) if is_whole else min(self._native, LONGEST_DENSE_ROW // 2)

    def _sweep(self, core: Core, reacher: Reacher) -> int:
        stage, vector = self._stage, core.vector
        if vector not in self._axes or core.short or advancing(stage) or is_open_ended(stage):
            return 0
        moving = [read for read in self._timer.hot if reacher.moves(read)]
        is_far = any(reacher.stride(r, self._ranges[-1]) > 4 * self._native for r in moving)
        is_cheap = self._model.cost(stage.name, True) < _CHEAP_TERM
        is_large = self._terms >= _LEAST_TERMS_TO_SWEEP and self._length(vector) > core.lanes
        is_input = any(read.source not in reacher.wishes for read in moving)
        lanes = _SWEEP_BYTES // self._model.target.vector_bytes * self._native
        return (
            lanes // core.lanes * core.lanes if is_far and is_cheap and is_large and is_input else 0
        )

    def _fitted(self, plain: Core, count: int) -> Core:
        """`count` times as wide, but no wider than the loop needs, if its length is known."""
        assert plain.vector is not None
        lanes, extent = plain.lanes * count, self._extent(plain)
        if all(map(self._is_fixed, (plain.vector, *plain.flat))) and not plain.short:
            whole = math.ceil(extent / self._native) * self._native
            lanes = min(lanes, whole, 1 << (extent - 1).bit_length())
        return replace(plain, lanes=lanes)

    def _at_once(self, plain: Core) -> int:
        """How many vectors of a map to interleave, so that each hides the others' latency."""
        assert plain.vector is not None
        cost, extent = self._model.cost(self._stage.name, False), self._extent(plain)
        count = math.ceil(extent / self._native)
        is_row = plain.vector in self._axes[1:] and self._is_fixed(plain.vector) and not plain.flat
        is_row &= self._box[plain.vector] == self._model.whole(self._stage)[plain.vector]
        is_small = count <= _MOST_VECTORS and self._bulk(False) * count <= _MOST_COPIED_COST / 4
        if is_row and is_small and count * self._native <= MOST_LANES:
            # With no loop along a short row, its masks and what is the same in all rows stay put.
            return count
        count = min(1 << int(math.log2(max(cost / _COST_PER_VECTOR, 1))), _MOST_AT_ONCE)
        if self._stage.name in self._model.outputs and plain.vector in self._axes[-1:]:
            # Only whole cache lines can be streamed.
            count = max(count, CACHE_LINE // (self._native * element_bytes(self._stage)))
        if element_bytes(self._stage) < 4 and not self._model.target.has_masked_memory:
            # The vectors at the ends of a row may then be read lane by lane.
            count = count if extent >= _LONG_ROW or not extent % (count * self._native) else 1
        while count > 1 and (
            self._bulk(False) * count > _MOST_COPIED_COST
            or count * self._native > MOST_LANES
            or -extent % (count * self._native) > extent / 16 + -extent % self._native
            or (not self._is_fixed(plain.vector) and count > _MOST_VECTORS and extent < _LONG_ROW)
        ):
            count //= 2
        return count

    def _updates(self) -> dict[Expr, int]:
        """Counting and branching would take as long as a scatter's cheap update, or a look-up."""
        stage = self._stage
        if not is_map(stage) and not isinstance(stage, Scatter):
            return {}
        loops = self._axes if is_map(stage) else self._ranges
        is_cheap = self._model.cost(stage.name, bool(self._ranges)) <= _CHEAP_UPDATE
        is_long = is_cheap and loops and self._length(loops[-1]) >= _FEW_TERMS
        return {loops[-1]: _MOST_AT_ONCE} if is_long else {}

    def _is_short(self, var: Expr) -> bool:
        """Whether a last axis would leave lanes empty, and can be fused with the one before."""
        count, stage = self._length(var), self._stage
        is_whole = self._is_fixed(var) and self._box[var] == self._model.whole(stage)[var]
        is_plain = isinstance(stage, Func) and not stage.order and not is_open_ended(stage)
        fits = count % self._native and math.lcm(count, self._native) <= MOST_LANES
        has_edges = any(read.is_guarded for read in self._timer.reads)
        return bool(
            is_whole and is_plain and fits and count < (1 if has_edges else 3) * self._native
        )

    def _bulk(self, in_terms: bool) -> float:
        """How much code one copy takes. Quotients in indices count, and clamps a little."""
        reads = self._timer.hot if in_terms else self._timer.cold
        nodes = [each for each in walk([i for r in reads for i in r.indices]) if each.variables]
        indices = sum(_INDEX_BULK.get(each.op, 0) for each in nodes)
        return self._model.cost(self._stage.name, in_terms) + indices

    def _extent(self, core: Core) -> int:
        return math.prod(self._length(var) for var in (core.vector, *core.flat) if var)

    def _is_long(self, var: Expr) -> bool:
        return self._length(var) > 1

    def _is_fixed(self, var: Expr) -> bool:
        return self._model.is_fixed(self._stage, var)

    def _length(self, var: Expr) -> int:
        return length(self._box[var])


def _lanes_and_registers(model: Model[Machine], name: str) -> tuple[int, int]:
    """The lanes of one vector of a stage, and the registers that they need for their states."""
    stage, machine = model.stages[name], model.target
    if isinstance(stage, Scatter) or not stage.reduction:
        return natural_lanes(stage, machine), 1
    reduction = stage.reduction
    states = (
        expressions(reduction.accumulators) if isinstance(reduction, Reduce) else reduction.init
    )
    held = [widened(each.dtype).itemsize for each in states]
    read = [widened(model.dtype(each.source)).itemsize for each in model.reads_by[name]]
    lanes = machine.vector_bytes // max(min([*read, max(held)]), min(max(held), 4))
    return lanes, sum(-(-size * lanes // machine.vector_bytes) for size in held)
